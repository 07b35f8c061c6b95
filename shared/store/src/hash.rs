//! The SHA-256 of a stream. One core hashes a chunk while another moves on to the next.

use std::io::{self, Read};

use landfall_domain::Digest;
use sha2::{Digest as _, Sha256};

const CHUNK: u64 = 1 << 20;

/// Returns the hash and the length of a stream of about `expected` bytes, and shows every chunk to `each`.
pub fn hash_stream<E: Send>(
    mut from: impl Read + Send,
    expected: u64,
    unreadable: impl Fn(io::Error) -> E + Sync,
    mut each: impl FnMut(&[u8]) -> Result<(), E> + Send,
) -> Result<(Digest, u64), E> {
    let mut read = |into: &mut Vec<u8>| {
        into.clear();
        into.reserve(expected.min(CHUNK) as usize);
        from.by_ref().take(CHUNK).read_to_end(into).map_err(&unreadable)
    };
    let (mut hasher, mut bytes, mut chunk, mut next) = (Sha256::new(), 0, Vec::new(), Vec::new());
    read(&mut chunk)?;
    while chunk.len() as u64 == CHUNK {
        rayon::join(|| hasher.update(&chunk), || each(&chunk).and_then(|()| read(&mut next))).1?;
        bytes += CHUNK;
        std::mem::swap(&mut chunk, &mut next);
    }
    hasher.update(&chunk);
    each(&chunk)?;
    Ok((Digest(hasher.finalize().into()), bytes + chunk.len() as u64))
}
