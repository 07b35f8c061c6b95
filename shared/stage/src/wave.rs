//! Stages several batches at once, folds their lessons in arrival order, and records them together.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering};

use landfall_domain::messages::StageOutcome;
use landfall_domain::schema::{Learned, Lesson, Prior, Schema};
use landfall_domain::{Batch, Error, Progress, Result};
use landfall_store::{Lake, Record, SourceState, UNIT_WRITES, Write, batch_writes, hash_write, source_write, unique};
use rayon::prelude::*;

use crate::file::{Crew, SMALL_BYTES, cores};
use crate::segment::{Converted, Workshop};
use crate::shared::Shared;
use crate::verdict::Staged;

/// Small files are read in groups of about this size, so that their rows are still in the cache when they are encoded.
const GROUP_BYTES: u64 = 1 << 20;
/// Memory for the rows of one group's small files, which may have been packed.
const ROOM: isize = 48 << 20;
/// Batches that change the schema are recorded in one unit with it, at up to three writes each.
const TEACHERS: usize = (UNIT_WRITES - 1) / 3;

pub struct Wave<'a> {
    lake: &'a Lake,
    pub crew: Crew<'a>,
    group_bytes: u64,
}

/// A batch, read under some prior.
pub struct Read<'b> {
    pub batch: &'b Record<Batch>,
    pub prior: Arc<Prior>,
    pub staged: Staged,
}

/// How many of `batches` make the next wave: few enough for memory, and for a crash to cost little.
pub fn size(batches: &[Record<Batch>]) -> usize {
    until(&batches[..batches.len().min(4096)], 2 << 30, |bytes| bytes)
}

/// How many batches it takes for their weights to reach `limit`, or all of them.
fn until(batches: &[Record<Batch>], limit: u64, weight: impl Fn(u64) -> u64) -> usize {
    let mut sum = 0;
    let fits = |batch: &&Record<Batch>| {
        let has_room = sum < limit;
        sum += weight(batch.receipt.bytes);
        has_room
    };
    batches.iter().take_while(fits).count()
}

impl<'a> Wave<'a> {
    pub fn new(lake: &'a Lake, shop: &'a Workshop<'a>, progress: &'a dyn Progress) -> Self {
        Self {
            lake,
            // Where each read waits for a network, a group must keep many threads busy.
            group_bytes: GROUP_BYTES * if lake.raw.is_local() { cores() as u64 } else { 16 },
            crew: Crew {
                shop,
                raw: lake.raw.clone(),
                progress,
                room: AtomicIsize::new(ROOM),
                queued: AtomicUsize::new(0),
                readers: AtomicUsize::new(0),
            },
        }
    }

