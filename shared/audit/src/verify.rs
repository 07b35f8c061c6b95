//! `verify`: raw against its hashes, the ledger against raw, and the stored rows against the ledger. It only reads.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Int32Type, Schema};
use landfall_domain::{Batch, Context, Counts, Error, Progress, Project, Receipt, Result, Slice, Staging, lineage};
use landfall_present::last_release;
use landfall_store::{Lake, Merged, Record, paths};
use landfall_table::{Part, Rows, Snapshot, Table};
use rayon::prelude::*;

use crate::evidence::{Evidence, check_copies, sort_out};

#[derive(Debug, Default)]
pub struct Verified {
    pub batches: u64,
    pub bytes: u64,
    pub rows: Counts,
    /// What is changed or missing in raw. Only a backup mends these.
    pub raw_faults: Vec<String>,
    /// What is wrong in the ledger and the tables. A replay mends these.
    pub derived_faults: Vec<String>,
    /// Files in raw that no receipt names. An interrupted copy leaves one, and it does no harm.
    pub strays: Vec<String>,
}

impl Verified {
    pub fn is_sound(&self) -> bool {
        self.raw_faults.is_empty() && self.derived_faults.is_empty()
    }
}

/// The sources that the settings or the ledger name.
pub(crate) fn all_sources(lake: &Lake, project: &Project) -> Result<BTreeSet<String>> {
    Ok(lake.source_names()?.into_iter().chain(project.settings.sources.keys().cloned()).collect())
}

pub fn verify(lake: &Lake, project: &Project, progress: &dyn Progress) -> Result<Verified> {
    // The ledger is read before raw, which is written before it, so files that land meanwhile raise no alarm.
    let (mut sources, mut faults) = (Vec::new(), Vec::new());
    for source in all_sources(lake, project)? {
        sources.extend(sort_out([lake.all_batches(&source)], &mut faults)?.pop().map(|batches| (source, batches)));
    }
    let (evidence, tables) = rayon::join(
        || Evidence::read(lake, true, progress),
        || {
            sources.iter().try_for_each(|(source, batches)| check_source(lake, source, batches, &mut faults))?;
            check_models(lake, &mut faults)
        },
    );
    let Evidence { mut receipts, faults: mut raw_faults, mut strays, .. } = tables.and(evidence)?;
    let (recorded, mut rows) = (sources.iter().flat_map(|(_, batches)| batches), Counts::default());
    recorded.clone().for_each(|batch| rows += batch.counts());
    let (mut batches, mut bytes) = (receipts.len() as u64, receipts.values().map(|receipt| receipt.bytes).sum());
    let mut unreceipted = Vec::new();
    for receipt in recorded.map(|batch| &batch.receipt) {
        match receipts.remove(&receipt.batch_id) {
            Some(kept) if kept == *receipt => {}
            Some(kept) => faults.push(format!("the ledger's record of {} differs from its receipt", name(&kept))),
            None => {
                raw_faults.push(format!("the receipt of {} is missing from raw", name(receipt)));
                (batches, bytes) = (batches + 1, bytes + receipt.bytes);
                strays.retain(|path| *path != receipt.raw);
                unreceipted.push(receipt);
            }
        }
    }
    check_copies(lake, unreceipted, &(), &mut raw_faults)?;
    for receipt in receipts.values() {
        let found =
            sort_out([lake.batches(&receipt.source, std::slice::from_ref(&receipt.batch_id))], &mut Vec::new())?;
        if found.iter().any(Vec::is_empty) {
            faults.push(format!("{} is in raw, and missing from the ledger", name(receipt)));
        }
    }
    Ok(Verified { batches, bytes, rows, raw_faults, derived_faults: faults, strays })
}

fn name(receipt: &Receipt) -> String {
    format!("{} (batch {})", receipt.file, receipt.batch_id)
}

fn check_models(lake: &Lake, faults: &mut Vec<String>) -> Result<()> {
    let models = sort_out([last_release(lake)], faults)?.into_iter().flatten().flat_map(|release| release.models);
    let checked = models.map(|(name, model)| {
        let is_recent = |latest: Option<&Snapshot>| latest.is_some_and(|latest| latest.version >= model.table.version);
        check_table(lake, paths::model(&model.schema, &name), is_recent)
    });
    sort_out(checked, faults).map(drop)
}

