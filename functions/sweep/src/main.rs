//! The sweep function. It finds what events missed and has the state machine drive it, publishes, and tidies up.
//! It also closes the books on an execution that has failed for good.

use chrono::TimeDelta;
use landfall_aws::metrics::Metric;
use landfall_aws::{Failure, Function, Phase, Step, Tally, Work};
use landfall_domain::release::FreshnessState;
use landfall_domain::{BatchId, Project, Result, Time, now};
use landfall_ingest::{Counts, Intake, Taken};
use landfall_store::Deployed;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A scheduled sweep leaves younger files to their own events.
const YOUNG: TimeDelta = TimeDelta::minutes(10);
/// One round's children must fit an execution's state, at 27 bytes a batch and up to 2 KB a large file.
const MOST_BATCHES: usize = 3_000;
const MOST_CHILDREN: usize = 60;
/// The most that an inline Map runs at once.
const MOST_AT_ONCE: u32 = 40;

fn main() -> Result<()> {
    landfall_aws::serve(8, |function, mut work: Work| match work.error.take() {
        Some(failure) => give_up(function, work, &failure),
        None => function.take_step(work.then(Step::Sweep), sweep),
    })
}

fn sweep(function: &Function, project: &Project, mut work: Work) -> Result<Work> {
    std::mem::take(&mut work.driven).into_iter().for_each(|child| work.tally += child);
    let (deadline, before) = (function.deadline(), work.scheduled.then(|| now() - YOUNG));
    let mut children = Vec::new();
    loop {
        let next = match work.sweep.take() {
            None => {
                function.lake.claim_format()?;
                landfall_ingest::restore_retractions(&function.lake)?;
                Phase::Landing { after: None }
            }
            Some(Phase::Landing { after }) => {
                let (landing, large_bytes) = (&function.landing()?, function.large_file_bytes());
                let intake = Intake { lake: &function.lake, project, landing, large_bytes, deadline };
                sweep_landing(function, &intake, after.as_deref(), before, &mut work.tally, &mut children)?
            }
            Some(Phase::Batches { source, after }) => {
                sweep_batches(function, project, &source, after, before, &mut children)?
            }
            Some(Phase::Release) => {
                measure_freshness(function, project)?;
                return Ok(Work {
                    sweep: Some(Phase::Upkeep { after: None }),
                    children: Vec::new(),
                    ..work.then(Step::Present)
                });
            }
            Some(Phase::Upkeep { after }) => {
                match landfall_pipeline::upkeep(&function.lake, project, after.as_deref(), Some(deadline))? {
                    None => return Ok(work.then(Step::Done)),
                    after => Phase::Upkeep { after },
                }
            }
        };
        work.sweep = Some(next);
        if !children.is_empty() {
            // Any more run by themselves, and publish by themselves.
            children.drain(MOST_CHILDREN.min(children.len())..).try_for_each(|work| function.start(&work).map(drop))?;
            children.iter_mut().for_each(|child| (child.child, child.awaited) = (true, true));
            let (width, steps) = (function.concurrency.min(MOST_AT_ONCE), work.steps + children.len() as u32);
            return Ok(Work { children, width, steps, ..work.then(Step::Drive) });
        }
        if now() > deadline {
            return Ok(Work { children, ..work });
        }
    }
}

fn child(next: Step, source: &str, project: &Project) -> Work {
    Work::new(next, source, Deployed { hash: project.hash, generation: project.generation })
}

