//! Ranks the candidate rows of each key against each other, by their values, and masks those that lose.
//!
//! Candidates are spread over partitions by key, so memory follows a partition and not the table.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Int32Type, Schema};
use hashbrown::hash_table::{Entry as Slot, HashTable};
use indexmap::IndexSet;
use landfall_domain::{Batch, BatchId, Error, Result, lineage};
use landfall_table::{RoaringBitmap, Rows, bounds};
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::candidates;
use crate::contender::{Contender, Encoder, Reader, select};
use crate::merge::Merge;
use crate::spill::{BUDGET, Spill};

/// A partition of this many rows is resolved within a core's cache.
const PARTITION_ROWS: u64 = 1 << 13;
const MOST_PARTITIONS: u64 = 1 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Winner {
    Highest,
    First,
    /// The highest of each key and revision.
    EachRevision,
}

pub struct Contest<'a> {
    pub merge: &'a Merge<'a>,
    pub reader: Reader<'a>,
    pub revision: &'a [String],
    pub winner: Winner,
    /// Batches that need not be looked up.
    pub added: &'a [Batch],
}

/// One candidate row, as five numbers followed by its key and revision.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    batch: u32,
    pub contender: usize,
    pub row: u32,
    key_bytes: usize,
    values: &'a [u8],
}

impl<'a> Entry<'a> {
    const HEAD: usize = 20;

    fn write(into: &mut Vec<u8>, [batch, contender, row]: [u32; 3], key: &[u8], revision: &[u8]) {
        let head = [batch, contender, row, key.len() as u32, (key.len() + revision.len()) as u32].map(u32::to_le_bytes);
        [head.as_flattened(), key, revision].into_iter().for_each(|bytes| into.extend_from_slice(bytes));
    }

    /// The entry that starts `bytes`.
    #[inline]
    fn read(bytes: &'a [u8]) -> Option<Self> {
        let (head, rest) = bytes.split_first_chunk::<{ Entry::HEAD }>()?;
        let [batch, contender, row, key, both] = std::array::from_fn(|n| u32::from_le_bytes(head.as_chunks().0[n]));
        Some(Self {
            batch,
            contender: contender as usize,
            row,
            key_bytes: key as usize,
            values: &rest[..both as usize],
        })
    }

    pub fn key(self) -> &'a [u8] {
        &self.values[..self.key_bytes]
    }

    pub fn revision(self) -> &'a [u8] {
        &self.values[self.key_bytes..]
    }
}

