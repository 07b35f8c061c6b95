//! The SHA-256 of a stream. A long one is hashed on a thread of its own, while the caller reads on.

use std::io::{self, Read};
use std::sync::mpsc;

use landfall_domain::Digest;
use sha2::{Digest as _, Sha256};

const CHUNK: u64 = 1 << 20;
const CHUNKS_AHEAD: usize = 4;

/// Returns the hash and the length of a stream of about `expected` bytes, and shows every chunk to `each`.
pub fn hash_stream<E>(
    mut from: impl Read,
    expected: u64,
    unreadable: impl Fn(io::Error) -> E,
    mut each: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(Digest, u64), E> {
    let (mut hasher, mut bytes) = (Sha256::new(), 0);
    let mut read = |mut chunk: Vec<u8>| {
        chunk.clear();
        chunk.reserve(expected.min(CHUNK) as usize);
        bytes += from.by_ref().take(CHUNK).read_to_end(&mut chunk).map_err(&unreadable)? as u64;
        each(&chunk).map(|()| chunk)
    };
    let mut chunk = read(Vec::new())?;
    if chunk.len() as u64 == CHUNK {
        let ((to_hash, unhashed), (to_reuse, spare)) = (mpsc::sync_channel::<Vec<u8>>(CHUNKS_AHEAD), mpsc::channel());
        chunk = std::thread::scope(|scope| {
            let (to_hash, hasher) = (to_hash, &mut hasher);
            scope.spawn(move || {
                unhashed.iter().inspect(|chunk| hasher.update(chunk)).try_for_each(|chunk| to_reuse.send(chunk))
            });
            while chunk.len() as u64 == CHUNK {
                // This fails only if that thread has panicked, which the scope passes on.
                _ = to_hash.send(chunk);
                chunk = read(spare.try_recv().unwrap_or_default())?;
            }
            Ok(chunk)
        })?;
    }
    hasher.update(&chunk);
    Ok((Digest(hasher.finalize().into()), bytes))
}
