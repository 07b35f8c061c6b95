//! Files, in a folder or a bucket. A file appears whole or not at all, and only `replace` overwrites one.

use std::io::{self, Read};
use std::ops::Range;

use bytes::Bytes;
use landfall_domain::{Result, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Written {
    Created,
    /// The path was taken, and what it held is untouched. After a lost reply, that may be the caller's own write.
    Exists,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub path: String,
    pub bytes: u64,
    pub modified: Time,
}

/// Files that can be read. Paths are relative, with `/` between their parts.
pub trait Readable: Send + Sync {
    /// Exactly these bytes. It is an error if the file is missing or shorter.
    fn get_range(&self, path: &str, range: Range<u64>) -> Result<Bytes>;

    /// Streams a file from `offset` to its end. It is an error if the file is missing.
    fn open(&self, path: &str, offset: u64) -> Result<Box<dyn Read + Send>>;
}

pub trait Store: Readable {
    fn get(&self, path: &str) -> Result<Option<Bytes>>;

    /// Starts a file of about `bytes`. Nothing appears unless it is finished.
    fn create(&self, path: &str, bytes: u64) -> Result<Box<dyn Upload + '_>>;

    /// Writes a new file, which is durable after the next [`Store::sync`].
    fn put(&self, path: &str, content: Bytes) -> Result<Written>;

    /// Makes everything written so far durable, then writes a new file durably. No crash can leave it torn.
    fn commit(&self, path: &str, content: Bytes) -> Result<Written>;

    /// Overwrites a hint. After a crash it holds the old content or the new.
    fn replace(&self, path: &str, content: Bytes) -> Result<()>;

    /// Gives a file a second, new path without moving its bytes through this process. Durable after the next sync.
    fn copy(&self, from: &str, to: &str) -> Result<()>;

    /// Every file under a folder, sorted by path.
    fn list(&self, folder: &str) -> Result<Vec<Entry>>;

    /// A missing file is no error.
    fn delete(&self, paths: &[String]) -> Result<()>;

    /// Makes everything written so far durable.
    fn sync(&self) -> Result<()>;

    /// The path as a person or another tool would name it.
    fn location(&self, path: &str) -> String;

    /// Whether reads are quick and use no runtime, so that an asynchronous task may make them itself.
    fn is_local(&self) -> bool {
        false
    }
}

pub trait Upload: io::Write + Send {
    /// Publishes the file, which is durable after the next [`Store::sync`].
    fn finish(self: Box<Self>) -> Result<Written>;
}
