//! `landfall replay`, `retract`, `restore` and `rollback`. Each returns when the tables show its effect.

use landfall_aws::Stack;
use landfall_domain::release::{PresentRequest, ReleaseId};
use landfall_domain::{Batch, BatchId, Project, Result};
use landfall_pipeline::LocalLake;
use landfall_present::Models;
use landfall_store::Lake;

use crate::progress::Bar;
use crate::terminal::{count, printable, say};
use crate::workspace::Workspace;
use crate::{Status, summary};

/// A lake that is about to be changed, and what will then bring its tables up to date.
struct Target<'a> {
    lake: Lake,
    project: Project,
    runner: Runner<'a>,
}

enum Runner<'a> {
    Local(LocalLake, Box<Models>),
    Stack(&'a Stack),
}

impl<'a> Target<'a> {
    fn open(workspace: &'a Workspace, lock: impl FnOnce() -> Result<LocalLake>) -> Result<Self> {
        if let Some(stack) = &workspace.stack {
            return workspace.open().map(|(lake, project)| Self { lake, project, runner: Runner::Stack(stack) });
        }
        let project = workspace.project()?;
        let (models, local) = (landfall_pipeline::check(&project)?, lock()?);
        Ok(Self { lake: local.lake.clone(), project, runner: Runner::Local(local, models.into()) })
    }

    /// Rows that are set aside again were reported when they first came, so they do not change the status.
    fn catch_up(mut self, rebuild: bool, is_shown: impl Fn(&Batch) -> bool) -> Result<Status> {
        let has_failed = match self.runner {
            Runner::Local(local, models) => {
                let request = PresentRequest { rebuild, ..PresentRequest::default() };
                let mut run = local.catch_up(&mut self.project, &models, &request, &Bar::new())?;
                run.sources.iter_mut().for_each(|loaded| loaded.batches.retain(&is_shown));
                summary::print(&run);
                summary::status(&run) == Status::Failed
            }
            Runner::Stack(stack) => {
                let tally = stack.sweep(true)?;
                tally.release.iter().for_each(|release| say(format_args!("published release {release}")));
                tally.held_back.iter().for_each(|hold| say(format_args!("error: {hold}")));
                if tally.failed > 0 {
                    say("error: some batches could not be loaded. `landfall status` says why");
                }
                tally.failed > 0 || tally.held_back.is_some()
            }
        };
        Ok(if has_failed { Status::Failed } else { Status::Done })
    }
}

pub fn replay(workspace: &Workspace) -> Result<Status> {
    let target = Target::open(workspace, || LocalLake::salvage(&workspace.root, say))?;
    let batches = landfall_audit::prepare_replay(&target.lake, &target.project, &Bar::new())?;
    say(format_args!("raw is intact: replaying {}", count(batches as u64, "batch", "batches")));
    target.catch_up(true, |_| true)
}

pub fn set_retracted(workspace: &Workspace, id: &BatchId, retracted: bool, reason: Option<String>) -> Result<Status> {
    let target = Target::open(workspace, || workspace.lock())?;
    let done = landfall_audit::set_retracted(&target.lake, &target.project, id, retracted, reason)?;
    let batch = format!("batch {id} ({})", printable(&done.batch.receipt.file));
    say(match (retracted, done.is_news) {
        (true, true) => format!("retracted {batch}. To undo this: landfall restore {id}"),
        (true, false) => format!("{batch} was already retracted"),
        (false, true) => format!("restored {batch}"),
        (false, false) => format!("{batch} is not retracted"),
    });
    // The small batches that shared a part with it are staged again, which is no news.
    let file = done.batch.receipt.file;
    target.catch_up(false, |batch| batch.receipt.file == file || batch.error().is_some())
}

pub fn rollback(workspace: &Workspace, to: ReleaseId, reason: Option<String>) -> Result<Status> {
    // The models are not compiled: broken ones may be the reason for going back.
    let local = workspace.stack.is_none().then(|| workspace.project().and_then(|_| workspace.lock())).transpose()?;
    let (lake, mut project) = workspace.open()?;
    if local.is_some() {
        lake.adopt(&mut project)?;
    }
    let release = landfall_present::rollback(&lake, &project, to, reason)?;
    say(format_args!(
        "published release {}, with the models of release {to}. It holds until a source or the project changes",
        release.id
    ));
    // The sweep brings Glue in line with the tables.
    workspace.stack.iter().try_for_each(|stack| stack.sweep(false).map(drop)).map(|()| Status::Done)
}
