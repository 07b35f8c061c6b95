//! Finds the rows that may share a key with another, from statistics and key hashes alone. It misses none.

use std::sync::{Mutex, PoisonError};

use arrow::array::{Array, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use landfall_domain::settings::Source;
use landfall_domain::{Context, Result};
use landfall_table::{RoaringBitmap, bounds};
use rayon::prelude::*;

use crate::contender::{Contender, Reader, Role, select};
use crate::filter::Filter;
use crate::land::groups;

/// This many new rows' hashes are in memory at once.
const KEPT_ROWS: u64 = 7 << 20;
/// Up to this many are also sorted, so that no file is opened for a row that only the filter lets through.
const SORTED_ROWS: u64 = 1 << 17;

/// Each contender's candidate rows, none of them dead. Also fills in the incoming parts' deletes.
pub fn find(
    reader: Reader<'_>,
    contenders: &mut [Contender],
    source: &Source,
    schema: &Schema,
) -> Result<Vec<RoaringBitmap>> {
    let (held, incoming) =
        contenders.split_at_mut(contenders.partition_point(|contender| contender.role != Role::Incoming));
    let new_rows: u64 = incoming.iter().map(|contender| u64::from(contender.live_rows())).sum();
    let (mut new_keys, mut contested) = (Filter::new(new_rows * 12), Filter::new(new_rows * 4));
    let mut kept = Vec::new();
    for group in groups(incoming.iter_mut().collect(), KEPT_ROWS, |contender| contender.file.rows().into()) {
        let take_in = |contender: &mut Contender| {
            let (index, dead) = (reader.key_index(contender)?, reader.dead(contender)?);
            contender.deletes = &index.deletes - &dead;
            Ok((index, dead))
        };
        kept.clear();
        kept = group.into_par_iter().map(take_in).collect::<Result<Vec<_>>>()?;
        new_keys.insert_rows(&kept).into_iter().for_each(|hash| contested.insert(hash));
    }
    let is_few =
        !held.is_empty() && incoming.iter().map(|part| u64::from(part.file.rows())).sum::<u64>() <= SORTED_ROWS;
    let mut sorted: Vec<u32> = kept.iter().filter(|_| is_few).flat_map(|(index, _)| index.hashes()).collect();
    sorted.sort_unstable();
    let contested = Mutex::new(contested);
    let probe = |(contender, overlaps): (&Contender, bool)| {
        let Some(index) = overlaps.then(|| reader.key_index(contender)).transpose()? else {
            return Ok(RoaringBitmap::new());
        };
        let mut rows = new_keys.rows(&index);
        if is_few {
            rows = rows.into_iter().filter(|&row| sorted.binary_search(&index.hash(row)).is_ok()).collect();
        }
        if !rows.is_empty() {
            rows -= reader.dead(contender)?;
        }
        let mut contested = contested.lock().unwrap_or_else(PoisonError::into_inner);
        rows.iter().for_each(|row| contested.insert(index.hash(row)));
        Ok(rows)
    };
    let mut found =
        held.par_iter().zip(overlapping(held, incoming, source, schema)?).map(probe).collect::<Result<Vec<_>>>()?;
    drop(new_keys);
    let contested = contested.into_inner().unwrap_or_else(PoisonError::into_inner);
    let read = |contender: &Contender| Ok(contested.rows(&reader.key_index(contender)?) - reader.dead(contender)?);
    found.extend(incoming[..incoming.len() - kept.len()].par_iter().map(read).collect::<Result<Vec<_>>>()?);
    found.par_extend(kept.into_par_iter().map(|(index, dead)| contested.rows(&index) - dead));
    Ok(found)
}

/// Whether each held file's range of keys meets that of the incoming parts, as far as statistics tell.
fn overlapping(held: &[Contender], incoming: &[Contender], source: &Source, schema: &Schema) -> Result<Vec<bool>> {
    let mut overlaps = vec![!incoming.is_empty(); held.len()];
    for name in source
        .key
        .iter()
        .filter(|name| !held.is_empty() && !incoming.is_empty() && !source.nullable_keys.contains(name))
    {
        let column = select(schema, [name.as_str()]);
        let of = |contenders: &[Contender]| bounds(contenders.iter().map(|contender| &contender.file), column.field(0));
        let (old, new) = (of(held)?, of(incoming)?);
        if new.min.null_count() + new.max.null_count() > 0 {
            continue;
        }
        let compare = |a: &dyn Array, b: &dyn Array| make_comparator(a, b, SortOptions::default()).context(name);
        let (mins, maxes) = (compare(&new.min, &new.min)?, compare(&new.max, &new.max)?);
        let lowest = (0..incoming.len()).min_by(|&a, &b| mins(a, b)).unwrap_or(0);
        let highest = (0..incoming.len()).max_by(|&a, &b| maxes(a, b)).unwrap_or(0);
        let (ends, starts) = (compare(&old.max, &new.min)?, compare(&old.min, &new.max)?);
        for (at, overlaps) in
            overlaps.iter_mut().enumerate().filter(|(at, _)| old.min.is_valid(*at) && old.max.is_valid(*at))
        {
            *overlaps &= ends(at, lowest).is_ge() && starts(at, highest).is_le();
        }
    }
    Ok(overlaps)
}
