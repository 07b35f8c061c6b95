//! Lets a landing file be read while it is copied, and then says whether every reader saw the bytes that raw holds.
//!
//! The copy and each reader take a checksum of every block that they read. File times play no part in this.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use landfall_domain::{Context, Error, Receipt, Result};
use landfall_store::Readable;
use xxhash_rust::xxh3::xxh3_64;

/// It divides the chunks of a copy.
const BLOCK: u64 = 256 << 10;
/// A file this large would push everything else out of the page cache, so it leaves the cache as it is read.
const HUGE_BYTES: u64 = 6 << 30;
const RELEASED_BYTES: u64 = 16 << 20;

pub struct Witness {
    path: PathBuf,
    bytes: u64,
    checksums: Vec<OnceLock<u64>>,
    differs: AtomicBool,
}

impl Witness {
    pub fn new(path: PathBuf, bytes: u64) -> Self {
        Self { path, bytes, checksums: vec![OnceLock::new(); bytes.div_ceil(BLOCK) as usize], differs: false.into() }
    }

    /// A decoder may take a failed read for a fault in the file.
    fn check<T>(&self, read: io::Result<T>) -> io::Result<T> {
        read.inspect_err(|_| self.differs.store(true, SeqCst))
    }

    /// Notes whole blocks that were read from `offset`. Only the file's last may be short.
    pub fn see(&self, offset: u64, content: &[u8]) {
        for (block, number) in content.chunks(BLOCK as usize).zip((offset / BLOCK) as usize..) {
            let checksum = xxh3_64(block);
            if self.checksums.get(number).is_none_or(|first| *first.get_or_init(|| checksum) != checksum) {
                self.differs.store(true, SeqCst);
            }
        }
    }
}

/// Landing files, under the paths that their copies will have in raw.
pub struct Originals(pub(crate) HashMap<String, Arc<Witness>>);

impl Originals {
    /// Whether all that has been read here of a finished copy's file is what the copy holds.
    pub fn agree_with(&self, copy: &Receipt) -> bool {
        self.0.get(&copy.raw).is_some_and(|witness| witness.bytes == copy.bytes && !witness.differs.load(SeqCst))
    }

    /// The file from the start of the block that holds `offset`.
    fn blocks(&self, path: &str, offset: u64) -> Result<Blocks> {
        let witness = self.0.get(path).ok_or_else(|| Error::failed(format!("{path} is not being copied")))?.clone();
        let file = witness.check(File::open(&witness.path)).context(witness.path.display())?;
        Ok(Blocks { at: offset.min(witness.bytes) / BLOCK * BLOCK, witness, file })
    }
}

impl Readable for Originals {
    fn get_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let mut blocks = self.blocks(path, range.start)?;
        let (start, end) = (blocks.at, range.end.next_multiple_of(BLOCK).min(blocks.witness.bytes).max(range.end));
        let mut content = vec![0; (end - start) as usize];
        blocks.read_exact(&mut content).context(path)?;
        Ok(Bytes::from(content).slice((range.start - start) as usize..(range.end - start) as usize))
    }

    fn open(&self, path: &str, offset: u64) -> Result<Box<dyn Read + Send>> {
        let blocks = self.blocks(path, offset)?;
        let before = offset - blocks.at;
        let mut reader = BufReader::with_capacity(BLOCK.min(blocks.witness.bytes) as usize, blocks);
        io::copy(&mut reader.by_ref().take(before), &mut io::sink()).context(path)?;
        Ok(Box::new(reader))
    }
}

/// Each read gives one block, and must have room for it.
struct Blocks {
    witness: Arc<Witness>,
    file: File,
    at: u64,
}

impl Read for Blocks {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = BLOCK.min(self.witness.bytes - self.at) as usize;
        let block = into.get_mut(..length).ok_or(io::ErrorKind::InvalidInput)?;
        self.witness.check(self.file.read_exact_at(block, self.at))?;
        let is_copied =
            self.witness.checksums.get((self.at / BLOCK) as usize).is_some_and(|first| first.get().is_some());
        self.witness.see(self.at, block);
        self.at += length as u64;
        if self.witness.bytes >= HUGE_BYTES && is_copied && self.at.is_multiple_of(RELEASED_BYTES) {
            release(&self.file, self.at - RELEASED_BYTES);
        }
        Ok(length)
    }
}

/// It is only advice, so a refusal changes nothing.
#[cfg(target_os = "linux")]
fn release(file: &File, offset: u64) {
    _ = rustix::fs::fadvise(file, offset, RELEASED_BYTES.try_into().ok(), rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
fn release(_: &File, _: u64) {}

#[cfg(test)]
mod tests {
    use landfall_domain::now;

    use super::*;
    use crate::copy::Landed;

    #[test]
    fn a_byte_that_changes_between_the_copy_and_a_read_is_noticed() {
        let (file, mut content) = (tempfile::NamedTempFile::new().unwrap(), vec![0; 600_000]);
        fastrand::Rng::with_seed(1).fill(&mut content);
        std::fs::write(&file, &content).unwrap();
        let landed = Landed { source: "t", file: "a", version: "1", arrived_at: now(), ordinal: 0, bytes: 600_000 };
        let copy = landed.receipt();
        for changed in [None, Some(0), Some(300_000), Some(599_999)] {
            let witness = Arc::new(Witness::new(file.path().to_owned(), copy.bytes));
            let mut copied = content.clone();
            changed.iter().for_each(|&at| copied[at] ^= 1);
            witness.see(0, &copied);
            let (originals, mut rest) = (Originals([(copy.raw.clone(), witness)].into()), Vec::new());
            assert!(originals.get_range(&copy.raw, 5..270_000).unwrap() == content[5..270_000]);
            originals.open(&copy.raw, 590_000).unwrap().read_to_end(&mut rest).unwrap();
            assert!(rest == content[590_000..]);
            assert_eq!(originals.agree_with(&copy), changed.is_none());
            assert!(!originals.agree_with(&Receipt { bytes: 600_001, ..copy.clone() }));
            assert!(originals.get_range(&copy.raw, 0..600_001).is_err());
            file.as_file().set_len(10).unwrap();
            assert!(originals.get_range(&copy.raw, 0..20).is_err() && !originals.agree_with(&copy));
            std::fs::write(&file, &content).unwrap();
        }
    }
}
