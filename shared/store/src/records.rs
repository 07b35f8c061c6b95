//! The ledger's typed records. A record is changed by reading it and writing it back if nobody else has.
//!
//! A batch has an item in its source's pending list exactly while [`Batch::is_pending`], because both are written
//! in one unit. No counter is shared between batches, so a flood of files has no hot key.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};

use landfall_domain::schema::Schema;
use landfall_domain::{Batch, BatchId, Context, Digest, Receipt, Result};
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Expect, Item, Lake, Scan, Write, unique};

const SOURCES: &str = "source";
const MERGED: &str = "merged";

fn batches(source: &str) -> String {
    format!("batch/{source}")
}

fn pending(source: &str) -> String {
    format!("pending/{source}")
}

fn hashes(source: &str) -> String {
    format!("hash/{source}")
}

/// A value, and the condition under which it may be written back.
#[derive(Debug, Clone)]
pub struct Record<T> {
    pub value: T,
    pub expect: Expect,
}

impl<T: Serialize> Record<T> {
    /// A record that the ledger does not hold yet.
    pub fn new(value: T) -> Self {
        Self { value, expect: Expect::Absent }
    }

    pub fn write(&self, partition: impl Into<String>, key: impl Into<String>) -> Result<Write> {
        Write::json(partition, key, self.expect, &self.value)
    }

    /// Notes that a write of this record was applied, so that it can be written again.
    pub fn written(&mut self) {
        self.expect = Expect::Version(self.expect.next_version());
    }
}

impl<T: DeserializeOwned> Record<T> {
    pub fn parse(item: &Item) -> Result<Self> {
        let value = serde_json::from_str(&item.body).context(format_args!("the ledger's record {}", item.key))?;
        Ok(Self { value, expect: Expect::Version(item.version) })
    }
}

fn parse_all<T: DeserializeOwned + Send>(items: Vec<Item>) -> Result<Vec<Record<T>>> {
    items.into_par_iter().with_min_len(128).map(|item| Record::parse(&item)).collect()
}

impl<T> Deref for Record<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Record<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl Write {
    pub fn json(
        partition: impl Into<String>,
        key: impl Into<String>,
        expect: Expect,
        value: &impl Serialize,
    ) -> Result<Self> {
        let body = Some(serde_json::to_string(value).context("writing a ledger record")?);
        Ok(Self { partition: partition.into(), key: key.into(), expect, body })
    }

    pub fn delete(partition: impl Into<String>, key: impl Into<String>) -> Self {
        Self { partition: partition.into(), key: key.into(), expect: Expect::Anything, body: None }
    }

    /// An item that says something by being there.
    pub fn marker(partition: impl Into<String>, key: impl Into<String>) -> Self {
        Self { body: Some(String::new()), ..Self::delete(partition, key) }
    }
}

/// How a source's batches are being read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceState {
    /// The project generation that brought in the fingerprint.
    pub generation: u64,
    pub fingerprint: Digest,
    /// Changes when every batch must be staged again. Outputs of different epochs are never mixed.
    pub epoch: String,
    pub schema: Schema,
}

impl SourceState {
    /// Starts a new epoch. The current table stays until every batch in it has been staged again.
    pub fn restart(&mut self, schema: Schema) {
        (self.epoch, self.schema) = (unique(), schema);
    }
}

/// The last commit of a source's table whose verdicts have all been copied to the batches.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Merged {
    pub epoch: String,
    pub merge: u64,
}

/// The unit that saves a batch and keeps the pending list in step.
pub fn batch_writes(batch: &Record<Batch>) -> Result<Vec<Write>> {
    let (source, id) = (&batch.receipt.source, batch.id().as_str());
    let listed =
        if batch.is_pending() { Write::marker(pending(source), id) } else { Write::delete(pending(source), id) };
    Ok(vec![batch.write(batches(source), id)?, listed])
}

/// A unit for each batch.
pub fn batch_units(batches: &[Record<Batch>]) -> Result<Vec<Vec<Write>>> {
    batches.par_iter().with_min_len(128).map(batch_writes).collect()
}

/// Lets [`Lake::identical_batches`] find this batch.
pub fn hash_write(receipt: &Receipt) -> Write {
    Write::marker(hashes(&receipt.source), format!("{}{}", receipt.sha256, receipt.batch_id))
}

pub fn source_write(source: &str, state: &Record<SourceState>) -> Result<Write> {
    state.write(SOURCES, source)
}

pub fn merged_write(source: &str, merged: &Record<Merged>) -> Result<Write> {
    merged.write(MERGED, source)
}

impl Lake {
    pub fn record<T: DeserializeOwned>(&self, partition: &str, key: &str) -> Result<Option<Record<T>>> {
        self.ledger.get(partition, &[key])?.into_iter().flatten().next().as_ref().map(Record::parse).transpose()
    }

