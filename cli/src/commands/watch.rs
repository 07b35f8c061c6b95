//! `landfall watch`: a run after each change. The lake is locked only during a run, so other commands work beside it.

use std::collections::HashSet;
use std::time::Duration;

use landfall_domain::release::{PresentOutcome, PresentRequest};
use landfall_domain::{Digest, Project, Result, SETTINGS_FILE, Time, now};
use landfall_ingest::{Settle, survey_folder};
use landfall_pipeline::Run;
use landfall_present::Models;

use crate::changes::{Changes, Wake};
use crate::progress::Bar;
use crate::terminal::say;
use crate::workspace::Workspace;
use crate::{Status, summary};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// How long a file must be still before it is loaded. Raise it for writers that pause, or on a network folder
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = humantime::parse_duration)]
    settle: Duration,
}

pub fn watch(workspace: &Workspace, options: &Options) -> Result<Status> {
    let root = &workspace.root;
    if !root.join(SETTINGS_FILE).exists() {
        workspace.project()?;
    }
    let mut changes = Changes::watch(root, options.settle)?;
    let mut session = Session { workspace, good: None, last: None, standing: HashSet::new() };
    say("watching landing, the settings and the models. Ctrl-C stops");
    let mut wake = Wake::Changed;
    while wake != Wake::Stop {
        let has_deferred = (wake == Wake::Changed || session.is_behind()) && session.pass(changes.settle());
        wake = changes.wait(has_deferred)?;
    }
    say("stopped");
    Ok(Status::Done)
}

struct Session<'a> {
    workspace: &'a Workspace,
    /// The last project that passed its checks. It stays in force while the one on disk is broken.
    good: Option<(Project, Models)>,
    /// The project on disk, and the time, at the start of the last run, if that run finished.
    last: Option<(Digest, Time)>,
    /// What the last pass said of lasting conditions, which is not said again.
    standing: HashSet<String>,
}

impl Session<'_> {
    /// Whether there is work that no event has announced: files on a network folder, a new day, a run to try again.
    fn is_behind(&self) -> bool {
        let is_current = |(hash, started): (Digest, Time)| {
            let (lake, project) = self.workspace.open().ok()?;
            let landing = survey_folder(&lake, &project, &self.workspace.root.join("landing")).ok()?;
            Some(project.hash == hash && landing.new.is_empty() && started.date_naive() == now().date_naive())
        };
        self.last.and_then(is_current) != Some(true)
    }

    /// Runs once, and reports what is new. True if files were still changing.
    fn pass(&mut self, settle: Settle) -> bool {
        let (mut standing, mut news, mut has_deferred) = (Vec::new(), Vec::new(), false);
        let (started, on_disk) = (now(), self.workspace.project());
        self.last = on_disk.as_ref().ok().map(|project| (project.hash, started));
        if let Err(error) = on_disk.and_then(|project| self.adopt(project)) {
            let meanwhile = if self.good.is_some() { "The last good project stays in force" } else { "Files wait" };
            standing.push(format!("error: {error}\n{meanwhile} until this is mended"));
        }
        match self.run(settle) {
            Ok(None) => {}
            Ok(Some(run)) => {
                has_deferred = !run.scan.deferred.is_empty();
                self.last = self.last.filter(|_| run.release.is_some());
                standing.extend(summary::describe_landing(&run.scan.unmatched, &run.scan.unreadable));
                news.extend(run.sources.iter().flat_map(summary::describe_source));
                standing.extend(run.sources.iter().filter_map(summary::describe_failure));
                let is_lasting = news.is_empty() && !matches!(run.release, Some(PresentOutcome::Published { .. }));
                let release = run.release.as_ref().map(summary::describe_release).unwrap_or_default();
                standing.extend(release.clone());
                news.extend(release.into_iter().filter(|_| !is_lasting));
            }
            Err(error) => {
                self.last = None;
                standing.push(format!("error: {error}"));
            }
        }
        let fresh = standing.iter().filter(|line| !self.standing.contains(*line) && !news.contains(line));
        let lines: Vec<&str> = fresh.chain(&news).map(String::as_str).collect();
        if !lines.is_empty() {
            say(format_args!("\n{}\n{}", chrono::Local::now().format("%H:%M:%S"), lines.join("\n")));
        }
        self.standing = standing.into_iter().collect();
        has_deferred
    }

    fn adopt(&mut self, project: Project) -> Result<()> {
        if self.good.as_ref().is_none_or(|(good, _)| good.hash != project.hash) {
            self.good = Some(landfall_pipeline::check(&project).map(|models| (project, models))?);
        }
        Ok(())
    }

    fn run(&mut self, settle: Settle) -> Result<Option<Run>> {
        let Some((project, models)) = &mut self.good else { return Ok(None) };
        self.workspace.lock()?.run(project, models, &PresentRequest::default(), settle, &Bar::new()).map(Some)
    }
}
