//! Where a segment's rows go: into a part of their own or, if they are few, into one that small batches share.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use landfall_domain::{Result, Slice};
use landfall_store::Store;
use landfall_table::{Encoded, Part, PartWriter, RoaringBitmap, Rows, conform};
use serde::{Deserialize, Serialize};

/// A source's staged or quarantine folder.
pub struct Folder<'a> {
    pub store: &'a Arc<dyn Store>,
    pub path: String,
    pub key: &'a [String],
}

/// Rows, and which of them are deletes.
type Held = Vec<(RecordBatch, RoaringBitmap)>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum Output {
    #[default]
    Nothing,
    Stored(Slice),
    #[serde(skip)]
    Held(Held),
    /// Some rows of a shared part that is still being written.
    #[serde(skip)]
    Sharing {
        part: usize,
        start: u32,
        rows: u32,
    },
}

/// Collects one segment's rows.
pub struct Sink<'a> {
    folder: &'a Folder<'a>,
    /// The bytes of memory left for holding rows, if these may be held.
    room: Option<&'a AtomicIsize>,
    held: Held,
    writer: Option<PartWriter>,
}

impl<'a> Sink<'a> {
    pub fn new(folder: &'a Folder<'a>, room: Option<&'a AtomicIsize>) -> Self {
        Self { folder, room, held: Vec::new(), writer: None }
    }

    /// Every batch must have the typed columns of the first.
    pub fn push(&mut self, batch: RecordBatch, deletes: RoaringBitmap) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let bytes = || batch.get_array_memory_size() as isize;
        let fits =
            self.writer.is_none() && self.room.is_some_and(|room| room.fetch_sub(bytes(), Ordering::Relaxed) > 0);
        self.held.push((batch, deletes));
        if !fits {
            let writer =
                self.writer.get_or_insert_with(|| PartWriter::new(self.held[0].0.schema_ref(), self.folder.key));
            self.held.drain(..).try_for_each(|(batch, deletes)| writer.push(&batch, &deletes))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Output> {
        match self.writer {
            Some(writer) => self.folder.store(writer),
            None if self.held.is_empty() => Ok(Output::Nothing),
            None => Ok(Output::Held(self.held)),
        }
    }
}

impl Folder<'_> {
    pub fn store(&self, writer: PartWriter) -> Result<Output> {
        let Some(Encoded { content, file }) = writer.finish()? else { return Ok(Output::Nothing) };
        self.store.put(&format!("{}/{}", self.path, file.path), content)?;
        Ok(Output::Stored(Slice { start: 0, rows: file.rows(), bytes: file.size, part: file.path }))
    }

    /// Removes parts that no record names, nor ever will.
    pub fn discard<'o>(&self, outputs: impl IntoIterator<Item = &'o Output>) -> Result<()> {
        let paths: Vec<String> = outputs
            .into_iter()
            .filter_map(Output::slice)
            .map(|slice| format!("{}/{}", self.path, slice.part))
            .collect();
        if paths.is_empty() { Ok(()) } else { self.store.delete(&paths) }
    }

    /// Some columns of an output that shares no part yet.
    pub fn read(&self, output: &Output, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        match output.slice() {
            Some(slice) => Part::open(self.store, format!("{}/{}", self.path, slice.part), slice.bytes)?
                .read(schema, &Rows::all())?
                .collect(),
            None => output.held().iter().map(|(batch, _)| conform(batch, schema)).collect(),
        }
    }
}

impl Output {
    pub fn slice(&self) -> Option<&Slice> {
        if let Self::Stored(slice) = self { Some(slice) } else { None }
    }

    pub fn held(&self) -> &[(RecordBatch, RoaringBitmap)] {
        if let Self::Held(held) = self { held } else { &[] }
    }
}
