//! What every Lambda function does around its handler: settings, JSON logs, the runtime loop, turns and errors.

use std::str::FromStr;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use chrono::TimeDelta;
use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use landfall_domain::messages::Split;
use landfall_domain::{Context, Error, ErrorKind, Project, Result, Time, now};
use landfall_store::{Deployed, Lake, unique};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::client::STACK_BYTES;
use crate::turn::{Asked, LONGEST, Turns};
use crate::{Aws, Bucket, Catalog, LandingBucket, Step, Work, Workflow};

/// A step adds at most a dozen events to an execution's history, which holds 25,000.
const MOST_STEPS: u32 = 1_500;

/// What a function keeps between invocations. infra/template.yaml sets the variables that it is made from.
pub struct Function {
    aws: Aws,
    pub(crate) stack: String,
    pub lake: Lake,
    /// How many steps of one kind may run at once for one source.
    pub concurrency: u32,
    pub split: Split,
    pub memory_mb: u64,
    /// Set only to make merges of a few rows take several rounds.
    pub round_rows: Option<u64>,
    work_time: TimeDelta,
    format_checked: OnceLock<()>,
    project: Mutex<Option<Arc<Project>>>,
}

/// The environment variable `LANDFALL_<name>`, or else `default`.
fn setting<T: FromStr>(name: &str, default: Option<T>) -> Result<T> {
    let value = std::env::var(format!("LANDFALL_{name}")).map_or(default, |text| text.parse().ok());
    value.ok_or_else(|| Error::settings(format!("the environment variable LANDFALL_{name} is missing or wrong")))
}

fn name(of: &str) -> Result<String> {
    setting(of, None)
}

impl Function {
    fn from_environment() -> Result<Self> {
        let aws = Aws::connect()?;
        Ok(Self {
            lake: aws.lake(&name("RAW_BUCKET")?, &name("TABLES_BUCKET")?, &name("LEDGER_TABLE")?),
            aws,
            stack: name("STACK")?,
            concurrency: setting("CONCURRENCY", Some(10))?,
            split: Split {
                piece_bytes: setting("PIECE_BYTES", Some(256 << 20))?,
                whole_bytes: setting("WHOLE_FILE_BYTES", Some(4 << 30))?,
            },
            memory_mb: std::env::var("AWS_LAMBDA_FUNCTION_MEMORY_SIZE")
                .ok()
                .and_then(|mb| mb.parse().ok())
                .unwrap_or(1024),
            round_rows: Some(setting("ROUND_ROWS", Some(0))?).filter(|&rows| rows > 0),
            work_time: TimeDelta::seconds(setting("WORK_SECONDS", Some(480))?),
            format_checked: OnceLock::new(),
            project: Mutex::default(),
        })
    }

    /// When a step that begins now should start nothing new.
    pub fn deadline(&self) -> Time {
        now() + self.work_time
    }

    /// When a step that begins now must stop, if it is to say why before Lambda stops it.
    pub fn last_moment(&self) -> Time {
        now() + LONGEST - TimeDelta::minutes(1)
    }

    /// A file that is staged in pieces is copied in parts too.
    pub fn large_file_bytes(&self) -> u64 {
        2 * self.split.piece_bytes
    }

    pub fn landing(&self) -> Result<LandingBucket> {
        Ok(LandingBucket::new(&self.aws, &name("LANDING_BUCKET")?, &setting("LANDING_PREFIX", Some(String::new()))?))
    }

    pub fn raw_bucket(&self) -> Result<Bucket> {
        Ok(Bucket::new(&self.aws, &name("RAW_BUCKET")?))
    }

    pub fn catalog(&self) -> Result<Catalog> {
        Ok(Catalog::new(&self.aws, &name("CATALOG")?))
    }

    /// Starts an execution, and returns its ARN.
    pub fn start(&self, work: &Work) -> Result<String> {
        let execution = Workflow::new(&self.aws, &name("STATE_MACHINE")?).start(work)?;
        tracing::info!(execution, source = work.source, next = ?work.next, "started");
        Ok(execution)
    }

    /// The project at this version. The last one asked for is kept.
    pub fn project(&self, version: Deployed) -> Result<Arc<Project>> {
        let mut kept = self.project.lock().unwrap_or_else(PoisonError::into_inner);
        match &*kept {
            Some(project) if (project.hash, project.generation) == (version.hash, version.generation) => {
                Ok(project.clone())
            }
            _ => Ok(kept.insert(Arc::new(self.lake.project(version)?)).clone()),
        }
    }