impl Contest<'_> {
    pub fn run(&self, contenders: &mut [Contender]) -> Result<()> {
        self.run_with(contenders, |_| Ok(()))
    }

    /// Also shows the winning candidates to `inspect`, with all those of one key in the same call.
    pub fn run_with(
        &self,
        contenders: &mut [Contender],
        inspect: impl Fn(Vec<Entry<'_>>) -> Result<()> + Sync,
    ) -> Result<()> {
        let found = candidates::find(self.reader, contenders, self.merge.source, &self.merge.schema)?;
        let partitions =
            found.iter().map(RoaringBitmap::len).sum::<u64>().div_ceil(PARTITION_ROWS).min(MOST_PARTITIONS);
        let words = |(rows, contender): (&RoaringBitmap, &Contender)| {
            if rows.is_empty() { 0 } else { contender.file.rows().div_ceil(64) }
        };
        let losers: Vec<Vec<AtomicU64>> =
            found.iter().zip(&*contenders).map(words).map(|n| (0..n).map(|_| AtomicU64::new(0)).collect()).collect();
        let (entries, batches) = (Spill::new(partitions as usize, BUDGET), Mutex::new(IndexSet::new()));
        let with_rows =
            contenders.par_iter().zip(found).enumerate().with_max_len(1).filter(|(_, (_, rows))| !rows.is_empty());
        with_rows
            .try_for_each(|(at, (contender, rows))| self.gather(at as u32, contender, rows, &batches, &entries))?;
        let ranks = self.rank_batches(batches.into_inner().unwrap_or_else(PoisonError::into_inner))?;
        let lose = |entry: Entry<'_>| {
            _ = losers[entry.contender][entry.row as usize / 64].fetch_or(1 << (entry.row % 64), Relaxed)
        };
        (0..entries.len())
            .into_par_iter()
            .try_for_each(|partition| self.resolve(entries.drain(partition), &ranks, lose, &inspect))?;
        contenders.par_iter_mut().zip(losers).try_for_each(|(contender, words)| {
            let words: Vec<[u8; 8]> = words.into_iter().map(|word| word.into_inner().to_le_bytes()).collect();
            self.reader.kill(contender, &RoaringBitmap::from_lsb0_bytes(0, words.as_flattened()))
        })
    }

    /// Reads one file's candidates into their partitions.
    fn gather(
        &self,
        at: u32,
        contender: &Contender,
        rows: RoaringBitmap,
        batches: &Mutex<IndexSet<String>>,
        entries: &Spill,
    ) -> Result<()> {
        let (source, schema) = (self.merge.source, &self.merge.schema);
        let (keys, revisions) = (Encoder::new(schema, &source.key)?, Encoder::new(schema, self.revision)?);
        let number =
            |id: &str| batches.lock().unwrap_or_else(PoisonError::into_inner).insert_full(id.to_owned()).0 as u32;
        let mut fields = select(schema, source.key.iter().chain(self.revision).map(String::as_str)).fields().to_vec();
        // Most files hold one batch, and their statistics say which.
        let ids = bounds([&contender.file], &Field::new(lineage::BATCH_ID, DataType::Utf8, true))?;
        let only =
            ids.min.as_string::<i32>().iter().flatten().next().filter(|_| ids.min == ids.max.clone()).map(number);
        fields.extend(
            only.is_none()
                .then(|| Arc::new(Field::new_dictionary(lineage::BATCH_ID, DataType::Int32, DataType::Utf8, true))),
        );
        let (mut pieces, mut numbers) = (vec![Vec::new(); entries.len()], rows.iter());
        let expected = rows.len() as usize * 9 / 8 / entries.len() + 8;
        for batch in self.reader.read(contender, &Arc::new(Schema::new(fields)), &Rows::Only(rows.clone()))? {
            let batch = batch?;
            let (keys, revisions) = (keys.encode(&batch)?, revisions.encode(&batch)?);
            let batch_numbers =
                only.map_or_else(|| number_batches(&batch, number), |only| vec![only; batch.num_rows()]);
            for ((n, batch_number), row) in batch_numbers.into_iter().enumerate().zip(&mut numbers) {
                let (key, revision) = (keys.row(n), revisions.row(n));
                let piece = &mut pieces[(((xxh3_64(key) >> 25 & 0xffff_ffff) * entries.len() as u64) >> 32) as usize];
                if piece.is_empty() {
                    piece.reserve_exact(expected * (Entry::HEAD + key.len() + revision.len()).min(128));
                }
                Entry::write(piece, [batch_number, at, row], key, revision);
            }
        }
        entries.add(pieces.into_iter().enumerate())
    }

    /// Each numbered batch's place in arrival order.
    fn rank_batches(&self, ids: IndexSet<String>) -> Result<Vec<u32>> {
        let ids = ids.into_iter().map(BatchId::try_from).collect::<Result<Vec<_>>>()?;
        let mut known: HashMap<_, _> = self.added.iter().map(|batch| (batch.id(), batch.receipt.arrival())).collect();
        let unknown: Vec<BatchId> = ids.iter().filter(|id| !known.contains_key(id)).cloned().collect();
        let fetched = self.merge.lake.batches(&self.merge.source.name, &unknown)?;
        known.extend(fetched.iter().map(|batch| (batch.id(), batch.receipt.arrival())));
        let missing =
            |id| Error::failed(format!("the table holds batch {id}, which the ledger lacks. Run `landfall replay`"));
        let arrivals = ids.iter().map(|id| known.get(id).ok_or_else(|| missing(id))).collect::<Result<Vec<_>>>()?;
        let mut sorted = arrivals.clone();
        sorted.sort();
        Ok(arrivals.iter().map(|arrival| sorted.partition_point(|other| other < arrival) as u32).collect())
    }

    /// Only each key's best row so far is held, so a key with a great many rows costs no memory.
    fn resolve(
        &self,
        pieces: impl Iterator<Item = Result<Vec<u8>>>,
        ranks: &[u32],
        lose: impl Fn(Entry<'_>),
        inspect: impl Fn(Vec<Entry<'_>>) -> Result<()>,
    ) -> Result<()> {
        let per_revision = self.winner == Winner::EachRevision;
        let identity = |entry: Entry<'_>| if per_revision { entry.values.len() } else { entry.key_bytes };
        let place = |entry: Entry<'_>| (ranks[entry.batch as usize], entry.contender, entry.row);
        // The hash of each identity, and where in `kept` its best entry lies.
        let (mut best, mut kept) =
            (HashTable::<(u64, usize)>::with_capacity(PARTITION_ROWS as usize), Vec::<u8>::new());
        for piece in pieces {
            let piece = piece?;
            let mut rest = piece.as_slice();
            while let Some(entry) = Entry::read(rest) {
                let bytes;
                (bytes, rest) = rest.split_at(Entry::HEAD + entry.values.len());
                let (name, end) = (&entry.values[..identity(entry)], kept.len());
                let hash = xxh3_64(name);
                let is_same = |&(other, at): &(u64, usize)| {
                    other == hash && Entry::read(&kept[at..]).is_some_and(|held| held.values[..identity(held)] == *name)
                };
                match best.entry(hash, is_same, |(hash, _)| *hash) {
                    Slot::Vacant(slot) => drop(slot.insert((hash, end))),
                    Slot::Occupied(mut slot) => {
                        let at = slot.get().1;
                        let Some(held) = Entry::read(&kept[at..]) else { continue };
                        let is_higher = (entry.revision(), place(entry)) > (held.revision(), place(held));
                        if is_higher == (self.winner == Winner::First) {
                            lose(entry);
                            continue;
                        }
                        lose(held);
                        if held.values.len() == entry.values.len() {
                            kept[at..at + bytes.len()].copy_from_slice(bytes);
                            continue;
                        }
                        slot.get_mut().1 = end;
                    }
                }
                kept.extend_from_slice(bytes);
            }
        }
        if per_revision {
            inspect(best.iter().filter_map(|&(_, at)| Entry::read(&kept[at..])).collect())
        } else {
            Ok(())
        }
    }
}

/// The number of each row's batch, from a batch's last column.
fn number_batches(batch: &RecordBatch, number: impl Fn(&str) -> u32) -> Vec<u32> {
    let ids = batch.column(batch.num_columns() - 1).as_dictionary::<Int32Type>();
    let (names, mut numbers) = (ids.values().as_string::<i32>(), vec![None; ids.values().len()]);
    ids.keys()
        .values()
        .iter()
        .map(|&key| *numbers[key as usize].get_or_insert_with(|| number(names.value(key as usize))))
        .collect()
}