fn sweep_landing(
    function: &Function,
    intake: &Intake<'_>,
    after: Option<&str>,
    before: Option<Time>,
    tally: &mut Tally,
    children: &mut Vec<Work>,
) -> Result<Phase> {
    let found = intake.sweep_landing(after, before)?;
    let counts = Counts::of(found.taken.iter().map(|(_, taken)| taken));
    let unreadable = found.unreadable.len() as u64;
    function.measure(&[
        (Metric::FilesReceived, counts.files),
        (Metric::BytesReceived, counts.bytes),
        (Metric::FilesMissed, counts.missed),
        (Metric::FilesUnreadable, unreadable),
    ]);
    let mut seen = Tally { unmatched: counts.unmatched, unreadable, ..Tally::default() };
    for (file, taken) in found.taken {
        match taken {
            Taken::Unmatched => seen.unmatched_files.push(file),
            Taken::Large { source, version } => {
                children.push(Work { copy: Some(version), ..child(Step::Copy, &source, intake.project) })
            }
            taken => taken.log(&file),
        }
    }
    for (file, cause) in found.unreadable {
        tracing::error!(file, "{cause}");
        seen.unreadable_files.push(format!("{file}: {cause:.500}"));
    }
    *tally += seen;
    Ok(match found.more_after {
        None => Phase::Batches { source: String::new(), after: None },
        after => Phase::Landing { after },
    })
}

/// Gathers one round of work, from the source named `from` on.
fn sweep_batches(
    function: &Function,
    project: &Project,
    from: &str,
    mut after: Option<BatchId>,
    before: Option<Time>,
    children: &mut Vec<Work>,
) -> Result<Phase> {
    let mut sources: Vec<_> = project.settings.sources.values().filter(|source| source.name.as_str() >= from).collect();
    sources.sort_by_key(|source| &source.name);
    for source in sources {
        let room = MOST_BATCHES - children.iter().map(|child| child.batches.len()).sum::<usize>();
        if room < MOST_BATCHES / 2 || children.len() > MOST_CHILDREN / 6 {
            return Ok(Phase::Batches { source: source.name.clone(), after: None });
        }
        let stalled = landfall_ingest::stalled(&function.lake, source, after.take().as_ref(), before, room)?;
        children.extend(
            stalled.groups.into_iter().map(|batches| Work { batches, ..child(Step::Stage, &source.name, project) }),
        );
        if stalled.more_after.is_some() {
            return Ok(Phase::Batches { source: source.name.clone(), after: stalled.more_after });
        }
    }
    Ok(Phase::Release)
}

fn measure_freshness(function: &Function, project: &Project) -> Result<()> {
    let sources = landfall_present::freshness(&function.lake, project)?;
    for source in sources.iter().filter(|source| source.state >= FreshnessState::Warn) {
        tracing::warn!(source = source.source, newest_arrival = ?source.newest_arrival, "no recent file");
    }
    let count = |state| sources.iter().filter(|source| source.state == state).count() as u64;
    function.measure(&[
        (Metric::SourcesLate, count(FreshnessState::Warn)),
        (Metric::SourcesStale, count(FreshnessState::Error)),
    ]);
    Ok(())
}

/// Marks the batches with the cause, which the execution then fails with.
fn give_up(function: &Function, work: Work, failure: &Failure) -> Result<Work> {
    let mut cause = failure.message();
    if work.next == Step::Present
        && ["OutOfMemory", "ExitError", "Timedout"].iter().any(|end| failure.error.ends_with(end))
    {
        cause += ". If a model is too large for a function, give it {{ config(engine='athena') }}";
    }
    let stuck = match work.next {
        Step::Stage | Step::Pieces if !work.batches.is_empty() => work.batches.clone(),
        // These work on whatever is pending.
        Step::Stage | Step::Pieces | Step::Integrate => function.lake.pending_page(&work.source, None, MOST_BATCHES)?,
        _ => Vec::new(),
    };
    if work.next == Step::Pieces {
        let noted = function.lake.batches(&work.source, &stuck)?.into_iter().find_map(|batch| batch.value.failure);
        cause = noted.unwrap_or(format!("a piece of a large file failed; see the execution's map run. {cause}"));
    }
    function.lake.mark_failed(&work.source, &stuck, &cause)?;
    let step = if work.next == Step::Athena { Step::Present } else { work.next };
    function.end_turn(&work.clone().then(step))?;
    for batch_id in &stuck {
        tracing::error!(%batch_id, source = work.source, step = ?work.next, "{cause}");
    }
    Ok(Work { error: Some(Failure { error: failure.error.clone(), cause }), ..work })
}
