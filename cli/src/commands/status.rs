//! `landfall status`.

use console::Alignment::{Left, Right};
use indicatif::HumanCount;
use itertools::Itertools;
use landfall_domain::release::{FreshnessState, Release};
use landfall_domain::{Result, Time, now};
use landfall_ingest::{Missed, Survey, missed_files, survey_folder};
use landfall_overview::{LakeStatus, SourceStatus};
use serde::Serialize;

use crate::Status;
use crate::grid::Grid;
use crate::summary::{describe_batch, describe_landing, some_of};
use crate::terminal::{count, print, print_json, print_lines, printable};
use crate::workspace::Workspace;

/// The set-aside files that are shown for each source.
const SHOWN: usize = 10;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Print it as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Serialize)]
struct Overview {
    #[serde(flatten)]
    lake: LakeStatus,
    /// `None` on a stack, whose sweeps list landing.
    landing: Option<Survey>,
    missed: Vec<Missed>,
}

pub fn status(workspace: &Workspace, options: &Options) -> Result<Status> {
    let (lake, project) = workspace.open()?;
    let survey = || survey_folder(&lake, &project, &workspace.root.join("landing"));
    let (status, landing) =
        rayon::join(|| landfall_overview::status(&lake, &project), || workspace.stack.is_none().then(survey));
    let overview = Overview { lake: status?, landing: landing.transpose()?, missed: missed_files(&lake)? };
    if options.json {
        return print_json(&overview).map(|()| Status::Done);
    }
    let Overview { lake: LakeStatus { sources, release, held_back }, landing, missed } = &overview;
    print(&table(sources))?;
    let lost = |missed: &Missed| {
        format!("error: a version of {} was overwritten before it was copied. Send it again", printable(&missed.file))
    };
    let mut sections: Vec<Vec<String>> = sources.iter().map(describe_set_aside).collect();
    sections.extend(landing.iter().map(describe_survey));
    sections.push(some_of(missed, lost, "that were overwritten"));
    sections.push(release.as_ref().map_or_else(|| vec!["nothing is published yet".to_owned()], describe_release));
    sections
        .extend(held_back.iter().map(|hold| vec![format!("error: a release was held back {}\n{hold}", ago(hold.at))]));
    let mut sections = sections.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n"));
    print_lines(&format!("\n{}", sections.join("\n\n"))).map(|()| Status::Done)
}

fn table(sources: &[SourceStatus]) -> String {
    let row = |source: &SourceStatus| {
        let batches = source
            .batches
            .iter()
            .map(|(state, number)| format!("{} {}", HumanCount(*number), state.as_str()))
            .join(", ");
        let freshness = match source.freshness {
            FreshnessState::Unchecked => "",
            FreshnessState::Fresh => " (fresh)",
            FreshnessState::Warn => " (past warn_after)",
            FreshnessState::Error => " (past error_after)",
        };
        vec![
            source.source.clone(),
            HumanCount(source.rows).to_string(),
            HumanCount(source.rows_quarantined).to_string(),
            source.newest_arrival.map_or("none yet".to_owned(), ago) + freshness,
            batches,
        ]
    };
    let columns = [("source", Left), ("rows", Right), ("quarantined", Right), ("newest file", Left), ("batches", Left)];
    Grid::new(columns).page(sources.iter().map(row).collect())
}

fn describe_set_aside(source: &SourceStatus) -> Vec<String> {
    if source.set_aside.is_empty() {
        return Vec::new();
    }
    let name = &source.source;
    let mut lines = vec![format!("warning: {name} has {} with faults", count(source.files_set_aside, "file", "files"))];
    lines.extend(source.set_aside.iter().take(SHOWN).map(describe_batch));
    if source.set_aside.len() > SHOWN {
        let older = count(source.files_set_aside - SHOWN as u64, "older file", "older files");
        lines.push(format!("  and {older}: landfall query 'SELECT * FROM ledger.batches'"));
    }
    if source.set_aside.iter().any(|batch| batch.error.is_none()) {
        lines.push(format!("  to see the rows: landfall query 'SELECT * FROM quarantine.{name}'"));
    }
    lines
}

fn describe_survey(landing: &Survey) -> Vec<String> {
    let files = landing.new.iter().map(|new| &new.file).dedup().count() as u64;
    let new = (files > 0).then(|| format!("landing has {} for the next run", count(files, "new file", "new files")));
    new.into_iter().chain(describe_landing(&landing.unmatched, &landing.unreadable)).collect()
}

fn describe_release(release: &Release) -> Vec<String> {
    let warnings = release.tests.iter().filter(|test| test.failures > 0);
    let (models, passed) = (release.models.len(), release.tests.len() - warnings.clone().count());
    let mut lines = vec![format!(
        "release {} was published {}, with {}{}",
        release.id,
        ago(release.published_at),
        count(models as u64, "model", "models"),
        if passed > 0 {
            format!(" and {}", count(passed as u64, "passed test", "passed tests"))
        } else {
            String::new()
        }
    )];
    lines.extend(release.rollback.iter().map(|rollback| format!("  it rolls back to release {}", rollback.to)));
    lines.extend(release.partial.then(|| "  it built only selected models, so others may be behind".to_owned()));
    lines.extend(release.controls.iter().map(|control| {
        format!("  control {} is {}", control.name, printable(control.value.as_deref().unwrap_or("NULL")))
    }));
    lines.extend(release.waiting.iter().map(|waiting| format!("  {waiting}")));
    lines.extend(
        warnings.map(|test| format!("warning: test {} found {}", test.name, count(test.failures, "row", "rows"))),
    );
    lines
}

fn ago(time: Time) -> String {
    match (now() - time).to_std() {
        Ok(age) if age.as_secs() > 0 => format!("{} ago", indicatif::HumanDuration(age)),
        _ => "just now".to_owned(),
    }
}
