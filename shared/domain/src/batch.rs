//! What the ledger knows of a batch: one version of one landing file.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::{BatchId, Digest, Standing, Time};

/// The immutable facts of a batch. Raw keeps them too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub batch_id: BatchId,
    pub source: String,
    /// The path under landing.
    pub file: String,
    /// Landing's own name for this version.
    pub version: String,
    pub arrived_at: Time,
    pub sha256: Digest,
    pub bytes: u64,
    /// The path of the copy, under raw.
    pub raw: String,
}

impl Receipt {
    pub fn arrival(&self) -> Arrival {
        Arrival { at: self.arrived_at, file: self.file.clone(), batch_id: self.batch_id.clone() }
    }
}

/// A batch's place in rank. Rows of one key compete by revision, then by this, then by their place in the file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Arrival {
    pub at: Time,
    pub file: String,
    pub batch_id: BatchId,
}

/// Takes a batch out of every table, or puts it back. Raw keeps each one, and a batch's latest holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retraction {
    pub batch_id: BatchId,
    pub source: String,
    /// False for a restore.
    pub retracted: bool,
    pub at: Time,
    pub reason: Option<String>,
}

/// A batch's ledger record.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub receipt: Receipt,
    /// Changes whenever the batch needs another look from integrate, and is never repeated.
    pub change: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retraction: Option<Retraction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staging: Option<Staging>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settlement: Option<Settlement>,
    /// Why a step gave up on the batch. It stays pending, and success clears this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// The result of reading a batch under one epoch of its source.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Staging {
    pub epoch: String,
    /// Why the whole file was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejection: Option<String>,
    pub counts: Counts,
    /// The staged rows, in the file's order.
    pub staged: Vec<Slice>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quarantined: Vec<Slice>,
    /// Quarantined rows by reason, the commonest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
    /// What was recognised in the file: its format, separator, spellings.
    pub recognised: Vec<String>,
    /// What a person should know: titles and totals passed over, unread sheets, an empty file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Consecutive rows of a Parquet part. Small batches share a part.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    /// The part's file name, in its source's staged or quarantine folder.
    pub part: String,
    /// The size of the whole part.
    pub bytes: u64,
    pub start: u32,
    pub rows: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub read: u64,
    pub staged: u64,
    pub quarantined: u64,
    pub skipped: u64,
}

impl Counts {
    pub fn balance(&self) -> bool {
        self.read == self.staged + self.quarantined + self.skipped
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.staged += other.staged;
        self.quarantined += other.quarantined;
        self.skipped += other.skipped;
    }
}

/// All of a batch's quarantined rows that share a cause.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// The same in every batch, such as `misfit amount`.
    #[serde(default)]
    pub cause: String,
    pub rows: u64,
    pub first_line: u64,
    /// The first row's reason: column, value and remedy.
    pub reason: String,
}

/// What the source's table last made of a batch. It is a copy of what the table's own log says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settlement {
    /// The [`Batch::change`] that the table saw.
    pub change: String,
    pub standing: Standing,
    /// The number of the merge that said so. Numbers only rise.
    pub merge: u64,
}

/// A batch's state as users see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Received,
    Staged,
    Failed,
    Integrated,
    Duplicate,
    Rejected,
    Retracted,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Received => "received",
            Self::Staged => "staged",
            Self::Failed => "failed",
            Self::Integrated => "integrated",
            Self::Duplicate => "duplicate",
            Self::Rejected => "rejected",
            Self::Retracted => "retracted",
        }
    }
}

impl Batch {
    /// A batch that has only been received.
    pub fn new(receipt: Receipt, change: String) -> Self {
        Self { receipt, change, retraction: None, staging: None, settlement: None, failure: None }
    }

    pub fn id(&self) -> &BatchId {
        &self.receipt.batch_id
    }

    pub fn is_retracted(&self) -> bool {
        self.retraction.as_ref().is_some_and(|latest| latest.retracted)
    }

    /// Whether integrate has yet to see the batch as it now is.
    pub fn is_pending(&self) -> bool {
        self.settlement.as_ref().is_none_or(|settled| settled.change != self.change)
    }

    pub fn needs_staging(&self, epoch: &str) -> bool {
        !self.is_retracted() && self.staging.as_ref().is_none_or(|staging| staging.epoch != epoch)
    }

    pub fn standing(&self) -> Option<Standing> {
        self.settlement.as_ref().map(|settled| settled.standing)
    }

    pub fn counts(&self) -> Counts {
        self.staging.as_ref().map(|staging| staging.counts).unwrap_or_default()
    }

    pub fn rejection(&self) -> Option<&str> {
        self.staging.as_ref()?.rejection.as_deref()
    }

    /// Why the batch was rejected, or why it is stuck.
    pub fn error(&self) -> Option<&str> {
        self.failure.as_deref().or(self.rejection())
    }

    pub fn state(&self) -> State {
        match self.standing().filter(|_| !self.is_pending()) {
            Some(Standing::Counted | Standing::Replaced) => State::Integrated,
            Some(Standing::Duplicate) => State::Duplicate,
            Some(Standing::Rejected) => State::Rejected,
            Some(Standing::Retracted) => State::Retracted,
            None if self.failure.is_some() => State::Failed,
            None if self.staging.is_some() => State::Staged,
            None => State::Received,
        }
    }
}