    fn read<'b>(&self, batch: &'b Record<Batch>, prior: Arc<Prior>) -> Result<Read<'b>> {
        // A new batch was hashed a moment ago. An old one may have rotted since.
        if batch.settlement.is_some() || batch.failure.is_some() {
            self.lake.verify_raw(&batch.receipt)?;
        }
        Ok(Read { batch, staged: self.crew.stage(&batch.receipt, &prior)?, prior })
    }

    /// Stages batches, which are in arrival order. Returns whether all were recorded, under a state that still holds.
    pub fn run(
        &self,
        batches: &[Record<Batch>],
        state: &mut Record<SourceState>,
        outcome: &mut StageOutcome,
    ) -> Result<bool> {
        self.record(self.read_all(batches, state)?, state, outcome)
    }

    /// Reads batches, which are in arrival order, and stores their rows. Each group is encoded while the next is read.
    pub fn read_all<'b>(&self, mut batches: &'b [Record<Batch>], state: &SourceState) -> Result<Fold<'b>> {
        let mut fold = Fold::new(state);
        // The two groups are recorded apart, so they share no part.
        let [mut teachers, mut others] = [(); 2].map(|()| Sharing::new(self.crew.shop));
        // A small first file is read alone, so that the others need not each infer the same types.
        let mut scouts = state.schema.versions.is_empty() && batches[0].receipt.bytes <= SMALL_BYTES;
        while !batches.is_empty() && !fold.is_cut_short {
            let limit = if std::mem::take(&mut scouts) { 1 } else { self.group_bytes };
            let group;
            (group, batches) =
                batches.split_at(until(batches, limit, |bytes| if bytes <= SMALL_BYTES { bytes } else { 0 }));
            self.crew.room.store(ROOM, Ordering::Relaxed);
            let read = || {
                let group = group.par_iter().zip(priors(group, &fold.schema)).with_max_len(1);
                group.map(|(batch, prior)| self.read(batch, prior)).collect::<Result<Vec<_>>>()
            };
            let push = || teachers.push(&mut fold.teachers).and_then(|()| others.push(&mut fold.others));
            let (pushed, read) = rayon::join(push, read);
            for read in pushed.and(read)? {
                let again = |batch: &'b Record<Batch>, schema: &Schema| {
                    self.read(batch, schema.prior(&batch.receipt.arrival()).into()).map(Some)
                };
                self.learn(&mut fold, read, again)?;
            }
        }
        teachers.finish(&mut fold.teachers)?;
        others.finish(&mut fold.others).map(|()| fold)
    }

    /// Folds in one batch. `again` reads it under a newer schema, or declines to.
    pub fn learn<'b>(
        &self,
        fold: &mut Fold<'b>,
        mut read: Read<'b>,
        again: impl Fn(&'b Record<Batch>, &Schema) -> Result<Option<Read<'b>>>,
    ) -> Result<()> {
        let (shop, arrival) = (self.crew.shop, read.batch.receipt.arrival());
        for _ in 0..4 {
            if fold.is_cut_short {
                return shop.discard(&read.staged.segments);
            }
            // Most batches show just what the one before them showed.
            let is_repeat = fold.others.last().is_some_and(|last| {
                let taught_nothing = matches!(last.staged.lesson, Lesson::Columns(_))
                    && fold.schema.precedes(&last.batch.receipt.arrival());
                taught_nothing && last.staged.lesson == read.staged.lesson
            });
            let learned = if is_repeat {
                Learned::Nothing
            } else {
                fold.schema.learn(shop.rules.source, &arrival, &read.prior, &read.staged.lesson)
            };
            match learned {
                Learned::Nothing => {
                    fold.others.push(read);
                    return Ok(());
                }
                Learned::Version => {
                    fold.teachers.push(read);
                    fold.is_cut_short = fold.teachers.len() == TEACHERS;
                    return Ok(());
                }
                Learned::Reject(reason) => read.staged.reject(shop, reason, true)?,
                Learned::Restart(schema) => (fold.restart, fold.is_cut_short) = (Some(*schema), true),
                Learned::StageAgain => match again(read.batch, &fold.schema)? {
                    Some(next) => shop.discard(&std::mem::replace(&mut read, next).staged.segments)?,
                    None => fold.is_cut_short = true,
                },
            }
        }
        Err(Error::failed(format!("the types of {} do not settle", read.batch.receipt.file)))
    }

    /// A part is never deleted once a write that names it has been tried: that write may have succeeded unheard.
    pub fn record(
        &self,
        mut fold: Fold<'_>,
        state: &mut Record<SourceState>,
        outcome: &mut StageOutcome,
    ) -> Result<bool> {
        let (shop, name) = (self.crew.shop, &self.crew.shop.rules.source.name);
        if let Some(schema) = fold.restart.take() {
            fold.discard(shop)?;
            state.restart(schema);
            return self.lake.write(vec![source_write(name, state)?]).map(|_| false);
        }
        let Fold { schema, teachers, others, is_cut_short, .. } = fold;
        self.lake.tables.sync()?;
        let units = |group: &[Read<'_>], epoch: &str| {
            group.par_iter().with_min_len(128).map(|read| self.writes(read, epoch)).collect::<Result<Vec<_>>>()
        };
        if schema != state.schema {
            state.schema = schema;
            if !self
                .lake
                .write([vec![source_write(name, state)?], units(&teachers, &state.epoch)?.concat()].concat())?
            {
                return others.iter().try_for_each(|read| shop.discard(&read.staged.segments)).map(|()| false);
            }
            state.written();
        }
        let applied = self.lake.ledger.write(&units(&others, &state.epoch)?)?;
        for read in
            teachers.iter().chain(others.iter().zip(&applied).filter(|(_, applied)| **applied).map(|(read, _)| read))
        {
            outcome.batches += 1;
            outcome.rejected += u64::from(read.staged.staging.rejection.is_some());
            outcome.bytes += read.batch.receipt.bytes;
            outcome.rows += read.staged.staging.counts;
        }
        Ok(!is_cut_short && !applied.contains(&false))
    }

    fn writes(&self, read: &Read<'_>, epoch: &str) -> Result<Vec<Write>> {
        let mut batch = read.batch.clone();
        (batch.staging, batch.change, batch.failure) = (Some(read.staged.staging(epoch)), unique(), None);
        let mut unit = batch_writes(&batch)?;
        unit.extend(self.crew.shop.rules.source.drops_identical_files().then(|| hash_write(&batch.receipt)));
        Ok(unit)
    }
}

