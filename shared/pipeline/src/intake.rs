//! Takes in a local landing folder. Ingest and stage run side by side, so that neither waits for the disk or the hash.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use landfall_domain::{Context, Progress, Project, Receipt, Result};
use landfall_ingest::{FolderScan, Settle, scan_folder};
use landfall_stage::{Early, stage_early};
use landfall_store::Lake;
use rayon::prelude::*;

#[derive(Debug, Default)]
pub struct Intake {
    pub scan: FolderScan,
    /// The sources that have nothing left to stage.
    pub staged: Vec<String>,
    /// The sources in whose folders parts that no record names may be left.
    pub left_parts: Vec<String>,
}

/// Ingests what is new, and stages what it can meanwhile. The caller holds the lake's lock, and loads afterwards.
pub fn take_in(
    lake: &Lake,
    project: &Project,
    landing: &Path,
    settle: Settle,
    progress: &dyn Progress,
) -> Result<Intake> {
    let arrivals = scan_folder(lake, project, landing, settle)?;
    let (expected, originals) = arrivals.expected();
    if expected.is_empty() {
        return arrivals.take(progress).map(|scan| Intake { scan, ..Intake::default() });
    }
    let (originals, received) = (Arc::new(originals), OnceLock::<HashMap<String, Receipt>>::new());
    let ingest = || {
        // Stage waits for this, so it must be set even by a panic.
        let scan = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| arrivals.take(&())));
        let receipts = scan.iter().flatten().flat_map(|scan| &scan.received);
        received.get_or_init(|| receipts.map(|receipt| (receipt.raw.clone(), receipt.clone())).collect());
        scan.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    };
    let confirm =
        |expected: &Receipt| received.wait().get(&expected.raw).filter(|copy| originals.agree_with(copy)).cloned();
    let early = Early { expected: &expected, files: originals.clone(), confirm: &confirm };
    let stage = || {
        let sources = Vec::from_iter(project.settings.sources.values()).into_par_iter().with_max_len(1);
        sources.map(|source| (&source.name, stage_early(lake, project, source, &early, progress))).collect::<Vec<_>>()
    };
    let (scan, outcomes) = match rayon::current_num_threads() {
        1 => (ingest(), stage()),
        // Ingest has threads of its own, since they mostly wait, and stage's may be waiting for them.
        threads => {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().context("starting threads")?;
            let mut scan = Ok(FolderScan::default());
            let outcomes = pool.in_place_scope(|scope| {
                scope.spawn(|_| scan = ingest());
                stage()
            });
            (scan, outcomes)
        }
    };
    let mut intake = Intake { scan: scan?, ..Intake::default() };
    for (source, outcome) in outcomes {
        let count = || intake.scan.received.iter().filter(|receipt| receipt.source == *source).count();
        match outcome {
            Ok(Some(staged)) if staged == count() => intake.staged.push(source.clone()),
            Ok(_) => {}
            // It may only be that a file changed. Any other error comes again when the batch is staged from raw.
            Err(_) => intake.left_parts.push(source.clone()),
        }
    }
    Ok(intake)
}