fn check_source(lake: &Lake, source: &str, batches: &[Record<Batch>], faults: &mut Vec<String>) -> Result<()> {
    let mut parts: BTreeMap<String, Vec<(&Receipt, &Slice)>> = BTreeMap::new();
    for batch in batches {
        let Some(Staging { counts, staged, quarantined, .. }) = &batch.staging else { continue };
        let stored = |slices: &[Slice]| slices.iter().map(|slice| u64::from(slice.rows)).sum::<u64>();
        if !counts.balance() || (stored(staged), stored(quarantined)) != (counts.staged, counts.quarantined) {
            faults.push(format!(
                "the rows of {} do not add up: {} read, {} staged ({} stored), {} quarantined ({} stored), {} skipped",
                name(&batch.receipt),
                counts.read,
                counts.staged,
                stored(staged),
                counts.quarantined,
                stored(quarantined),
                counts.skipped
            ));
        }
        for (folder, slices) in [(paths::staged(source), staged), (paths::quarantine(source), quarantined)] {
            for slice in slices {
                parts.entry(format!("{folder}/{}", slice.part)).or_default().push((&batch.receipt, slice));
            }
        }
    }
    let check = |(path, slices): (String, Vec<(&Receipt, &Slice)>)| {
        let others = if slices.len() > 1 { " and others" } else { "" };
        check_part(lake, path, &slices).context(format_args!("the stored rows of {}{others}", name(slices[0].0)))
    };
    sort_out(parts.into_par_iter().map(check).collect::<Vec<_>>(), faults)?;
    let merged = lake.merged(source)?.map(|merged| merged.merge);
    let has_merge = |latest: &Snapshot| latest.state::<Merged>().is_ok_and(|state| Some(state.merge) >= merged);
    let current = check_table(lake, paths::integration(source), |latest| latest.map_or(merged.is_none(), has_merge));
    sort_out([current, check_table(lake, paths::history(source), |_| true)], faults).map(drop)
}

/// Fails unless the part holds each batch's rows where the ledger says.
fn check_part(lake: &Lake, path: String, slices: &[(&Receipt, &Slice)]) -> Result<()> {
    let wrong = Error::failed(format!("{} holds other rows than the ledger says", lake.tables.location(&path)));
    let part = Part::open(&lake.tables, path, slices[0].1.bytes)?;
    if slices.iter().any(|(_, slice)| slice.start + slice.rows > part.rows()) {
        return Err(wrong);
    }
    // A part that one batch has to itself is known by its name and its footer.
    if slices[0].1.rows == part.rows() {
        return Ok(());
    }
    let column = Field::new_dictionary(lineage::BATCH_ID, DataType::Int32, DataType::Utf8, true);
    let mut missing: HashMap<&str, i64> = HashMap::new();
    for (receipt, slice) in slices {
        *missing.entry(receipt.batch_id.as_str()).or_default() += i64::from(slice.rows);
    }
    for batch in part.read(&Arc::new(Schema::new(vec![column])), &Rows::all())? {
        let batch = batch?;
        let ids = batch.column(0).as_dictionary::<Int32Type>();
        for run in ids.keys().values().chunk_by(PartialEq::eq) {
            let id = ids.values().as_string::<i32>().value(run[0] as usize);
            missing.get_mut(id).into_iter().for_each(|rows| *rows -= run.len() as i64);
        }
    }
    if missing.values().all(|rows| *rows == 0) { Ok(()) } else { Err(wrong) }
}

/// Fails unless every file of the table's newest version opens, and has the rows that the log says.
fn check_table(lake: &Lake, folder: String, is_recent: impl Fn(Option<&Snapshot>) -> bool) -> Result<()> {
    let table = Table::new(&lake.tables, folder);
    let latest = table.latest()?;
    if !is_recent(latest.as_ref()) {
        return Err(Error::failed(format!("the table {} is missing, or has lost commits", table.location())));
    }
    let Some(latest) = latest else { return Ok(()) };
    latest.files.par_iter().chain(&latest.tombstones).try_for_each(|file| {
        let live = u64::from(table.open(file)?.rows()).checked_sub(table.dead_rows(file)?.len());
        if live == Some(file.live_rows().into()) {
            return Ok(());
        }
        Err(Error::failed(format!("{}/{} holds other rows than the table's log says", table.location(), file.path)))
    })
}
