//! A merge in progress. It takes its parts in rounds, out of readers' sight, and can be saved after any of them.
//!
//! A saved draft is only a slow worker: like any other, it commits the version after the one that it started from.

use landfall_domain::settings::Source;
use landfall_domain::{ColumnType, Result};
use landfall_store::Lake;
use landfall_table::{Table, source_schema};
use serde::{Deserialize, Serialize};

use crate::land::Landed;
use crate::merge::{Merge, Round, Wanted};
use crate::plan::Plan;

/// A round takes this many rows, whose filter fits the processor's cache.
pub const ROUND_ROWS: u64 = 6 << 20;
/// A round may have to read the hashes of all the table's keys. So it takes one part in this many of a large table's
/// rows, up to this many times its usual number.
const GROWTH: u64 = 16;
const ROUND_BYTES: u64 = 4 << 30;
const ROUND_PARTS: usize = 2_000;

/// What a merge starts from. A draft is good only while all of it holds.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Basis {
    pub epoch: String,
    /// Of the current table, then of the history.
    pub versions: [Option<u64>; 2],
    /// The last merge that the ledger knows of.
    pub settled: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Draft {
    pub basis: Basis,
    pub columns: Vec<(String, Option<ColumnType>)>,
    pub plan: Plan,
    /// The cursor: the parts that no round has taken yet.
    pub rest: Vec<Wanted>,
    pub current: Option<Landed>,
    pub history: Option<Landed>,
}

impl Draft {
    /// `current` and `history` are what those tables hold now.
    pub fn start(
        lake: &Lake,
        source: &Source,
        basis: Basis,
        columns: Vec<(String, Option<ColumnType>)>,
        mut plan: Plan,
        [current, history]: [Option<Landed>; 2],
    ) -> Result<Self> {
        let rest = Merge { lake, source, schema: source_schema(&columns) }.wanted(&mut plan)?;
        Ok(Self { basis, columns, plan, rest, current, history })
    }

    /// Merges the next parts, and says whether they were the last.
    pub fn advance(
        &mut self,
        lake: &Lake,
        source: &Source,
        (table, history): (&Table, Option<&Table>),
        round_rows: u64,
    ) -> Result<bool> {
        let merge = Merge { lake, source, schema: source_schema(&self.columns) };
        let parts: Vec<Wanted> = self.rest.drain(..self.round_size(round_rows)).collect();
        let (afresh, removed) = (std::mem::take(&mut self.plan.afresh), std::mem::take(&mut self.plan.removed));
        let round = Round { afresh, removed: &removed, incoming: merge.incoming(&parts)?, added: &self.plan.added };
        let (current, past) = rayon::join(
            || merge.current(table, self.current.as_ref(), &round),
            || history.map(|history| merge.history(history, self.history.as_ref(), &round)).transpose(),
        );
        (self.current, self.history) = (Some(current?), past?);
        Ok(self.rest.is_empty())
    }

    fn round_size(&self, least_rows: u64) -> usize {
        let held = self.current.iter().filter(|_| !self.plan.afresh).flat_map(|current| &current.files);
        let most_rows =
            (held.map(|file| u64::from(file.rows())).sum::<u64>() / GROWTH).clamp(least_rows, GROWTH * least_rows);
        let (mut rows, mut bytes) = (0, 0);
        let fits = |part: &&Wanted| {
            let has_room = rows < most_rows && bytes < ROUND_BYTES;
            (rows, bytes) = (rows + part.rows.len(), bytes + part.bytes);
            has_room
        };
        self.rest.iter().take(ROUND_PARTS).take_while(fits).count().max(self.rest.len().min(1))
    }
}
