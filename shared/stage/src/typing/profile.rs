//! What one file's values have shown, and the readings that follow. Observations only add up, so their order
//! does not matter.

use std::collections::BTreeMap;

use landfall_domain::schema::{Prior, Shape, too_wide};
use landfall_domain::settings::Source;
use landfall_domain::{ColumnType, limits};
use landfall_formats::{Findings, Kind, excerpt};
use serde::{Deserialize, Serialize};

use super::reading::{customary, is_same};
use super::{Basis, Convention, Reading};
use crate::values::{Both, COMMA, Family, POINT, Spelling};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    columns: BTreeMap<String, Seen>,
    /// The whole file has been read, so an inferred column that is still ambiguous is text.
    complete: bool,
}

/// A value, by its line.
type Example = (u64, String);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Seen {
    /// The line of the first block with the column, and its place there.
    first: (u64, usize),
    basis: Basis,
    declared: Option<ColumnType>,
    keeps_words: bool,
    family: Option<Family>,
    /// What the values need under each convention. `None` where they cannot share one type.
    shapes: Both<Shape>,
    /// A value that only this convention can read.
    evidence: Both<Example>,
    /// A value with two meanings and no customary one.
    ambiguous: Option<Example>,
    /// In an inferred column: a value that is only text, and one that could have had a type.
    untyped: Option<Example>,
    typed: Option<Example>,
    semicolons: bool,
}

fn join(own: Option<Shape>, other: Option<Shape>) -> Option<Shape> {
    own?.join(other?)
}

fn join_families(own: Option<Family>, other: Option<Family>) -> Option<Family> {
    if own.is_some() && other.is_some() && own != other { Some(Family::Text) } else { own.or(other) }
}

fn earlier(own: &mut Option<Example>, other: &Option<Example>) {
    *own = own.take().into_iter().chain(other.clone()).min();
}

impl Seen {
    fn shown(&self) -> Option<usize> {
        match self.evidence {
            [Some(_), None] => Some(0),
            [None, Some(_)] => Some(1),
            _ => None,
        }
    }

    fn is_mixed(&self) -> bool {
        self.evidence.iter().all(Option::is_some)
    }

    /// Dates have one convention in a file, and numbers another.
    fn group(&self) -> Option<usize> {
        match self.family? {
            Family::Number | Family::Float => Some(0),
            Family::Instant => Some(1),
            _ => None,
        }
    }

    fn convention(&self, suggested: Both<usize>) -> Convention {
        match self.shown() {
            Some(which) => Convention::Shown(which),
            None if self.is_mixed() => Convention::Mixed(if self.semicolons { COMMA } else { POINT }),
            None => Convention::Open(self.group().and_then(|group| suggested[group])),
        }
    }

    fn undecided(&self, suggested: Both<usize>) -> Option<&Example> {
        self.ambiguous.as_ref().filter(|_| self.convention(suggested) == Convention::Open(None))
    }

    /// `None` if the numbers of a recorded column have outgrown every type.
    fn shape(&self, suggested: Both<usize>, complete: bool) -> Option<Shape> {
        let (Convention::Open(Some(which)) | Convention::Shown(which) | Convention::Mixed(which)) =
            self.convention(suggested)
        else {
            let is_text = complete && self.ambiguous.is_some();
            return self.shape_under(POINT, is_text);
        };
        self.shape_under(which, self.is_mixed())
    }

    fn shape_under(&self, which: usize, unclear: bool) -> Option<Shape> {
        match self.basis {
            Basis::Declared => Some(Shape::Declared),
            Basis::Recorded => self.shapes[which],
            Basis::Inferred if unclear || self.family == Some(Family::Text) => Some(Shape::Text),
            Basis::Inferred => self.shapes[which].or(Some(Shape::Text)),
        }
    }
}

impl Profile {
    pub fn has(&self, name: &str) -> bool {
        self.columns.contains_key(name)
    }

    /// Whether [`Self::meet`] would change anything.
    pub fn is_new(&self, names: &[String], line: u64) -> bool {
        names.iter().any(|name| self.columns.get(name).is_none_or(|seen| seen.first.0 > line))
    }

    /// Takes note of the columns of the block that starts on `line`.
    pub fn meet(&mut self, names: &[String], line: u64, semicolons: bool, source: &Source, prior: &Prior) {
        for (place, name) in names.iter().enumerate() {
            let (declared, recorded) = (source.columns.get(name).copied(), prior.shape(name));
            let seen = self.columns.entry(name.clone()).or_insert_with(|| Seen {
                first: (line, place),
                basis: declared
                    .map(|_| Basis::Declared)
                    .or(recorded.map(|_| Basis::Recorded))
                    .unwrap_or(Basis::Inferred),
                declared,
                keeps_words: prior.text_columns.contains(name),
                family: declared.or(recorded.and_then(Shape::column_type)).map(Family::of),
                shapes: [recorded.or(Some(Shape::Empty { words: false })); 2],
                evidence: [None, None],
                ambiguous: None,
                untyped: None,
                typed: None,
                semicolons,
            });
            seen.first = seen.first.min((line, place));
        }
    }

    /// The convention that all columns of numbers, and all columns of dates, agree on.
    fn suggested(&self) -> Both<usize> {
        let mut shown = [[false; 2]; 2];
        for seen in self.columns.values() {
            if let (Some(group), Some(which)) = (seen.group(), seen.shown()) {
                shown[group][which] = true;
            }
        }
        shown.map(|[first, second]| (first != second).then_some(usize::from(second)))
    }

