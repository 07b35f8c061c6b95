//! Removes files that nothing needs any more. It never touches raw.
//!
//! Compaction and checkpoints need no step of their own: each merge and commit does what is due.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use chrono::TimeDelta;
use landfall_domain::{Project, Result, Time, now};
use landfall_integrate::is_merging;
use landfall_store::{Expect, Item, Lake, Record, Scan, Write, paths};
use landfall_table::Table;

/// How long a running step or an outside reader may go on using a file that has been replaced.
const GRACE: Duration = Duration::from_secs(6 * 3600);
const EVERY: TimeDelta = TimeDelta::hours(1);
const LAST: (&str, &str) = ("upkeep", "last");

/// Tidies the lake, unless that was done within the hour. If the deadline comes first it returns the last folder that
/// it finished, and a call with that as `after` goes on from there.
pub fn upkeep(lake: &Lake, project: &Project, after: Option<&str>, deadline: Option<Time>) -> Result<Option<String>> {
    let is_due = after.is_some() || claim(lake)?;
    if is_due { tidy(lake, project, now() - GRACE, after, deadline) } else { Ok(None) }
}

fn claim(lake: &Lake) -> Result<bool> {
    let last = lake.record::<Time>(LAST.0, LAST.1)?;
    if last.as_ref().is_some_and(|last| (now() - last.value).abs() < EVERY) {
        return Ok(false);
    }
    let claimed = lake.write(vec![Write::json(
        LAST.0,
        LAST.1,
        last.as_ref().map_or(Expect::Absent, |last| last.expect),
        &now(),
    )?])?;
    // A new lake has nothing old.
    Ok(claimed && last.is_some())
}

enum Chore<'a> {
    /// Of this source.
    Parts(&'a str),
    /// The oldest version that a release needs, and the source whose table it is.
    Table(Option<u64>, Option<&'a str>),
}

/// Removes what no retained release needs, and what was already unused at `cutoff`. It stops and goes on as [`upkeep`].
pub fn tidy(
    lake: &Lake,
    project: &Project,
    cutoff: Time,
    after: Option<&str>,
    deadline: Option<Time>,
) -> Result<Option<String>> {
    // First, in every call: a plan that outlived its pieces' parts would have them recorded.
    let abandoned = lake.tables.list(paths::WORK)?.into_iter().filter(|entry| entry.modified < cutoff);
    lake.tables.delete(&Vec::from_iter(abandoned.map(|entry| entry.path)))?;
    let (retained, sources) = (landfall_present::retained_versions(lake, project)?, lake.source_names()?);
    let mut chores = BTreeMap::new();
    chores.extend(retained.iter().map(|(folder, &from)| (folder.clone(), Chore::Table(Some(from), None))));
    for source in &sources {
        chores.insert(paths::staged(source), Chore::Parts(source));
        for folder in [paths::integration(source), paths::history(source)] {
            let chore = Chore::Table(retained.get(&folder).copied(), Some(source));
            chores.insert(folder, chore);
        }
    }
    for (folder, chore) in chores.into_iter().filter(|(folder, _)| Some(&folder[..]) > after) {
        match chore {
            Chore::Parts(source) | Chore::Table(_, Some(source)) if is_merging(lake, source, cutoff)? => {}
            Chore::Parts(source) => remove_orphan_parts(lake, source, Some(cutoff))?,
            Chore::Table(keep_from, _) => _ = Table::new(&lake.tables, folder.clone()).vacuum(keep_from, cutoff)?,
        }
        if deadline.is_some_and(|deadline| now() > deadline) {
            return Ok(Some(folder));
        }
    }
    Ok(None)
}

/// Removes the staged and quarantined parts that no batch names, and that none has named since `cutoff`.
/// There is no cutoff where the caller has the lake to itself.
pub(crate) fn remove_orphan_parts(lake: &Lake, source: &str, cutoff: Option<Time>) -> Result<()> {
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
    lake.tables.delete(&orphans)
}

/// Those of `orphans` that have been found unused for two graces in turn. The others are noted for a later call.
///
/// A part's own age says nothing here: an old one may have been in use until a moment ago. The first grace ends any
/// plan that the part is a piece of, and the second any worker that had just read that plan.
fn long_unused(lake: &Lake, source: &str, orphans: Vec<String>, cutoff: Time) -> Result<Vec<String>> {
    let partition = format!("unused/{source}");
    let parse = |item: Item| Record::<(Time, bool)>::parse(&item).map(|note| (item.key, note.value));
    let mut noted =
        lake.ledger.scan(&partition, Scan::default())?.into_iter().map(parse).collect::<Result<BTreeMap<_, _>>>()?;
    let (mut due, mut notes) = (Vec::new(), Vec::new());
    for path in orphans {
        match noted.remove(&path) {
            Some((since, _)) if since >= cutoff => {}
            Some((_, true)) => due.push(path),
            first => notes.push(vec![Write::json(&partition, path, Expect::Anything, &(now(), first.is_some()))?]),
        }
    }
    // What is left has been removed, or is in use after all.
    notes.extend(noted.into_keys().map(|path| vec![Write::delete(&partition, path)]));
    lake.ledger.write(&notes).map(|_| due)
}
