//! Reads all of raw, and checks each receipt, retraction and copy against its hash.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::sync::mpsc;

use landfall_domain::{BatchId, Digest, Error, ErrorKind, Progress, Receipt, Result, Retraction};
use landfall_store::{Lake, paths};
use rayon::prelude::*;
use sha2::{Digest as _, Sha256};

/// An error lists this many faults, and counts the rest.
const SHOWN: usize = 20;
const CHUNK: u64 = 1 << 20;

pub struct Evidence {
    pub receipts: BTreeMap<BatchId, Receipt>,
    /// The oldest first.
    pub retractions: Vec<Retraction>,
    /// Files that no receipt names.
    pub strays: Vec<String>,
    /// What is changed or missing.
    pub faults: Vec<String>,
}

/// Separates what was found damaged from what could not be looked at just now, which proves nothing.
pub fn sort_out<T>(results: impl IntoIterator<Item = Result<T>>, faults: &mut Vec<String>) -> Result<Vec<T>> {
    let mut sound = Vec::new();
    for result in results {
        match result {
            Ok(value) => sound.push(value),
            Err(error) if error.kind == ErrorKind::Transient => return Err(error),
            Err(error) => faults.push(error.message),
        }
    }
    Ok(sound)
}

impl Evidence {
    /// A replay reads no retracted copy, so it need not stop at one that is lost for good.
    pub fn read(lake: &Lake, with_retracted: bool, progress: &dyn Progress) -> Result<Self> {
        let (listed, mut faults) = (lake.raw.list("")?, Vec::new());
        let under = |folder: &str| {
            let folder = format!("{folder}/");
            listed
                .par_iter()
                .map(|entry| &entry.path)
                .filter(move |path| path.starts_with(&folder) && path.ends_with(".jsonl"))
        };
        let receipts: Vec<_> = under(paths::RECEIPTS).map(|path| lake.read_facts::<Receipt>(path)).collect();
        let receipts = sort_out(receipts, &mut faults)?.into_iter().flatten();
        let receipts: BTreeMap<_, _> = receipts.map(|receipt| (receipt.batch_id.clone(), receipt)).collect();
        let retractions: Vec<_> = under(paths::RETRACTIONS).map(|path| lake.read_facts::<Retraction>(path)).collect();
        let retractions = sort_out(retractions, &mut faults)?.concat();
        for Retraction { batch_id, .. } in retractions.iter().filter(|fact| !receipts.contains_key(&fact.batch_id)) {
            faults.push(format!("raw holds a retraction of batch {batch_id}, but no receipt for that batch"));
        }
        let is_retracted: BTreeMap<_, _> = retractions.iter().map(|fact| (&fact.batch_id, fact.retracted)).collect();
        let is_wanted = |receipt: &&Receipt| with_retracted || is_retracted.get(&receipt.batch_id) != Some(&true);
        check_copies(lake, receipts.values().filter(is_wanted).collect(), progress, &mut faults)?;
        let named: HashSet<&str> = receipts.values().map(|receipt| receipt.raw.as_str()).collect();
        let is_stray = |path: &String| !path.starts_with(['_', '.']) && !named.contains(path.as_str());
        let strays = listed.into_iter().map(|entry| entry.path).filter(is_stray).collect();
        Ok(Self { receipts, retractions, strays, faults })
    }

    /// Fails if anything is damaged.
    pub fn intact(self) -> Result<Self> {
        if self.faults.is_empty() {
            return Ok(self);
        }
        let more =
            self.faults.get(SHOWN).map(|_| format!("and {} more: see `landfall verify`", self.faults.len() - SHOWN));
        let lines: Vec<String> = self.faults.into_iter().take(SHOWN).chain(more).collect();
        Err(Error::failed(format!(
            "raw is damaged, so nothing was replayed. Put these files back from a backup, or retract their batches:\n  {}",
            lines.join("\n  ")
        )))
    }
}

pub fn check_copies(
    lake: &Lake,
    mut receipts: Vec<&Receipt>,
    progress: &dyn Progress,
    faults: &mut Vec<String>,
) -> Result<()> {
    progress.start("hashing raw", receipts.iter().map(|receipt| receipt.bytes).sum());
    // The largest go first, so that no core is left with one at the end.
    receipts.sort_by_key(|receipt| Reverse(receipt.bytes));
    let check = |receipt: &Receipt| {
        let is_intact = receipt.bytes > 16 * CHUNK && hash_large(lake, &receipt.raw) == Some(receipt.sha256);
        let checked = if is_intact { Ok(()) } else { lake.verify_raw(receipt) };
        progress.advance(receipt.bytes);
        checked.err().map(|error| (receipt.arrival(), error))
    };
    let mut damaged: Vec<_> = receipts.into_iter().par_bridge().filter_map(check).collect();
    damaged.sort_by(|a, b| a.0.cmp(&b.0));
    sort_out::<()>(damaged.into_iter().map(|(_, error)| Err(error)), faults).map(drop)
}

/// One hash cannot be shared between cores, but another thread can do its reading. The caller looks into a failure.
fn hash_large(lake: &Lake, path: &str) -> Option<Digest> {
    let (mut file, mut hasher) = (lake.raw.open(path, 0).ok()?, Sha256::new());
    let ((fill, filled), (empty, emptied)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
    (0..4).try_for_each(|_| empty.send(Vec::with_capacity(CHUNK as usize))).ok()?;
    std::thread::scope(|scope| {
        let reader = scope.spawn(move || {
            for mut chunk in emptied {
                chunk.clear();
                if file.by_ref().take(CHUNK).read_to_end(&mut chunk).ok()? == 0 {
                    break;
                }
                fill.send(chunk).ok()?;
            }
            Some(())
        });
        for chunk in filled {
            hasher.update(&chunk);
            // The reader has gone once it reaches the end.
            _ = empty.send(chunk);
        }
        reader.join().ok()?.map(|()| Digest(hasher.finalize().into()))
    })
}
