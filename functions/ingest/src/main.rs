//! The ingest function. It takes S3 events, directly or inside SQS messages, and the workflow's copy step.

use std::collections::{BTreeMap, BTreeSet};

use landfall_aws::events::{Message, SqsBatchResponse, messages};
use landfall_aws::metrics::Metric;
use landfall_aws::{Function, Step, Work};
use landfall_domain::{BatchId, Context, Error, Project, Result};
use landfall_ingest::{Intake, Taken};
use landfall_store::{Deployed, Landing};
use rayon::prelude::*;
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    landfall_aws::serve(8, |function, event: Value| {
        if event["next"] != "copy" {
            return ingest(function, &event);
        }
        let work = serde_json::from_value(event).context("reading the workflow's state")?;
        Ok(json!(function.take_step(work, copy)?))
    })
}

fn intake<'a>(function: &'a Function, project: &'a Project, landing: &'a dyn Landing) -> Intake<'a> {
    Intake {
        lake: &function.lake,
        project,
        landing,
        large_bytes: function.large_file_bytes(),
        deadline: function.deadline(),
    }
}

/// A message that fails is reported to SQS alone. An error from here fails them all, and each can be repeated.
fn ingest(function: &Function, event: &Value) -> Result<Value> {
    let (landing, mut response) = (function.landing()?, SqsBatchResponse::default());
    let messages = messages(event, &landing)?;
    let Some(deployed) = function.lake.deployed()? else {
        tracing::warn!("no project is deployed yet. The sweep that follows its deployment will take these files");
        return Ok(json!(response));
    };
    let project = function.project(deployed)?;
    let intake = intake(function, &project, &landing);
    let survey = intake.survey(&messages.iter().flat_map(|message| &message.notices).flatten().collect::<Vec<_>>())?;
    let take = |message: &Message| -> Result<Vec<Taken>> {
        let mut all = Vec::new();
        for notice in message.notices.as_ref().map_err(Error::clone)? {
            let taken = intake.take_notice(notice, &survey)?;
            taken.iter().for_each(|taken| taken.log(&notice.file));
            all.extend(taken);
        }
        Ok(all)
    };
    let mut taken = Vec::new();
    for (message, outcome) in messages.iter().zip(messages.par_iter().map(take).collect::<Vec<_>>()) {
        match (outcome, &message.id) {
            (Ok(some), _) => taken.extend(some),
            (Err(error), None) => return Err(error),
            (Err(error), Some(message_id)) => {
                tracing::error!(message_id, "{error}");
                response.add_failure(message_id);
            }
        }
    }
    intake.record(&taken)?;
    measure(function, &taken);
    start_work(function, deployed, taken)?;
    Ok(json!(response))
}

/// One execution for each source, so that a flood coalesces, and one for each large file.
fn start_work(function: &Function, project: Deployed, taken: Vec<Taken>) -> Result<()> {
    let (mut works, mut batches) = (Vec::new(), BTreeMap::<String, BTreeSet<BatchId>>::new());
    for taken in taken {
        match taken {
            Taken::Copied(receipt) | Taken::Known(receipt) => {
                batches.entry(receipt.source).or_default().insert(receipt.batch_id);
            }
            Taken::Large { source, version } => {
                works.push(Work { copy: Some(version), ..Work::new(Step::Copy, &source, project) })
            }
            Taken::Missed { .. } | Taken::Unmatched => {}
        }
    }
    let stage =
        |(source, ids): (String, _)| Work { batches: Vec::from_iter(ids), ..Work::new(Step::Stage, &source, project) };
    works.extend(batches.into_iter().map(stage));
    works.par_iter().try_for_each(|work| function.start(work).map(drop))
}

fn copy(function: &Function, project: &Project, work: Work) -> Result<Work> {
    let version = work.copy.as_ref().ok_or_else(|| Error::failed("the copy step was given no file"))?;
    let taken =
        intake(function, project, &function.landing()?).copy_large(&function.raw_bucket()?, &work.source, version)?;
    taken.log(&version.file);
    measure(function, std::slice::from_ref(&taken));
    Ok(match taken {
        Taken::Copied(receipt) | Taken::Known(receipt) => {
            Work { batches: vec![receipt.batch_id], copy: None, ..work.then(Step::Stage) }
        }
        Taken::Large { .. } => work,
        Taken::Missed { .. } | Taken::Unmatched => work.then(Step::Done),
    })
}

fn measure(function: &Function, taken: &[Taken]) {
    let counts = landfall_ingest::Counts::of(taken);
    function.measure(&[
        (Metric::FilesReceived, counts.files),
        (Metric::BytesReceived, counts.bytes),
        (Metric::FilesUnmatched, counts.unmatched),
        (Metric::FilesMissed, counts.missed),
    ]);
}
