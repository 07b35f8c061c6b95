//! Says what a scan of a local landing folder would take in. It writes nothing, and needs no lock.

use std::path::Path;
use std::sync::Arc;

use landfall_domain::{Project, Result};
use landfall_store::{Folder, Lake};
use rayon::prelude::*;
use serde::Serialize;

use crate::FolderScan;
use crate::folder::{read_seen, seen_key, walk};

#[derive(Debug, Default, Serialize)]
pub struct Survey {
    pub new: Vec<NewFile>,
    /// Files that no source's `path` matches.
    pub unmatched: Vec<String>,
    /// Files and folders that cannot be listed, each with the cause.
    pub unreadable: Vec<(String, String)>,
}

#[derive(Debug, Serialize)]
pub struct NewFile {
    pub source: String,
    pub file: String,
    pub bytes: u64,
}

pub fn survey_folder(lake: &Lake, project: &Project, landing: &Path) -> Result<Survey> {
    let mut scan = FolderScan::default();
    let (seen, files) = rayon::join(|| read_seen(lake), || walk(landing, &mut scan));
    let (seen, mut changed) = (seen?, Vec::new());
    for (file, metadata) in &files {
        let mut sources = project.sources_of(file).peekable();
        if sources.peek().is_none() {
            scan.unmatched.push(file.clone());
        }
        for source in sources.map(|source| &source.name) {
            if !seen.get(&seen_key(source, file)).is_some_and(|seen| seen.covers(metadata)) {
                changed.push(NewFile { source: source.clone(), file: file.clone(), bytes: metadata.len() });
            }
        }
    }
    // Landing stands in for raw, so that its files are hashed as raw's are.
    let as_raw = Lake { raw: Arc::new(Folder::new(landing).read_only()), ..lake.clone() };
    let unless_touched = |new: NewFile| {
        let versions = lake.versions_of(&new.source, &new.file)?;
        let last = versions.iter().map(|batch| &batch.receipt).max_by_key(|receipt| receipt.arrived_at);
        let is_same = last.is_some_and(|last| {
            last.bytes == new.bytes && as_raw.hash_raw(&new.file, u64::MAX).is_ok_and(|(hash, _)| hash == last.sha256)
        });
        Ok((!is_same).then_some(new))
    };
    let new = changed.into_par_iter().filter_map(|file| unless_touched(file).transpose()).collect::<Result<_>>()?;
    Ok(Survey { new, unmatched: scan.unmatched, unreadable: scan.unreadable })
}