    /// How to read each of `names`, which the profile must have met.
    pub fn readings<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Vec<Reading> {
        let suggested = self.suggested();
        let reading = |seen: &Seen| {
            let shape = seen.shape(suggested, self.complete).unwrap_or(Shape::Text);
            let kind = seen.declared.or(shape.column_type());
            let digits = match (shape, kind) {
                (Shape::Number { digits, .. }, _) => digits,
                (_, Some(ColumnType::Decimal { precision, scale })) => precision - scale,
                _ => limits::DIGITS,
            };
            let convention =
                if kind == Some(ColumnType::Text) { Convention::Open(None) } else { seen.convention(suggested) };
            Reading { basis: seen.basis, kind, digits, convention, keeps_words: seen.keeps_words }
        };
        names.into_iter().filter_map(|name| self.columns.get(name)).map(reading).collect()
    }

    /// Learns from a trimmed value that did not fit, and says whether that was news.
    pub fn observe(&mut self, name: &str, line: u64, text: &[u8], kind: Kind, spelling: &Spelling) -> bool {
        let Some(seen) = self.columns.get_mut(name) else { return false };
        let summary = |seen: &Seen| {
            (seen.family, seen.shapes, seen.evidence.each_ref().map(Option::is_some), seen.ambiguous.is_some())
        };
        let before = summary(seen);
        if seen.basis == Basis::Inferred {
            let family = spelling.family(text, kind);
            seen.family = join_families(seen.family, Some(family));
            let example = if family == Family::Text { &mut seen.untyped } else { &mut seen.typed };
            example.get_or_insert_with(|| (line, excerpt(text)));
        }
        let family = seen.family.unwrap_or(Family::Text);
        let both = spelling.read(text, kind, family, seen.basis == Basis::Declared);
        let example = || (line, excerpt(text));
        match both {
            [first, second] if is_same(first, second) => {}
            [Some(_), Some(_)] if customary(text, family, seen.semicolons).is_some() => {}
            [Some(_), Some(_)] => drop(seen.ambiguous.get_or_insert_with(example)),
            [_, second] => drop(seen.evidence[usize::from(second.is_some())].get_or_insert_with(example)),
        }
        if seen.basis != Basis::Declared {
            for (own, shape) in
                seen.shapes.iter_mut().zip(both.map(|value| value?.shape())).filter(|(_, shape)| shape.is_some())
            {
                *own = join(*own, shape);
            }
        }
        summary(seen) != before
    }

    /// Notes that a column with no type yet holds null words, and says whether that was news.
    pub fn observe_words(&mut self, name: &str) -> bool {
        let Some(seen) = self.columns.get_mut(name) else { return false };
        let before = seen.shapes;
        seen.shapes = before.map(|shape| join(shape, Some(Shape::Empty { words: true })));
        seen.shapes != before
    }

    /// Adds what another thread or worker has observed.
    pub fn merge(&mut self, other: &Self) {
        self.complete |= other.complete;
        for (name, theirs) in &other.columns {
            let own = self.columns.entry(name.clone()).or_insert_with(|| theirs.clone());
            own.first = own.first.min(theirs.first);
            own.family = join_families(own.family, theirs.family);
            for which in 0..2 {
                own.shapes[which] = join(own.shapes[which], theirs.shapes[which]);
                earlier(&mut own.evidence[which], &theirs.evidence[which]);
            }
            earlier(&mut own.ambiguous, &theirs.ambiguous);
            earlier(&mut own.untyped, &theirs.untyped);
            earlier(&mut own.typed, &theirs.typed);
        }
    }

    pub fn is_complete(&self) -> bool {
        self.complete
    }

    pub fn complete(&mut self) {
        self.complete = true;
    }

    /// The columns in the file's order, with their shapes; or why the file must be rejected, and whether its numbers
    /// are too wide for the recorded ones.
    pub fn conclude(&self, findings: &mut Findings) -> Result<Vec<(String, Shape)>, (String, bool)> {
        let suggested = self.suggested();
        let mut columns: Vec<_> = self.columns.iter().collect();
        columns.sort_by_key(|(_, seen)| seen.first);
        let mut shapes = Vec::new();
        for (name, seen) in columns {
            let shape = seen.shape(suggested, true).ok_or_else(|| (too_wide(name), true))?;
            let is_date = seen.family == Some(Family::Instant);
            let remedy = if is_date {
                r#"Set `format.date`, such as "%d/%m/%Y" or "%m/%d/%Y""#
            } else {
                r#"Set `format.decimal` to "." or ",""#
            };
            let problem = match (seen.undecided(suggested), &seen.evidence) {
                _ if seen.group().is_none() => None,
                (Some((line, text)), _) => {
                    Some(format!("\"{text}\" on line {line} can be read in two ways, and nothing in the file decides"))
                }
                (_, [Some((line, text)), Some((other_line, other))]) if is_date || seen.basis == Basis::Inferred => {
                    Some(format!(
                        "\"{text}\" on line {line} and \"{other}\" on line {other_line} are spelt in opposite ways"
                    ))
                }
                _ => None,
            };
            match (problem, seen.shown().filter(|_| seen.group().is_some())) {
                (Some(problem), _) if seen.basis == Basis::Inferred => {
                    findings.note(format!("column {name} stays text: {problem}. {remedy}"))
                }
                (Some(problem), _) => return Err((format!("column {name}: {problem}. {remedy}"), false)),
                (None, Some(which)) if is_date => {
                    findings.recognise(["dates with the month first", "dates with the day first"][which])
                }
                (None, Some(COMMA)) => findings.recognise("decimal commas"),
                (None, _) => {}
            }
            if let (Some((line, text)), Some((_, typed))) = (&seen.untyped, &seen.typed) {
                findings.note(format!(
                    "column {name} is text, because \"{text}\" on line {line} is unlike values such as \"{typed}\". \
                     To give it a type, declare it under `columns`"
                ));
            }
            shapes.push((name.clone(), shape));
        }
        Ok(shapes)
    }
}
