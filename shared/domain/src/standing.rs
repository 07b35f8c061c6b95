//! Which batches count. It follows from the batches alone, so the order of processing cannot matter.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::settings::{Source, Strategy};
use crate::{Batch, Receipt, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// Its rows compete for the current table.
    Counted,
    /// A newer version of the file, or a newer snapshot, has taken its place.
    Replaced,
    /// Another batch holds the same bytes, or the same bytes and more.
    Duplicate,
    Rejected,
    Retracted,
}

/// The standing of each of `batches`, which must include every version of each name among them and, where
/// [`Source::drops_identical_files`], every batch with the same bytes as one whose standing is wanted.
///
/// `is_prefix` says whether the first batch's bytes are the start of the second's, which is longer.
pub fn standings(
    source: &Source,
    batches: &[&Batch],
    mut is_prefix: impl FnMut(&Receipt, &Receipt) -> Result<bool>,
) -> Result<Vec<Standing>> {
    let mut order: Vec<usize> = (0..batches.len()).collect();
    order.sort_by_cached_key(|&n| batches[n].receipt.arrival());
    let mut standings = vec![Standing::Counted; batches.len()];
    let mut newest: BTreeMap<&str, usize> = BTreeMap::new();
    let mut last_landed = BTreeMap::new();
    for &n in &order {
        let (batch, receipt) = (batches[n], &batches[n].receipt);
        // Touching a file is not a way to bring back what was retracted, nor a second rejection.
        let touched = last_landed.insert(&receipt.file, receipt.sha256) == Some(receipt.sha256);
        if batch.is_retracted() {
            standings[n] = Standing::Retracted;
        } else if touched {
            standings[n] = Standing::Duplicate;
        } else if batch.rejection().is_some() {
            standings[n] = Standing::Rejected;
        } else if let Some(&previous) = newest.get(receipt.file.as_str()) {
            let earlier = &batches[previous].receipt;
            if earlier.sha256 == receipt.sha256 {
                standings[n] = Standing::Duplicate;
                continue;
            }
            if source.strategy == Strategy::None {
                standings[previous] = Standing::Replaced;
            } else if earlier.bytes < receipt.bytes && is_prefix(earlier, receipt)? {
                standings[previous] = Standing::Duplicate;
            }
            newest.insert(&receipt.file, n);
        } else {
            newest.insert(&receipt.file, n);
        }
    }
    if source.drops_identical_files() {
        let mut seen = HashSet::new();
        for &n in &order {
            let receipt = &batches[n].receipt;
            if standings[n] == Standing::Counted && !seen.insert((receipt.sha256, source.path.captures(&receipt.file)))
            {
                standings[n] = Standing::Duplicate;
            }
        }
    }
    Ok(standings)
}
