//! The stage function. It stages batches, or one piece of a large file for the Distributed Map.

use landfall_aws::metrics::Metric;
use landfall_aws::{Function, Step, Tally, Work};
use landfall_domain::messages::{FanOut, PieceRequest, StageOutcome, StageRequest};
use landfall_domain::{ErrorKind, Project, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    landfall_aws::serve(3, |function, work: Work| function.take_step(work.then(Step::Stage), stage))
}

fn stage(function: &Function, project: &Project, mut work: Work) -> Result<Work> {
    if let Some(piece) = work.piece {
        return stage_piece(function, project, &work, piece).map(|()| work);
    }
    let (source, batches) = (work.source.clone(), work.batches.clone());
    let request = StageRequest { source, batches, deadline: Some(function.deadline()), split: Some(function.split) };
    let outcome = landfall_stage::stage(&function.lake, project, &request, &())?;
    let StageOutcome { batches, rejected, refused, rows, .. } = outcome;
    tracing::info!(batches, rejected, refused, rows.read, rows.staged, rows.quarantined, rows.skipped, "staged");
    function.measure(&[
        (Metric::RowsStaged, rows.staged),
        (Metric::RowsQuarantined, rows.quarantined),
        (Metric::FilesRejected, rejected + refused),
    ]);
    let (rows_staged, rows_quarantined) = (rows.staged, rows.quarantined);
    work.tally += Tally { batches, rejected, failed: refused, rows_staged, rows_quarantined, ..Tally::default() };
    Ok(match outcome {
        StageOutcome { outdated: true, .. } => return function.overtaken(work),
        StageOutcome { fan_out: Some(FanOut { plan, pieces }), .. } => {
            Work { plan, pieces, width: function.concurrency, ..work.then(Step::Pieces) }
        }
        StageOutcome { more: true, .. } => work,
        // Only files that are too large are left, and integrate would ask for them for ever.
        _ if refused > 0 && batches == 0 && work.batches.is_empty() => work.then(Step::Done),
        _ => work.then(Step::Integrate),
    })
}

fn stage_piece(function: &Function, project: &Project, work: &Work, piece: usize) -> Result<()> {
    let request = PieceRequest { source: work.source.clone(), plan: work.plan.clone(), piece };
    let staged = landfall_stage::stage_piece(&function.lake, project, &request);
    match &staged {
        // A Distributed Map says only that a piece failed, so the cause is noted here.
        Err(error) if error.kind != ErrorKind::Transient => {
            function.lake.mark_failed(&work.source, &work.batches, &error.message)?
        }
        Err(_) => {}
        Ok(()) => tracing::info!(piece, "staged a piece"),
    }
    staged
}
