//! How one column of one file is read, and what to say of a value that does not fit.

use landfall_domain::ColumnType;
use landfall_formats::{Kind, excerpt};
use serde::{Deserialize, Serialize};

use crate::values::{Both, DAY_FIRST, Family, POINT, Spelling, Value, instant};

/// Where a column's type comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    Declared,
    /// Earlier batches. This file may only widen it.
    Recorded,
    /// This file's values.
    Inferred,
}

/// Which of a spelling's two meanings holds. See [`Both`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Convention {
    /// No value in the column has told them apart. The file's other columns may suggest one.
    Open(Option<usize>),
    Shown(usize),
    /// The column shows both. Only values that are clearly of this one are read.
    Mixed(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub basis: Basis,
    /// `None` while the column has shown no value.
    pub kind: Option<ColumnType>,
    /// How many digits a number may have before its point.
    pub digits: u8,
    pub convention: Convention,
    /// With no type yet, null words are kept as text, since a later batch makes the column text.
    pub keeps_words: bool,
}

/// The convention under which a value with two meanings is read when nothing in its file says.
pub fn customary(text: &[u8], family: Family, semicolons: bool) -> Option<usize> {
    match family {
        Family::Instant => instant::is_dotted(text).then_some(DAY_FIRST),
        _ => (!semicolons && !text.contains(&b',')).then_some(POINT),
    }
}

impl Reading {
    pub fn is_declared(self) -> bool {
        self.basis == Basis::Declared
    }

    pub fn family(self) -> Option<Family> {
        self.kind.map(Family::of)
    }

    /// Picks between a value's two meanings.
    pub fn choose(self, both: Both<Value>, text: &[u8], semicolons: bool) -> Option<Value> {
        match (self.convention, both) {
            (_, [first, second]) if is_same(first, second) => first,
            (Convention::Shown(which), _) => both[which],
            (Convention::Mixed(which), _) => both[which].filter(|_| both[1 - which].is_none()),
            (Convention::Open(suggested), [Some(_), Some(_)]) => {
                both[suggested.or(customary(text, self.family()?, semicolons))?]
            }
            (Convention::Open(_), _) => None,
        }
    }

    /// Whether values typed under `self` stand under `later`. `relied` says whether any had two meanings, or none.
    pub fn holds_under(self, later: Self, relied: bool) -> bool {
        let unaffected = !relied && matches!(self.convention, Convention::Open(_));
        (unaffected && self.kind.is_none())
            || (self.kind == later.kind && (unaffected || self.convention == later.convention))
    }

    /// Why a value does not fit, and the remedy.
    pub fn explain(self, name: &str, text: &[u8], kind: Kind, spelling: &Spelling) -> String {
        let (shown, wanted) = (excerpt(text), self.kind.unwrap_or(ColumnType::Text));
        let readable = spelling.read(text, kind, Family::of(wanted), self.is_declared()).iter().any(Option::is_some);
        let declare = match self.basis {
            Basis::Declared => "change the column's type under `columns`".to_owned(),
            _ => format!("declare the type, as in `columns: {{{name}: text}}`"),
        };
        let (problem, setting) = match (Family::of(wanted), readable) {
            (_, true) if matches!(self.convention, Convention::Mixed(_)) => (
                "is unclear, as the column has both decimal points and decimal commas".to_owned(),
                "set `format.decimal`".to_owned(),
            ),
            (Family::Instant, true) if wanted == ColumnType::Timestamp => (
                "is a local time that a clock change skips or repeats".to_owned(),
                "write its offset from UTC".to_owned(),
            ),
            (_, true) => (format!("does not fit {wanted} without loss"), declare),
            (family, false) => {
                let article = if wanted == ColumnType::Integer { "an" } else { "a" };
                let because = if self.is_declared() { "" } else { ", as the column's earlier values are" };
                let setting =
                    if family == Family::Instant { format!("set `format.date`, or {declare}") } else { declare };
                (format!("is not {article} {wanted}{because}"), setting)
            }
        };
        format!("{name}: \"{shown}\" {problem}. Correct the value, or {setting}")
    }
}

/// NaN is the same as NaN here.
pub fn is_same(first: Option<Value>, second: Option<Value>) -> bool {
    first == second
        || matches!((first, second), (Some(Value::Float(a)), Some(Value::Float(b))) if a.to_bits() == b.to_bits())
}
