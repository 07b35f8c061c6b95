//! The commands that treat raw as evidence: verify, trace, replay, retract, restore and rollback.

mod change;
mod check;
mod trace;

use landfall_domain::release::ReleaseId;
use landfall_domain::{BatchId, Result};

use crate::Status;
use crate::workspace::Workspace;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Check each raw file against its SHA-256, and each batch's row counts
    Verify,
    /// Show every revision of a key, where it came from, and why the winner won
    Trace {
        source: String,
        /// One value for each column of the source's primary_key
        #[arg(required = true, allow_negative_numbers = true)]
        key: Vec<String>,
    },
    /// Rebuild the ledger and every table from raw
    Replay {
        /// Only compare a rebuild with what is published, and change nothing
        #[arg(long)]
        check: bool,
    },
    /// Take a batch out of every table, keeping its raw file
    Retract {
        /// From ledger.batches
        batch_id: BatchId,
        #[command(flatten)]
        why: Why,
    },
    /// Put a retracted batch back
    Restore {
        /// From ledger.batches
        batch_id: BatchId,
        #[command(flatten)]
        why: Why,
    },
    /// Publish an earlier release's models again, until the next change
    Rollback {
        /// From ledger.releases
        release_id: ReleaseId,
        #[command(flatten)]
        why: Why,
    },
}

#[derive(Debug, clap::Args)]
pub struct Why {
    /// Recorded with the time
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
}

/// A reason is kept in a ledger record, whose size is limited.
fn reason(text: &str) -> Result<String, &'static str> {
    if text.chars().count() <= 2_000 { Ok(text.to_owned()) } else { Err("a reason has at most 2,000 characters") }
}

pub fn dispatch(workspace: &Workspace, command: Command) -> Result<Status> {
    match command {
        Command::Verify => check::verify(workspace),
        Command::Trace { source, key } => trace::trace(workspace, &source, &key),
        Command::Replay { check: true } => check::compare(workspace),
        Command::Replay { check: false } => change::replay(workspace),
        Command::Retract { batch_id, why } => change::set_retracted(workspace, &batch_id, true, why.reason),
        Command::Restore { batch_id, why } => change::set_retracted(workspace, &batch_id, false, why.reason),
        Command::Rollback { release_id, why } => change::rollback(workspace, release_id, why.reason),
    }
}
