//! stage: a batch's raw bytes become typed Parquet, with the rows that do not fit in quarantine.
//!
//! What a batch becomes depends only on its bytes, the settings and the batches that arrived before it.

mod file;
mod lineage;
mod output;
mod rules;
mod segment;
mod sift;
mod totals;
mod typing;
mod values;
mod verdict;
mod wave;

use landfall_domain::messages::{StageOutcome, StageRequest};
use landfall_domain::schema::Schema;
use landfall_domain::settings::Source;
use landfall_domain::{Batch, Error, Progress, Project, Result, now};
use landfall_store::{Lake, Record, SourceState, paths, source_write, unique};
pub use rules::check_settings;

use crate::output::Folder;
use crate::rules::Rules;
use crate::segment::Workshop;
use crate::wave::Wave;

/// How often in a row other workers may get in first before the step is left to a retry.
const RACES: usize = 50;

pub fn stage(lake: &Lake, project: &Project, request: &StageRequest, progress: &dyn Progress) -> Result<StageOutcome> {
    let source = project.source(&request.source)?;
    let (shop, mut outcome) = (workshop(lake, source)?, StageOutcome::default());
    let mut races = 0;
    'look: while races < RACES {
        let Some(mut state) = current_state(lake, project, source)? else {
            return Ok(StageOutcome { outdated: true, ..outcome });
        };
        let batches = unstaged(lake, request, &state)?;
        if !batches.is_empty() {
            progress.start(&format!("staging {}", source.name), batches.iter().map(|batch| batch.receipt.bytes).sum());
        }
        let mut rest = batches.as_slice();
        while let Some(wave) = rest.split_off(..wave::size(rest)).filter(|wave| !wave.is_empty()) {
            let before = outcome.batches;
            if before > 0 && request.deadline.is_some_and(|deadline| now() > deadline) {
                return Ok(StageOutcome { more: true, ..outcome });
            }
            if !Wave::new(lake, &shop, progress).run(wave, &mut state, &mut outcome)? {
                races = if outcome.batches > before { 0 } else { races + 1 };
                continue 'look;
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
