//! Removes files that nothing needs any more. It never touches raw.
//!
//! Compaction and checkpoints need no step of their own: each merge and commit does what is due.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use chrono::TimeDelta;
use landfall_domain::{Project, Result, Time, now};
use landfall_store::{Expect, Item, Lake, Record, Scan, Write, paths};
use landfall_table::Table;

/// How long a running step or an outside reader may go on using a file that has been replaced.
pub const GRACE: Duration = Duration::from_secs(6 * 3600);
const EVERY: TimeDelta = TimeDelta::hours(1);
const LAST: (&str, &str) = ("upkeep", "last");

/// Tidies the lake, unless that was done within the hour. Returns how many files went.
pub fn upkeep(lake: &Lake, project: &Project, grace: Duration) -> Result<usize> {
    let last = lake.record::<Time>(LAST.0, LAST.1)?;
    if last.as_ref().is_some_and(|last| (now() - last.value).abs() < EVERY) {
        return Ok(0);
    }
    let claimed = lake.write(vec![Write::json(
        LAST.0,
        LAST.1,
        last.as_ref().map_or(Expect::Absent, |last| last.expect),
        &now(),
    )?])?;
    // A new lake has nothing old.
    if claimed && last.is_some() { tidy(lake, project, now() - grace) } else { Ok(0) }
}

/// Removes what no retained release needs, and what was already unused at `cutoff`.
pub fn tidy(lake: &Lake, project: &Project, cutoff: Time) -> Result<usize> {
    let retained = landfall_present::retained_versions(lake, project)?;
    let mut tables: BTreeMap<String, Option<u64>> =
        retained.into_iter().map(|(folder, version)| (folder, Some(version))).collect();
    let abandoned = lake.tables.list(paths::WORK)?.into_iter().filter(|entry| entry.modified < cutoff);
    let abandoned: Vec<String> = abandoned.map(|entry| entry.path).collect();
    lake.tables.delete(&abandoned)?;
    let mut removed = abandoned.len();
    for source in lake.source_names()? {
        removed += remove_orphan_parts(lake, &source, Some(cutoff))?;
        for folder in [paths::integration(&source), paths::history(&source)] {
            tables.entry(folder).or_default();
        }
    }
    for (folder, keep_from) in tables {
        removed += Table::new(&lake.tables, folder).vacuum(keep_from, cutoff)?;
    }
    Ok(removed)
}

/// Removes the staged and quarantined parts that no batch names, and that none has named since `cutoff`.
/// There is no cutoff where the caller has the lake to itself.
pub(crate) fn remove_orphan_parts(lake: &Lake, source: &str, cutoff: Option<Time>) -> Result<usize> {
    // Listed first: a part that is recorded in between is then either young or seen to be named.
    let listed = [lake.tables.list(&paths::staged(source))?, lake.tables.list(&paths::quarantine(source))?].concat();
    let (mut named, mut after) = (HashSet::new(), None::<String>);
    loop {
        let page =
            lake.scan_batches(source, Scan { after: after.as_deref(), limit: Some(5_000), ..Scan::default() })?;
        let Some(last) = page.last() else { break };
        after = Some(last.id().to_string());
        let stagings = page.into_iter().filter_map(|batch| batch.value.staging);
        named.extend(
            stagings.flat_map(|staging| [staging.staged, staging.quarantined]).flatten().map(|slice| slice.part),
        );
    }
    let is_orphan = |path: &String| !path.rsplit('/').next().is_some_and(|name| named.contains(name));
    let mut orphans: Vec<String> = listed.into_iter().map(|entry| entry.path).filter(is_orphan).collect();
    if let Some(cutoff) = cutoff {
        orphans = long_unused(lake, source, orphans, cutoff)?;
    }
    lake.tables.delete(&orphans).map(|()| orphans.len())
}

/// Those of `orphans` that were already found unused before `cutoff`. The others are noted for a later call.
///
/// A part's own age says nothing here: an old one may have been in use until a moment ago.
fn long_unused(lake: &Lake, source: &str, orphans: Vec<String>, cutoff: Time) -> Result<Vec<String>> {
    let partition = format!("unused/{source}");
    let parse = |item: Item| Record::<Time>::parse(&item).map(|since| (item.key, since.value));
    let mut noted =
        lake.ledger.scan(&partition, Scan::default())?.into_iter().map(parse).collect::<Result<BTreeMap<_, _>>>()?;
    let (mut due, mut notes) = (Vec::new(), Vec::new());
    for path in orphans {
        match noted.remove(&path) {
            Some(since) => due.extend((since < cutoff).then_some(path)),
            None => notes.push(vec![Write::json(&partition, path, Expect::Anything, &now())?]),
        }
    }
    // What is left has been removed, or is in use after all.
    notes.extend(noted.into_keys().map(|path| vec![Write::delete(&partition, path)]));
    lake.ledger.write(&notes).map(|_| due)
}
