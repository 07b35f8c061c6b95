//! The integrate function.

use landfall_aws::{Function, Step, Work};
use landfall_domain::messages::{IntegrateRequest, Next};
use landfall_domain::{Project, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    landfall_aws::serve(8, |function, work: Work| function.take_step(work.then(Step::Integrate), integrate))
}

fn integrate(function: &Function, project: &Project, mut work: Work) -> Result<Work> {
    let request = IntegrateRequest {
        source: work.source.clone(),
        deadline: Some(function.deadline()),
        round_rows: function.round_rows,
    };
    let outcome = landfall_integrate::integrate(&function.lake, project, &request)?;
    tracing::info!(batches = outcome.batches, rows = outcome.rows, rows_replaced = outcome.rows_replaced, "integrated");
    work.since = work.since.into_iter().chain(outcome.earliest_arrival).min();
    match outcome.next {
        Next::Present => Ok(if work.child { work.then(Step::Done) } else { work.then(Step::Present) }),
        Next::Stage => Ok(Work { batches: Vec::new(), ..work.then(Step::Stage) }),
        Next::Integrate => Ok(work),
        Next::Stop => function.overtaken(work),
    }
}
