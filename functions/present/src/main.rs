//! The present function. It publishes a release, or hands one model to Athena, and keeps Glue in step.

mod glue;

use landfall_aws::metrics::Metric;
use landfall_aws::{Function, Query, Step, Work};
use landfall_domain::release::{PresentOutcome, PresentRequest, Resume};
use landfall_domain::{Project, Result, now};
use landfall_present::Models;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    landfall_aws::serve(4, |function, work: Work| function.take_step(work.then(Step::Present), present))
}

fn present(function: &Function, project: &Project, mut work: Work) -> Result<Work> {
    let (catalog, ended) = (function.catalog()?, work.query.take());
    let request = PresentRequest {
        memory_mb: Some(function.memory_mb / 2),
        deadline: Some(function.last_moment()),
        athena_database: Some(catalog.database(glue::ATHENA)),
        resume: ended.as_ref().map(|query| Resume { attempt: query.attempt.clone(), failure: query.failure() }),
        ..PresentRequest::default()
    };
    let outcome = landfall_present::present(&function.lake, project, &Models::compile(project)?, &request, &())?;
    if let Some(Query { attempt, .. }) = ended
        && !matches!(&outcome, PresentOutcome::Athena(next) if next.attempt == attempt)
    {
        catalog.remove_all(glue::ATHENA, &format!("landfall_{attempt}_"))?;
    }
    match outcome {
        PresentOutcome::Outdated => return function.overtaken(work),
        PresentOutcome::Athena(query) => {
            tracing::info!(model = query.model, "handed to Athena");
            query.tables.iter().try_for_each(|table| catalog.add_parquet(glue::ATHENA, table))?;
            return Ok(Work { query: Some(Query::new(query.attempt, query.sql)), ..work.then(Step::Athena) });
        }
        PresentOutcome::Published { release, built, warnings, .. } => {
            tracing::info!(release, built = built.len(), "published");
            warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            let waited = work.since.map_or(0, |since| (now() - since).num_seconds().max(1) as u64);
            function.measure(&[(Metric::Releases, 1), (Metric::SecondsToRelease, waited)]);
            work.tally.release = Some(release);
        }
        PresentOutcome::HeldBack(hold) => {
            tracing::error!(held_back = true, "{hold}");
            function.measure(&[(Metric::ReleasesHeldBack, 1)]);
            work.tally.held_back = Some(format!("{:.20000}", hold.to_string()));
        }
        PresentOutcome::Unchanged { .. } | PresentOutcome::Planned { .. } => {}
    }
    glue::register(&function.lake, project, &catalog, work.sweep.is_some())?;
    Ok(if work.sweep.is_some() { work.then(Step::Sweep) } else { work.then(Step::Done) })
}
