//! Starts a project from sample files. It never overwrites a file.
//!
//! The samples are loaded into a scratch lake by the real pipeline, and every proposal is checked there. The settings
//! that are switched on keep every row of the samples; anything less certain is left as a comment.

mod columns;
mod keys;
mod mart;
mod names;
mod samples;
mod settings;
mod trial;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use keys::Key;
use landfall_domain::{Batch, Context, Error, Progress, Result, SETTINGS_FILE};

use crate::columns::Column;
use crate::samples::Sample;
use crate::trial::Trial;

/// The JSON Schema of the settings, which their first line points editors to.
const SCHEMA_FILE: &str = "landfall.schema.json";
const GITIGNORE: &str = "# Data stays out of git. Back up lake/raw: with this folder, it rebuilds everything else.\n\
                         /landing/\n/lake/\n/report.html\n";

#[derive(Debug)]
pub struct Started {
    pub sources: Vec<Proposal>,
    /// By their paths in the project.
    pub written: Vec<String>,
    /// Files that were already there, and are as they were.
    pub kept: Vec<String>,
    /// The starter mart's name.
    pub mart: Option<String>,
}

/// What the samples of one source showed.
#[derive(Debug)]
pub struct Proposal {
    pub source: String,
    /// The samples, as the proposed types read them.
    pub batches: Vec<Batch>,
    pub rows: u64,
    pub key: Option<Key>,
    columns: Vec<Column>,
}

/// The JSON Schema of landfall.yml, as a file's text.
pub fn schema() -> String {
    format!("{:#}\n", landfall_domain::settings::json_schema())
}

/// Starts a project in `root` from files and folders of files. With none, it is a small example.
pub fn init(root: &Path, inputs: &[PathBuf], progress: &dyn Progress) -> Result<Started> {
    if root.join(SETTINGS_FILE).symlink_metadata().is_ok() {
        return Err(Error::settings(format!(
            "there is already a {SETTINGS_FILE} here, and `init` never overwrites. Add a source to it, or start \
             another project with --project DIR"
        )));
    }
    let scratch = tempfile::tempdir().context("making a scratch folder")?;
    let example = [scratch.path().join("orders.csv")];
    create(&example[0], include_str!("orders.csv").as_bytes())?;
    let samples = samples::place(&root.join("landing"), if inputs.is_empty() { &example } else { inputs })?;
    let sources = Trial::new(scratch.path(), &samples, progress)?.propose()?;
    let mart = mart::starter(&sources);

    let mut started = Started { sources, written: Vec::new(), kept: Vec::new(), mart: None };
    let mut add = |name: String, content: &mut dyn Read| {
        let is_new = create(&root.join(&name), content)?;
        if is_new { &mut started.written } else { &mut started.kept }.push(name);
        Ok::<_, Error>(())
    };
    for Sample { from, file, .. } in &samples {
        add(format!("landing/{file}"), &mut File::open(from).context(from.display())?)?;
    }
    if let Some((name, sql)) = mart {
        add(format!("models/marts/{name}.sql"), &mut sql.as_bytes())?;
        started.mart = Some(name);
    }
    add(".gitignore".to_owned(), &mut GITIGNORE.as_bytes())?;
    add(SCHEMA_FILE.to_owned(), &mut schema().as_bytes())?;
    // Last, so that an interrupted `init` can be run again.
    add(SETTINGS_FILE.to_owned(), &mut settings::render(&started.sources).as_bytes())?;
    Ok(started)
}

/// Writes a new file whole. False if the path is taken.
fn create(path: &Path, mut content: impl Read) -> Result<bool> {
    let mut write = || {
        if path.symlink_metadata().is_ok() {
            return Ok(false);
        }
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        io::copy(&mut content, &mut draft)?;
        draft.persist_noclobber(path)?;
        Ok::<_, io::Error>(true)
    };
    write().context(format_args!("cannot write {}", path.display()))
}
