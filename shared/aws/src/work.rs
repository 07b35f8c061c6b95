//! The state of an execution. Each function takes a [`Work`] and returns it with the next step named, and
//! infra/pipeline.asl.json only routes on that name. It holds references, never rows, and stays far below 256 KiB.

use std::ops::AddAssign;

use landfall_domain::release::ReleaseId;
use landfall_domain::{BatchId, Time};
use landfall_store::{Deployed, Version, unique};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    #[default]
    Sweep,
    /// Runs each of [`Work::children`] as an execution of its own, then returns to sweep.
    Drive,
    Copy,
    Stage,
    /// Stages [`Work::pieces`] in a Distributed Map, then returns to stage.
    Pieces,
    Integrate,
    Present,
    /// Runs [`Work::query`] on Athena, then returns to present.
    Athena,
    Done,
}

/// How far a sweep has come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Looking for files that have no batch.
    Landing { after: Option<String> },
    /// Looking for batches that have stalled, from this source and batch on.
    Batches { source: String, after: Option<BatchId> },
    /// Everything has been driven. What is left is a release, then upkeep.
    Release,
    /// Tidying the folders past this one.
    Upkeep { after: Option<String> },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    /// Names the execution to the turns that it takes.
    #[serde(default = "unique")]
    pub id: String,
    pub next: Step,
    /// Seconds to wait before the next step.
    pub wait: u32,
    /// Steps taken, which bound the execution's history.
    pub steps: u32,
    /// Fixed by the first step.
    pub project: Option<Deployed>,
    /// Started by the schedule, so files that have only just landed are left to their events.
    pub scheduled: bool,
    /// Someone needs the outcome, so a step waits for its turn instead of leaving its work to the step in progress.
    pub awaited: bool,
    /// A sweep's child, which leaves the release to the sweep.
    pub child: bool,
    pub sweep: Option<Phase>,
    pub children: Vec<Work>,
    /// What each of the children did.
    pub driven: Vec<Tally>,
    /// How many children or pieces run at once.
    pub width: u32,

    pub source: String,
    pub batches: Vec<BatchId>,
    /// A large file, which becomes a batch once it is copied.
    pub copy: Option<Version>,
    /// Names how a large file was cut.
    pub plan: String,
    pub pieces: Vec<usize>,
    /// Set in the work of one piece.
    pub piece: Option<usize>,
    pub query: Option<Query>,
    /// The earliest arrival that waits for a release.
    pub since: Option<Time>,

    pub tally: Tally,
    /// Set by the state machine when a step has failed for good.
    pub error: Option<Failure>,
    /// The execution that took over when this one's history grew long.
    pub continued_in: Option<String>,
}

impl Work {
    pub fn new(next: Step, source: &str, project: Deployed) -> Self {
        Self { id: unique(), next, source: source.to_owned(), project: Some(project), ..Self::default() }
    }

    /// The same step again, for a new execution under the project that is then in force.
    pub(crate) fn again(&self) -> Self {
        let Self { next, scheduled, source, batches, copy, .. } = self.clone();
        Self { id: unique(), next, scheduled, source, batches, copy, ..Self::default() }
    }

    pub fn then(self, next: Step) -> Self {
        Self { next, ..self }
    }
}

/// A model's query on Athena.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Query {
    pub attempt: String,
    sql: String,
    /// Makes a repeated start the same query.
    token: String,
    /// The state machine puts Athena's last word here.
    #[serde(default)]
    checked: Value,
}

impl Query {
    pub fn new(attempt: String, sql: String) -> Self {
        Self { attempt, sql, token: unique() + &unique(), checked: Value::Null }
    }

    /// Why the query did not succeed.
    pub fn failure(&self) -> Option<String> {
        let status = &self.checked["status"];
        let reason = status["StateChangeReason"].as_str().or(status["State"].as_str());
        (status["State"] != "SUCCEEDED").then(|| reason.unwrap_or("Athena did not run it").to_owned())
    }
}

/// An error as Step Functions catches it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Failure {
    pub error: String,
    pub cause: String,
}

impl Failure {
    /// A function's own words, which Step Functions wraps in JSON.
    pub fn message(&self) -> String {
        let wrapped: Value = serde_json::from_str(&self.cause).unwrap_or_default();
        wrapped["errorMessage"].as_str().map_or_else(|| format!("{}: {}", self.error, self.cause), str::to_owned)
    }
}

/// What an execution and its children did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// Batches staged, of which `rejected` were refused whole.
    pub batches: u64,
    pub rejected: u64,
    pub rows_staged: u64,
    pub rows_quarantined: u64,
    /// Landing files that no source takes, and the first few of them.
    pub unmatched: u64,
    pub unmatched_files: Vec<String>,
    /// Landing files that cannot be read, and why for the first few.
    pub unreadable: u64,
    pub unreadable_files: Vec<String>,
    /// Children that failed, and files that were too large. Their batches carry the cause.
    pub failed: u64,
    /// The release that was published.
    pub release: Option<ReleaseId>,
    /// Why the release was held back.
    pub held_back: Option<String>,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        const NAMED: usize = 10;
        self.batches += other.batches;
        self.rejected += other.rejected;
        self.rows_staged += other.rows_staged;
        self.rows_quarantined += other.rows_quarantined;
        self.unmatched += other.unmatched;
        self.unreadable += other.unreadable;
        self.failed += other.failed;
        self.unmatched_files.extend(other.unmatched_files);
        self.unmatched_files.truncate(NAMED);
        self.unreadable_files.extend(other.unreadable_files);
        self.unreadable_files.truncate(NAMED);
    }
}
