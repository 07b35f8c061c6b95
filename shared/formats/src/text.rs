//! Cells as Arrow text, with no typing: what `raw.<source>` shows and `skip_when` sees.

use std::sync::{Arc, mpsc};

use arrow::array::{ArrayRef, Int64Array, NullBufferBuilder, RecordBatch, StringArray};
use arrow::buffer::OffsetBuffer;
use landfall_domain::settings::Source;
use landfall_domain::{Context, Error, Receipt, lineage};
use landfall_store::Store;

use crate::{Block, Cells, Kind, Options, ReadError, Segment, read, trim};

/// The column as text. An empty field is NULL, and so is each of `null_words`.
pub fn text_array(cells: Cells<'_>, null_words: &[String]) -> Result<StringArray, Error> {
    const WORD: usize = 32;
    let rows = cells.rows();
    let bytes: usize = (0..rows).map(|row| cells.padded(row).1).sum();
    let (mut values, mut ends, mut nulls) = (vec![0; bytes + WORD], vec![0; rows + 1], NullBufferBuilder::new(rows));
    let (mut end, mut valid) = (0, 0);
    for (row, slot) in ends[1..].iter_mut().enumerate() {
        let (mut from, mut length, kind) = cells.padded(row);
        let is_edge = |byte: u8| byte <= b' ' || byte == 0xc2 || byte == 0xa0;
        if kind == Kind::Plain && length > 0 && (is_edge(from[0]) || is_edge(from[length - 1])) {
            from = trim(&from[..length]);
            length = from.len();
        }
        let is_word = |word: &String| word.as_bytes() == &from[..length];
        if (length == 0 && !matches!(kind, Kind::String | Kind::Text)) || null_words.iter().any(is_word) {
            nulls.append_n_non_nulls(row - valid);
            nulls.append_null();
            valid = row + 1;
        } else {
            // A copy of a fixed size is two instructions, where one of any size is a call.
            match from.first_chunk::<WORD>().filter(|_| length <= WORD) {
                Some(word) => values[end..end + WORD].copy_from_slice(word),
                None => values[end..end + length].copy_from_slice(&from[..length]),
            }
            end += length;
        }
        *slot = end as i32;
    }
    nulls.append_n_non_nulls(rows - valid);
    values.truncate(end);
    StringArray::try_new(OffsetBuffer::new(ends.into()), values.into(), nulls.finish())
        .context("building a text column")
}

/// A batch's records as text, by column name and with `_line`. A file that cannot be read gives what came before its fault.
pub fn text_batches(
    raw: &Arc<dyn Store>,
    receipt: &Receipt,
    source: &Source,
) -> Result<impl Iterator<Item = Result<RecordBatch, Error>> + Send + use<>, Error> {
    let (raw, receipt, source) = (raw.clone(), receipt.clone(), source.clone());
    let (sender, batches) = mpsc::sync_channel(2);
    let produce = move || {
        let captures = source.path.captures(&receipt.file).unwrap_or_default();
        let mut send = |mut block: Block<'_>| {
            source.path.capture_names().zip(&captures).for_each(|(name, value)| block.push_constant(name, value));
            // A reader that has gone ends the read as a fault in the file would.
            sender.send(Ok(as_text(block)?)).map_err(|_| ReadError::Rejected(String::new()))
        };
        let options = Options { segment_bytes: 1 << 20, from: None, until: None };
        let mut emit = |segment: Segment| segment.for_each_block(&source, &mut send);
        if let Err(ReadError::Lake(error)) = read(raw, &receipt, &source, options, &mut emit) {
            drop(sender.send(Err(error)));
        }
    };
    std::thread::Builder::new().spawn(produce).context("starting a thread")?;
    Ok(batches.into_iter())
}

fn as_text(mut block: Block<'_>) -> crate::Result<RecordBatch> {
    let mut columns: Vec<(String, ArrayRef)> = Vec::new();
    for (column, name) in block.names.clone().iter().enumerate() {
        columns.push((name.clone(), Arc::new(text_array(block.cells(column)?, &[])?)));
    }
    columns.push((lineage::LINE.to_owned(), Arc::new(Int64Array::from(block.lines))));
    Ok(RecordBatch::try_from_iter(columns).context("building a batch of text")?)
}
