//! Writes the rows of small batches into parts that they share.

use arrow::datatypes::SchemaRef;
use landfall_domain::{Result, Slice};
use landfall_table::PartWriter;

use crate::output::{Folder, Output};

/// A part takes no further batch once it has this many rows or bytes.
const ROWS: u32 = 1 << 16;
const BYTES: usize = 4 << 20;
/// Only batches with the same columns share a part, and this many parts may be open.
const OPEN: usize = 16;

pub struct Shared<'a> {
    folder: &'a Folder<'a>,
    /// Each with its number, the most recently used last.
    open: Vec<(usize, SchemaRef, PartWriter)>,
    /// Every part by its number, once it is stored.
    parts: Vec<Output>,
}

impl<'a> Shared<'a> {
    pub fn new(folder: &'a Folder<'a>) -> Self {
        Self { folder, open: Vec::new(), parts: Vec::new() }
    }

    /// Takes the rows of an output that holds some.
    pub fn push(&mut self, output: &mut Output) -> Result<()> {
        let Some(schema) = output.held().first().map(|(batch, _)| batch.schema_ref()) else { return Ok(()) };
        let (part, schema, mut writer) = match self.open.iter().rposition(|(_, own, _)| own == schema) {
            Some(at) => self.open.remove(at),
            None => {
                self.parts.push(Output::Nothing);
                (self.parts.len() - 1, schema.clone(), PartWriter::new(schema, self.folder.key))
            }
        };
        let start = writer.rows();
        output.held().iter().try_for_each(|(batch, deletes)| writer.push(batch, deletes))?;
        *output = Output::Sharing { part, start, rows: writer.rows() - start };
        let is_full = writer.rows() >= ROWS || writer.bytes() >= BYTES;
        self.open.push((part, schema, writer));
        match self.open.len() {
            count if is_full => self.close(count - 1),
            count if count > OPEN => self.close(0),
            _ => Ok(()),
        }
    }

    fn close(&mut self, at: usize) -> Result<()> {
        let (part, _, writer) = self.open.remove(at);
        self.folder.store(writer).map(|stored| self.parts[part] = stored)
    }

    /// Stores whatever the outputs still hold, and tells each where its rows are. Give it all that were pushed.
    pub fn finish<'o>(mut self, outputs: impl IntoIterator<Item = &'o mut Output>) -> Result<()> {
        let mut outputs = Vec::from_iter(outputs);
        outputs.iter_mut().try_for_each(|output| self.push(output))?;
        (0..self.open.len()).rev().try_for_each(|at| self.close(at))?;
        for output in outputs {
            if let Output::Sharing { part, start, rows } = *output
                && let Some(whole) = self.parts[part].slice()
            {
                *output = Output::Stored(Slice { start, rows, ..whole.clone() });
            }
        }
        Ok(())
    }
}
