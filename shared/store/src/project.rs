//! Reading a project's folder, and telling a lake which project is in force.

use std::collections::BTreeMap;
use std::path::Path;

use landfall_domain::{Context, Digest, Error, Project, Result, SETTINGS_FILE, now};
use serde::{Deserialize, Serialize};

use crate::{Expect, Lake, Write};

/// The files and folders that a project is read from.
pub const PROJECT_PATHS: [&str; 5] = [SETTINGS_FILE, "dbt_project.yml", "models", "macros", "tests"];
const PROJECT: &str = "project";
const CURRENT: &str = "current";

/// Names one version of the project.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployed {
    pub hash: Digest,
    pub generation: u64,
}

/// Reads the settings, models, macros and tests in `root`, and checks the settings.
pub fn read_project(root: &Path) -> Result<Project> {
    let mut files = BTreeMap::new();
    for top in PROJECT_PATHS.map(|name| root.join(name)) {
        let visible = |entry: &walkdir::DirEntry| !entry.file_name().to_string_lossy().starts_with('.');
        let walk =
            top.exists().then(|| walkdir::WalkDir::new(&top).follow_links(true).into_iter().filter_entry(visible));
        for entry in walk.into_iter().flatten() {
            let path = entry.map_err(Error::settings)?.into_path();
            let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
            if path.is_file() && matches!(extension.as_deref(), Some("sql" | "yml" | "yaml" | "py")) {
                let name = path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into_owned();
                let text =
                    std::fs::read_to_string(&path).map_err(|error| Error::settings(format!("{name}: {error}")))?;
                files.insert(name, text.trim_start_matches('\u{feff}').to_owned());
            }
        }
    }
    Project::new(files)
}

fn bundle_path(hash: Digest) -> String {
    format!("projects/{hash}.json")
}

impl Lake {
    /// Puts `project` in force and sets its generation.
    pub fn adopt(&self, project: &mut Project) -> Result<Deployed> {
        loop {
            let current = self.record::<Deployed>(PROJECT, CURRENT)?;
            // The clock keeps generations rising even if the ledger is rebuilt and the tables are not.
            let clock = now().timestamp_micros() as u64;
            let (generation, expect) = match current {
                Some(current) if current.hash == project.hash => {
                    project.generation = current.generation;
                    return Ok(current.value);
                }
                Some(current) => (clock.max(current.generation + 1), current.expect),
                None => (clock, Expect::Absent),
            };
            self.write(vec![Write::json(PROJECT, CURRENT, expect, &Deployed { hash: project.hash, generation })?])?;
        }
    }

    /// Stores the project's bundle, for steps that run elsewhere, and puts it in force.
    pub fn deploy(&self, project: &mut Project) -> Result<Deployed> {
        let bundle = serde_json::to_vec(&project.files).context("bundling the project")?;
        self.tables.commit(&bundle_path(project.hash), bundle.into())?;
        self.adopt(project)
    }

    /// The version in force.
    pub fn deployed(&self) -> Result<Option<Deployed>> {
        Ok(self.record(PROJECT, CURRENT)?.map(|record| record.value))
    }

    /// Loads a deployed bundle.
    pub fn project(&self, version: Deployed) -> Result<Project> {
        let (path, generation) = (bundle_path(version.hash), version.generation);
        let location = self.tables.location(&path);
        let bundle =
            self.tables.get(&path)?.ok_or_else(|| Error::failed(format!("{location} is missing. Deploy again")))?;
        Ok(Project { generation, ..Project::new(serde_json::from_slice(&bundle).context(location)?)? })
    }
}
