//! Reads any supported file as blocks of untyped cells, so that every format shares one typing path.
//!
//! [`read`] unpacks a file and cuts it into [`Segment`]s at record boundaries. Only that is serial: each segment
//! can then be parsed into [`Block`]s on a core of its own.

mod block;
mod buffer;
mod container;
mod csv;
mod decode;
mod header;
mod input;
mod json;
mod marks;
mod parquet;
#[cfg(test)]
mod properties;
mod records;
mod segment;
mod spell;
mod stream;
mod text;
mod totals;
mod xlsx;

use std::io;

pub use block::{Block, Broken, Cell, Cells, Kind, trim};
pub use container::{Findings, Options, read};
use landfall_domain::Error;
pub use segment::{Position, Segment};
pub use text::{text_array, text_batches};
pub use totals::Totals;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReadError {
    /// The file is at fault, for this reason.
    Rejected(String),
    /// The lake is at fault, and the file may be fine.
    Lake(Error),
}

pub type Result<T, E = ReadError> = std::result::Result<T, E>;

pub fn rejected<T>(reason: impl std::fmt::Display) -> Result<T> {
    Err(ReadError::Rejected(reason.to_string()))
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        Self::Lake(error)
    }
}

impl From<io::Error> for ReadError {
    /// The lake's errors travel through decoders inside I/O errors. Any other comes from a decoder.
    fn from(error: io::Error) -> Self {
        match error.downcast::<Error>() {
            Ok(own) => Self::Lake(own),
            Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => Self::Rejected(error.to_string()),
            Err(error) => Self::Rejected(format!("the archive is cut off or damaged ({error}). Send it again")),
        }
    }
}

/// A value as a message shows it: on one line, and not too long.
pub fn excerpt(text: &[u8]) -> String {
    const SHOWN: usize = 60;
    let mut shown = String::with_capacity(text.len().min(SHOWN));
    for (count, c) in String::from_utf8_lossy(&text[..text.len().min(SHOWN * 5)]).chars().take(SHOWN + 1).enumerate() {
        match c {
            _ if count == SHOWN => shown.push('…'),
            _ if c.is_control() => shown.extend(c.escape_debug()),
            _ => shown.push(c),
        }
    }
    shown
}