/// What each batch is read under. Neighbours mostly share it.
fn priors(group: &[Record<Batch>], schema: &Schema) -> Vec<Arc<Prior>> {
    let mut priors: Vec<Arc<Prior>> = Vec::new();
    for (at, batch) in group.iter().enumerate() {
        let is_shared = at > 0 && schema.precedes(&group[at - 1].receipt.arrival());
        priors.push(if is_shared { priors[at - 1].clone() } else { schema.prior(&batch.receipt.arrival()).into() });
    }
    priors
}

/// The shared parts of batches that are recorded together.
struct Sharing<'a> {
    staged: Shared<'a>,
    quarantined: Shared<'a>,
    /// How many of the batches have been pushed.
    pushed: usize,
}

impl<'a> Sharing<'a> {
    fn new(shop: &'a Workshop<'a>) -> Self {
        Self { staged: Shared::new(&shop.staged), quarantined: Shared::new(&shop.quarantine), pushed: 0 }
    }

    fn push(&mut self, group: &mut [Read<'_>]) -> Result<()> {
        let first = std::mem::replace(&mut self.pushed, group.len());
        segments(&mut group[first..]).try_for_each(|done| {
            self.staged.push(&mut done.staged).and_then(|()| self.quarantined.push(&mut done.quarantined))
        })
    }

    fn finish(self, group: &mut [Read<'_>]) -> Result<()> {
        self.staged.finish(segments(group).map(|done| &mut done.staged))?;
        self.quarantined.finish(segments(group).map(|done| &mut done.quarantined))
    }
}

fn segments<'g>(group: &'g mut [Read<'_>]) -> impl Iterator<Item = &'g mut Converted> {
    group.iter_mut().flat_map(|read| &mut read.staged.segments)
}

/// The schema as a wave's batches change it.
pub struct Fold<'b> {
    schema: Schema,
    teachers: Vec<Read<'b>>,
    others: Vec<Read<'b>>,
    restart: Option<Schema>,
    /// Later batches must wait for another wave.
    is_cut_short: bool,
}

impl<'b> Fold<'b> {
    pub fn reads(&mut self) -> impl Iterator<Item = &mut Read<'b>> {
        self.teachers.iter_mut().chain(&mut self.others)
    }

    /// Removes the parts of a fold that will not be recorded.
    pub fn discard(mut self, shop: &Workshop<'_>) -> Result<()> {
        self.reads().try_for_each(|read| shop.discard(&read.staged.segments))
    }

    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }

    pub fn new(state: &SourceState) -> Self {
        Self {
            schema: state.schema.clone(),
            teachers: Vec::new(),
            others: Vec::new(),
            restart: None,
            is_cut_short: false,
        }
    }
}
