//! Copies the files that a scan of a local folder found, and records their batches.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use chrono::TimeDelta;
use landfall_domain::{Digest, Progress, Receipt, Result, now};
use landfall_store::Lake;
use rayon::prelude::*;

use crate::FolderScan;
use crate::copy::{CopyError, Landed, copy};
use crate::folder::{Found, changed_at, seen_key, stamp};
use crate::witness::{Originals, Witness};

/// File times tick this coarsely, so a write within one tick of the last leaves them as they were.
const TICK: TimeDelta = TimeDelta::milliseconds(10);

/// Files that have their arrival, but no copy yet.
pub struct Arrivals<'a> {
    lake: &'a Lake,
    landing: &'a Path,
    files: Vec<Arriving<'a>>,
    scan: FolderScan,
}

struct Arriving<'a> {
    found: Found<'a>,
    /// The hash of the file's newest recorded version.
    previous: Option<Digest>,
    /// Set if the file is sure to be a new batch, unless it changes.
    witness: Option<Arc<Witness>>,
}

enum Taken {
    New(Receipt),
    Unchanged,
    Deferred,
    Unreadable(String),
}

impl Found<'_> {
    fn landed<T>(&self, attempt: u32, then: impl FnOnce(&Landed<'_>) -> T) -> T {
        let (source, file, arrived_at) = (self.source, &self.file, self.arrived_at);
        let version = &format!("{}.{attempt}", arrived_at.timestamp_micros());
        then(&Landed { source, file, version, arrived_at, ordinal: 0, bytes: self.metadata.len() })
    }
}

impl<'a> Arrivals<'a> {
    pub(crate) fn new(lake: &'a Lake, landing: &'a Path, found: Vec<Found<'a>>, scan: FolderScan) -> Result<Self> {
        let newest = newest_versions(lake, &found)?;
        let arriving = |found: Found<'a>| {
            let (last, bytes) = (newest.get(&found.key()), found.metadata.len());
            // Staging may be what interrupted the last run, so a retry is safe in raw before it is read.
            let is_sure = !found.is_retry && last.is_none_or(|last| last.bytes != bytes);
            let witness = is_sure.then(|| Arc::new(Witness::new(landing.join(&found.file), bytes)));
            Arriving { previous: last.map(|last| last.sha256), witness, found }
        };
        Ok(Self { lake, landing, files: found.into_iter().map(arriving).collect(), scan })
    }

    /// The receipts that are expected, with no hashes yet, and their files as raw will hold them.
    pub fn expected(&self) -> (Vec<Receipt>, Originals) {
        let expect = |Arriving { found, witness, .. }: &Arriving<'_>| {
            let witness = witness.clone()?;
            let receipt = found.landed(0, |landed| landed.receipt());
            let original = (receipt.raw.clone(), witness);
            Some((receipt, original))
        };
        let (receipts, originals) = self.files.iter().filter_map(expect).unzip();
        (receipts, Originals(originals))
    }

    pub fn take(self, progress: &dyn Progress) -> Result<FolderScan> {
        let found = || self.files.iter().map(|file| &file.found);
        let Some(last_change) = found().map(|file| changed_at(&file.metadata)).max() else { return Ok(self.scan) };
        std::thread::sleep((last_change + TICK - now()).min(TICK).to_std().unwrap_or_default());
        progress.start("copying", found().map(|file| file.metadata.len()).sum());
        let read_at = now();
        let taken = self.files.par_iter().map(|file| self.take_one(file, progress)).collect::<Result<Vec<_>>>()?;
        let (mut scan, mut units) = (self.scan, Vec::new());
        for (file, taken) in found().zip(taken) {
            // Where times are whole seconds, a recent stamp proves nothing, and the file is hashed once more.
            let coarse =
                file.metadata.ctime_nsec() == 0 && read_at - changed_at(&file.metadata) < TimeDelta::seconds(2);
            let settled = !coarse && matches!(taken, Taken::New(_) | Taken::Unchanged);
            units.push(vec![file.seen(if settled { stamp(&file.metadata) } else { String::new() }, None)?]);
            match taken {
                Taken::New(receipt) => {
                    units.push(Lake::receipt_writes(&receipt)?);
                    scan.received.push(receipt);
                }
                Taken::Unchanged => {}
                Taken::Deferred => scan.deferred.push(file.file.clone()),
                Taken::Unreadable(cause) => scan.unreadable.push((file.file.clone(), cause)),
            }
        }
        self.lake.keep_receipts(&scan.received)?;
        // One SQLite transaction: no file is marked as seen without its batch.
        self.lake.ledger.write(&units).map(|_| scan)
    }

    fn take_one(&self, Arriving { found, previous, witness }: &Arriving<'_>, progress: &dyn Progress) -> Result<Taken> {
        let mut attempt = 0;
        loop {
            let mut offset = 0;
            let each = |chunk: &[u8]| {
                progress.advance(chunk.len() as u64);
                witness.iter().for_each(|witness| witness.see(offset, chunk));
                offset += chunk.len() as u64;
            };
            let copied = File::open(self.landing.join(&found.file)).map_err(CopyError::Landing).and_then(|opened| {
                let copy = found.landed(attempt, |landed| copy(self.lake, landed, &opened, each))?;
                Ok((copy, opened.metadata().map_err(CopyError::Landing)?))
            });
            match copied {
                Err(CopyError::Lake(error)) => return Err(error),
                Err(CopyError::Landing(error)) if error.kind() == std::io::ErrorKind::NotFound => {
                    return Ok(Taken::Deferred);
                }
                Err(CopyError::Landing(error)) => return Ok(Taken::Unreadable(error.to_string())),
                Ok((_, after)) if stamp(&after) != stamp(&found.metadata) => return Ok(Taken::Deferred),
                Ok((copy, _)) if *previous == Some(copy.receipt.sha256) => return Ok(Taken::Unchanged),
                Ok((copy, _)) => match copy.keep(self.lake)? {
                    Some(receipt) => return Ok(Taken::New(receipt)),
                    None => attempt += 1,
                },
            }
        }
    }
}

/// The receipt of each file's newest recorded version, by [`Found::key`].
fn newest_versions(lake: &Lake, found: &[Found<'_>]) -> Result<HashMap<String, Receipt>> {
    let (mut by_source, mut newest) = (HashMap::<&str, BTreeSet<&str>>::new(), HashMap::new());
    for file in found {
        by_source.entry(file.source).or_default().insert(&file.file);
    }
    for (source, files) in by_source {
        let mut versions = lake.versions_of_all(source, &files, |_| false)?;
        versions.sort_by_key(|batch| batch.receipt.arrived_at);
        newest.extend(versions.into_iter().map(|batch| (seen_key(source, &batch.receipt.file), batch.value.receipt)));
    }
    Ok(newest)
}
