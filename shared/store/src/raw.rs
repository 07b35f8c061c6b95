//! The facts that raw holds beside the copies: the format version, receipts and retractions.

use std::io::Read;

use landfall_domain::{Context, Digest, Error, Receipt, Result, Retraction};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Lake, Store, hash_stream, paths};

/// The newest lake format that this version reads, and the one that it writes.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Format {
    format: u32,
}

/// Refuses a lake of a newer format. Returns whether the lake names its format yet.
pub fn check_format(raw: &dyn Store) -> Result<bool> {
    let Some(content) = raw.get(paths::FORMAT)? else { return Ok(false) };
    let Format { format } = serde_json::from_slice(&content).context(raw.location(paths::FORMAT))?;
    if format > FORMAT_VERSION {
        return Err(Error::failed(format!(
            "this lake has format version {format}, and this landfall reads versions up to {FORMAT_VERSION}. \
             Upgrade to a newer landfall; the lake was not changed"
        )));
    }
    Ok(true)
}

impl Lake {
    /// Refuses a lake of a newer format.
    pub fn check_format(&self) -> Result<()> {
        check_format(&*self.raw).map(drop)
    }

    /// Refuses a lake of a newer format, and names this one in a new lake.
    pub fn claim_format(&self) -> Result<()> {
        if !check_format(&*self.raw)? {
            self.raw.commit(paths::FORMAT, json_lines(&[Format { format: FORMAT_VERSION }])?)?;
        }
        Ok(())
    }

    /// Makes the copies durable, then their receipts. The same receipts always go to the same file.
    pub fn keep_receipts(&self, receipts: &[Receipt]) -> Result<()> {
        let Some(first) = receipts.first() else { return Ok(()) };
        self.keep(&format!("{}/{}", paths::RECEIPTS, first.arrived_at.format("%Y-%m-%d/%H%M%S%.6f")), receipts)
    }

    pub fn keep_retraction(&self, retraction: &Retraction) -> Result<()> {
        self.keep(&format!("{}/{}", paths::RETRACTIONS, retraction.at.format("%Y-%m-%dT%H%M%S%.6f")), &[retraction])
    }

    fn keep<T: Serialize>(&self, stem: &str, facts: &[T]) -> Result<()> {
        let content = json_lines(facts)?;
        self.raw.commit(&format!("{stem}-{}.jsonl", Digest::of(&content).short(16)), content).map(drop)
    }

    /// The receipts or retractions in one file of raw, checked against the hash in the file's name.
    pub fn read_facts<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let content = self.raw.get(path)?.unwrap_or_default();
        if !path.ends_with(&format!("-{}.jsonl", Digest::of(&content).short(16))) {
            return Err(Error::failed(format!("{} has changed since it was written", self.raw.location(path))));
        }
        let facts = serde_json::Deserializer::from_slice(&content).into_iter().collect::<Result<_, _>>();
        facts.context(self.raw.location(path))
    }

    /// The SHA-256 of a raw file's first `limit` bytes, and how many there were.
    pub fn hash_raw(&self, path: &str, limit: u64) -> Result<(Digest, u64)> {
        hash_stream(self.raw.open(path, 0)?.take(limit), limit, |error| error, |_| Ok(()))
            .context(self.raw.location(path))
    }

    /// Fails unless the batch's raw copy is exactly what was received.
    pub fn verify_raw(&self, receipt: &Receipt) -> Result<()> {
        let what = format_args!("the raw copy of {} (batch {})", receipt.file, receipt.batch_id);
        let (sha256, bytes) = self.hash_raw(&receipt.raw, u64::MAX).context(what)?;
        if sha256 == receipt.sha256 {
            return Ok(());
        }
        Err(Error::failed(format!(
            "{what} has changed: {} was {} bytes with SHA-256 {}, and is {bytes} bytes with {sha256}",
            self.raw.location(&receipt.raw),
            receipt.bytes,
            receipt.sha256
        )))
    }
}

fn json_lines<T: Serialize>(values: &[T]) -> Result<bytes::Bytes> {
    let mut content = Vec::new();
    for value in values {
        serde_json::to_writer(&mut content, value).context("writing JSON")?;
        content.push(b'\n');
    }
    Ok(content.into())
}
