//! Carries out one round of a plan on a source's current table.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Field, Schema, SchemaRef};
use indexmap::IndexMap;
use landfall_domain::settings::{Source, Strategy};
use landfall_domain::{Batch, BatchId, Result, lineage};
use landfall_store::{Lake, paths};
use landfall_table::{Part, RoaringBitmap, Rows, Table, bounds};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::contender::{Contender, Reader, Role, select};
use crate::contest::{Contest, Winner};
use crate::land::{Landed, Landing};
use crate::plan::Plan;
use crate::snapshot;

/// With more staged parts than this, each is opened again whenever it is needed.
const OPEN_PARTS: usize = 512;

pub struct Merge<'a> {
    pub lake: &'a Lake,
    pub source: &'a Source,
    /// Of the current table.
    pub schema: SchemaRef,
}

/// Some rows of a staged part.
#[derive(Serialize, Deserialize)]
pub struct Wanted {
    part: String,
    pub bytes: u64,
    pub rows: RoaringBitmap,
}

/// What one round brings into the table, and what it takes out.
pub struct Round<'a> {
    /// The table starts again.
    pub afresh: bool,
    pub removed: &'a [BatchId],
    pub incoming: Vec<Contender>,
    /// Batches that need not be looked up.
    pub added: &'a [Batch],
}

impl Merge<'_> {
    /// The staged rows that the plan brings in, in order.
    pub fn wanted(&self, plan: &mut Plan) -> Result<Vec<Wanted>> {
        let mut parts: IndexMap<&str, Wanted> = IndexMap::new();
        for slice in plan.added.iter().flat_map(|batch| &batch.staging).flat_map(|staging| &staging.staged) {
            let whole = || Wanted { part: slice.part.clone(), bytes: slice.bytes, rows: RoaringBitmap::new() };
            parts.entry(&slice.part).or_insert_with(whole).rows.insert_range(slice.start..slice.start + slice.rows);
        }
        let mut wanted: Vec<Wanted> = parts.into_values().collect();
        if self.source.strategy == Strategy::Snapshot {
            let mut incoming = self.incoming(&wanted)?;
            snapshot::keep_newest(self, plan, &mut incoming)?;
            wanted.iter_mut().zip(incoming).for_each(|(wanted, part)| wanted.rows -= part.dead.unwrap_or_default());
            wanted.retain(|wanted| !wanted.rows.is_empty());
        }
        Ok(wanted)
    }

    /// The parts, with every other row in them dead.
    pub fn incoming(&self, parts: &[Wanted]) -> Result<Vec<Contender>> {
        let (folder, keep_open) = (paths::staged(&self.source.name), parts.len() <= OPEN_PARTS);
        let open = |Wanted { part: name, bytes, rows: wanted }: &Wanted| {
            let part = Part::open(&self.lake.tables, format!("{folder}/{name}"), *bytes)?;
            let mut dead = RoaringBitmap::new();
            dead.insert_range(0..part.rows());
            let (file, fits, deletes) = (part.describe()?, part.fits(&self.schema), RoaringBitmap::new());
            Ok(Contender {
                role: Role::Incoming,
                file,
                fits,
                dead: Some(dead - wanted),
                deletes,
                part: keep_open.then(|| Arc::new(part)),
            })
        };
        let mut incoming = parts.par_iter().map(open).collect::<Result<Vec<_>>>()?;
        // Files are named in the order of their rows, however the threads ran.
        let mut names: Vec<String> = incoming.iter().map(|contender| contender.file.path.clone()).collect();
        names.sort();
        incoming.iter_mut().zip(names).for_each(|(contender, name)| contender.file.path = name);
        Ok(incoming)
    }

    /// A table's own files, unless it starts afresh, and then the incoming ones.
    pub fn contenders(&self, base: Option<&Landed>, schema: &SchemaRef, round: &Round<'_>) -> Vec<Contender> {
        let mut all = Vec::new();
        if let Some(base) = base.filter(|_| !round.afresh) {
            let fits = base.schema.as_ref().is_none_or(|old| keeps_types(old, schema));
            all.extend(base.files.iter().map(|file| Contender::held(Role::Current, file, fits)));
            all.extend(base.tombstones.iter().map(|file| Contender::held(Role::Tombstones, file, true)));
        }
        all.extend(round.incoming.iter().cloned());
        all
    }

    pub fn current(&self, table: &Table, base: Option<&Landed>, round: &Round<'_>) -> Result<Landed> {
        let (source, reader) = (self.source, Reader { store: &self.lake.tables, table });
        let mut contenders = self.contenders(base, &self.schema, round);
        remove_batches(reader, &mut contenders, round.removed, &self.schema)?;
        let (revision, winner) = match source.strategy {
            Strategy::AppendOnly => (&[][..], Winner::First),
            _ => (&source.revision[..], Winner::Highest),
        };
        if source.is_keyed() {
            Contest { merge: self, reader, revision, winner, added: round.added }.run(&mut contenders)?;
        }
        Landing { merge: self, reader, schema: self.schema.clone(), revision }.land(base, contenders, Vec::new())
    }
}

/// Whether files with the `old` columns can stay in a table with the `new`.
pub fn keeps_types(old: &Schema, new: &Schema) -> bool {
    let is_kept =
        |old: &Field| old.data_type().is_null() || new.field_with_name(old.name()).is_ok_and(|new| new == old);
    old.fields().iter().all(|field| is_kept(field))
}

/// Masks every row of these batches.
fn remove_batches(
    reader: Reader<'_>,
    contenders: &mut [Contender],
    batches: &[BatchId],
    schema: &SchemaRef,
) -> Result<()> {
    if batches.is_empty() {
        return Ok(());
    }
    let (column, gone) =
        (select(schema, [lineage::BATCH_ID]), batches.iter().map(BatchId::as_str).collect::<HashSet<_>>());
    contenders.par_iter_mut().filter(|contender| contender.role == Role::Current).try_for_each(|contender| {
        let ids = bounds([&contender.file], column.field(0))?;
        let mut rows = RoaringBitmap::new();
        match [ids.min, ids.max].map(|end| end.as_string::<i32>().iter().flatten().next().map(String::from)) {
            [Some(min), Some(max)] if !gone.iter().any(|id| (&min[..]..=&max[..]).contains(id)) => {}
            [Some(min), Some(max)] if min == max => _ = rows.insert_range(0..contender.file.rows()),
            _ => {
                let mut numbers = 0..;
                for batch in reader.read(contender, &column, &Rows::all())? {
                    let batch = batch?;
                    let numbered = batch.column(0).as_string::<i32>().iter().zip(&mut numbers);
                    rows.extend(numbered.filter(|(id, _)| id.is_some_and(|id| gone.contains(id))).map(|(_, row)| row));
                }
            }
        }
        reader.kill(contender, &rows)
    })
}
