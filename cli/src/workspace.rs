//! Where a command works: a project's own lake, or a deployed stack.

use std::path::PathBuf;

use landfall_aws::Stack;
use landfall_domain::{Error, Project, Result};
use landfall_pipeline::LocalLake;
use landfall_store::{Lake, read_project};

use crate::terminal::say;

pub struct Workspace {
    /// The project's folder.
    pub root: PathBuf,
    pub stack: Option<Stack>,
}

impl Workspace {
    pub fn new(root: PathBuf, stack: Option<&str>) -> Result<Self> {
        Ok(Self { root, stack: stack.map(Stack::connect).transpose()? })
    }

    /// The stack's name, or the folder's.
    pub fn name(&self) -> String {
        let folder = || Some(self.root.canonicalize().ok()?.file_name()?.to_string_lossy().into_owned());
        self.stack.as_ref().map(|stack| stack.name().to_owned()).or_else(folder).unwrap_or_default()
    }

    /// The project in the folder.
    pub fn project(&self) -> Result<Project> {
        read_project(&self.root)
    }

    /// The lake, for reading, and the project that goes with it: on a stack, the deployed one.
    pub fn open(&self) -> Result<(Lake, Project)> {
        let Some(stack) = &self.stack else {
            let project = self.project()?;
            return Ok((Lake::local(&self.root.join("lake"))?, project));
        };
        let lake = stack.lake()?;
        let deployed =
            lake.deployed()?.ok_or_else(|| Error::settings("the stack has no project yet. Run `landfall deploy`"))?;
        lake.project(deployed).map(|project| (lake, project))
    }

    /// The local lake, for changing.
    pub fn lock(&self) -> Result<LocalLake> {
        LocalLake::lock(&self.root, || say("waiting for another run to finish"))
    }
}
