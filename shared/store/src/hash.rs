//! The SHA-256 of a stream. A long one is hashed on a thread of its own, while the caller reads on.

use std::io::{self, Read};
use std::sync::mpsc;

use landfall_domain::Digest;
use sha2::{Digest as _, Sha256};

use crate::direct::ALIGNMENT;

const CHUNK: u64 = 1 << 20;
const CHUNKS_AHEAD: usize = 4;

/// Some of the stream, at an address from which a disk can take it directly.
#[derive(Default)]
struct Chunk {
    buffer: Vec<u8>,
    start: usize,
}

impl Chunk {
    fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    fn is_full(&self) -> bool {
        self.bytes().len() as u64 == CHUNK
    }
}

/// Returns the hash and the length of a stream of about `expected` bytes, and shows every chunk to `each`.
/// All but the last are a megabyte long.
pub fn hash_stream<E>(
    mut from: impl Read,
    expected: u64,
    unreadable: impl Fn(io::Error) -> E,
    mut each: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(Digest, u64), E> {
    let (mut hasher, mut bytes) = (Sha256::new(), 0);
    let mut read = |Chunk { mut buffer, .. }| {
        buffer.clear();
        buffer.reserve(expected.min(CHUNK) as usize + ALIGNMENT);
        let start = buffer.as_ptr().align_offset(ALIGNMENT);
        buffer.resize(start, 0);
        bytes += from.by_ref().take(CHUNK).read_to_end(&mut buffer).map_err(&unreadable)? as u64;
        each(&buffer[start..]).map(|()| Chunk { buffer, start })
    };
    let mut chunk = read(Chunk::default())?;
    if chunk.is_full() {
        let ((to_hash, unhashed), (to_reuse, spare)) = (mpsc::sync_channel::<Chunk>(CHUNKS_AHEAD), mpsc::channel());
        chunk = std::thread::scope(|scope| {
            let (to_hash, hasher) = (to_hash, &mut hasher);
            scope.spawn(move || {
                unhashed.iter().inspect(|chunk| hasher.update(chunk.bytes())).try_for_each(|chunk| to_reuse.send(chunk))
            });
            while chunk.is_full() {
                // This fails only if that thread has panicked, which the scope passes on.
                _ = to_hash.send(chunk);
                chunk = read(spare.try_recv().unwrap_or_default())?;
            }
            Ok(chunk)
        })?;
    }
    hasher.update(chunk.bytes());
    Ok((Digest(hasher.finalize().into()), bytes))
}
