//! Finds what is new in a local landing folder, and fixes its arrival. The caller holds the lake's lock.
//!
//! A file's size, times and inode only decide whether to hash it again. Its bytes decide whether it is a new batch.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use chrono::TimeDelta;
use landfall_domain::{Project, Receipt, Result, Time, is_passed_over, now};
use landfall_store::{Expect, Lake, Scan, Write};
use serde::{Deserialize, Serialize};

use crate::{Arrivals, restore_receipts, restore_retractions};

const SEEN: &str = "seen";
const LAST_ARRIVAL: (&str, &str) = ("scan", "arrival");

/// How long a file must have been still before it is taken.
#[derive(Debug, Clone, Copy, Default)]
pub struct Settle(pub Duration);

#[derive(Debug, Default)]
pub struct FolderScan {
    pub received: Vec<Receipt>,
    /// Files that no source's `path` matches.
    pub unmatched: Vec<String>,
    /// Files that are still changing. A later scan takes them.
    pub deferred: Vec<String>,
    /// Files and folders that cannot be read, each with the cause.
    pub unreadable: Vec<(String, String)>,
}

/// What a scan last saw of a file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Seen {
    stamp: String,
    /// Set from when the file is found until its batch is recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    arriving: Option<Time>,
}

impl Seen {
    /// Whether the file was taken in as it now is.
    pub(crate) fn covers(&self, file: &Metadata) -> bool {
        self.arriving.is_none() && self.stamp == stamp(file)
    }
}

pub(crate) fn seen_key(source: &str, file: &str) -> String {
    format!("{source}/{file}")
}

pub(crate) struct Found<'a> {
    pub source: &'a str,
    pub file: String,
    pub metadata: Metadata,
    pub arrived_at: Time,
    /// An interrupted run found it first.
    pub is_retry: bool,
}

impl Found<'_> {
    pub fn key(&self) -> String {
        seen_key(self.source, &self.file)
    }

    pub fn seen(&self, stamp: String, arriving: Option<Time>) -> Result<Write> {
        Write::json(SEEN, self.key(), Expect::Anything, &Seen { stamp, arriving })
    }
}

pub fn scan_folder<'a>(
    lake: &'a Lake,
    project: &'a Project,
    landing: &'a Path,
    settle: Settle,
) -> Result<Arrivals<'a>> {
    let (mut scan, started) = (FolderScan::default(), now());
    let (seen, files) = rayon::join(|| read_seen(lake), || walk(landing, &mut scan));
    let mut seen = seen?;
    let recorded = lake.record::<Time>(LAST_ARRIVAL.0, LAST_ARRIVAL.1)?.map(|record| record.value);
    let mut last_arrival = recorded;
    if recorded.is_none() || seen.values().any(|seen| seen.arriving.is_some()) {
        // The ledger is new, or a scan was interrupted: raw may hold receipts that the ledger lacks.
        last_arrival = last_arrival.max(restore_receipts(lake)?);
    }
    restore_retractions(lake)?;
    let arrival = last_arrival.map_or(started, |last| started.max(last + TimeDelta::microseconds(1)));
    let mut found = Vec::new();
    for (file, metadata) in files {
        let sources: Vec<_> = project.sources_of(&file).collect();
        if sources.is_empty() {
            scan.unmatched.push(file.clone());
        }
        for source in sources {
            let mut next = Found {
                source: &source.name,
                file: file.clone(),
                metadata: metadata.clone(),
                arrived_at: arrival,
                is_retry: false,
            };
            match seen.remove(&next.key()).filter(|seen| seen.stamp == stamp(&metadata)) {
                Some(Seen { arriving: None, .. }) => continue,
                Some(Seen { arriving: Some(first_seen), .. }) => (next.arrived_at, next.is_retry) = (first_seen, true),
                None if (started - changed_at(&metadata)).abs().to_std().is_ok_and(|still| still < settle.0) => {
                    scan.deferred.push(next.file);
                    continue;
                }
                None => {}
            }
            found.push(next);
        }
    }
    // What is left has gone from landing.
    let mut intent: Vec<Write> = seen.into_keys().map(|key| Write::delete(SEEN, key)).collect();
    if !found.is_empty() {
        lake.claim_format()?;
        intent.push(Write::json(LAST_ARRIVAL.0, LAST_ARRIVAL.1, Expect::Anything, &arrival)?);
        for file in &found {
            intent.push(file.seen(stamp(&file.metadata), Some(file.arrived_at))?);
        }
    }
    // A local ledger takes a unit of any size.
    if !intent.is_empty() {
        lake.write(intent)?;
    }
    Arrivals::new(lake, landing, found, scan)
}

pub(crate) fn read_seen(lake: &Lake) -> Result<HashMap<String, Seen>> {
    let items = lake.ledger.scan(SEEN, Scan::default())?;
    items.into_iter().map(|item| landfall_store::Record::parse(&item).map(|seen| (item.key, seen.value))).collect()
}

/// Every file that is not passed over, by its path under landing, in order.
pub(crate) fn walk(landing: &Path, scan: &mut FolderScan) -> Vec<(String, Metadata)> {
    let name = |path: &Path| path.strip_prefix(landing).unwrap_or(path).to_string_lossy().into_owned();
    let wanted = |entry: &walkdir::DirEntry| entry.depth() == 0 || !is_passed_over(&name(entry.path()));
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(landing).follow_links(true).into_iter().filter_entry(wanted) {
        match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Ok((metadata, _)) if !metadata.is_file() => {}
            Ok((_, entry)) if entry.path().strip_prefix(landing).is_ok_and(|path| path.to_str().is_none()) => {
                scan.unreadable.push((name(entry.path()), "its name is not UTF-8. Rename it".to_owned()));
            }
            Ok((metadata, entry)) => files.push((name(entry.path()), metadata)),
            Err(error) if error.io_error().is_some_and(|io| io.kind() == std::io::ErrorKind::NotFound) => {}
            Err(error) => scan.unreadable.push((error.path().map(name).unwrap_or_default(), error.to_string())),
        }
    }
    files.sort_by(|a, b| a.0.cmp(&b.0));
    files
}

pub(crate) fn stamp(file: &Metadata) -> String {
    format!(
        "{} {}.{} {}.{} {}",
        file.len(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
        file.ino()
    )
}

pub(crate) fn changed_at(file: &Metadata) -> Time {
    Time::from_timestamp(file.ctime(), file.ctime_nsec() as u32).unwrap_or_default()
}
