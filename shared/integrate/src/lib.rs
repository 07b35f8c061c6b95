//! integrate: staged batches enter the source's current table, and its history if it keeps one.
//!
//! Rows are not written again. The table adopts the staged parts and masks the rows that lose.

mod candidates;
mod contender;
mod contest;
mod draft;
mod filter;
mod history;
mod land;
mod merge;
mod plan;
mod shelf;
mod snapshot;
mod spill;
mod verdicts;

use std::ops::ControlFlow::{self, Break, Continue};

use landfall_domain::messages::{IntegrateOutcome, IntegrateRequest, Next};
use landfall_domain::settings::{Source, Strategy};
use landfall_domain::{Error, Project, Result, now};
use landfall_store::{Lake, paths};
use landfall_table::{Commit, Snapshot, Table, source_schema};
pub use shelf::is_merging;

use crate::draft::{Basis, Draft, ROUND_ROWS};
use crate::land::Landed;
use crate::merge::keeps_types;
use crate::plan::{Plan, Planned};
use crate::verdicts::{Settled, State};

/// How often other workers may commit first before the step is left to a retry.
const RACES: usize = 8;

pub fn integrate(lake: &Lake, project: &Project, request: &IntegrateRequest) -> Result<IntegrateOutcome> {
    let source = project.source(&request.source)?;
    let mut outcome = IntegrateOutcome::default();
    for _ in 0..RACES {
        let next = attempt(lake, project, source, request, &mut outcome)?;
        if let Some(next) = next.or_else(|| is_late(request).then_some(Next::Integrate)) {
            return Ok(IntegrateOutcome { next, batches: outcome.settled.len() as u64, ..outcome });
        }
    }
    Err(Error::transient(format!("other workers keep changing the table of source {}", source.name)))
}

fn is_late(request: &IntegrateRequest) -> bool {
    request.deadline.is_some_and(|deadline| now() > deadline)
}

/// One merge, or as much of it as there is time for. `None` if another worker got in first.
fn attempt(
    lake: &Lake,
    project: &Project,
    source: &Source,
    request: &IntegrateRequest,
    outcome: &mut IntegrateOutcome,
) -> Result<Option<Next>> {
    let table = Table::new(&lake.tables, paths::integration(&source.name));
    let history =
        (source.strategy == Strategy::ScdType2).then(|| Table::new(&lake.tables, paths::history(&source.name)));
    // The tables are read before the ledger, so a commit on top of them can rest on nothing older.
    let (base, history_base) = (table.latest()?, history.as_ref().map(Table::latest).transpose()?.flatten());
    let last: Option<State> = base.as_ref().map(Snapshot::state).transpose()?;
    let finish = |next| Ok(Some(next));
    let Settled::UpTo(settled) = verdicts::settle(lake, request, last.as_ref(), outcome)? else {
        return finish(Next::Integrate);
    };
    let is_overtaken =
        || table.latest().map(|latest| latest.map(|latest| latest.version) != base.as_ref().map(|base| base.version));
    // The ledger is ahead if another worker has just committed, or if the table has lost commits.
    let is_behind = settled != last.as_ref().map(|last| last.merge);
    if is_behind && is_overtaken()? {
        return Ok(None);
    }
    outcome.rows = base.as_ref().map_or(0, Snapshot::rows);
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
    let (bases, round_rows) = ([base.as_ref(), history_base.as_ref()], request.round_rows.unwrap_or(ROUND_ROWS));
    let basis = Basis { epoch, versions: bases.map(|base| base.map(|base| base.version)), settled };
    // Only a caller with a deadline saves drafts.
    let mut draft = match request.deadline.map(|_| shelf::take(lake, &source.name, &basis)).transpose()?.flatten() {
        // Batches may have come since it was planned.
        Some(draft) => Draft { plan: Plan { more: true, ..draft.plan }, ..draft },
        None => match start(lake, source, basis, bases, is_sound, round_rows)? {
            Continue(draft) => draft,
            Break(next) => return Ok(next),
        },
    };
    while !draft.advance(lake, source, (&table, history.as_ref()), round_rows)? {
        if is_late(request) {
            return shelf::save(lake, &source.name, &draft).and_then(|()| finish(Next::Integrate));
        }
    }
    let Draft { basis: Basis { epoch, .. }, plan, current, history: past, .. } = draft;
    let number = settled.map_or(0, |merge| merge + 1).max(now().timestamp_micros() as u64);
    let mut state = State { epoch, merge: number, verdicts: Vec::new() };
    let commit = |table: &Table, base: Option<&Snapshot>, landed: Option<Landed>, state: &State| {
        let Some(Landed { schema: Some(schema), files, tombstones }) = landed else {
            return Err(Error::failed("a merge ended with no table"));
        };
        table.commit(
            base,
            Commit { operation: "MERGE", schema, files, tombstones, deletion_vectors: source.deletion_vectors, state },
        )
    };
    if let Some(history) = &history
        && (is_overtaken()? || commit(history, history_base.as_ref(), past, &state)?.is_none())
    {
        return Ok(None);
    }
    state.verdicts = plan.verdicts;
    let Some(committed) = commit(&table, base.as_ref(), current, &state)? else { return Ok(None) };
    let is_settled = verdicts::settle(lake, request, Some(&state), outcome)? != Settled::InPart;
    (outcome.rows, outcome.rows_replaced, outcome.earliest_arrival) =
        (committed.rows(), plan.rows_replaced, plan.earliest_arrival);
    finish(if plan.more || !is_settled { Next::Integrate } else { Next::Present })
}

/// Plans a new merge on top of the current table and the history, or breaks with what [`attempt`] is to return.
fn start(
    lake: &Lake,
    source: &Source,
    basis: Basis,
    bases @ [base, _]: [Option<&Snapshot>; 2],
    is_sound: bool,
    round_rows: u64,
) -> Result<ControlFlow<Option<Next>, Draft>> {
    let Planned::Ready(plan) = Plan::make(lake, source, &basis.epoch, is_sound)? else {
        return Ok(Break(Some(Next::Stage)));
    };
    // Read again, since the schema must cover every batch in the plan.
    let Some(state) = lake.source_state(&source.name)?.filter(|state| state.epoch == basis.epoch) else {
        return Ok(Break(None));
    };
    let columns = state.schema.columns(source);
    if plan.verdicts.is_empty() && is_sound && (base.is_some() || columns.is_empty()) {
        return Ok(Break(Some(Next::Present)));
    }
    // A wider type means writing every file again, which for a large table only a rebuild does in rounds.
    let is_outgrown =
        |base: &Snapshot| base.rows() > round_rows && !keeps_types(&base.schema, &source_schema(&columns));
    if !plan.afresh && base.is_some_and(is_outgrown) {
        return start(lake, source, basis, bases, false, round_rows);
    }
    Draft::start(lake, source, basis, columns, plan, bases.map(|base| base.map(Landed::from))).map(Continue)
}
