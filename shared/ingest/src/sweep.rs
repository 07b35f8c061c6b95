//! Finds what events missed: landing versions that have no batch, and batches that have stalled.
//!
//! S3 can only list everything, a thousand versions a request. The ledger is spared that: the listing is cut into
//! runs at files chosen by their names, and a run whose versions were all recorded at the last sweep costs one item.

use std::collections::{BTreeMap, HashSet};

use landfall_domain::settings::Source;
use landfall_domain::{BatchId, Digest, ErrorKind, Result, Time, is_passed_over, now};
use landfall_store::{Expect, Lake, Version, Write};
use rayon::prelude::*;

use crate::bucket::batch_id;
use crate::{Intake, Taken};

const SWEPT: &str = "swept";
/// One call returns about this many large files at most.
const MOST_LARGE: usize = 40;
/// The batches that one execution stages.
const GROUP: usize = 100;
/// Batches that have failed are tried again in this many groups, so that one poisonous file ends up alone.
const FAILED_GROUPS: usize = 20;

#[derive(Debug, Default)]
pub struct LandingSweep {
    /// What became of each version that had no batch, by file. Copies are recorded.
    pub taken: Vec<(String, Taken)>,
    /// Files that cannot be copied, each with the cause.
    pub unreadable: Vec<(String, String)>,
    /// Set if the sweep should go on past this file.
    pub more_after: Option<String>,
}

impl Intake<'_> {
    /// Ingests the versions that arrived before `before` and have no batch, going on from the file `after`.
    pub fn sweep_landing(&self, after: Option<&str>, before: Option<Time>) -> Result<LandingSweep> {
        let (mut sweep, mut run) = (LandingSweep::default(), Vec::new());
        // A run that has begun is finished, since handing its files to the workflow one by one would cost more.
        let unhurried = Intake { deadline: self.deadline + chrono::TimeDelta::minutes(2), ..*self };
        for versions in self.landing.list(after) {
            let mut versions = versions?;
            let Some(file) = versions.first().map(|version| version.file.clone()) else { continue };
            versions
                .retain(|version| !is_passed_over(&file) && before.is_none_or(|before| version.arrived_at < before));
            if !versions.is_empty() && self.project.sources_of(&file).next().is_none() {
                sweep.taken.push((file.clone(), Taken::Unmatched));
            }
            for source in self.project.sources_of(&file) {
                run.extend(versions.iter().map(|version| (source.name.as_str(), version.clone())));
            }
            let name = Digest::of(&file);
            // One name in 256 ends a run.
            if name.0[0] == 0 {
                unhurried.sweep_run(&name.short(24), &std::mem::take(&mut run), &mut sweep)?;
                if now() > self.deadline || count_large(&sweep) >= MOST_LARGE {
                    return Ok(LandingSweep { more_after: Some(file), ..sweep });
                }
            }
        }
        unhurried.sweep_run("last", &run, &mut sweep)?;
        Ok(sweep)
    }

    fn sweep_run(&self, name: &str, run: &[(&str, Version)], sweep: &mut LandingSweep) -> Result<()> {
        let ids: Vec<BatchId> = run.iter().map(|(source, version)| batch_id(source, version)).collect();
        let contents = Digest::of_parts(ids.iter().map(BatchId::as_str));
        if run.is_empty() || self.lake.record::<Digest>(SWEPT, name)?.is_some_and(|swept| swept.value == contents) {
            return Ok(());
        }
        let (mut by_source, mut recorded) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
        run.iter().zip(&ids).for_each(|((source, _), id)| by_source.entry(*source).or_default().push(id.clone()));
        for (source, ids) in by_source {
            recorded.extend(self.lake.batches(source, &ids)?.into_iter().map(|batch| batch.value.receipt.batch_id));
        }
        let new: Vec<_> =
            run.iter().zip(&ids).filter(|(_, id)| !recorded.contains(*id)).map(|(found, _)| found).collect();
        let take = |(source, version): &&(&str, Version)| {
            self.take(source, version, &self.lake.versions_of(source, &version.file)?)
        };
        let outcomes: Vec<Result<Taken>> = new.par_iter().map(take).collect();
        self.record(outcomes.iter().flatten())?;
        if outcomes.iter().all(|outcome| matches!(outcome, Ok(Taken::Copied(_) | Taken::Known(_)))) {
            self.lake.write(vec![Write::json(SWEPT, name, Expect::Anything, &contents)?])?;
        }
        for ((_, version), outcome) in new.into_iter().zip(outcomes) {
            match outcome {
                Ok(Taken::Known(_)) => {}
                Ok(taken) => sweep.taken.push((version.file.clone(), taken)),
                Err(error) if error.kind == ErrorKind::Transient => return Err(error),
                Err(error) => sweep.unreadable.push((version.file.clone(), error.message)),
            }
        }
        Ok(())
    }
}

fn count_large(sweep: &LandingSweep) -> usize {
    sweep.taken.iter().filter(|(_, taken)| matches!(taken, Taken::Large { .. })).count()
}

/// What one source needs.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Stalled {
    /// Each group is to be staged, and then integrated. An empty group means every batch that needs it.
    pub groups: Vec<Vec<BatchId>>,
    /// Set if there are more pending batches past this one.
    pub more_after: Option<BatchId>,
}

/// Looks at up to `most` pending batches past `after`, and groups those that arrived before `before`.
/// It reads nothing of batches that are settled.
pub fn stalled(
    lake: &Lake,
    source: &Source,
    after: Option<&BatchId>,
    before: Option<Time>,
    most: usize,
) -> Result<Stalled> {
    let name = &source.name;
    let (state, merged) = (lake.source_state(name)?, lake.merged(name)?);
    let outdated = |epoch: &String| merged.as_ref().is_some_and(|merged| merged.epoch != *epoch);
    if after.is_none()
        && state.as_ref().is_some_and(|state| state.fingerprint != source.fingerprint || outdated(&state.epoch))
    {
        return Ok(Stalled { groups: vec![Vec::new()], more_after: None });
    }
    let ids = lake.pending_page(name, after, most)?;
    let mut batches = lake.batches(name, &ids)?;
    batches.retain(|batch| before.is_none_or(|before| batch.receipt.arrived_at < before));
    batches.sort_by_cached_key(|batch| batch.receipt.arrival());
    let (failed, waiting): (Vec<_>, Vec<_>) = batches.iter().partition(|batch| batch.failure.is_some());
    let groups = waiting.chunks(GROUP).chain(failed.chunks(failed.len().div_ceil(FAILED_GROUPS).max(1)));
    let mut groups: Vec<Vec<_>> = groups.map(|group| group.iter().map(|batch| batch.id().clone()).collect()).collect();
    // A source that has never had a file still gets its declared columns, which models may wait for.
    if state.is_none() && ids.is_empty() && after.is_none() && before.is_none() {
        groups.push(Vec::new());
    }
    Ok(Stalled { groups, more_after: ids.last().filter(|_| ids.len() == most).cloned() })
}
