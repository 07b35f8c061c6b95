//! Column types and names.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::limits;

/// The columns that say where a row came from.
pub mod lineage {
    pub const BATCH_ID: &str = "_batch_id";
    pub const ARRIVED_AT: &str = "_arrived_at";
    pub const FILE: &str = "_file";
    pub const LINE: &str = "_line";
    pub const ALL: [&str; 4] = [BATCH_ID, ARRIVED_AT, FILE, LINE];
    /// In history tables only.
    pub const VALID_FROM: &str = "_valid_from";
    pub const VALID_TO: &str = "_valid_to";
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum ColumnType {
    Text,
    Integer,
    Decimal { precision: u8, scale: u8 },
    Float,
    Boolean,
    Date,
    Timestamp,
    Json,
}

impl TryFrom<String> for ColumnType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let plain = text.to_lowercase().replace(' ', "");
        Ok(match plain.as_str() {
            "text" | "string" | "varchar" => Self::Text,
            "integer" | "int" | "bigint" => Self::Integer,
            "float" | "double" => Self::Float,
            "boolean" | "bool" => Self::Boolean,
            "date" => Self::Date,
            "timestamp" | "datetime" => Self::Timestamp,
            "json" => Self::Json,
            _ => parse_decimal(&plain).ok_or_else(|| {
                format!(
                    "`{text}` is not a type. Use text, integer, \"decimal(p,s)\" (in quotes, with s <= p <= 38), \
                     float, boolean, date, timestamp or json"
                )
            })?,
        })
    }
}

fn parse_decimal(text: &str) -> Option<ColumnType> {
    let inside = text.strip_prefix("decimal(").or(text.strip_prefix("numeric("))?.strip_suffix(')')?;
    let (precision, scale) = inside.split_once(',').unwrap_or((inside, "0"));
    let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
    ((1..=limits::DIGITS).contains(&precision) && scale <= precision)
        .then_some(ColumnType::Decimal { precision, scale })
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text => f.write_str("text"),
            Self::Integer => f.write_str("integer"),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Float => f.write_str("float"),
            Self::Boolean => f.write_str("boolean"),
            Self::Date => f.write_str("date"),
            Self::Timestamp => f.write_str("timestamp"),
            Self::Json => f.write_str("json"),
        }
    }
}

impl From<ColumnType> for String {
    fn from(kind: ColumnType) -> Self {
        kind.to_string()
    }
}

/// The column name for a header as a person typed it: `Net Total (€)` is `net_total`.
pub fn column_name(header: &str) -> String {
    let lower = header.to_lowercase();
    let words = lower.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_")
}

/// Makes names distinct from each other, from `taken` and from the lineage columns. A repeat gets `_2`.
pub fn unique_names<'a>(
    names: impl IntoIterator<Item = String>,
    taken: impl IntoIterator<Item = &'a str>,
) -> Vec<String> {
    let reserved = lineage::ALL.into_iter().chain([lineage::VALID_FROM, lineage::VALID_TO]);
    let mut used: HashSet<String> = reserved.map(String::from).chain(taken.into_iter().map(String::from)).collect();
    let mut unique = Vec::new();
    for name in names {
        let (mut candidate, mut repeat) = (name.clone(), 1);
        while !used.insert(candidate.clone()) {
            repeat += 1;
            candidate = format!("{name}_{repeat}");
        }
        unique.push(candidate);
    }
    unique
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_become_plain_distinct_names() {
        let names = [" Net Total (€)", "net_total", "Währung", "_id", "_file"].map(column_name);
        assert_eq!(unique_names(names, []), ["net_total", "net_total_2", "währung", "_id", "_file_2"]);
    }

    #[test]
    fn a_decimal_needs_a_possible_precision() {
        let parse = |text: &str| ColumnType::try_from(text.to_owned());
        assert_eq!(parse("DECIMAL(12, 2)"), Ok(ColumnType::Decimal { precision: 12, scale: 2 }));
        assert!(parse("decimal(39,2)").is_err() && parse("decimal(2,3)").is_err() && parse("decimal").is_err());
    }
}
