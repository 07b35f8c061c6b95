//! `landfall report`.

use std::path::PathBuf;

use landfall_domain::{Context, Result};

use crate::Status;
use crate::terminal::say;
use crate::workspace::Workspace;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Where to write the page [default: report.html in the project's folder]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn report(workspace: &Workspace, options: Options) -> Result<Status> {
    let (lake, project) = workspace.open()?;
    let page = landfall_overview::report(&lake, &project, &workspace.name())?;
    let path = options.output.unwrap_or_else(|| workspace.root.join("report.html"));
    std::fs::write(&path, page).context(format_args!("cannot write {}", path.display()))?;
    say(format_args!("wrote {}", path.strip_prefix(".").unwrap_or(&path).display()));
    Ok(Status::Done)
}
