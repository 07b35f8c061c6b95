//! The `snapshot` strategy: each group's rows come from the newest snapshot that holds the group.

use std::collections::{BTreeSet, HashMap, HashSet};

use landfall_domain::{Batch, Error, Result, Slice};
use landfall_table::{RoaringBitmap, Rows};
use rayon::prelude::*;

use crate::contender::{Contender, Encoder, select};
use crate::merge::Merge;
use crate::plan::Plan;

/// What one batch holds.
#[derive(Default)]
struct Contents {
    revision: Vec<u8>,
    groups: HashSet<Vec<u8>>,
}

struct Groups<'a> {
    merge: &'a Merge<'a>,
    incoming: &'a [Contender],
    /// Each part's place among the incoming, by its file name.
    places: HashMap<&'a str, usize>,
    per: Encoder,
    revision: Encoder,
}

/// Takes the replaced rows out of `incoming`, and the batches with no rows left out of the plan.
pub fn keep_newest(merge: &Merge<'_>, plan: &mut Plan, incoming: &mut [Contender]) -> Result<()> {
    let (source, schema) = (merge.source, &merge.schema);
    let places = incoming
        .iter()
        .enumerate()
        .filter_map(|(at, part)| Some((part.file.origin()?.rsplit('/').next()?, at)))
        .collect();
    let groups = Groups {
        merge,
        incoming,
        places,
        per: Encoder::new(schema, &source.per)?,
        revision: Encoder::new(schema, &source.revision)?,
    };
    let contents = plan.added.par_iter().map(|batch| groups.contents(batch)).collect::<Result<Vec<_>>>()?;
    // The batches of each group's newest snapshot. They come in arrival order, so a later one wins a tie.
    let mut newest: HashMap<&[u8], Vec<usize>> = HashMap::new();
    for (at, own) in contents.iter().enumerate() {
        for group in &own.groups {
            let holders = newest.entry(group).or_default();
            match holders.first().map(|&holder| own.revision.cmp(&contents[holder].revision)) {
                Some(std::cmp::Ordering::Less) => continue,
                Some(std::cmp::Ordering::Equal) if !source.revision.is_empty() => {
                    holders.retain(|&holder| plan.added[holder].receipt.file != plan.added[at].receipt.file);
                }
                _ => holders.clear(),
            }
            holders.push(at);
        }
    }
    let lose = |(at, batch): (usize, &Batch)| {
        let lost: HashSet<&[u8]> =
            contents[at].groups.iter().map(Vec::as_slice).filter(|group| !newest[group].contains(&at)).collect();
        let is_replaced = lost.len() == contents[at].groups.len();
        let mut dead = Vec::new();
        for slice in slices(batch).iter().filter(|_| !lost.is_empty()) {
            let mut rows = RoaringBitmap::new();
            if is_replaced {
                rows.insert_range(slice.start..slice.start + slice.rows);
            } else {
                groups.each_row(slice, slice.rows, |row, group, _| rows.extend(lost.contains(group).then_some(row)))?;
            }
            dead.push((groups.place(slice)?, rows));
        }
        Ok((is_replaced.then(|| batch.id().clone()), dead))
    };
    let (replaced, dead): (Vec<_>, Vec<_>) =
        plan.added.par_iter().enumerate().map(lose).collect::<Result<Vec<_>>>()?.into_iter().unzip();
    for (place, rows) in dead.into_iter().flatten() {
        *incoming[place].dead.get_or_insert_default() |= rows;
    }
    plan.replace(&replaced.into_iter().flatten().collect::<BTreeSet<_>>());
    Ok(())
}

fn slices(batch: &Batch) -> &[Slice] {
    batch.staging.as_ref().map_or(&[], |staging| &staging.staged)
}

impl Groups<'_> {
    fn place(&self, slice: &Slice) -> Result<usize> {
        self.places
            .get(slice.part.as_str())
            .copied()
            .ok_or_else(|| Error::failed(format!("part {} was not opened", slice.part)))
    }

    fn contents(&self, batch: &Batch) -> Result<Contents> {
        let source = self.merge.source;
        // Where the group comes from the path, one row speaks for the file.
        let is_constant = source.per.iter().all(|name| source.is_from_path(name));
        let mut contents = Contents::default();
        for slice in slices(batch).iter().take(if is_constant { 1 } else { usize::MAX }) {
            self.each_row(slice, if is_constant { 1 } else { slice.rows }, |_, group, revision| {
                if !contents.groups.contains(group) {
                    contents.groups.insert(group.to_vec());
                    contents.revision = revision.to_vec();
                }
            })?;
        }
        Ok(contents)
    }

    /// Gives the number, group and revision of a slice's first `count` rows.
    fn each_row(&self, slice: &Slice, count: u32, mut each: impl FnMut(u32, &[u8], &[u8])) -> Result<()> {
        let (source, mut rows) = (self.merge.source, RoaringBitmap::new());
        rows.insert_range(slice.start..slice.start + count);
        let columns = select(&self.merge.schema, source.per.iter().chain(&source.revision).map(String::as_str));
        let mut numbers = slice.start..;
        for batch in
            self.incoming[self.place(slice)?].part(&self.merge.lake.tables)?.read(&columns, &Rows::Only(rows))?
        {
            let batch = batch?;
            let (groups, revisions) = (self.per.encode(&batch)?, self.revision.encode(&batch)?);
            (0..batch.num_rows()).zip(&mut numbers).for_each(|(at, row)| each(row, groups.row(at), revisions.row(at)));
        }
        Ok(())
    }
}
