//! The stage function.

use landfall_aws::metrics::Metric;
use landfall_aws::{Function, Step, Tally, Work};
use landfall_domain::messages::StageRequest;
use landfall_domain::{Project, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    landfall_aws::serve(3, |function, work: Work| function.take_step(work.then(Step::Stage), stage))
}

fn stage(function: &Function, project: &Project, mut work: Work) -> Result<Work> {
    let (source, batches) = (work.source.clone(), work.batches.clone());
    let request = StageRequest { source, batches, deadline: Some(function.deadline()), split: None };
    let outcome = landfall_stage::stage(&function.lake, project, &request, &())?;
    let (batches, rejected, rows) = (outcome.batches, outcome.rejected, outcome.rows);
    tracing::info!(batches, rejected, rows.read, rows.staged, rows.quarantined, rows.skipped, "staged");
    function.measure(&[
        (Metric::RowsStaged, rows.staged),
        (Metric::RowsQuarantined, rows.quarantined),
        (Metric::FilesRejected, rejected),
    ]);
    work.tally += Tally { batches, rejected, rows_staged: rows.staged, rows_quarantined: rows.quarantined, ..Tally::default() };
    if outcome.outdated {
        return function.overtaken(work);
    }
    Ok(work.then(if outcome.more { Step::Stage } else { Step::Integrate }))
}
