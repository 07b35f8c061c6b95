//! A landing bucket as ingest sees it, and uploads that outlive the process that began them.

use std::io::Read;

use bytes::Bytes;
use landfall_domain::{Result, Time};
use serde::{Deserialize, Serialize};

/// One version of one landing file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// The path under landing.
    pub file: String,
    /// Landing's name for the version. Where landing keeps no versions it is `<tag>@<time>`.
    pub name: String,
    pub arrived_at: Time,
    /// How many older versions of the file have the same arrival.
    pub ordinal: u16,
    pub bytes: u64,
}

impl Version {
    /// Whether the next write of the file destroys this version.
    pub fn is_fleeting(&self) -> bool {
        self.name.contains('@')
    }
}

/// Word that a file was written.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Notice {
    pub file: String,
    /// The version's name, or just its tag. Without either, the newest version is meant.
    pub version: Option<String>,
}

impl Notice {
    pub fn names(&self, version: &str) -> bool {
        self.version.as_deref().is_none_or(|named| version.split('@').next() == Some(named))
    }
}

pub trait Landing: Send + Sync {
    /// `None` if the version is gone.
    fn find(&self, notice: &Notice) -> Result<Option<Version>>;

    /// The versions of each file past `after`, in the order of the files' paths.
    fn list<'a>(&'a self, after: Option<&str>) -> Box<dyn Iterator<Item = Result<Vec<Version>>> + 'a>;

    /// Streams exactly this version from `offset`. `None` if it is gone.
    fn open(&self, version: &Version, offset: u64) -> Result<Option<Box<dyn Read + Send>>>;
}

/// Writes a new file in numbered parts, which may come from different processes.
pub trait Multipart: Send + Sync {
    /// Returns the upload's name.
    fn begin(&self, path: &str) -> Result<String>;

    /// Parts count from 1, and may be sent again. False if the upload has been completed or has expired.
    fn put_part(&self, path: &str, upload: &str, number: u32, content: Bytes) -> Result<bool>;

    /// Publishes the upload's `parts` parts, unless the path is taken. False if there is still no such file.
    fn complete(&self, path: &str, upload: &str, parts: u32) -> Result<bool>;
}
