//! Parquet parts, and the Delta tables that hold them.
//!
//! A [`Table`] changes only by [`Table::commit`], which takes the version after the one that the caller read, or
//! nothing. Files written before a commit are out of sight until it succeeds.

mod actions;
mod checkpoint;
mod hive;
mod keys;
mod log;
mod pages;
mod part;
mod stats;
mod types;
mod vacuum;
mod vectors;
mod write;

pub use actions::DataFile;
pub use hive::hive_columns;
pub use keys::{KeyIndex, key_hashes};
pub use log::{Commit, Snapshot, Table};
pub use part::{Fetched, Part, Rows, read_footer};
pub use roaring::RoaringBitmap;
pub use stats::{Bounds, bounds};
pub use types::{
    arrow_type, conform, keyed_text_type, quarantine_schema, source_schema, storable, timestamp_type, unkeyed,
};
pub use write::{Encoded, PartWriter, TableWriter};
