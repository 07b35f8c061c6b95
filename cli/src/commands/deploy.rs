//! `landfall check` and `landfall deploy`.

use landfall_domain::{Error, Result};

use crate::Status;
use crate::terminal::say;
use crate::workspace::Workspace;

pub fn check(workspace: &Workspace) -> Result<Status> {
    landfall_pipeline::check(&workspace.project()?)?;
    say("the settings and models are in order");
    Ok(Status::Done)
}

pub fn deploy(workspace: &Workspace) -> Result<Status> {
    let stack = workspace.stack.as_ref().ok_or_else(|| Error::settings("`deploy` needs --stack NAME"))?;
    let mut project = workspace.project()?;
    landfall_pipeline::check(&project)?;
    let deployed = stack.lake()?.deploy(&mut project)?;
    stack.sweep(false)?;
    say(format_args!("deployed project {}; a sweep is applying it", deployed.hash.short(12)));
    Ok(Status::Done)
}
