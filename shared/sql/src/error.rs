//! DataFusion's errors in a user's words, with their place in the SQL.

use std::fmt;

use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use datafusion::sql::sqlparser::parser::ParserError;
use landfall_domain::Error;
use landfall_domain::settings::suggestion;

/// The most column names that a message lists.
const LISTED: usize = 30;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SqlError {
    pub fault: Fault,
    pub message: String,
    /// The line and column in the SQL, from 1.
    pub place: Option<(usize, usize)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    /// The SQL is wrong, or fails on these rows.
    Sql,
    UnknownColumn,
    /// Memory, the disk for spilling, or time ran out.
    TooLarge,
    /// The lake could not be read or written, which says nothing about the SQL.
    Lake(Error),
}

impl SqlError {
    pub fn new(message: impl fmt::Display) -> Self {
        Self { fault: Fault::Sql, message: message.to_string(), place: None }
    }

    pub(crate) fn place_of(error: &DataFusionError) -> Option<(usize, usize)> {
        error.diagnostic()?.span.map(|span| (span.start.line as usize, span.start.column as usize))
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for SqlError {}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        Self { message: error.message.clone(), fault: Fault::Lake(error), place: None }
    }
}

impl From<ArrowError> for SqlError {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<ParserError> for SqlError {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return Self::new("the SQL is nested too deeply");
        };
        let placed = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, (line.parse().ok()?, column.parse().ok()?)))
        });
        let (message, place) = placed.map_or((text.as_str(), None), |(message, place)| (message, Some(place)));
        Self { place, ..Self::new(format!("syntax error. {message}")) }
    }
}

impl From<DataFusionError> for SqlError {
    fn from(error: DataFusionError) -> Self {
        let first = error.iter().next().unwrap_or(&error);
        let place = Self::place_of(first).or(Self::place_of(&error));
        let (fault, message) = match first.find_root() {
            DataFusionError::External(cause) => match (cause.downcast_ref::<Error>(), cause.downcast_ref::<Self>()) {
                (Some(own), _) => return own.clone().into(),
                (_, Some(own)) => return own.clone(),
                _ => (Fault::Sql, cause.to_string()),
            },
            DataFusionError::SchemaError(cause, _) => match cause.as_ref() {
                SchemaError::FieldNotFound { field, valid_fields } => {
                    let mut known: Vec<&str> = valid_fields.iter().map(|column| column.name()).collect();
                    known.dedup();
                    (Fault::UnknownColumn, unknown_column(&field.flat_name(), &known))
                }
                other => (Fault::Sql, other.to_string()),
            },
            DataFusionError::ResourcesExhausted(cause) => {
                let operator = cause.split_once(" for ").and_then(|(_, rest)| rest.split(['[', ' ']).next());
                (
                    Fault::TooLarge,
                    format!("it needs more memory than it may use, in {}", operator.unwrap_or("one step")),
                )
            }
            DataFusionError::IoError(cause) => (Fault::TooLarge, format!("it cannot spill to disk: {cause}")),
            DataFusionError::ArrowError(cause, _) if matches!(cause.as_ref(), ArrowError::IoError(..)) => {
                (Fault::TooLarge, format!("it cannot spill to disk: {cause}"))
            }
            root => (Fault::Sql, root.message().trim().replace("\nDid you", " Did you")),
        };
        Self { fault, message, place }
    }
}

fn unknown_column(name: &str, known: &[&str]) -> String {
    let bare = name.rsplit('.').next().unwrap_or(name);
    match suggestion(bare, known.iter().copied()) {
        Some(hint) if !known.contains(&bare) => format!("there is no column `{name}`. {hint}"),
        _ if known.is_empty() => format!("there is no column `{name}`"),
        _ => {
            let more = if known.len() > LISTED { ", ..." } else { "" };
            format!(
                "there is no column `{name}`. The columns are {}{more}",
                known[..known.len().min(LISTED)].join(", ")
            )
        }
    }
}

/// Carries an error through DataFusion unchanged.
pub(crate) fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