    pub fn records<T: DeserializeOwned + Send>(&self, partition: &str, scan: Scan<'_>) -> Result<Vec<Record<T>>> {
        parse_all(self.ledger.scan(partition, scan)?)
    }

    /// Applies one unit, and says whether its conditions held.
    pub fn write(&self, unit: Vec<Write>) -> Result<bool> {
        Ok(self.ledger.write(&[unit])? == [true])
    }

    /// The unit that records a new batch. It is refused, harmlessly, if the batch is already recorded.
    pub fn receipt_writes(receipt: &Receipt) -> Result<Vec<Write>> {
        batch_writes(&Record::new(Batch::new(receipt.clone(), unique())))
    }

    /// Those of `ids` that are recorded.
    pub fn batches(&self, source: &str, ids: &[BatchId]) -> Result<Vec<Record<Batch>>> {
        let keys: Vec<&str> = ids.iter().map(BatchId::as_str).collect();
        parse_all(self.ledger.get(&batches(source), &keys)?.into_iter().flatten().collect())
    }

    /// A source's batches in the order of their ids.
    pub fn scan_batches(&self, source: &str, scan: Scan<'_>) -> Result<Vec<Record<Batch>>> {
        self.records(&batches(source), scan)
    }

    pub fn all_batches(&self, source: &str) -> Result<Vec<Record<Batch>>> {
        self.scan_batches(source, Scan::default())
    }

    /// Every recorded version of one landing file.
    pub fn versions_of(&self, source: &str, file: &str) -> Result<Vec<Record<Batch>>> {
        let mut found =
            self.scan_batches(source, Scan { prefix: &BatchId::prefix(source, file), ..Scan::default() })?;
        found.retain(|batch| batch.receipt.file == file);
        Ok(found)
    }

    /// Every recorded version of each of these files, but for those whose ids the caller `knows`.
    pub fn versions_of_all(
        &self,
        source: &str,
        files: &BTreeSet<&str>,
        knows: impl Fn(&str) -> bool,
    ) -> Result<Vec<Record<Batch>>> {
        // Where the files are a good share of the source, one scan beats a query for each.
        let limit = files.len() * 2;
        if files.len() > 16 {
            let mut items = self.ledger.scan(&batches(source), Scan { limit: Some(limit), ..Scan::default() })?;
            if items.len() < limit {
                items.retain(|item| !knows(&item.key));
                let mut all: Vec<Record<Batch>> = parse_all(items)?;
                all.retain(|batch| files.contains(batch.receipt.file.as_str()));
                return Ok(all);
            }
        }
        let versions = files.par_iter().map(|file| self.versions_of(source, file)).collect::<Result<Vec<_>>>()?;
        Ok(versions.into_iter().flatten().filter(|batch| !knows(batch.id().as_str())).collect())
    }

    /// The staged batches that have these bytes.
    pub fn identical_batches(&self, source: &str, sha256: Digest) -> Result<Vec<BatchId>> {
        let prefix = sha256.to_string();
        let found = self.ledger.scan(&hashes(source), Scan { prefix: &prefix, ..Scan::default() })?;
        found.iter().map(|item| item.key[prefix.len()..].parse()).collect()
    }

    pub fn pending_ids(&self, source: &str) -> Result<Vec<BatchId>> {
        self.ledger.scan(&pending(source), Scan::default())?.into_iter().map(|item| item.key.try_into()).collect()
    }

    /// Up to `most` pending batches past `after`.
    pub fn pending_page(&self, source: &str, after: Option<&BatchId>, most: usize) -> Result<Vec<BatchId>> {
        let page = Scan { after: after.map(BatchId::as_str), limit: Some(most), ..Scan::default() };
        self.ledger.scan(&pending(source), page)?.into_iter().map(|item| item.key.try_into()).collect()
    }

    pub fn pending_batches(&self, source: &str) -> Result<Vec<Record<Batch>>> {
        self.batches(source, &self.pending_ids(source)?)
    }

    pub fn source_state(&self, source: &str) -> Result<Option<Record<SourceState>>> {
        self.record(SOURCES, source)
    }

    /// Every source that was ever staged, including those that the settings no longer name.
    pub fn source_names(&self) -> Result<Vec<String>> {
        Ok(self.ledger.scan(SOURCES, Scan::default())?.into_iter().map(|item| item.key).collect())
    }

    pub fn merged(&self, source: &str) -> Result<Option<Record<Merged>>> {
        self.record(MERGED, source)
    }

    /// Notes on each of these batches that is still pending why a step gave up.
    pub fn mark_failed(&self, source: &str, ids: &[BatchId], cause: &str) -> Result<()> {
        let mut stuck = self.batches(source, ids)?;
        stuck.retain(|batch| batch.is_pending());
        stuck.iter_mut().for_each(|batch| batch.failure = Some(format!("{cause:.2000}")));
        self.ledger.write(&batch_units(&stuck)?).map(drop)
    }
}
