//! Where a lake keeps things: files in a [`Store`], records in a [`Ledger`], and both together as a [`Lake`].
//!
//! Every call blocks. Steps run on plain threads, and only the SQL engine and the AWS clients are asynchronous.

pub mod contract;
mod direct;
mod dirty;
mod files;
mod folder;
mod hash;
mod lake;
mod landing;
mod ledger;
pub mod paths;
mod project;
mod raw;
mod records;
mod sqlite;

pub use files::{Entry, Readable, Store, Upload, Written};
pub use folder::Folder;
pub use hash::hash_stream;
pub use lake::{Lake, unique};
pub use landing::{Landing, Multipart, Notice, Version};
pub use ledger::{Expect, Item, Ledger, Scan, UNIT_WRITES, Write};
pub use project::{Deployed, PROJECT_PATHS, read_project};
pub use raw::{FORMAT_VERSION, check_format};
pub use records::{Merged, Record, SourceState, batch_units, batch_writes, hash_write, merged_write, source_write};
pub use sqlite::Sqlite;
