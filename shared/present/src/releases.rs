//! Releases in the ledger. Each takes the number after the last, or is refused, so an older one never follows a newer.

use std::collections::BTreeMap;

use landfall_domain::release::{Hold, InputVersion, Release, ReleaseId};
use landfall_domain::{Error, Project, Result};
use landfall_store::{Expect, Lake, Scan, Write, paths};

const RELEASES: &str = "release";
const HOLD: &str = "hold";
const LATEST: &str = "latest";
/// A little under what DynamoDB takes in one item.
const RECORD_BYTES: usize = 390_000;

fn key(id: ReleaseId) -> String {
    format!("{id:020}")
}

/// The newest first.
pub fn releases(lake: &Lake, limit: Option<usize>) -> Result<Vec<Release>> {
    let records = lake.records(RELEASES, Scan { descending: true, limit, ..Scan::default() })?;
    Ok(records.into_iter().map(|record| record.value).collect())
}

pub fn last_release(lake: &Lake) -> Result<Option<Release>> {
    Ok(releases(lake, Some(1))?.pop())
}

pub(crate) fn release(lake: &Lake, id: ReleaseId) -> Result<Option<Release>> {
    Ok(lake.record(RELEASES, &key(id))?.map(|record| record.value))
}

/// False if another release has taken the number.
pub(crate) fn record(lake: &Lake, release: &Release) -> Result<bool> {
    let write = |release: &Release| Write::json(RELEASES, key(release.id), Expect::Absent, release);
    let fits = |write: &Write| write.body.as_ref().is_some_and(|body| body.len() <= RECORD_BYTES);
    let mut record = write(release)?;
    if !fits(&record) {
        // Tests that are not listed just run again.
        record = write(&Release { tests: Vec::new(), ..release.clone() })?;
    }
    if !fits(&record) {
        return Err(Error::settings(format!(
            "{} models are more than one release can record. Split the project",
            release.models.len()
        )));
    }
    lake.write(vec![record, Write::delete(HOLD, LATEST)])
}

/// Why the latest attempt published nothing, unless one has succeeded since.
pub fn held_back(lake: &Lake) -> Result<Option<Hold>> {
    let Some(hold) = lake.record::<Hold>(HOLD, LATEST)? else { return Ok(None) };
    Ok((hold.after == last_release(lake)?.map(|release| release.id)).then_some(hold.value))
}

pub(crate) fn record_hold(lake: &Lake, hold: &Hold) -> Result<()> {
    lake.write(vec![Write::json(HOLD, LATEST, Expect::Anything, hold)?]).map(drop)
}

pub(crate) fn clear_hold(lake: &Lake) -> Result<()> {
    if lake.record::<Hold>(HOLD, LATEST)?.is_some() {
        lake.write(vec![Write::delete(HOLD, LATEST)])?;
    }
    Ok(())
}

/// For each table's folder, the oldest version that is still needed: a model's by the releases that `rollback` can
/// reach, and a source's by the last release, from which marts are brought up to date.
pub fn retained_versions(lake: &Lake, project: &Project) -> Result<BTreeMap<String, u64>> {
    let releases = releases(lake, Some(project.settings.keep_releases.max(1) as usize))?;
    let models = releases.iter().flat_map(|release| &release.models);
    let inputs = releases.iter().take(1).flat_map(|release| &release.inputs).filter_map(|(name, input)| match input {
        InputVersion::Table(table) => Some((name.replacen('.', "/", 1), table.version)),
        InputVersion::Hash(_) => None,
    });
    let mut oldest = BTreeMap::new();
    for (folder, version) in
        models.map(|(name, model)| (paths::model(&model.schema, name), model.table.version)).chain(inputs)
    {
        oldest.entry(folder).and_modify(|kept: &mut u64| *kept = version.min(*kept)).or_insert(version);
    }
    Ok(oldest)
}
