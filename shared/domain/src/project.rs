//! A project's files, held in memory so that a laptop and a function see exactly the same thing.

use std::collections::BTreeMap;

use crate::settings::{Settings, Source};
use crate::{Digest, Error, Result};

pub const SETTINGS_FILE: &str = "landfall.yml";

#[derive(Debug, Clone)]
pub struct Project {
    pub settings: Settings,
    /// Settings, models, macros and tests, by their path in the project's folder. This is the deployed bundle.
    pub files: BTreeMap<String, String>,
    pub hash: Digest,
    /// Rises each time a lake adopts another project. A step that holds an older one commits nothing.
    pub generation: u64,
}

impl Project {
    /// Checks the settings. The generation is zero until a lake adopts the project.
    pub fn new(files: BTreeMap<String, String>) -> Result<Self> {
        let text = files.get(SETTINGS_FILE).ok_or_else(|| {
            Error::settings(format!("there is no {SETTINGS_FILE} here. Start a project with `landfall init`"))
        })?;
        let settings = Settings::parse(text)?;
        let hash = Digest::of_parts(files.iter().flat_map(|(path, text)| [path, text]));
        Ok(Self { settings, files, hash, generation: 0 })
    }

    pub fn source(&self, name: &str) -> Result<&Source> {
        self.settings.sources.get(name).ok_or_else(|| {
            let known = self.settings.sources.keys().cloned().collect::<Vec<_>>().join(", ");
            Error::settings(format!("{SETTINGS_FILE} has no source `{name}`. Its sources are: {known}"))
        })
    }

    /// The sources that take the landing file at this path.
    pub fn sources_of<'a>(&'a self, file: &str) -> impl Iterator<Item = &'a Source> {
        self.settings.sources.values().filter(move |source| source.path.matches(file))
    }
}
