//! Tells a person what a run did: each batch, what was set aside and why, and the release.

use landfall_domain::release::PresentOutcome;
use landfall_domain::{Batch, State};
use landfall_ingest::FolderScan;
use landfall_pipeline::{Loaded, Run};

use crate::Status;
use crate::terminal::{count, printable, say};

/// Lines of one kind that are shown before the rest are only counted.
const SHOWN: usize = 20;

pub fn status(run: &Run) -> Status {
    if matches!(run.release, None | Some(PresentOutcome::HeldBack(_))) {
        Status::Failed
    } else if run.sources.iter().any(Loaded::set_aside) || !run.scan.unreadable.is_empty() {
        Status::SetAside
    } else {
        Status::Done
    }
}

pub fn print(run: &Run) {
    let mut lines = describe_scan(&run.scan);
    lines.extend(run.sources.iter().flat_map(describe_source));
    lines.extend(run.release.iter().flat_map(describe_release));
    say(if lines.is_empty() { "nothing new".to_owned() } else { lines.join("\n") });
}

fn some_of<T>(items: &[T], describe: impl Fn(&T) -> String, rest: &str) -> Vec<String> {
    let more = items
        .len()
        .checked_sub(SHOWN)
        .filter(|&more| more > 0)
        .map(|more| format!("  and {} {rest}", count(more as u64, "more file", "more files")));
    items.iter().take(SHOWN).map(describe).chain(more).collect()
}

pub fn describe_scan(scan: &FolderScan) -> Vec<String> {
    [
        some_of(
            &scan.unmatched,
            |file| format!("{} matches no source's `path`, and was not loaded", printable(file)),
            "that match no source",
        ),
        some_of(
            &scan.deferred,
            |file| format!("{} is still changing, and is left for later", printable(file)),
            "still changing",
        ),
        some_of(
            &scan.unreadable,
            |(file, cause)| format!("{} cannot be read: {cause}", printable(file)),
            "that cannot be read",
        ),
    ]
    .concat()
}

fn describe_source(loaded: &Loaded) -> Vec<String> {
    let mut lines = Vec::new();
    if !loaded.batches.is_empty() {
        let (files, rows) =
            (count(loaded.batches.len() as u64, "file", "files"), count(loaded.rows, "current row", "current rows"));
        let replaced = if loaded.rows_replaced > 0 {
            format!(", {} replaced", count(loaded.rows_replaced, "row", "rows"))
        } else {
            String::new()
        };
        lines.push(format!("{}: {files}{replaced}, {rows}", loaded.source));
    }
    let needs_attention = |batch: &&Batch| {
        batch.error().is_some()
            || batch.staging.iter().any(|staging| !staging.faults.is_empty() || !staging.notes.is_empty())
    };
    let (flawed, clean): (Vec<&Batch>, Vec<&Batch>) = loaded.batches.iter().partition(needs_attention);
    lines.extend(some_of(&clean, |batch| describe_batch(batch), "with no fault"));
    lines.extend(some_of(&flawed, |batch| describe_batch(batch), "with faults or notes: see `landfall status`"));
    if loaded.batches.iter().any(|batch| batch.state() == State::Integrated && batch.counts().quarantined > 0) {
        lines.push(format!("  to see those rows: landfall query 'SELECT * FROM quarantine.{}'", loaded.source));
    }
    lines.extend(loaded.failure.iter().map(|error| format!("error: source {}: {error}", loaded.source)));
    lines
}

pub fn describe_batch(batch: &Batch) -> String {
    let (file, counts) = (printable(&batch.receipt.file), batch.counts());
    let mut text = match (batch.state(), batch.error()) {
        (State::Duplicate, _) => return format!("  {file}: a duplicate, which changes nothing"),
        (state, Some(error)) => format!("  {file}: {}: {}", state.as_str(), printable(error)),
        (State::Integrated, None) => format!("  {file}: {}", count(counts.staged, "row", "rows")),
        (state, None) => format!("  {file}: {}", state.as_str()),
    };
    for (rows, fate) in
        [(counts.quarantined, "quarantined"), (counts.skipped, "skipped")].into_iter().filter(|(rows, _)| *rows > 0)
    {
        text += &format!(", {}", count(rows, fate, fate));
    }
    for staging in &batch.staging {
        for fault in &staging.faults {
            let more =
                if fault.rows > 1 { format!(" and {}", count(fault.rows - 1, "more", "more")) } else { String::new() };
            text += &format!("\n    line {}{more}: {}", fault.first_line, printable(&fault.reason));
        }
        text.extend(staging.notes.iter().map(|note| format!("\n    note: {}", printable(note))));
    }
    text
}

pub fn describe_release(outcome: &PresentOutcome) -> Vec<String> {
    match outcome {
        PresentOutcome::Published { release, built, waiting, warnings } => {
            let models = built
                .iter()
                .map(|built| format!("  {}.{}: {}", built.schema, built.model, count(built.rows, "row", "rows")));
            let remarks = warnings
                .iter()
                .map(|warning| format!("warning: {warning}"))
                .chain(waiting.iter().map(ToString::to_string));
            [format!("published release {release}")].into_iter().chain(models).chain(remarks).collect()
        }
        PresentOutcome::Unchanged { waiting } => waiting.iter().map(ToString::to_string).collect(),
        PresentOutcome::Planned { build, waiting } => build
            .iter()
            .map(|model| format!("would build {model}"))
            .chain(waiting.iter().map(ToString::to_string))
            .collect(),
        PresentOutcome::HeldBack(hold) => vec![format!("error: {hold}")],
        PresentOutcome::Outdated | PresentOutcome::Athena(_) => {
            vec!["another version of the project has taken over".to_owned()]
        }
    }
}
