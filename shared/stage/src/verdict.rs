//! Judges a file once all of it has been read: rejected, or staged with these counts and this lesson.

use std::collections::BTreeMap;
use std::sync::Arc;

use landfall_domain::schema::{Lesson, Prior, Shape};
use landfall_domain::settings::{OnBadRow, Strategy, suggestion};
use landfall_domain::{Counts, Fault, Receipt, Result, Staging, lineage};
use landfall_formats::{Findings, ReadError};

use crate::output::Output;
use crate::segment::{Converted, Workshop};
use crate::totals;
use crate::typing::Profile;

/// The ledger keeps this many of a batch's reasons. Quarantine has them all.
const FAULTS: usize = 12;

/// One batch's result, before it is recorded.
pub struct Staged {
    /// Its epoch and slices are filled in when it is recorded.
    pub staging: Staging,
    pub lesson: Lesson,
    pub segments: Vec<Converted>,
}

impl Workshop<'_> {
    pub fn discard(&self, segments: &[Converted]) -> Result<()> {
        if self.keeps_parts {
            return Ok(());
        }
        self.staged.discard(segments.iter().map(|segment| &segment.staged))?;
        self.quarantine.discard(segments.iter().map(|segment| &segment.quarantined))
    }
}

impl Staged {
    pub fn reject(&mut self, shop: &Workshop<'_>, reason: String, too_wide: bool) -> Result<()> {
        shop.discard(&std::mem::take(&mut self.segments))?;
        let Staging { recognised, notes, .. } = std::mem::take(&mut self.staging);
        self.staging = Staging { rejection: Some(reason), recognised, notes, ..Staging::default() };
        self.lesson = Lesson::Rejected { too_wide };
        Ok(())
    }

    /// The record, once every output is stored.
    pub fn staging(&self, epoch: &str) -> Staging {
        let slices =
            |pick: fn(&Converted) -> &Output| self.segments.iter().filter_map(|s| pick(s).slice().cloned()).collect();
        let (staged, quarantined) = (slices(|segment| &segment.staged), slices(|segment| &segment.quarantined));
        Staging { epoch: epoch.to_owned(), staged, quarantined, ..self.staging.clone() }
    }
}

pub fn conclude(
    shop: &Workshop<'_>,
    receipt: &Receipt,
    prior: &Prior,
    read: Result<(Arc<Profile>, Findings), ReadError>,
    segments: Vec<Converted>,
) -> Result<Staged> {
    let mut staged = Staged { staging: Staging::default(), lesson: Lesson::Columns(Vec::new()), segments };
    let (profile, mut findings) = match read {
        Ok(read) => read,
        Err(ReadError::Lake(error)) => return Err(error),
        Err(ReadError::Rejected(reason)) => return staged.reject(shop, reason, false).map(|()| staged),
    };
    let columns = profile.conclude(&mut findings);
    if columns.is_ok() {
        totals::settle(shop, receipt, &profile, &mut staged.segments, &mut findings)?;
    }
    staged.segments.iter_mut().for_each(|segment| segment.readings.clear());
    let (counts, faults) = tally(&staged.segments);
    if counts.read == 0 {
        findings.note("the file has no rows");
    }
    for rule in shop.rules.all().filter(|_| counts.read > 0) {
        let is_known = |name: &&String| {
            profile.has(name) || prior.shapes.contains_key(*name) || lineage::ALL.contains(&name.as_str())
        };
        for name in rule.columns().iter().filter(|name| !is_known(name)) {
            findings.note(format!("`{}` names a column {name} that the file lacks, so it is NULL there", rule.setting));
        }
    }
    let failure = staged.segments.iter().find_map(|segment| segment.failure.clone());
    let judged = columns.and_then(|columns| {
        let objection =
            object_to_columns(shop, &columns, prior).or(failure).or_else(|| object_to_rows(shop, counts, &faults));
        objection.map_or(Ok(columns), |reason| Err((reason, false)))
    });
    let Findings { recognised, notes } = findings;
    staged.staging = Staging { counts, faults, recognised, notes, ..Staging::default() };
    match judged {
        Ok(columns) => staged.lesson = Lesson::Columns(columns),
        Err((reason, too_wide)) => staged.reject(shop, reason, too_wide)?,
    }
    Ok(staged)
}

fn tally(segments: &[Converted]) -> (Counts, Vec<Fault>) {
    let (mut counts, mut by_cause) = (Counts::default(), BTreeMap::<&str, Fault>::new());
    for segment in segments {
        counts += segment.counts;
        for (cause, fault) in &segment.faults {
            by_cause.entry(cause).and_modify(|known| known.rows += fault.rows).or_insert_with(|| fault.clone());
        }
    }
    let mut faults: Vec<Fault> = by_cause.into_values().collect();
    faults.sort_by_key(|fault| (std::cmp::Reverse(fault.rows), fault.first_line));
    faults.truncate(FAULTS);
    (counts, faults)
}

fn object_to_columns(shop: &Workshop<'_>, columns: &[(String, Shape)], prior: &Prior) -> Option<String> {
    let (source, names) = (shop.rules.source, || columns.iter().map(|(name, _)| name.as_str()));
    for (name, setting) in shop.rules.required().filter(|_| !columns.is_empty()) {
        match columns.iter().find(|(own, _)| own == name) {
            None => {
                let hint = suggestion(name, names()).map_or(String::new(), |hint| format!(" {hint}"));
                return Some(format!(
                    "it has no column {name}, which `{setting}` needs. Its columns are: {:.300}.{hint} \
                     If the column was renamed, list its other name under `columns: {{{name}: {{was: ...}}}}`",
                    names().collect::<Vec<_>>().join(", ")
                ));
            }
            Some((_, Shape::Text | Shape::Json)) if setting == "revision" => {
                return Some(format!(
                    "the revision column {name} holds text, which would rank 10 below 9. Declare its type under `columns`: \
                     a number, date or timestamp (with `format.date` if need be), or text to rank it alphabetically"
                ));
            }
            Some(_) => {}
        }
    }
    let new: Vec<&str> = names().filter(|name| prior.refuses(name, source)).collect();
    let remedy = "Remove it from the file, or declare it under `columns`";
    (!new.is_empty())
        .then(|| format!("it has a new column ({:.300}), and `new_columns` is reject_file. {remedy}", new.join(", ")))
}

fn object_to_rows(shop: &Workshop<'_>, counts: Counts, faults: &[Fault]) -> Option<String> {
    let source = shop.rules.source;
    let over_limit = source.max_bad_rows.map(|limit| limit.is_passed(counts.quarantined, counts.read));
    let setting = match over_limit {
        Some(true) => "more than `max_bad_rows` allows",
        None if source.on_bad_row == OnBadRow::RejectFile => "and `on_bad_row` is reject_file",
        _ => "",
    };
    match faults.iter().min_by_key(|fault| fault.first_line) {
        Some(Fault { first_line, reason, .. }) if !setting.is_empty() => Some(format!(
            "{} of its {} rows are bad, {setting}. Line {first_line}: {reason}",
            counts.quarantined, counts.read
        )),
        _ if source.strategy == Strategy::Snapshot && counts.staged == 0 => {
            Some("it has no rows, and an empty snapshot would empty the table. Send the full export".to_owned())
        }
        _ => None,
    }
}
