//! A block's records as quarantine keeps them.

use arrow::array::{StringArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use landfall_domain::Context;

use crate::block::{Bytes, Column};
use crate::spell::spell;
use crate::{Block, Kind, Result};

/// Appends the first `length` bytes. A copy of a fixed size is two instructions, where one of any size is a call.
#[inline(always)]
fn append(from: &[u8], length: usize, into: &mut Vec<u8>) {
    let end = into.len() + length;
    match from.first_chunk::<32>().filter(|word| length <= word.len()) {
        Some(word) => into.extend_from_slice(word),
        None => into.extend_from_slice(&from[..length]),
    }
    into.truncate(end);
}

impl Block<'_> {
    /// These records as they were written or, in a binary format, as JSON objects of text.
    pub fn records(&self, rows: &[usize]) -> Result<StringArray> {
        let (mut text, mut ends) = (Vec::with_capacity(rows.len() * 24 * self.names.len()), vec![0]);
        if self.records.is_empty() && !rows.is_empty() {
            self.write_objects(rows, &mut text, &mut ends)?;
        } else {
            for &row in rows {
                text.extend_from_slice(self.bytes.get(self.records[row]));
                ends.push(text.len());
            }
        }
        let ends = OffsetBuffer::from_lengths(ends.array_windows().map(|[start, end]| end - start));
        Ok(StringArray::try_new(ends, text.into(), None).context("listing records")?)
    }

    fn write_objects(&self, rows: &[usize], text: &mut Vec<u8>, ends: &mut Vec<usize>) -> Result<()> {
        let chosen = UInt32Array::from_iter_values(rows.iter().map(|&row| row as u32));
        let (mut spelt, mut cells, mut keys) = (Bytes::default(), Vec::new(), Vec::new());
        for (name, column) in self.names.iter().zip(&self.columns) {
            match *column {
                Column::Cells { first, stride } => {
                    cells.extend(rows.iter().map(|row| self.cells[first + row * stride]))
                }
                Column::Typed(ref values) => {
                    spell(&take(values, &chosen, None).context(name)?, &mut spelt, &mut cells)?
                }
            }
            // Names hold only letters, digits and `_`.
            let key = format!("{}\"{name}\":\"", if keys.is_empty() { '{' } else { ',' });
            keys.push((format!("{key:32}"), key.len()));
        }
        let bytes = |column: &Column| if matches!(column, Column::Typed(_)) { &spelt } else { &self.bytes };
        let columns: Vec<_> = keys.iter().zip(self.columns.iter().map(bytes)).zip(cells.chunks(rows.len())).collect();
        for row in 0..rows.len() {
            for &(((key, length), bytes), cells) in &columns {
                let (cell, from) = (cells[row], bytes.from(cells[row]));
                append(key.as_bytes(), *length, text);
                let is_plain = |byte: &u8| !matches!(byte, ..b' ' | b'"' | b'\\');
                if !cell.is_missing() && (cell.kind() == Kind::Native || from[..cell.len()].iter().all(is_plain)) {
                    append(from, cell.len(), text);
                    text.push(b'"');
                } else {
                    text.pop();
                    let value = str::from_utf8(&from[..cell.len()]).ok().filter(|_| !cell.is_missing());
                    serde_json::to_writer(&mut *text, &value).context("listing records")?;
                }
            }
            text.push(b'}');
            ends.push(text.len());
        }
        Ok(())
    }
}
