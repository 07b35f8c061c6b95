//! stage: a batch's raw bytes become typed Parquet, with the rows that do not fit in quarantine.
//!
//! What a batch becomes depends only on its bytes, the settings and the batches that arrived before it.

mod early;
mod faults;
mod file;
mod lineage;
mod output;
mod pieces;
mod rules;
mod segment;
mod shared;
mod sift;
mod totals;
mod typing;
mod values;
mod verdict;
mod wave;

pub use early::{Early, stage_early};
use landfall_domain::messages::{StageOutcome, StageRequest};
use landfall_domain::schema::Schema;
use landfall_domain::settings::Source;
use landfall_domain::{Batch, Error, Progress, Project, Result, now};
use landfall_store::{Lake, Record, SourceState, paths, source_write, unique};
pub use pieces::stage_piece;
pub use rules::check_settings;

use crate::output::Folder;
use crate::pieces::{Advance, Large};
use crate::rules::Rules;
use crate::segment::Workshop;
use crate::wave::Wave;

/// How often in a row other workers may get in first before the step is left to a retry.
const RACES: usize = 50;

pub fn stage(lake: &Lake, project: &Project, request: &StageRequest, progress: &dyn Progress) -> Result<StageOutcome> {
    let source = project.source(&request.source)?;
    let (shop, mut outcome) = (workshop(lake, source)?, StageOutcome::default());
    let (mut races, mut started) = (0, false);
    'look: while races < RACES {
        let Some(mut state) = current_state(lake, project, source)? else {
            return Ok(StageOutcome { outdated: true, ..outcome });
        };
        let batches = unstaged(lake, request, &state)?;
        if !batches.is_empty() {
            progress.start(&format!("staging {}", source.name), batches.iter().map(|batch| batch.receipt.bytes).sum());
        }
        let is_large =
            |batch: &Record<Batch>| request.split.is_some_and(|split| batch.receipt.bytes / 2 > split.piece_bytes);
        let mut rest = batches.as_slice();
        while let Some(first) = rest.first() {
            if started && request.deadline.is_some_and(|deadline| now() > deadline) {
                return Ok(StageOutcome { more: true, ..outcome });
            }
            let (before, small) =
                (outcome.batches, rest[..wave::size(rest)].iter().take_while(|batch| !is_large(batch)).count());
            let advance = match request.split.filter(|_| small == 0) {
                Some(split) => {
                    let shop = &Workshop { keeps_parts: true, ..workshop(lake, source)? };
                    Large { lake, shop, batch: first, split, deadline: request.deadline }
                        .advance(&mut state, &mut outcome)?
                }
                None => Advance::Whole,
            };
            let wave;
            (wave, rest) = rest.split_at(small.max(1));
            started = true;
            match advance {
                Advance::Waiting(fan_out) => return Ok(StageOutcome { fan_out: Some(fan_out), ..outcome }),
                Advance::Refused => outcome.refused += 1,
                Advance::Recorded => {}
                Advance::Whole if Wave::new(lake, &shop, progress).run(wave, &mut state, &mut outcome)? => {}
                Advance::Whole | Advance::Again => {
                    races = if outcome.batches > before { 0 } else { races + 1 };
                    continue 'look;
                }
            }
        }
        return Ok(outcome);
    }
    Err(Error::transient(format!("other workers keep changing source {}", source.name)))
}

fn workshop<'a>(lake: &'a Lake, source: &'a Source) -> Result<Workshop<'a>> {
    let rules = Rules::new(source)?;
    let staged = Folder { store: &lake.tables, path: paths::staged(&source.name), key: rules.indexed_key() };
    Ok(Workshop {
        keeps_parts: false,
        rules,
        staged,
        quarantine: Folder { store: &lake.tables, path: paths::quarantine(&source.name), key: &[] },
    })
}

/// The source's state under the project's settings, in a new epoch if they have changed. `None` if they are outdated.
fn current_state(lake: &Lake, project: &Project, source: &Source) -> Result<Option<Record<SourceState>>> {
    loop {
        let (generation, fingerprint) = (project.generation, source.fingerprint);
        let mut fresh =
            Record::new(SourceState { generation, fingerprint, epoch: unique(), schema: Schema::default() });
        match lake.source_state(&source.name)? {
            Some(state) if state.fingerprint == fingerprint => return Ok(Some(state)),
            Some(state) if state.generation > generation => return Ok(None),
            Some(state) => fresh.expect = state.expect,
            None => {}
        }
        if lake.deployed()?.is_some_and(|deployed| deployed.generation > generation) {
            return Ok(None);
        }
        lake.write(vec![source_write(&source.name, &fresh)?])?;
    }
}

/// The batches to stage, in arrival order.
fn unstaged(lake: &Lake, request: &StageRequest, state: &SourceState) -> Result<Vec<Record<Batch>>> {
    let source = &request.source;
    let mut batches = match lake.merged(source)? {
        Some(merged) if merged.epoch != state.epoch => lake.all_batches(source)?,
        _ if request.batches.is_empty() => lake.pending_batches(source)?,
        _ => lake.batches(source, &request.batches)?,
    };
    batches.retain(|batch| batch.needs_staging(&state.epoch));
    batches.sort_by_cached_key(|batch| batch.receipt.arrival());
    batches.dedup_by(|a, b| a.id() == b.id());
    Ok(batches)
}