    /// Ends work that a newer project has overtaken, and has it done again under that project.
    pub fn overtaken(&self, work: Work) -> Result<Work> {
        if self.lake.deployed()? == work.project {
            return Err(Error::failed(
                "the tables were written under a newer project than the one deployed. Deploy again",
            ));
        }
        let continued_in = Some(self.start(&Work { awaited: work.awaited, ..work.again() })?);
        Ok(Work { continued_in, ..work.then(Step::Done) })
    }

    /// Gives up the turn that `work` has, and starts its step again if another execution left that to it.
    pub fn end_turn(&self, work: &Work) -> Result<()> {
        if let Some(wanted) = Turns::of(&self.lake, work, self.concurrency).end()? {
            self.start(&Work { since: wanted.since, ..work.again() })?;
        }
        Ok(())
    }

    /// Runs `step` in its turn, under the execution's project.
    pub fn take_step(&self, mut work: Work, step: impl FnOnce(&Self, &Project, Work) -> Result<Work>) -> Result<Work> {
        let batches = itertools::join(&work.batches, " ");
        let _span = tracing::info_span!("step", step = ?work.next, source = work.source, batch_id = batches).entered();
        work.project = work.project.map_or_else(|| self.lake.deployed(), |fixed| Ok(Some(fixed)))?;
        let Some(version) = work.project else {
            tracing::warn!("no project is deployed yet");
            return Ok(work.then(Step::Done));
        };
        if work.steps >= MOST_STEPS && !work.child {
            let continued_in = Some(self.start(&Work { id: unique(), steps: 0, ..work.clone() })?);
            return Ok(Work { continued_in, ..work.then(Step::Done) });
        }
        work.steps += 1;
        let project = self.project(version)?;
        match Turns::of(&self.lake, &work, self.concurrency).ask()? {
            Asked::Busy => Ok(Work { wait: fastrand::u32(1..=(work.steps / 2).clamp(1, 60)), ..work }),
            Asked::HandedOver => Ok(work.then(Step::Done)),
            Asked::Taken => {
                let outcome = step(self, &project, work.clone());
                // The turn lasts through a query, or each new file would start the same query again.
                let keeps_turn = outcome.as_ref().is_ok_and(|next| next.next == Step::Athena);
                let ended = if keeps_turn { Ok(()) } else { self.end_turn(&work) };
                outcome.and_then(|next| ended.map(|()| next))
            }
        }
    }

    fn check_format(&self) -> Result<()> {
        if self.format_checked.get().is_none() {
            self.lake.check_format()?;
            self.format_checked.get_or_init(|| ());
        }
        Ok(())
    }
}

/// The state machine retries only `Transient`.
fn diagnostic(error: Error) -> Diagnostic {
    tracing::error!(kind = ?error.kind, "{error}");
    let error_type = if error.kind == ErrorKind::Transient { "Transient" } else { "Failed" };
    // Step Functions keeps 32,768 characters of a cause.
    Diagnostic { error_type: error_type.to_owned(), error_message: format!("{:.8000}", error.message) }
}

/// Answers invocations until the process is stopped. Requests block their thread, so rayon gets `threads_per_core`.
pub fn serve<E, R>(threads_per_core: usize, handler: fn(&Function, E) -> Result<R>) -> Result<()>
where
    E: DeserializeOwned + Send + 'static,
    R: Serialize + Send + 'static,
{
    let logs = tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false).with_target(false);
    // The runtime would log each error a second time.
    let quiet = [("aws", LevelFilter::WARN), ("lambda_runtime", LevelFilter::OFF)];
    logs.finish().with(Targets::new().with_default(LevelFilter::INFO).with_targets(quiet)).init();
    let threads = threads_per_core * std::thread::available_parallelism().map_or(2, usize::from);
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .stack_size(STACK_BYTES)
        .build_global()
        .context("starting threads")?;
    let function = Arc::new(Function::from_environment()?);
    let runtime = function.aws.runtime.clone();
    let invoke = service_fn(move |event: LambdaEvent<E>| {
        let function = function.clone();
        let handle = move || function.check_format().and_then(|()| handler(&function, event.payload));
        async {
            tokio::task::spawn_blocking(handle).await.context("the function crashed").flatten().map_err(diagnostic)
        }
    });
    runtime.block_on(lambda_runtime::Runtime::new(invoke).run()).map_err(Error::failed)
}
