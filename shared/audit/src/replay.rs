//! `replay`: makes a lake forget what it derived, so that the next load reads all of raw again.
//!
//! Nothing changes until all of raw has been checked, and each table that can be read stays until its successor is whole.

use std::collections::BTreeMap;

use landfall_domain::schema::Schema;
use landfall_domain::{Batch, ErrorKind, Progress, Project, Receipt, Result};
use landfall_ingest::apply_retraction;
use landfall_store::{Expect, Lake, Record, source_write};
use landfall_table::Table;

use crate::evidence::Evidence;

/// The folders that hold Delta tables.
const SCHEMAS: [&str; 5] = ["integration", "history", "staging", "intermediate", "marts"];

/// Checks raw, brings the ledger in line with it, and starts a new epoch for every source. Returns the number of
/// batches. The caller then loads and presents.
pub fn prepare_replay(lake: &Lake, project: &Project, progress: &dyn Progress) -> Result<usize> {
    let evidence = Evidence::read(lake, false, progress)?.intact()?;
    let mut by_source: BTreeMap<&str, Vec<&Receipt>> = BTreeMap::new();
    evidence.receipts.values().for_each(|receipt| by_source.entry(&receipt.source).or_default().push(receipt));
    by_source.values().flat_map(|receipts| receipts.chunks(5_000)).try_for_each(|receipts| record(lake, receipts))?;
    evidence.retractions.iter().try_for_each(|retraction| apply_retraction(lake, retraction))?;
    for source in project.settings.sources.keys() {
        while let Some(mut state) = lake.source_state(source)? {
            state.restart(Schema::default());
            if lake.write(vec![source_write(source, &state)?])? {
                break;
            }
        }
    }
    SCHEMAS.into_iter().try_for_each(|schema| clear_broken_tables(lake, schema))?;
    Ok(evidence.receipts.len())
}

/// Records one source's batches, in place of any record that does not agree with its receipt.
fn record(lake: &Lake, receipts: &[&Receipt]) -> Result<()> {
    let fresh = receipts.iter().map(|receipt| Lake::receipt_writes(receipt)).collect::<Result<Vec<_>>>()?;
    let keys: Vec<&str> = receipts.iter().map(|receipt| receipt.batch_id.as_str()).collect();
    let (held, mut units) = (lake.ledger.get(&fresh[0][0].partition, &keys)?, Vec::new());
    for ((mut unit, held), receipt) in fresh.into_iter().zip(held).zip(receipts) {
        if let Some(held) = held {
            if Record::<Batch>::parse(&held).is_ok_and(|batch| batch.receipt == **receipt) {
                continue;
            }
            unit[0].expect = Expect::Version(held.version);
        }
        units.push(unit);
    }
    lake.ledger.write(&units).map(drop)
}

/// Deletes each log that cannot be read to its end, since nothing can be committed on top of it.
fn clear_broken_tables(lake: &Lake, schema: &str) -> Result<()> {
    let mut logs: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for entry in lake.tables.list(schema)? {
        if let Some((folder, _)) = entry.path.split_once("/_delta_log/") {
            logs.entry(folder.to_owned()).or_default().push(entry.path);
        }
    }
    for (folder, files) in logs {
        let version = |path: &String| path.rsplit('/').next()?.strip_suffix(".json")?.parse::<u64>().ok();
        match Table::new(&lake.tables, folder).latest() {
            Ok(Some(latest)) if Some(latest.version) >= files.iter().filter_map(version).max() => {}
            Err(error) if error.kind == ErrorKind::Transient => return Err(error),
            _ => lake.tables.delete(&files)?,
        }
    }
    Ok(())
}
