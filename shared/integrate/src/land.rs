//! Turns contenders into a table's next files. Most are adopted or kept, with their dead rows masked. Those that are
//! mostly dead, too narrow for the table's types, or small and many, are written again.

use std::collections::HashMap;

use arrow::datatypes::SchemaRef;
use landfall_domain::{Result, lineage};
use landfall_table::{DataFile, Rows, Snapshot, TableWriter};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::contender::{Contender, Reader, Role, select};
use crate::merge::Merge;

const SMALL_BYTES: u64 = 1 << 20;
/// Small files are merged when there are more than the first number, until there are no more than the second.
const SMALL_FILES: (usize, usize) = (10, 5);
/// How much one thread writes again into one run of files.
pub const GROUP_BYTES: u64 = 8 << 20;

/// What a table holds, or would if it were committed now.
#[derive(Serialize, Deserialize)]
pub struct Landed {
    /// `None` once it has been saved, when it is the one that the merge is giving the table.
    #[serde(skip)]
    pub schema: Option<SchemaRef>,
    pub files: Vec<DataFile>,
    pub tombstones: Vec<DataFile>,
}

impl From<&Snapshot> for Landed {
    fn from(Snapshot { schema, files, tombstones, .. }: &Snapshot) -> Self {
        Self { schema: Some(schema.clone()), files: files.clone(), tombstones: tombstones.clone() }
    }
}

pub struct Landing<'a> {
    pub merge: &'a Merge<'a>,
    pub reader: Reader<'a>,
    pub schema: SchemaRef,
    pub revision: &'a [String],
}

impl Landing<'_> {
    /// `written` are files that are already in the table's folder.
    pub fn land(self, base: Option<&Landed>, contenders: Vec<Contender>, written: Vec<DataFile>) -> Result<Landed> {
        let (source, table) = (self.merge.source, self.reader.table);
        let (tombstones, mut rows): (Vec<_>, Vec<_>) =
            contenders.into_iter().partition(|contender| contender.role == Role::Tombstones);
        let ranked = select(
            &self.merge.schema,
            source.key.iter().chain(self.revision).map(String::as_str).chain([lineage::BATCH_ID]),
        );
        let mut buried = table.tombstone_writer(&ranked, &source.key);
        for contender in rows.iter_mut().filter(|contender| !contender.deletes.is_empty()) {
            let deletes = std::mem::take(&mut contender.deletes) - self.reader.dead(contender)?;
            self.reader
                .read(contender, &ranked, &Rows::Only(deletes.clone()))?
                .try_for_each(|batch| buried.push(&batch?))?;
            self.reader.kill(contender, &deletes)?;
        }
        let tombstones =
            self.settle(None, tombstones, &ranked, true, || table.tombstone_writer(&ranked, &source.key))?;
        let key = if source.is_keyed() { &source.key[..] } else { &[] };
        let files =
            self.settle(base, rows, &self.schema, source.deletion_vectors, || table.writer(&self.schema, key))?;
        Ok(Landed {
            files: [files, written].concat(),
            tombstones: [tombstones, buried.finish()?].concat(),
            schema: Some(self.schema),
        })
    }

    fn settle(
        &self,
        base: Option<&Landed>,
        mut contenders: Vec<Contender>,
        schema: &SchemaRef,
        may_mask: bool,
        writer: impl Fn() -> TableWriter + Sync,
    ) -> Result<Vec<DataFile>> {
        contenders.retain(|contender| contender.live_rows() > 0);
        let can_stay = |contender: &Contender| {
            let (live, all) = (contender.live_rows(), contender.file.rows());
            contender.fits && (live == all || (may_mask && live >= all / 2))
        };
        let (mut kept, mut rewritten): (Vec<_>, Vec<_>) = contenders.into_iter().partition(can_stay);
        rewritten.extend(take_small(&mut kept));
        rewritten.sort_by(|a, b| a.file.path.cmp(&b.file.path));
        let rewrite = |group: Vec<Contender>| {
            let mut writer = writer();
            for contender in &group {
                let live = Rows::Except(self.reader.dead(contender)?);
                self.reader.read(contender, schema, &live)?.try_for_each(|batch| writer.push(&batch?))?;
            }
            writer.finish()
        };
        let groups = groups(rewritten, GROUP_BYTES, |contender| contender.file.size).into_par_iter().with_max_len(1);
        Ok([groups.map(rewrite).collect::<Result<Vec<_>>>()?.concat(), self.keep(base, kept)?].concat())
    }

    fn keep(&self, base: Option<&Landed>, kept: Vec<Contender>) -> Result<Vec<DataFile>> {
        let table = self.reader.table;
        // A table that starts afresh may hold an incoming part already. A table that goes on may hold other rows of it.
        let goes_on = kept.iter().any(|contender| contender.role == Role::Current);
        let held = base.iter().filter(|_| !goes_on).flat_map(|base| &base.files);
        let adopted: HashMap<&str, &DataFile> = held.filter_map(|file| Some((file.origin()?, file))).collect();
        let place = |Contender { role, file, dead, .. }: Contender| match file
            .origin()
            .and_then(|origin| adopted.get(origin))
        {
            Some(&held) => Ok((held.clone(), if dead == Some(table.dead_rows(held)?) { None } else { dead })),
            None if role == Role::Incoming => table.adopt(&file).map(|()| (file, dead)),
            None => Ok((file, dead)),
        };
        let (mut files, mut changed) = (Vec::new(), Vec::new());
        for (file, dead) in kept.into_par_iter().map(place).collect::<Result<Vec<_>>>()? {
            match dead {
                Some(dead) => changed.push((file, dead)),
                None => files.push(file),
            }
        }
        files.extend(table.mask(changed)?);
        Ok(files)
    }
}

/// Takes the small files that are due to be merged. A file is merged only with others that are together about its
/// size or more, so each row is written again only a few times.
fn take_small(kept: &mut Vec<Contender>) -> Vec<Contender> {
    let mut small: Vec<Contender> = kept.extract_if(.., |contender| contender.file.size < SMALL_BYTES).collect();
    small.sort_by_key(Contender::live_rows);
    let (mut taken, mut rows) = (0, 0);
    while let Some(next) = small.get(taken).filter(|_| small.len() > SMALL_FILES.0) {
        if small.len() - taken < SMALL_FILES.1 && u64::from(next.live_rows()) > rows {
            break;
        }
        (taken, rows) = (taken + 1, rows + u64::from(next.live_rows()));
    }
    kept.extend(small.split_off(taken));
    small
}

/// Splits files into runs that are no larger than `most`, unless they are one file.
pub fn groups<T>(files: Vec<T>, most: u64, size: impl Fn(&T) -> u64) -> Vec<Vec<T>> {
    let (mut groups, mut taken) = (Vec::<Vec<T>>::new(), 0);
    for file in files {
        taken += size(&file);
        match groups.last_mut().filter(|_| taken <= most) {
            Some(last) => last.push(file),
            None => {
                taken = size(&file);
                groups.push(vec![file]);
            }
        }
    }
    groups
}
