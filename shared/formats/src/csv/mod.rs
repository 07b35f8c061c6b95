//! Separated values.

mod layout;
mod split;

use std::sync::Arc;

pub use layout::Layout;
pub use split::last_record_end;
use split::{Flaw, Record, Splitter};

use crate::block::{Bytes, Column};
use crate::{Block, Broken, Cell, Kind, Result, rejected, totals, trim};

/// A block that would leave less than this of its segment takes that too, so that totals rows stay together.
const TAIL: usize = 2 << 10;

pub fn blocks(
    data: &[u8],
    layout: &Layout,
    mut line: u64,
    last: bool,
    each: &mut dyn FnMut(Block<'_>) -> Result<()>,
) -> Result<()> {
    let (mut splitter, width) = (Splitter::new(data, layout.dialect), layout.names.len());
    let mut expected_rows = 0;
    loop {
        let mut block = Block {
            names: Arc::clone(&layout.names),
            semicolons: layout.dialect.delimiter == b';',
            bytes: Bytes { data, ..Bytes::default() },
            cells: Vec::with_capacity((expected_rows + 1) * width),
            lines: Vec::with_capacity(expected_rows),
            records: Vec::with_capacity(expected_rows),
            columns: (0..width).map(|first| Column::Cells { first, stride: width }).collect(),
            ..Block::default()
        };
        let start = splitter.position();
        let is_full = |block: &Block<'_>, at: usize| {
            (Block::is_full(block.rows(), at - start) || block.cells.len() + block.broken.len() * 16 > 1 << 20)
                && data.len() - at > TAIL
        };
        while !is_full(&block, splitter.position()) {
            let Some(record) = splitter.record(&mut block.cells, &mut block.bytes) else { break };
            admit(&mut block, &record, layout, line)?;
            line += record.lines;
        }
        let ended = splitter.position() >= data.len();
        if ended && last && layout.totals {
            totals::take(&mut block)?;
        }
        expected_rows = block.rows() + block.rows() / 8;
        each(block)?;
        if ended {
            return Ok(());
        }
    }
}

/// Makes the cells just split into the block's next row, or else takes them out again.
#[inline]
fn admit(block: &mut Block<'_>, record: &Record, layout: &Layout, line: u64) -> Result<()> {
    let (width, first) = (layout.names.len(), block.lines.len() * layout.names.len());
    let (cells, text) = (&block.cells[first..], &block.bytes.data[record.start..record.end]);
    let is_empty = |cell: &Cell| trim(block.bytes.get(*cell)).is_empty();
    let count = cells.len();
    let fault = match record.flaw {
        Some(flaw) => Some(describe(flaw, record, line)?),
        None if cells.iter().all(is_empty) => {
            block.cells.truncate(first);
            return Ok(());
        }
        None if text == layout.header_text => Some(("header", "the row repeats the header. Remove it".to_owned())),
        None if count == width => None,
        None if count < width => (!layout.pads).then(|| {
            let remedy = "If the missing fields are empty, set `format.short_rows: pad`";
            ("short", format!("the row has {count} of the header's {width} fields. {remedy}"))
        }),
        None => (count > layout.most_fields || !cells[width..].iter().all(is_empty)).then(|| {
            let remedy = "Put quotes around a value that holds the separator, or set `format.delimiter`";
            ("wide", format!("the row has {count} fields, but the header has {width}. {remedy}"))
        }),
    };
    match fault {
        None => {
            block.cells.resize(first + width, Cell::default());
            block.lines.push(line as i64);
            block.records.push(Cell::new(record.start, record.end, Kind::Plain));
        }
        Some((cause, reason)) => {
            block.broken.push(Broken { line, cause, reason, record: String::from_utf8_lossy(text).into_owned() });
            block.cells.truncate(first);
        }
    }
    Ok(())
}

/// A flaw that may have swallowed other rows rejects the file.
#[cold]
fn describe(flaw: Flaw, record: &Record, line: u64) -> Result<(&'static str, String)> {
    const REMEDY: &str = "Double each quote inside a quoted value, or set `format.escape` or `format.quote`";
    match flaw {
        Flaw::Unclosed => rejected(format!("a quote in the record on line {line} is never closed. {REMEDY}")),
        Flaw::TextAfterQuote { spans_lines: true } => rejected(format!(
            "a quote in the record on line {line} is not closed properly, and takes in the rows up to line {}. {REMEDY}",
            line + record.lines - 1
        )),
        Flaw::TextAfterQuote { spans_lines: false } => Ok(("quote", format!("text follows a closing quote. {REMEDY}"))),
    }
}
