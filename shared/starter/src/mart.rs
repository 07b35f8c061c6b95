//! The starter mart: one source's rows and amounts, by day where it has a date.

use itertools::Itertools;
use landfall_domain::{ColumnType, unique_names};
use landfall_sql::quoted;

use crate::columns::Column;
use crate::{Proposal, names};

/// The model's name and SQL, for the first of the sources that have most to show.
pub fn starter(sources: &[Proposal]) -> Option<(String, String)> {
    let lacks = |proposal: &&Proposal| {
        [Column::is_instant, is_amount].iter().filter(|&wanted| !proposal.columns.iter().any(wanted)).count()
    };
    let Proposal { source, columns, .. } = sources.iter().filter(|proposal| proposal.rows > 0).min_by_key(lacks)?;
    let day = columns.iter().filter(|column| column.is_instant()).min_by_key(|column| names::is_revision(&column.name));
    let sums = columns.iter().filter(|column| is_amount(column)).take(2);
    let sums =
        sums.map(|column| format!("sum({}) AS {}", quoted(&column.name), quoted(&format!("total_{}", column.name))));
    let by_day = day.map(|column| format!("CAST({} AS DATE) AS day", quoted(&column.name)));
    let figures = by_day.into_iter().chain(["count(*) AS row_count".to_owned()]).chain(sums).join(",\n    ");
    let name = unique_names([format!("{source}_summary")], sources.iter().map(|other| other.source.as_str())).pop()?;
    let sql = format!(
        "-- Published as marts.{name}. Each .sql file under models/ is one table.\n\
         SELECT\n    {figures}\nFROM {{{{ ref('{source}') }}}}\n{}",
        if day.is_some() { "GROUP BY 1\n" } else { "" }
    );
    Some((name, sql))
}

fn is_amount(column: &Column) -> bool {
    let is_number = matches!(column.kind(), Some(ColumnType::Integer | ColumnType::Decimal { precision: 18, .. }));
    is_number && names::is_measure(&column.name)
}
