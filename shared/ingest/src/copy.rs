//! Streams one file to raw while hashing it.

use std::io::{self, Read};

use landfall_domain::{BatchId, Context, Digest, Error, Receipt, Result, Time};
use landfall_store::{Lake, Upload, Written, hash_stream, paths};

/// One version of one landing file, for one source.
#[derive(Debug, Clone)]
pub struct Landed<'a> {
    pub source: &'a str,
    pub file: &'a str,
    pub version: &'a str,
    pub arrived_at: Time,
    /// How many older versions of the file have the same arrival.
    pub ordinal: u16,
    pub bytes: u64,
}

impl Landed<'_> {
    /// The receipt that its copy is to get, with no hash yet.
    pub fn receipt(&self) -> Receipt {
        let Self { source, file, version, arrived_at, ordinal, bytes } = *self;
        let batch_id = BatchId::new(source, file, version, ordinal);
        let raw = paths::raw_copy(source, file, arrived_at, &batch_id);
        let (source, file, version) = (source.to_owned(), file.to_owned(), version.to_owned());
        Receipt { batch_id, source, file, version, arrived_at, sha256: Digest::UNKNOWN, bytes, raw }
    }
}

pub enum CopyError {
    Landing(io::Error),
    Lake(Error),
}

impl From<Error> for CopyError {
    fn from(error: Error) -> Self {
        Self::Lake(error)
    }
}

/// A copy that is not in raw yet. Dropping it leaves nothing behind.
pub struct Copy<'a> {
    pub receipt: Receipt,
    upload: Box<dyn Upload + 'a>,
}

/// Shows each chunk to `each`.
pub fn copy<'a>(
    lake: &'a Lake,
    landed: &Landed<'_>,
    from: impl Read + Send,
    mut each: impl FnMut(&[u8]),
) -> Result<Copy<'a>, CopyError> {
    let receipt = landed.receipt();
    let mut upload = lake.raw.create(&receipt.raw, landed.bytes)?;
    let write = |chunk: &[u8]| {
        each(chunk);
        Ok(upload.write_all(chunk).context(format_args!("cannot write {}", lake.raw.location(&receipt.raw)))?)
    };
    let (sha256, bytes) = hash_stream(from, landed.bytes, CopyError::Landing, write)?;
    Ok(Copy { receipt: Receipt { sha256, bytes, ..receipt }, upload })
}

impl Copy<'_> {
    /// Puts the copy in raw. `None` means that a power cut left other, unacknowledged bytes under its name.
    pub fn keep(self, lake: &Lake) -> Result<Option<Receipt>> {
        let Self { receipt, upload } = self;
        let whole = upload.finish()? == Written::Created || lake.hash_raw(&receipt.raw, u64::MAX)?.0 == receipt.sha256;
        Ok(whole.then_some(receipt))
    }
}
