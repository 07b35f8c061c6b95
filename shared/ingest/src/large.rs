//! Copies a file that one function may not finish. The ledger holds how far the copy has come, with the state of
//! its hash, so any later call goes on from there and ends with the SHA-256 of the whole file.

use std::io::Read;

use landfall_domain::{Context, Digest, Error, Receipt, Result, now};
use landfall_store::{Multipart, Record, Version, Write, paths};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::digest::common::hazmat::SerializableState;
use sha2::{Digest as _, Sha256};

use crate::bucket::{batch_id, cut_short, known};
use crate::{Intake, Taken};

const COPIES: &str = "copy";
/// S3's limits on an upload.
const LEAST_PART_BYTES: u64 = 5 << 20;
const MOST_PARTS: u64 = 10_000;
const USUAL_PART_BYTES: u64 = 32 << 20;
/// Parts are read, and sent, about this many bytes at a time.
const ROUND_BYTES: u64 = 128 << 20;

#[derive(Serialize, Deserialize)]
struct Cursor {
    upload: String,
    part_bytes: u64,
    /// Parts sent, all of whose bytes are in `hash`.
    parts: u32,
    hash: Vec<u8>,
}

impl Intake<'_> {
    /// Goes on with the copy until the deadline, and always by at least one round. It stays [`Taken::Large`] until
    /// it is whole, and is then recorded. `raw` uploads into the lake's raw store.
    pub fn copy_large(&self, raw: &dyn Multipart, source: &str, version: &Version) -> Result<Taken> {
        let id = batch_id(source, version);
        let part_bytes =
            self.large_bytes.clamp(LEAST_PART_BYTES, USUAL_PART_BYTES).max(version.bytes.div_ceil(MOST_PARTS));
        let taken = match known(version, &self.lake.versions_of(source, &version.file)?) {
            Some(known) => known,
            None if version.bytes <= part_bytes => self.copy_whole(source, version)?,
            None => self.copy_parts(raw, source, version, part_bytes)?,
        };
        if !matches!(taken, Taken::Large { .. }) {
            self.record([&taken])?;
            self.lake.write(vec![Write::delete(COPIES, id.as_str())])?;
        }
        Ok(taken)
    }

    fn copy_parts(&self, raw: &dyn Multipart, source: &str, version: &Version, part_bytes: u64) -> Result<Taken> {
        let Version { file, name, arrived_at, bytes, .. } = version.clone();
        let batch_id = batch_id(source, version);
        let path = paths::raw_copy(source, &file, arrived_at, &batch_id);
        let mut cursor = match self.lake.record::<Cursor>(COPIES, batch_id.as_str())? {
            Some(cursor) => cursor,
            None => Record::new(Cursor {
                upload: raw.begin(&path)?,
                part_bytes,
                parts: 0,
                hash: Sha256::new().serialize().to_vec(),
            }),
        };
        let start_again = || {
            self.lake.write(vec![Write::delete(COPIES, batch_id.as_str())])?;
            Err(Error::transient(format!("the unfinished copy of {file} has expired, and starts again")))
        };
        let state = cursor.hash.as_slice().try_into().ok();
        let Some(mut hasher) = state.and_then(|state| Sha256::deserialize(state).ok()) else { return start_again() };
        let part_bytes = cursor.part_bytes;
        let (mut offset, all_parts) = (u64::from(cursor.parts) * part_bytes, bytes.div_ceil(part_bytes) as u32);
        if cursor.parts < all_parts {
            let Some(mut content) = self.landing.open(version, offset)? else { return self.missed(&file, &name) };
            let mut read_round = || -> Result<Vec<bytes::Bytes>> {
                let (mut round, end) = (Vec::new(), bytes.min(offset + ROUND_BYTES.min(self.large_bytes).max(1)));
                while offset < end {
                    let wanted = part_bytes.min(bytes - offset);
                    let mut part = Vec::with_capacity(wanted as usize);
                    offset += content.by_ref().take(wanted).read_to_end(&mut part).context(&file)? as u64;
                    if part.len() as u64 != wanted {
                        return Err(cut_short(version, offset));
                    }
                    round.push(part.into());
                }
                Ok(round)
            };
            let mut round = read_round()?;
            while !round.is_empty() {
                let goes_on = now() < self.deadline;
                let put = |(n, part): (usize, &bytes::Bytes)| {
                    raw.put_part(&path, &cursor.upload, cursor.parts + 1 + n as u32, part.clone())
                };
                let send = || round.par_iter().enumerate().map(put).collect::<Result<Vec<bool>>>();
                let hash = || round.iter().for_each(|part| hasher.update(part));
                let mut sent = Ok(Vec::new());
                // This thread allocates every round, so the memory of one is used again for the next.
                let next = rayon::in_place_scope(|scope| {
                    scope.spawn(|_| sent = rayon::join(send, hash).0);
                    if goes_on { read_round() } else { Ok(Vec::new()) }
                });
                if sent?.contains(&false) {
                    return start_again();
                }
                (cursor.parts, cursor.hash) = (cursor.parts + round.len() as u32, hasher.serialize().to_vec());
                if !self.lake.write(vec![cursor.write(COPIES, batch_id.as_str())?])? {
                    return Err(Error::transient(format!("another function is copying {file}")));
                }
                cursor.written();
                round = next?;
            }
        }
        if cursor.parts < all_parts {
            return Ok(Taken::Large { source: source.to_owned(), version: version.clone() });
        }
        if !raw.complete(&path, &cursor.upload, all_parts)? {
            return start_again();
        }
        let (source, sha256) = (source.to_owned(), Digest(hasher.finalize().into()));
        Ok(Taken::Copied(Receipt { batch_id, source, file, version: name, arrived_at, sha256, bytes, raw: path }))
    }
}
