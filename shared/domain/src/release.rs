//! Releases, and what the present step takes and returns.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Digest, Time};

/// Releases count from 1.
pub type ReleaseId = u64;

/// What each table outside the models held, by its name in SQL, such as `integration.sales`.
pub type Inputs = BTreeMap<String, InputVersion>;

/// One version of a Delta table. The time tells it from the same number in a table that was since rebuilt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableVersion {
    pub version: u64,
    pub committed_millis: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum InputVersion {
    Table(TableVersion),
    /// A hash of what decides the rows of a table that has no log, or none yet.
    Hash(String),
}

/// One publication of the models. `landfall query` reads them as the newest release lists them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub id: ReleaseId,
    pub published_at: Time,
    /// What `CURRENT_DATE` and `now()` gave.
    pub clock: Time,
    pub project: Digest,
    pub generation: u64,
    /// The versions of landfall and its SQL engine, and the platform.
    pub environment: String,
    pub inputs: Inputs,
    /// By model name.
    pub models: BTreeMap<String, ModelVersion>,
    /// The models whose rows this release worked out.
    pub built: Vec<String>,
    pub waiting: Vec<Waiting>,
    pub tests: Vec<TestResult>,
    pub controls: Vec<ControlValue>,
    /// Models were selected, so others may be behind the inputs.
    pub partial: bool,
    pub rollback: Option<Rollback>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelVersion {
    pub schema: String,
    #[serde(flatten)]
    pub table: TableVersion,
    pub rows: u64,
    /// A hash of the SQL, the inputs and, if the SQL reads it, the clock.
    pub fingerprint: String,
}

/// A model that cannot be built until a source has columns.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    pub model: String,
    pub source: String,
}

/// A test in a release. One with failures only warns.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestResult {
    pub name: String,
    /// The rows that the test returned.
    pub failures: u64,
    pub fingerprint: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControlValue {
    pub name: String,
    /// `None` is NULL.
    pub value: Option<String>,
    /// Whether the value was checked against `equals`.
    pub checked: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollback {
    pub to: ReleaseId,
    pub reason: Option<String>,
    /// The rollback holds while the project and these inputs stay as they were when it was made.
    pub project: Digest,
    pub inputs: Inputs,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PresentRequest {
    /// `name`, `name+` or `+name`. With none, every model.
    pub select: Vec<String>,
    /// Only says what would be built, and writes nothing.
    pub dry_run: bool,
    /// For a dry run: the sources that have files to load.
    pub loading: Vec<String>,
    /// In place of the present time.
    pub clock: Option<Time>,
    /// Builds and tests everything in full, changed or not.
    pub rebuild: bool,
    /// The memory past which a model spills to disk. The default is `LANDFALL_MODEL_MEMORY_MB`, or 512.
    pub memory_mb: Option<u64>,
    /// A model that is still running at this time is too large.
    pub deadline: Option<Time>,
    /// The Glue database for Athena's inputs and results. Without it, every model runs on DataFusion.
    pub athena_database: Option<String>,
    /// Carries on after the query of a [`PresentOutcome::Athena`].
    pub resume: Option<Resume>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resume {
    /// [`AthenaQuery::attempt`].
    pub attempt: String,
    /// Why the query failed, if it did.
    #[serde(default)]
    pub failure: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum PresentOutcome {
    Published {
        release: ReleaseId,
        built: Vec<Built>,
        waiting: Vec<Waiting>,
        warnings: Vec<String>,
    },
    /// The last release is up to date.
    Unchanged {
        waiting: Vec<Waiting>,
    },
    /// Nothing was published, and readers still see the last release.
    HeldBack(Hold),
    /// A newer project has taken over.
    Outdated,
    /// The answer to a dry run, in the order of building.
    Planned {
        build: Vec<String>,
        waiting: Vec<Waiting>,
    },
    /// Register the tables, run the query, and call again with [`PresentRequest::resume`].
    Athena(AthenaQuery),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Built {
    pub schema: String,
    pub model: String,
    pub rows: u64,
    /// Only the groups that changed were worked out again.
    pub incremental: bool,
}

/// Why the latest attempt at a release published nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub at: Time,
    /// The release that readers still see.
    pub after: Option<ReleaseId>,
    pub failures: Vec<Failure>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub name: String,
    /// Several lines: what went wrong and where, then the offending rows. Control characters are escaped.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Model,
    Test,
    Control,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            FailureKind::Model => "model",
            FailureKind::Test => "test",
            FailureKind::Control => "control",
        };
        write!(f, "{kind} {} failed: {}", self.name, self.detail)
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failures.iter().try_for_each(|failure| writeln!(f, "{failure}"))?;
        match self.after {
            Some(release) => write!(f, "Nothing was published, and readers still see release {release}"),
            None => write!(f, "Nothing was published"),
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "model {} waits for the first file of source {}", self.model, self.source)
    }
}

/// One model's work for Athena.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AthenaQuery {
    /// Names this attempt at a release. The name of every Glue table in it starts with `landfall_<attempt>_`.
    pub attempt: String,
    pub model: String,
    /// A CREATE TABLE AS that writes Parquet into the lake's `athena/` folder.
    pub sql: String,
    /// The pinned inputs, to be in Glue before the query starts.
    pub tables: Vec<ParquetTable>,
}

/// A folder of Parquet files, as a Hive external table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParquetTable {
    pub name: String,
    pub location: String,
    /// Names and Hive types.
    pub columns: Vec<(String, String)>,
}

/// How long ago a source's newest file arrived, against its `warn_after` and `error_after`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freshness {
    pub source: String,
    pub newest_arrival: Option<Time>,
    pub state: FreshnessState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FreshnessState {
    /// No limit is set, or no file has come yet.
    Unchecked,
    Fresh,
    Warn,
    Error,
}
