//! What the tables must hold, worked out the slow and plain way. It shares no logic with the product.

use std::collections::BTreeSet;

use landfall_domain::BatchId;
use landfall_domain::settings::Strategy;

use crate::uploads::{Notes, Row, Setup, Upload};

/// The columns that are compared. History has `_valid_from` and `_valid_to` after them.
pub const COLUMNS: [&str; 8] = ["_batch_id", "_line", "id", "rev", "amt", "grp", "seen", "note"];

/// Sorted rows, with each value as text and NULL as empty text.
pub type Rows = Vec<Vec<String>>;

/// A row that was read, and where it came from.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    upload: &'a Upload,
    number: usize,
    row: &'a Row,
}

impl Line<'_> {
    fn values(self) -> Vec<String> {
        let Row { id, revision, amount, group, seen, note, .. } = self.row;
        let values: [&dyn ToString; 8] =
            [&self.upload.id(), &self.number, id, revision, amount, group, &(seen * 3_600_000_000), note];
        values.map(ToString::to_string).to_vec()
    }
}

/// The rows of a file that are staged, or `None` if it is rejected.
pub fn read(setup: Setup, upload: &Upload, notes_are_numbers: bool) -> Option<Vec<Line<'_>>> {
    let lines = upload.rows.iter().zip(2..).map(|(row, number)| Line { upload, number, row });
    let fits = |line: &Line| line.row.amount >= 0.0 && !(notes_are_numbers && upload.notes == Notes::Words);
    let (good, bad): (Vec<_>, Vec<_>) = lines.filter(|line| !(setup.skips && line.row.group == 'b')).partition(fits);
    let is_flawed_snapshot = setup.strategy == Strategy::Snapshot && (good.is_empty() || !bad.is_empty());
    (!upload.is_broken && !is_flawed_snapshot).then_some(good)
}

/// The rows of the versions that count, in the order of arrival and line.
pub fn counted<'a>(setup: Setup, uploads: &[&'a Upload], retracted: &BTreeSet<BatchId>) -> Vec<Line<'a>> {
    let same_name = |a: &Upload, b: &Upload| a.version.file == b.version.file;
    let (mut first_notes, mut versions) = (None, Vec::<(&Upload, Vec<Line>)>::new());
    for (at, &upload) in uploads.iter().enumerate().filter(|(_, upload)| !retracted.contains(&upload.id())) {
        let Some(lines) = read(setup, upload, first_notes == Some(Notes::Numbers)) else { continue };
        if !lines.is_empty() && upload.notes != Notes::Absent {
            first_notes.get_or_insert(upload.notes);
        }
        let landed_before = uploads[..at].iter().copied().rfind(|other| same_name(other, upload));
        let counted_before = versions.iter().rposition(|(other, _)| same_name(other, upload));
        if landed_before
            .into_iter()
            .chain(counted_before.map(|at| versions[at].0))
            .any(|other| other.content == upload.content)
        {
            continue;
        }
        let is_superseded =
            |at: &usize| setup.strategy == Strategy::None || upload.content.starts_with(&versions[*at].0.content);
        if let Some(at) = counted_before.filter(is_superseded) {
            versions.remove(at);
        }
        versions.push((upload, lines));
    }
    if !setup.has_key && matches!(setup.strategy, Strategy::None | Strategy::AppendOnly) {
        let mut seen = BTreeSet::new();
        versions.retain(|(upload, _)| seen.insert((&upload.content, upload.day)));
    }
    versions.into_iter().flat_map(|(_, lines)| lines).collect()
}

/// Whether the snapshot that `line` is in has been replaced by the one that `other` is in.
fn is_replaced(setup: Setup, line: Line, other: Line) -> bool {
    let (own, rival) = (line.upload, other.upload);
    let place = |upload: &Upload| (upload.version.arrived_at, upload.version.file.clone(), upload.version.ordinal);
    let is_later = place(rival) > place(own);
    let is_newer = match setup.has_revision {
        true => rival.day > own.day || (is_later && rival.version.file == own.version.file),
        false => is_later,
    };
    is_newer && (!setup.per_group || line.row.group == other.row.group)
}

pub fn current(setup: Setup, lines: &[Line]) -> Rows {
    let mut lines = lines.to_vec();
    if setup.strategy == Strategy::Snapshot {
        let all = lines.clone();
        lines.retain(|line| !all.iter().any(|other| is_replaced(setup, *line, *other)));
    }
    if setup.has_key && setup.strategy != Strategy::None {
        let revision =
            |line: &Line| if setup.strategy == Strategy::Snapshot { line.upload.day.into() } else { line.row.revision };
        if setup.strategy != Strategy::AppendOnly {
            // The sort is stable, so arrival and line break its ties.
            lines.sort_by(|a, b| {
                if setup.has_revision { revision(a).total_cmp(&revision(b)) } else { std::cmp::Ordering::Equal }
            });
            lines.reverse();
        }
        let mut seen = BTreeSet::new();
        lines.retain(|line| seen.insert(line.row.id));
    }
    lines.retain(|line| !(setup.has_deletes && line.row.is_delete));
    sorted(lines.into_iter().map(Line::values).collect())
}

pub fn history(setup: Setup, lines: &[Line]) -> Rows {
    let when = |line: &Line| {
        if setup.has_revision { line.row.revision } else { line.upload.version.arrived_at.timestamp_micros() as f64 }
    };
    let mut rows = Rows::new();
    for (at, line) in lines.iter().enumerate() {
        let same_key = |other: &&Line| other.row.id == line.row.id;
        let is_beaten = lines[at + 1..].iter().filter(same_key).any(|other| when(other) == when(line));
        if !(is_beaten || setup.has_deletes && line.row.is_delete) {
            let until = lines.iter().filter(same_key).map(when).filter(|other| *other > when(line)).reduce(f64::min);
            rows.push(
                [line.values(), vec![when(line).to_string(), until.map(|until| until.to_string()).unwrap_or_default()]]
                    .concat(),
            );
        }
    }
    sorted(rows)
}

pub fn sorted(mut rows: Rows) -> Rows {
    rows.sort();
    rows
}
