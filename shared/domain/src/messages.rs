//! What the steps take and return. Messages hold references, never rows.

use serde::{Deserialize, Serialize};

use crate::{Batch, BatchId, Counts, Time};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StageRequest {
    pub source: String,
    /// The batches to stage. With none named, or while the source is staged again, all that need it are taken.
    #[serde(default)]
    pub batches: Vec<BatchId>,
    /// Start nothing new after this time.
    #[serde(default)]
    pub deadline: Option<Time>,
    /// Without it, one call stages a file of any size.
    #[serde(default)]
    pub split: Option<Split>,
}

/// How files too large for one worker are shared out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    /// A file of more than twice this is cut into pieces of about this size.
    pub piece_bytes: u64,
    /// A larger file that cannot be cut, such as gzip, is refused: its batch is marked as failed.
    pub whole_bytes: u64,
}

/// Pieces of one file. Stage each of them, in any order and any number of times, then call stage again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FanOut {
    /// Names the plan that the pieces belong to.
    pub plan: String,
    pub pieces: Vec<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PieceRequest {
    pub source: String,
    pub plan: String,
    pub piece: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StageOutcome {
    pub batches: u64,
    pub rejected: u64,
    pub bytes: u64,
    pub rows: Counts,
    /// The deadline came first: call again.
    pub more: bool,
    /// Newer settings have taken over the source, so nothing more was done.
    pub outdated: bool,
    /// Batches that were too large, and were marked as failed.
    pub refused: u64,
    pub fan_out: Option<FanOut>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct IntegrateRequest {
    pub source: String,
    /// After this time, an unfinished merge is saved for the next call.
    #[serde(default)]
    pub deadline: Option<Time>,
    /// The rows of one round of a merge, in place of the usual number.
    #[serde(default)]
    pub round_rows: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct IntegrateOutcome {
    pub next: Next,
    /// Batches settled by this call.
    pub batches: u64,
    /// Rows that a newer version of their file, or a newer snapshot, took out of the table.
    pub rows_replaced: u64,
    /// Rows in the current table.
    pub rows: u64,
    /// The earliest arrival among the batches that this call settled for the first time.
    pub earliest_arrival: Option<Time>,
    /// The settled batches, for a caller in the same process.
    #[serde(skip)]
    pub settled: Vec<Batch>,
    /// Batches were staged again or retracted, so parts that no record names may be left.
    #[serde(skip)]
    pub left_parts: bool,
}

/// The step to take after integrate.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    /// Every staged batch is in the table.
    #[default]
    Present,
    /// The table cannot move on until stage has run, with no batch named.
    Stage,
    /// There is more to merge.
    Integrate,
    /// Newer settings have taken over the source.
    Stop,
}
