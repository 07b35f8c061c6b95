//! Tells a person what a run did: each batch, what was set aside and why, and the release.

use landfall_domain::release::PresentOutcome;
use landfall_domain::{Batch, State};
use landfall_overview::BatchLine;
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
    let deferred = |file: &String| format!("{} is still changing, and is left for later", printable(file));
    let mut lines = describe_landing(&run.scan.unmatched, &run.scan.unreadable);
    lines.extend(some_of(&run.scan.deferred, deferred, "still changing"));
    lines.extend(run.sources.iter().flat_map(describe_source));
    lines.extend(run.sources.iter().filter_map(describe_failure));
    lines.extend(run.release.iter().flat_map(describe_release));
    tell(&lines);
}

pub fn tell(lines: &[String]) {
    say(if lines.is_empty() { "nothing new".to_owned() } else { lines.join("\n") });
}

/// A line for each of the first few files, and one that counts the rest.
pub fn some_of<T>(items: &[T], describe: impl Fn(&T) -> String, rest: &str) -> Vec<String> {
    let more = items
        .len()
        .checked_sub(SHOWN)
        .filter(|&more| more > 0)
        .map(|more| format!("  and {} {rest}", count(more as u64, "more file", "more files")));
    items.iter().take(SHOWN).map(describe).chain(more).collect()
}

/// The files in landing that cannot become batches.
pub fn describe_landing(unmatched: &[String], unreadable: &[(String, String)]) -> Vec<String> {
    let stray = |file: &String| format!("warning: {} matches no source's `path`, so it is not loaded", printable(file));
    let closed =
        |(file, cause): &(String, String)| format!("warning: {} cannot be read: {}", printable(file), printable(cause));
    [some_of(unmatched, stray, "that match no source"), some_of(unreadable, closed, "that cannot be read")].concat()
}

pub fn describe_source(loaded: &Loaded) -> Vec<String> {
    if loaded.batches.is_empty() {
        return Vec::new();
    }
    let replaced =
        (loaded.rows_replaced > 0).then(|| format!("{} replaced", count(loaded.rows_replaced, "row", "rows")));
    let (files, rows) =
        (count(loaded.batches.len() as u64, "file", "files"), count(loaded.rows, "current row", "current rows"));
    let figures: Vec<String> = [Some(files), replaced, Some(rows)].into_iter().flatten().collect();
    let mut lines = vec![format!("{}: {}", loaded.source, figures.join(", "))];
    lines.extend(describe_batches(&loaded.batches));
    if loaded.batches.iter().any(|batch| batch.state() == State::Integrated && batch.counts().quarantined > 0) {
        lines.push(format!("  to see the rows: landfall query 'SELECT * FROM quarantine.{}'", loaded.source));
    }
    lines
}

pub fn describe_failure(loaded: &Loaded) -> Option<String> {
    loaded.failure.as_ref().map(|error| format!("error: source {}: {error}", loaded.source))
}

/// Batches with faults or notes come last, and are never crowded out by the others.
pub fn describe_batches(batches: &[Batch]) -> Vec<String> {
    let needs_attention = |batch: &&Batch| {
        batch.error().is_some()
            || batch.staging.iter().any(|staging| !staging.faults.is_empty() || !staging.notes.is_empty())
    };
    let (flawed, clean): (Vec<&Batch>, Vec<&Batch>) = batches.iter().partition(needs_attention);
    let describe = |batch: &&Batch| describe_batch(&BatchLine::from((*batch).clone()));
    [
        some_of(&clean, describe, "with no fault"),
        some_of(&flawed, describe, "with faults or notes: see `landfall report`"),
    ]
    .concat()
}

pub fn describe_batch(batch: &BatchLine) -> String {
    let file = printable(&batch.file);
    let mut text = match (batch.state, &batch.error) {
        (State::Duplicate, _) => return format!("  {file}: a duplicate, which changes nothing"),
        (state, Some(error)) => format!("  {file}: {}: {}", state.as_str(), printable(error)),
        (State::Integrated, None) => format!("  {file}: {}", count(batch.rows_staged, "row", "rows")),
        (state, None) => format!("  {file}: {}", state.as_str()),
    };
    for (rows, fate) in [(batch.rows_quarantined, "quarantined"), (batch.rows_skipped, "skipped")] {
        text.extend((rows > 0).then(|| format!(", {}", count(rows, fate, fate))));
    }
    for fault in &batch.faults {
        let more = (fault.rows > 1).then(|| format!(" and {}", count(fault.rows - 1, "more", "more")));
        text += &format!("\n    line {}{}: {}", fault.first_line, more.unwrap_or_default(), printable(&fault.reason));
    }
    text.extend(batch.notes.iter().map(|note| format!("\n    note: {}", printable(note))));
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
