//! Chooses which types to declare. A declared type never widens, so one that is likely to need it stays inferred.

use landfall_domain::{ColumnType, Result};
use landfall_sql::quoted;

use crate::trial::Probe;
use crate::{Proposal, names};

const MONEY: ColumnType = ColumnType::Decimal { precision: 18, scale: 2 };
/// Dollars only: a column that mixed currencies would lose their signs.
const DOLLARS: &str = r"^-?[$]-?[0-9]{1,3}(,?[0-9]{3}){0,4}[.][0-9]{2}$";

#[derive(Debug)]
pub struct Column {
    pub name: String,
    /// `None` if the samples have no value in it.
    pub inferred: Option<ColumnType>,
    pub declared: Option<ColumnType>,
    /// Why, where that is not plain.
    pub remark: &'static str,
}

impl Column {
    pub fn kind(&self) -> Option<ColumnType> {
        self.declared.or(self.inferred)
    }

    pub fn is_instant(&self) -> bool {
        matches!(self.kind(), Some(ColumnType::Date | ColumnType::Timestamp))
    }

    pub fn leave_inferred(&mut self) {
        (self.declared, self.remark) = (None, "inferred");
    }
}

pub fn propose(
    probe: &Probe<'_>,
    inferred: Vec<(String, Option<ColumnType>)>,
    samples: &Proposal,
) -> Result<Vec<Column>> {
    let stagings = || samples.batches.iter().flat_map(|batch| &batch.staging);
    let column = |(name, inferred): (String, Option<ColumnType>)| {
        let (misfit, mention) = (format!("misfit {name}"), format!("column {name} "));
        let (declared, remark) = match inferred {
            None => (None, "empty in the samples"),
            _ if stagings().flat_map(|staging| &staging.faults).any(|fault| fault.cause == misfit) => {
                (Some(ColumnType::Text), "the samples disagree on its type")
            }
            _ if stagings().flat_map(|staging| &staging.notes).any(|note| note.starts_with(&mention)) => {
                (None, "until `format` says how it is spelt")
            }
            Some(ColumnType::Decimal { precision: 18, scale: 2 }) => (inferred, ""),
            Some(ColumnType::Decimal { .. }) => (None, "inferred, so that it can widen"),
            Some(ColumnType::Integer) if names::is_measure(&name) => (None, "inferred, so that it can widen"),
            _ => (inferred, ""),
        };
        Column { name, inferred, declared, remark }
    };
    let mut columns: Vec<Column> = inferred.into_iter().map(column).collect();
    let is_text = |column: &&mut Column| column.declared == Some(ColumnType::Text) && column.remark.is_empty();
    let texts: Vec<&mut Column> = columns.iter_mut().filter(is_text).collect();
    let counts = texts.iter().map(|column| quoted(&column.name)).flat_map(|name| {
        [format!("count({name})"), format!("count(CASE WHEN regexp_like({name}, '{DOLLARS}') THEN 1 END)")]
    });
    let counts = probe.counts(counts)?;
    for (column, counts) in texts.into_iter().zip(counts.chunks_exact(2)) {
        if counts[0] > 0 && counts[0] == counts[1] {
            (column.declared, column.remark) = (Some(MONEY), "written like $1,234.00");
        }
    }
    Ok(columns)
}
