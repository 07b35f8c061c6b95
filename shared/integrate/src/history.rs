//! The `scd_type2` history: each key's revisions, each valid until the next one or a delete.
//!
//! New rows are written with their validity. An old row is written again only when a new one comes right after it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::datatypes::{Field, Schema, SchemaRef};
use landfall_domain::{Context, Error, Result, lineage};
use landfall_table::{DataFile, RoaringBitmap, Rows, Table};
use rayon::prelude::*;

use crate::contender::{Contender, Encoder, Reader, Role, select};
use crate::contest::{Contest, Entry, Winner};
use crate::land::{GROUP_BYTES, Landed, Landing, groups};
use crate::merge::{Merge, Round};
use crate::spill::{BUDGET, Spill};

/// A row's number and the length of the revision that closes it, before that revision's bytes.
const HEAD: usize = 8;

struct History<'a> {
    merge: &'a Merge<'a>,
    reader: Reader<'a>,
    schema: SchemaRef,
    revision: &'a [String],
    /// For each contender, its rows that another revision follows.
    closings: Spill,
}

impl Merge<'_> {
    pub fn history(&self, table: &Table, base: Option<&Landed>, round: &Round<'_>) -> Result<Landed> {
        let (reader, by_arrival) = (Reader { store: &self.lake.tables, table }, [lineage::ARRIVED_AT.to_owned()]);
        let revision = if self.source.revision.is_empty() { &by_arrival[..] } else { &self.source.revision };
        // Of a revision in several columns, the first says when.
        let kind = self
            .schema
            .field_with_name(&revision[0])
            .map_or(arrow::datatypes::DataType::Null, |field| field.data_type().clone());
        let validity =
            [lineage::VALID_FROM, lineage::VALID_TO].map(|name| Arc::new(Field::new(name, kind.clone(), true)));
        let schema = Arc::new(Schema::new([&self.schema.fields()[..], &validity].concat()));
        let mut contenders = self.contenders(base, &schema, round);
        let roles: Vec<Role> = contenders.iter().map(|contender| contender.role).collect();
        let history = History { merge: self, reader, schema, revision, closings: Spill::new(roles.len(), BUDGET) };
        let contest = Contest { merge: self, reader, revision, winner: Winner::EachRevision, added: round.added };
        contest.run_with(&mut contenders, |winners| history.link(winners, &roles))?;
        let numbered: Vec<_> =
            contenders.iter_mut().enumerate().filter(|(_, contender)| contender.role != Role::Tombstones).collect();
        let written = groups(numbered, GROUP_BYTES, |(_, contender)| contender.file.size)
            .into_par_iter()
            .with_max_len(1)
            .map(|group| history.write(group));
        let written = written.collect::<Result<Vec<_>>>()?.concat();
        Landing { merge: self, reader, schema: history.schema, revision }.land(base, contenders, written)
    }
}

impl History<'_> {
    fn link(&self, mut winners: Vec<Entry<'_>>, roles: &[Role]) -> Result<()> {
        winners.sort_unstable_by_key(|entry| (entry.key(), entry.revision()));
        let mut pieces: HashMap<usize, Vec<u8>> = HashMap::new();
        for &[entry, next] in winners.array_windows().filter(|[entry, next]| entry.key() == next.key()) {
            let (own, following) = (roles[entry.contender], roles[next.contender]);
            if own == Role::Incoming || (own == Role::Current && following == Role::Incoming) {
                let head = [entry.row, next.revision().len() as u32].map(u32::to_le_bytes);
                pieces.entry(entry.contender).or_default().extend(head.as_flattened().iter().chain(next.revision()));
            }
        }
        self.closings.add(pieces)
    }

    /// Writes the contenders' rows that are new or newly closed, and takes them out of the contenders.
    fn write(&self, group: Vec<(usize, &mut Contender)>) -> Result<Vec<DataFile>> {
        let mut writer = self.reader.table.writer(&self.schema, &self.merge.source.key);
        for (at, contender) in group {
            let (closed, ends) = self.closed_rows(at)?;
            let mut rows = closed.clone();
            if contender.role == Role::Incoming {
                rows.insert_range(0..contender.file.rows());
                rows -= self.reader.dead(contender)? | &contender.deletes;
            }
            if rows.is_empty() {
                continue;
            }
            let (mut numbers, mut closing) = (rows.iter(), closed.iter().zip(0..).peekable());
            for batch in self.reader.read(contender, &self.merge.schema, &Rows::Only(rows.clone()))? {
                let batch = batch?;
                let end_of = |row: u32| {
                    while closing.next_if(|&(other, _)| other < row).is_some() {}
                    closing.next_if(|&(other, _)| other == row).map(|(_, place)| place)
                };
                let places: UInt32Array = numbers.by_ref().take(batch.num_rows()).map(end_of).collect();
                let valid_from = batch
                    .column_by_name(&self.revision[0])
                    .cloned()
                    .ok_or_else(|| Error::failed("the revision is missing"))?;
                let valid_to = arrow::compute::take(&ends, &places, None).context("closing revisions")?;
                let columns = [batch.columns(), &[valid_from, valid_to]].concat();
                writer.push(&RecordBatch::try_new(self.schema.clone(), columns).context("closing revisions")?)?;
            }
            self.reader.kill(contender, &rows)?;
        }
        writer.finish()
    }

    /// A contender's closed rows, and in their order the revisions that close them.
    fn closed_rows(&self, contender: usize) -> Result<(RoaringBitmap, ArrayRef)> {
        let bytes = self.closings.drain(contender).collect::<Result<Vec<_>>>()?.concat();
        let (mut rest, mut closings) = (bytes.as_slice(), Vec::new());
        while let Some((head, after)) = rest.split_first_chunk::<HEAD>() {
            let [row, length] = std::array::from_fn(|n| u32::from_le_bytes(head.as_chunks().0[n]));
            closings.push((row, &after[..length as usize]));
            rest = &after[length as usize..];
        }
        if closings.is_empty() {
            return Ok((
                RoaringBitmap::new(),
                new_null_array(select(&self.schema, [lineage::VALID_TO]).field(0).data_type(), 0),
            ));
        }
        closings.sort_unstable_by_key(|(row, _)| *row);
        let converter = Encoder::new(&self.merge.schema, self.revision)?.converter;
        let parser = converter.parser();
        let mut ends = converter
            .convert_rows(closings.iter().map(|(_, revision)| parser.parse(revision)))
            .context("closing revisions")?;
        Ok((closings.iter().map(|(row, _)| *row).collect(), ends.swap_remove(0)))
    }
}
