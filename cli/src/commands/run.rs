//! `landfall run`.

use landfall_aws::Stack;
use landfall_domain::Result;
use landfall_domain::release::PresentRequest;
use landfall_ingest::Settle;

use crate::progress::Bar;
use crate::workspace::Workspace;
use crate::{Status, summary};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Build only these models: name, name+ (and what depends on it) or +name (and what it depends on)
    #[arg(long, short, value_name = "MODEL", num_args = 1.., conflicts_with = "stack")]
    select: Vec<String>,
}

pub fn run(workspace: &Workspace, options: Options) -> Result<Status> {
    if let Some(stack) = &workspace.stack {
        return sweep(stack);
    }
    let mut project = workspace.project()?;
    let models = landfall_pipeline::check(&project)?;
    let request = PresentRequest { select: options.select, ..PresentRequest::default() };
    let run = workspace.lock()?.run(&mut project, &models, &request, Settle::default(), &Bar::new())?;
    summary::print(&run);
    Ok(summary::status(&run))
}

fn sweep(stack: &Stack) -> Result<Status> {
    let tally = stack.sweep(true)?;
    crate::terminal::say(format_args!("{tally:?}"));
    Ok(Status::Done)
}
