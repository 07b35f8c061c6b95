//! What has landed, what was set aside, and what readers see.

use std::collections::BTreeMap;

use landfall_domain::release::{Freshness, FreshnessState, Hold, Release};
use landfall_domain::{Project, Result, State, Time};
use landfall_store::{Lake, paths};
use landfall_table::Table;
use serde::Serialize;

use crate::batches::{self, BatchLine};

/// The set-aside batches that are listed for each source. The rest are counted.
const LISTED: usize = 100;

#[derive(Debug, Serialize)]
pub struct LakeStatus {
    pub sources: Vec<SourceStatus>,
    pub release: Option<Release>,
    /// Why the latest attempt at a release published nothing.
    pub held_back: Option<Hold>,
}

#[derive(Debug, Serialize)]
pub struct SourceStatus {
    pub source: String,
    pub freshness: FreshnessState,
    pub newest_arrival: Option<Time>,
    /// Rows in the current table.
    pub rows: u64,
    /// How many batches are in each state.
    pub batches: BTreeMap<State, u64>,
    /// In integrated batches.
    pub rows_quarantined: u64,
    /// Files with a fault, of which no later version has loaded.
    pub files_set_aside: u64,
    /// The newest of those.
    pub set_aside: Vec<BatchLine>,
}

pub fn status(lake: &Lake, project: &Project) -> Result<LakeStatus> {
    status_with(lake, project, drop)
}

/// Hands each source's batches on to `keep`, in the order of the sources.
pub(crate) fn status_with(lake: &Lake, project: &Project, mut keep: impl FnMut(Vec<BatchLine>)) -> Result<LakeStatus> {
    let describe = |source| {
        let (lines, freshness) = batches::read(lake, source)?;
        source_status(lake, freshness, &lines).inspect(|_| keep(lines))
    };
    Ok(LakeStatus {
        sources: project.settings.sources.values().map(describe).collect::<Result<_>>()?,
        release: landfall_present::last_release(lake)?,
        held_back: landfall_present::held_back(lake)?,
    })
}

fn source_status(lake: &Lake, freshness: Freshness, lines: &[BatchLine]) -> Result<SourceStatus> {
    let table = Table::new(&lake.tables, paths::integration(&freshness.source)).latest()?;
    let mut batches = BTreeMap::new();
    lines.iter().for_each(|line| *batches.entry(line.state).or_default() += 1);
    let set_aside: Vec<&BatchLine> = batches::set_aside(lines).collect();
    Ok(SourceStatus {
        source: freshness.source,
        freshness: freshness.state,
        newest_arrival: freshness.newest_arrival,
        rows: table.map_or(0, |table| table.rows()),
        batches,
        rows_quarantined: lines
            .iter()
            .filter(|line| line.state == State::Integrated)
            .map(|line| line.rows_quarantined)
            .sum(),
        files_set_aside: set_aside.len() as u64,
        set_aside: set_aside.into_iter().take(LISTED).cloned().collect(),
    })
}
