//! A run of whole records, which can be parsed without the rest of its file.

use std::sync::Arc;

use landfall_domain::settings::Source;
use serde::{Deserialize, Serialize};

use crate::buffer::Text;
use crate::{Block, Result, csv, json, parquet, rejected, xlsx};

/// A record boundary from which reading can start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Bytes into a text file, or rows into a Parquet file.
    pub offset: u64,
    pub line: u64,
}

pub struct Segment {
    pub start: Position,
    /// Whether [`crate::Options::from`] can start here. Packed and re-encoded files are read from their first byte.
    pub seekable: bool,
    /// The zip member that the segment is from, and the line on which that member starts.
    pub member: Option<(Arc<str>, u64)>,
    pub(crate) content: Content,
}

pub(crate) enum Content {
    Csv { data: Text, layout: Arc<csv::Layout>, last: bool },
    Json { data: Text, framing: json::Framing, last: bool },
    Sheet(xlsx::Rows),
    Parquet(parquet::Rows),
}

impl Segment {
    /// About how much of the file, once unpacked, the segment stands for.
    pub fn bytes(&self) -> u64 {
        match &self.content {
            Content::Csv { data, .. } | Content::Json { data, .. } => data.len() as u64,
            Content::Sheet(_) => 0,
            Content::Parquet(rows) => rows.bytes(),
        }
    }

    /// Parses the segment. Each call gives the same blocks.
    pub fn for_each_block(&self, source: &Source, each: &mut dyn FnMut(Block<'_>) -> Result<()>) -> Result<()> {
        let line = self.start.line;
        match &self.content {
            Content::Csv { data, layout, last } => {
                check_utf8(data, line, layout.dialect.newline, source)?;
                csv::blocks(data, layout, line, *last, each)
            }
            Content::Json { data, framing, last } => {
                check_utf8(data, line, b'\n', source)?;
                json::blocks(data, *framing, line, *last, source, each)
            }
            Content::Sheet(rows) => each(rows.block()),
            Content::Parquet(rows) => rows.blocks(line, source, each),
        }
    }
}

pub(crate) fn check_utf8(data: &[u8], first_line: u64, newline: u8, source: &Source) -> Result<()> {
    // Only the slower check says where the fault is.
    let Err(error) = simdutf8::basic::from_utf8(data).or_else(|_| str::from_utf8(data)) else { return Ok(()) };
    let line = first_line + count(&data[..error.valid_up_to()], newline);
    let expected = source.format.encoding.as_deref().unwrap_or("UTF-8");
    rejected(format!(
        "line {line} is not {expected} text. Set `format.encoding` to the file's encoding, such as windows-1252"
    ))
}

pub(crate) fn count(data: &[u8], byte: u8) -> u64 {
    memchr::memchr_iter(byte, data).count() as u64
}
