//! A source's columns and inferred types: a fold over its batches in arrival order.
//!
//! Batches are staged in any order. A column's kind is set by the earliest batch that has values in it, its
//! teacher; widths only join. So a late batch usually fits in, and [`Schema::learn`] says when it does not.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use serde::{Deserialize, Serialize};

use crate::settings::{NewColumns, Source};
use crate::{Arrival, BatchId, ColumnType, limits};

/// What a column's values have shown so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// No values. With `words` there were null words, which are values if the column turns out to be text.
    Empty {
        words: bool,
    },
    /// The settings give the type.
    Declared,
    /// `digits` before the point and `scale` after it. `big` numbers do not fit 64 bits.
    Number {
        digits: u8,
        scale: u8,
        big: bool,
    },
    Float,
    Boolean,
    /// Dates, or with `time` timestamps.
    Instant {
        time: bool,
    },
    Text,
    Json,
}

impl Shape {
    pub fn is_empty(self) -> bool {
        matches!(self, Self::Empty { .. })
    }

    pub fn same_kind(self, other: Self) -> bool {
        discriminant(&self) == discriminant(&other)
    }

    /// The narrowest shape that holds both without loss.
    pub fn join(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Empty { words }, Self::Empty { words: more }) => Some(Self::Empty { words: words || more }),
            (Self::Empty { .. }, shape) | (shape, Self::Empty { .. }) => Some(shape),
            (Self::Number { digits, scale, big }, Self::Number { digits: d, scale: s, big: b }) => {
                let (digits, scale) = (digits.max(d), scale.max(s));
                (digits + scale <= limits::DIGITS).then_some(Self::Number { digits, scale, big: big || b })
            }
            (Self::Instant { time }, Self::Instant { time: more }) => Some(Self::Instant { time: time || more }),
            _ => (self == other).then_some(self),
        }
    }

    /// The type of an undeclared column with this shape, or `None` while it has no values.
    pub fn column_type(self) -> Option<ColumnType> {
        Some(match self {
            Self::Empty { .. } | Self::Declared => return None,
            Self::Number { scale: 0, big: false, .. } => ColumnType::Integer,
            Self::Number { digits, scale, .. } => {
                ColumnType::Decimal { precision: if digits + scale <= 18 { 18 } else { limits::DIGITS }, scale }
            }
            Self::Float => ColumnType::Float,
            Self::Boolean => ColumnType::Boolean,
            Self::Instant { time: false } => ColumnType::Date,
            Self::Instant { time: true } => ColumnType::Timestamp,
            Self::Text => ColumnType::Text,
            Self::Json => ColumnType::Json,
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    columns: Vec<Column>,
    /// Each batch that changed the schema.
    pub versions: Vec<Version>,
    last_rejected: Option<Arrival>,
    /// Columns known to end up as text, whose null words are therefore values from the first batch on.
    text_columns: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Column {
    name: String,
    shape: Shape,
    /// The earliest batch that has the column, as an index into the versions, and the column's place in it.
    first: (usize, usize),
    teacher: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub arrival: Arrival,
    /// In words, such as `amount: integer to decimal(18,2)`. Empty if no column or type changed.
    pub changes: String,
}

/// What the batches that arrived before one batch say about how to read it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Prior {
    /// Every column that they have.
    pub shapes: BTreeMap<String, Shape>,
    pub text_columns: BTreeSet<String>,
}

/// What one batch showed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Lesson {
    Columns(Vec<(String, Shape)>),
    /// With `too_wide`, because a column outgrew the widths recorded for it.
    Rejected {
        too_wide: bool,
    },
}

#[derive(Debug, PartialEq)]
pub enum Learned {
    /// The batch's staging stands.
    Nothing,
    /// It stands, and the schema has a new version.
    Version,
    /// The batch was read with a prior that no longer holds.
    StageAgain,
    /// The batch must be rejected, for this reason.
    Reject(String),
    /// Batches that are already staged were read wrongly. All start again, from this schema.
    Restart(Box<Schema>),
}

impl Schema {
    pub fn prior(&self, arrival: &Arrival) -> Prior {
        let earlier = |version: usize| self.versions[version].arrival < *arrival;
        let shape = |column: &Column| match column.teacher {
            Some(teacher) if earlier(teacher) => column.shape,
            _ => Shape::Empty { words: false },
        };
        let known = self.columns.iter().filter(|column| earlier(column.first.0));
        let shapes = known.map(|column| (column.name.clone(), shape(column))).collect();
        Prior { shapes, text_columns: self.text_columns.clone() }
    }

    /// The data columns in order. A column that has had no value yet has no type.
    pub fn columns(&self, source: &Source) -> Vec<(String, Option<ColumnType>)> {
        let mut seen: Vec<_> = self.columns.iter().collect();
        seen.sort_by_key(|column| (&self.versions[column.first.0].arrival, column.first.1));
        let mut columns: indexmap::IndexMap<_, _> =
            seen.iter().map(|column| (column.name.clone(), column.shape.column_type())).collect();
        columns.extend(source.columns.iter().map(|(name, kind)| (name.clone(), Some(*kind))));
        columns.into_iter().collect()
    }

    /// Whether every batch that changed the schema arrived before this one.
    pub fn precedes(&self, arrival: &Arrival) -> bool {
        self.versions.iter().all(|version| version.arrival < *arrival)
    }

    /// Whether the fold could differ without this batch.
    pub fn depends_on(&self, batch: &BatchId) -> bool {
        !self.text_columns.is_empty() || self.versions.iter().any(|version| version.arrival.batch_id == *batch)
    }

    /// Folds in a batch that was read under the `assumed` prior.
    pub fn learn(&mut self, source: &Source, arrival: &Arrival, assumed: &Prior, lesson: &Lesson) -> Learned {
        let prior = self.prior(arrival);
        let late = self.versions.iter().any(|version| version.arrival > *arrival);
        let closed = source.new_columns == NewColumns::RejectFile;
        let restart = || Learned::Restart(Box::default());
        let columns = match lesson {
            Lesson::Columns(columns) if prior.admits(columns, source) => columns,
            Lesson::Rejected { too_wide: true } if late => return restart(),
            Lesson::Rejected { .. } if prior.reads_like(assumed) => {
                self.last_rejected = self.last_rejected.take().max(Some(arrival.clone()));
                return Learned::Nothing;
            }
            _ => return Learned::StageAgain,
        };
        // Whether a later batch would now be given another prior.
        let (mut next, mut news, mut changes) = (self.columns.clone(), false, Vec::new());
        let (version, mut text_columns) = (self.versions.len(), self.text_columns.clone());
        let is_later = |other: usize| self.versions[other].arrival > *arrival;
        let places: BTreeMap<&str, usize> = self.columns.iter().enumerate().map(|(n, c)| (&c.name[..], n)).collect();
        for (place, (name, shape)) in columns.iter().enumerate() {
            let at = places.get(name.as_str()).copied().unwrap_or_else(|| {
                let shape = Shape::Empty { words: false };
                next.push(Column { name: name.clone(), shape, first: (version, place), teacher: None });
                changes.push(format!("{name} added"));
                news = true;
                next.len() - 1
            });
            let column = &mut next[at];
            match (column.shape, *shape) {
                (Shape::Empty { words: true }, Shape::Text) | (Shape::Text, Shape::Empty { words: true }) => {
                    text_columns.insert(name.clone());
                }
                (_, new) if text_columns.contains(name) && !new.is_empty() && new != Shape::Text => return restart(),
                _ => {}
            }
            let Some(joined) = column.shape.join(*shape) else {
                return if late { restart() } else { Learned::Reject(too_wide(name)) };
            };
            if let (Some(old), Some(new)) = (column.shape.column_type(), joined.column_type())
                && old != new
            {
                changes.push(format!("{name}: {old} to {new}"));
            }
            column.shape = joined;
            if !shape.is_empty() && column.teacher.is_none_or(is_later) {
                (column.teacher, news) = (Some(version), true);
            }
            if column.first.0 != version && is_later(column.first.0) {
                (column.first, news) = ((version, place), true);
            }
        }
        if text_columns != self.text_columns {
            return Learned::Restart(Box::new(Self { text_columns, ..Self::default() }));
        }
        let other_columns = next.len() != self.columns.len() || next.len() != columns.len();
        if news && (self.last_rejected.as_ref() > Some(arrival) || (closed && late && other_columns)) {
            return restart();
        }
        if next.len() > limits::COLUMNS {
            let reason = format!("it would give the source more than {} columns, which is the limit", limits::COLUMNS);
            return if late { restart() } else { Learned::Reject(reason) };
        }
        if next == self.columns {
            return Learned::Nothing;
        }
        self.columns = next;
        self.versions.push(Version { arrival: arrival.clone(), changes: summary(&changes) });
        Learned::Version
    }
}

/// Why a file is rejected when a column's numbers cannot share one exact type.
pub fn too_wide(column: &str) -> String {
    format!(
        "the numbers in column {column} need more than {} digits between them. Declare it under `columns` as float or text",
        limits::DIGITS
    )
}

fn summary(changes: &[String]) -> String {
    const SHOWN: usize = 12;
    let shown = changes[..changes.len().min(SHOWN)].join(", ");
    if changes.len() > SHOWN { format!("{shown}, and {} more", changes.len() - SHOWN) } else { shown }
}

impl Prior {
    /// The recorded shape of a column that has had values.
    pub fn shape(&self, column: &str) -> Option<Shape> {
        self.shapes.get(column).copied().filter(|shape| !shape.is_empty())
    }

    /// Whether `new_columns: reject_file` refuses this column. The first file with columns sets them.
    pub fn refuses(&self, column: &str, source: &Source) -> bool {
        source.new_columns == NewColumns::RejectFile
            && !self.shapes.is_empty()
            && !self.shapes.contains_key(column)
            && !source.columns.contains_key(column)
    }

    fn admits(&self, columns: &[(String, Shape)], source: &Source) -> bool {
        columns.iter().all(|(name, shape)| {
            let fits = match (self.shape(name), *shape) {
                (Some(Shape::Text), Shape::Empty { words: true }) => false,
                (Some(known), shape) => shape.is_empty() || known.same_kind(shape),
                (None, _) => true,
            };
            fits && !self.refuses(name, source)
        })
    }

    fn reads_like(&self, other: &Self) -> bool {
        let same = |(a, b): ((&String, &Shape), (&String, &Shape))| a.0 == b.0 && a.1.same_kind(*b.1);
        self.shapes.len() == other.shapes.len() && self.shapes.iter().zip(&other.shapes).all(same)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Time;
    use crate::settings::Settings;

    const INTEGER: Shape = Shape::Number { digits: 3, scale: 0, big: false };

    fn learn(schema: &mut Schema, second: i64, shape: Shape) -> Learned {
        let source = &Settings::parse("sources: {t: {}}").unwrap().sources["t"];
        let batch_id = BatchId::new("t", "a", &second.to_string(), 0);
        let arrival = Arrival { at: Time::from_timestamp(second, 0).unwrap(), file: "a".into(), batch_id };
        schema.learn(source, &arrival, &Prior::default(), &Lesson::Columns(vec![("x".into(), shape)]))
    }

    #[test]
    fn widths_join_in_any_order() {
        let mut schema = Schema::default();
        assert_eq!(learn(&mut schema, 2, INTEGER), Learned::Version);
        assert_eq!(learn(&mut schema, 3, INTEGER), Learned::Nothing);
        assert_eq!(learn(&mut schema, 1, Shape::Number { digits: 1, scale: 2, big: false }), Learned::Version);
        assert_eq!(schema.versions[1].changes, "x: integer to decimal(18,2)");
    }

    #[test]
    fn the_earliest_batch_sets_the_kind() {
        let mut schema = Schema::default();
        learn(&mut schema, 2, INTEGER);
        assert_eq!(learn(&mut schema, 3, Shape::Text), Learned::StageAgain);
        assert_eq!(learn(&mut schema, 1, Shape::Text), Learned::Restart(Box::default()));
    }

    #[test]
    fn null_words_are_read_again_when_the_column_turns_out_to_be_text() {
        let mut schema = Schema::default();
        learn(&mut schema, 1, Shape::Empty { words: true });
        let Learned::Restart(mut again) = learn(&mut schema, 2, Shape::Text) else { panic!("no restart") };
        assert_eq!(learn(&mut again, 1, Shape::Empty { words: true }), Learned::Version);
        assert_eq!(learn(&mut again, 2, Shape::Text), Learned::Version);
    }
}
