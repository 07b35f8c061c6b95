//! `landfall verify` and `landfall replay --check`. Neither changes the lake.

use std::sync::Arc;

use indicatif::DecimalBytes;
use landfall_audit::{Compared, Content};
use landfall_domain::{Context, Result};
use landfall_store::Folder;

use crate::Status;
use crate::progress::Bar;
use crate::terminal::{count, print, printable, say};
use crate::workspace::Workspace;

/// How many files with no receipt are named.
const STRAYS: usize = 5;

pub fn print_lines(lines: impl IntoIterator<Item = String>) -> Result<()> {
    print(&lines.into_iter().map(|line| format!("{}\n", printable(&line))).collect::<String>()).map(drop)
}

pub fn verify(workspace: &Workspace) -> Result<Status> {
    let (lake, project) = workspace.open()?;
    let verified = landfall_audit::verify(&lake, &project, &Bar::new())?;
    if !verified.strays.is_empty() {
        say(format_args!(
            "warning: raw holds {} with no receipt, as an interrupted copy leaves. No table uses such a file: {}",
            count(verified.strays.len() as u64, "file", "files"),
            verified.strays[..verified.strays.len().min(STRAYS)].join(", ")
        ));
    }
    if verified.is_sound() {
        let (rows, files) = (verified.rows, count(verified.batches, "raw file", "raw files"));
        let [staged, quarantined, skipped] = [rows.staged, rows.quarantined, rows.skipped].map(indicatif::HumanCount);
        print_lines([
            format!("{files} ({}): every SHA-256 matches", DecimalBytes(verified.bytes)),
            format!(
                "{} read = {staged} staged + {quarantined} quarantined + {skipped} skipped",
                count(rows.read, "row", "rows")
            ),
        ])?;
        return Ok(Status::Done);
    }
    let remedy = if verified.raw_faults.is_empty() {
        "Raw is intact, so `landfall replay` mends the lake"
    } else {
        "Put the raw files back from a backup"
    };
    let faults = [verified.raw_faults, verified.derived_faults].concat();
    let total = count(faults.len() as u64, "fault", "faults");
    print_lines(faults)?;
    say(format_args!("error: found {total}. {remedy}"));
    Ok(Status::Failed)
}

pub fn compare(workspace: &Workspace) -> Result<Status> {
    let (lake, project) = workspace.open()?;
    let models = landfall_pipeline::check(&project)?;
    let scratch = tempfile::tempdir().context("cannot make a scratch folder. Set TMPDIR")?;
    let comparison =
        landfall_audit::compare(&lake, Arc::new(Folder::new(scratch.path())), &project, &models, &Bar::new())?;
    print_lines(comparison.tables.iter().flat_map(describe))?;
    comparison.notes.iter().for_each(|note| say(format_args!("warning: {note}")));
    let (all, differing) = (comparison.tables.len(), comparison.tables.iter().filter(|table| !table.agrees()).count());
    if differing == 0 {
        say("a replay gives the same tables");
        return Ok(Status::Done);
    }
    say(format_args!("error: a replay changes {differing} of {all} tables. `landfall replay` publishes it"));
    Ok(Status::Failed)
}

fn describe(compared: &Compared) -> Vec<String> {
    let Compared { table, published, replayed } = compared;
    let side = |own: &Result<Content>, other: &Result<Content>| match (own, other) {
        (Err(error), _) => error.to_string(),
        (Ok(own), Ok(other)) if own.columns != other.columns => format!("{own}, columns {}", own.columns.join(", ")),
        (Ok(own), _) => own.to_string(),
    };
    if compared.agrees() {
        return vec![format!("same     {table}: {}", side(published, replayed))];
    }
    vec![
        format!("differs  {table}"),
        format!("           published: {}", side(published, replayed)),
        format!("           replayed:  {}", side(replayed, published)),
    ]
}
