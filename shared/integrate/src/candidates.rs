//! Finds the rows that may share a key with another, from statistics and key hashes alone. It misses none.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use landfall_domain::settings::Source;
use landfall_domain::{Context, Result};
use landfall_table::{KeyIndex, RoaringBitmap, bounds};
use rayon::prelude::*;

use crate::contender::{Contender, Reader, Role, select};

/// Up to this many new rows' hashes stay in memory between the two passes.
const KEPT_ROWS: u64 = 8 << 20;

/// A Bloom filter that sets three bits in one word, so a look-up costs one memory access.
struct Filter(Vec<AtomicU64>);

impl Filter {
    /// Past the largest size it only finds more false candidates.
    fn new(bits: u64) -> Self {
        Self((0..(bits / 64).clamp(1 << 14, 1 << 24)).map(|_| AtomicU64::new(0)).collect())
    }

    #[inline]
    fn place(&self, hash: u32) -> (&AtomicU64, u64) {
        let mixed = u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bits = 1 << (mixed >> 58) | 1 << (mixed >> 52 & 63) | 1 << (mixed >> 46 & 63);
        (&self.0[((u64::from(hash) * self.0.len() as u64) >> 32) as usize], bits)
    }

    /// Returns whether the hash may have been there already.
    #[inline]
    fn insert(&self, hash: u32) -> bool {
        let (word, bits) = self.place(hash);
        word.fetch_or(bits, Relaxed) & bits == bits
    }

    #[inline]
    fn has(&self, hash: u32) -> bool {
        let (word, bits) = self.place(hash);
        word.load(Relaxed) & bits == bits
    }

    /// The rows whose hashes may be here.
    fn rows(&self, index: &KeyIndex) -> RoaringBitmap {
        index.rows_where(|hash| self.has(hash))
    }
}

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
    let (new_keys, contested) = (Filter::new(new_rows * 12), Filter::new(new_rows * 4));
    let take_in = |contender: &mut Contender| {
        let (index, dead) = (reader.key_index(contender)?, reader.dead(contender)?);
        let has_dead = !dead.is_empty();
        for (hash, _) in index.hashes().zip(0..).filter(|&(_, row)| !has_dead || !dead.contains(row)) {
            if new_keys.insert(hash) {
                contested.insert(hash);
            }
        }
        contender.deletes = &index.deletes - dead;
        Ok((new_rows <= KEPT_ROWS).then_some(index))
    };
    let kept = incoming.par_iter_mut().map(take_in).collect::<Result<Vec<_>>>()?;
    let probe = |(contender, overlaps): (&Contender, bool)| {
        let Some(index) = overlaps.then(|| reader.key_index(contender)).transpose()? else {
            return Ok(RoaringBitmap::new());
        };
        let mut rows = new_keys.rows(&index);
        if !rows.is_empty() {
            rows -= reader.dead(contender)?;
        }
        rows.iter().for_each(|row| _ = contested.insert(index.hash(row)));
        Ok(rows)
    };
    let mut found =
        held.par_iter().zip(overlapping(held, incoming, source, schema)?).map(probe).collect::<Result<Vec<_>>>()?;
    drop(new_keys);
    let pick = |(contender, index): (&Contender, Option<KeyIndex>)| {
        Ok(contested.rows(&index.map_or_else(|| reader.key_index(contender), Ok)?) - reader.dead(contender)?)
    };
    found.extend(incoming.par_iter().zip(kept).map(pick).collect::<Result<Vec<_>>>()?);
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
