//! integrate: staged batches enter the source's current table, and its history if it keeps one.
//!
//! Rows are not written again. The table adopts the staged parts and masks the rows that lose.

mod candidates;
mod contender;
mod contest;
mod history;
mod land;
mod merge;
mod plan;
mod snapshot;
mod spill;
mod verdicts;

use landfall_domain::messages::{IntegrateOutcome, IntegrateRequest, Next};
use landfall_domain::settings::{Source, Strategy};
use landfall_domain::{Error, Project, Result, now};
use landfall_store::{Lake, paths};
use landfall_table::{Commit, Snapshot, Table, source_schema};

use crate::merge::Merge;
use crate::plan::{Plan, Planned};
use crate::verdicts::State;

/// How often other workers may commit first before the step is left to a retry.
const RACES: usize = 8;

pub fn integrate(lake: &Lake, project: &Project, request: &IntegrateRequest) -> Result<IntegrateOutcome> {
    let source = project.source(&request.source)?;
    let mut outcome = IntegrateOutcome::default();
    for _ in 0..RACES {
        let is_late = || request.deadline.is_some_and(|deadline| now() > deadline);
        if let Some(next) =
            attempt(lake, project, source, &mut outcome)?.or_else(|| is_late().then_some(Next::Integrate))
        {
            return Ok(IntegrateOutcome { next, batches: outcome.settled.len() as u64, ..outcome });
        }
    }
    Err(Error::transient(format!("other workers keep changing the table of source {}", source.name)))
}

/// One merge. `None` if another worker got in first.
fn attempt(lake: &Lake, project: &Project, source: &Source, outcome: &mut IntegrateOutcome) -> Result<Option<Next>> {
    let table = Table::new(&lake.tables, paths::integration(&source.name));
    let history =
        (source.strategy == Strategy::ScdType2).then(|| Table::new(&lake.tables, paths::history(&source.name)));
    // The tables are read before the ledger, so a commit on top of them can rest on nothing older.
    let (base, history_base) = (table.latest()?, history.as_ref().map(Table::latest).transpose()?.flatten());
    let last: Option<State> = base.as_ref().map(Snapshot::state).transpose()?;
    let settled = verdicts::settle(lake, &source.name, last.as_ref(), outcome)?;
    let is_overtaken =
        || table.latest().map(|latest| latest.map(|latest| latest.version) != base.as_ref().map(|base| base.version));
    // The ledger is ahead if another worker has just committed, or if the table has lost commits.
    let is_behind = settled != last.as_ref().map(|last| last.merge);
    if is_behind && is_overtaken()? {
        return Ok(None);
    }
    outcome.rows = base.as_ref().map_or(0, Snapshot::rows);
    let finish = |next| Ok(Some(next));
    let epoch = match lake.source_state(&source.name)? {
        Some(state) if state.fingerprint == source.fingerprint => state.value.epoch,
        Some(state) if state.generation > project.generation => return finish(Next::Stop),
        _ if lake.deployed()?.is_some_and(|deployed| deployed.generation > project.generation) => {
            return finish(Next::Stop);
        }
        _ => return finish(Next::Stage),
    };
    // History is committed first, so an interrupted merge leaves it ahead.
    let history_merge = history_base.as_ref().map(Snapshot::state::<State>).transpose()?.map(|state| state.merge);
    let in_step = history.is_none() || history_merge == last.as_ref().map(|last| last.merge);
    let is_sound = in_step && !is_behind && last.as_ref().is_none_or(|last| last.epoch == epoch);
    let Planned::Ready(mut plan) = Plan::make(lake, source, &epoch, is_sound)? else { return finish(Next::Stage) };
    // Read again, since the schema must cover every batch in the plan.
    let Some(state) = lake.source_state(&source.name)?.filter(|state| state.epoch == epoch) else { return Ok(None) };
    let columns = state.schema.columns(source);
    if plan.verdicts.is_empty() && is_sound && (base.is_some() || columns.is_empty()) {
        return finish(Next::Present);
    }
    let merge = Merge { lake, source, schema: source_schema(&columns) };
    let incoming = merge.incoming(&mut plan)?;
    let (current, past) = rayon::join(
        || merge.current(&table, base.as_ref(), &plan, &incoming),
        || history.as_ref().map(|history| merge.history(history, history_base.as_ref(), &plan, &incoming)).transpose(),
    );
    let (current, past) = (current?, past?);
    let number = settled.map_or(0, |merge| merge + 1).max(now().timestamp_micros() as u64);
    let mut state = State { epoch, merge: number, verdicts: Vec::new() };
    let commit = |table: &Table, base: Option<&Snapshot>, landed: land::Landed, state: &State| {
        let land::Landed { schema, files, tombstones } = landed;
        table.commit(
            base,
            Commit { operation: "MERGE", schema, files, tombstones, deletion_vectors: source.deletion_vectors, state },
        )
    };
    if let (Some(history), Some(past)) = (&history, past)
        && (is_overtaken()? || commit(history, history_base.as_ref(), past, &state)?.is_none())
    {
        return Ok(None);
    }
    state.verdicts = plan.verdicts;
    let Some(committed) = commit(&table, base.as_ref(), current, &state)? else { return Ok(None) };
    verdicts::settle(lake, &source.name, Some(&state), outcome)?;
    (outcome.rows, outcome.rows_replaced, outcome.earliest_arrival) =
        (committed.rows(), plan.rows_replaced, plan.earliest_arrival);
    finish(if plan.more { Next::Integrate } else { Next::Present })
}
