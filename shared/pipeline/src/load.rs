//! Stages and integrates whatever is pending.

use landfall_domain::messages::{IntegrateRequest, Next, StageRequest};
use landfall_domain::{Batch, Error, Progress, Project, Result, State};
use landfall_store::Lake;
use rayon::prelude::*;

/// What happened to one source.
#[derive(Debug, Default)]
pub struct Loaded {
    pub source: String,
    /// The batches that were settled, in arrival order.
    pub batches: Vec<Batch>,
    /// Rows in the current table.
    pub rows: u64,
    pub rows_replaced: u64,
    /// Parts that no record names may be left in the staged and quarantine folders.
    pub left_parts: bool,
    /// Why the source stopped short. Its batches stay pending.
    pub failure: Option<Error>,
}

impl Loaded {
    /// Whether rows or files were set aside.
    pub fn set_aside(&self) -> bool {
        let is_flawed = |batch: &Batch| match batch.state() {
            State::Integrated => batch.counts().quarantined > 0,
            state => state == State::Rejected,
        };
        self.batches.iter().any(is_flawed)
    }
}

/// Loads every source. One that fails does not stop the others. Those that are `staged` start with the merge.
pub fn load(lake: &Lake, project: &Project, staged: &[String], progress: &dyn Progress) -> Vec<Loaded> {
    let sources: Vec<&String> = project.settings.sources.keys().collect();
    let first = |source: &String| if staged.contains(source) { Next::Integrate } else { Next::Stage };
    let load = |source: &String| load_source(lake, project, source, first(source), progress);
    sources.into_par_iter().with_max_len(1).map(load).collect()
}

fn load_source(lake: &Lake, project: &Project, source: &str, first: Next, progress: &dyn Progress) -> Loaded {
    let mut loaded = Loaded { source: source.to_owned(), ..Loaded::default() };
    loaded.failure = drive(lake, project, first, progress, &mut loaded).err();
    loaded.batches.sort_by_cached_key(|batch| batch.receipt.arrival());
    loaded
}

fn drive(lake: &Lake, project: &Project, mut next: Next, progress: &dyn Progress, loaded: &mut Loaded) -> Result<()> {
    let source = &loaded.source;
    while matches!(next, Next::Stage | Next::Integrate) {
        let request = StageRequest { source: source.clone(), ..StageRequest::default() };
        if next == Next::Stage && landfall_stage::stage(lake, project, &request, progress)?.outdated {
            break;
        }
        progress.start(&format!("merging {source}"), 0);
        let outcome = landfall_integrate::integrate(
            lake,
            project,
            &IntegrateRequest { source: source.clone(), ..IntegrateRequest::default() },
        )?;
        loaded.batches.extend(outcome.settled);
        loaded.rows_replaced += outcome.rows_replaced;
        loaded.left_parts |= outcome.left_parts;
        (loaded.rows, next) = (outcome.rows, outcome.next);
    }
    Ok(())
}
