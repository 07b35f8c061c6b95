//! Finds one key's rows without reading whole parts: statistics, then the key index, then the values.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, make_comparator};
use arrow::compute::{CastOptions, SortOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Int64Type, SchemaRef};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use landfall_domain::settings::Source;
use landfall_domain::{Batch, Context, Result, Slice, Staging, lineage};
use landfall_store::{Lake, paths};
use landfall_table::{DataFile, Part, RoaringBitmap, Rows, Table, bounds, key_hashes, quarantine_schema};
use rayon::prelude::*;

/// One row of the key.
#[derive(Debug, Clone)]
pub struct Sighting {
    pub batch_id: String,
    pub line: i64,
    /// Each data column and its value. `None` is NULL.
    pub values: Vec<(String, Option<String>)>,
    pub is_delete: bool,
    /// Bytes that compare as the revision does.
    pub(crate) revision: Vec<u8>,
    /// The row's number in its part, which orders records that share a line.
    pub(crate) row: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quarantined {
    pub file: String,
    pub line: i64,
    pub reason: String,
    pub record: String,
}

pub struct Search<'a> {
    lake: &'a Lake,
    source: &'a Source,
    schema: SchemaRef,
    /// One row, with the key's columns.
    key: RecordBatch,
    hash: u32,
}

/// Each part that these batches name, with its size and their rows in it.
fn parts<'b>(batches: &[&'b Batch], pick: fn(&Staging) -> &[Slice]) -> BTreeMap<&'b str, (u64, RoaringBitmap)> {
    let mut parts = BTreeMap::new();
    for slice in batches.iter().flat_map(|batch| &batch.staging).flat_map(pick) {
        let (_, rows) = parts.entry(slice.part.as_str()).or_insert((slice.bytes, RoaringBitmap::new()));
        rows.insert_range(slice.start..slice.start + slice.rows);
    }
    parts
}

/// The value in a column's type, if it is exactly one of that type's. Empty text is NULL.
fn typed(text: &str, kind: &DataType) -> Option<ArrayRef> {
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction.trim_end_matches('0'));
    let would_be_cut = match kind {
        DataType::Decimal128(_, scale) => fraction.len() > *scale as usize,
        DataType::Date32 => text.len() > "2026-03-02".len(),
        _ => false,
    };
    if text.is_empty() {
        return Some(arrow::array::new_null_array(kind, 1));
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(&StringArray::from(vec![text]), kind, &strict).ok().filter(|_| !would_be_cut)
}

impl<'a> Search<'a> {
    /// `None` if no row of this schema can have the key.
    pub fn new(lake: &'a Lake, source: &'a Source, schema: SchemaRef, key: &[String]) -> Result<Option<Self>> {
        let column = |(name, text): (&'a String, &String)| {
            Some((name, typed(text, schema.field_with_name(name).ok()?.data_type())?, true))
        };
        let Some(columns) = source.key.iter().zip(key).map(column).collect::<Option<Vec<_>>>() else { return Ok(None) };
        let key = RecordBatch::try_from_iter_with_nullable(columns).context("reading the key")?;
        Ok(Some(Self { lake, source, schema, hash: key_hashes(&key, &source.key)?[0], key }))
    }

    /// The key's staged rows in these batches.
    pub fn staged(&self, batches: &[&Batch]) -> Result<Vec<Sighting>> {
        let look = |(name, (bytes, rows)): (&str, (u64, RoaringBitmap))| {
            let part = Part::open(&self.lake.tables, format!("{}/{name}", paths::staged(&self.source.name)), bytes)?;
            if self.may_hold(&part.describe()?)? { self.in_part(&part, rows) } else { Ok(Vec::new()) }
        };
        Ok(parts(batches, |staging| &staging.staged).into_par_iter().map(look).collect::<Result<Vec<_>>>()?.concat())
    }

    /// The key's rows in these files of a table.
    pub fn held(&self, table: &Table, files: &[DataFile]) -> Result<Vec<Sighting>> {
        let look = |file: &DataFile| {
            if !self.may_hold(file)? {
                return Ok(Vec::new());
            }
            let mut live = RoaringBitmap::new();
            live.insert_range(0..file.rows());
            self.in_part(&table.open(file)?, live - table.dead_rows(file)?)
        };
        Ok(files.par_iter().map(look).collect::<Result<Vec<_>>>()?.concat())
    }

    fn may_hold(&self, file: &DataFile) -> Result<bool> {
        let columns = self.key.schema_ref().fields().iter().zip(self.key.columns());
        for (field, value) in columns.filter(|(_, value)| value.logical_null_count() == 0) {
            let known = bounds([file], field)?;
            if known.min.is_valid(0) && known.max.is_valid(0) {
                let against = |end: &ArrayRef| {
                    Ok(make_comparator(value, end, SortOptions::default()).context(field.name())?(0, 0))
                };
                if against(&known.min)?.is_lt() || against(&known.max)?.is_gt() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn in_part(&self, part: &Part, mut rows: RoaringBitmap) -> Result<Vec<Sighting>> {
        let mut deletes = RoaringBitmap::new();
        if self.source.is_keyed() {
            let index = part.key_index()?;
            rows &= index
                .hashes()
                .zip(0..)
                .filter(|(hash, _)| *hash == self.hash)
                .map(|(_, row)| row)
                .collect::<RoaringBitmap>();
            deletes = index.deletes;
        }
        let rows = self.with_key(part, rows)?;
        let (mut found, mut numbers) = (Vec::new(), rows.iter());
        if !rows.is_empty() {
            for batch in part.read(&self.schema, &Rows::Only(rows.clone()))? {
                found.extend(self.describe(&batch?, &mut numbers, &deletes).context("reading the key's rows")?);
            }
        }
        Ok(found)
    }

    /// Those of `rows` whose values are the key.
    fn with_key(&self, part: &Part, rows: RoaringBitmap) -> Result<RoaringBitmap> {
        let (mut same, mut numbers) = (RoaringBitmap::new(), rows.iter());
        if rows.is_empty() {
            return Ok(same);
        }
        let converter = converter(self.key.columns()).context("comparing keys")?;
        let wanted = converter.convert_columns(self.key.columns()).context("comparing keys")?;
        for batch in part.read(self.key.schema_ref(), &Rows::Only(rows.clone()))? {
            let keys = converter.convert_columns(batch?.columns()).context("comparing keys")?;
            same.extend(keys.iter().zip(&mut numbers).filter(|(key, _)| *key == wanted.row(0)).map(|(_, row)| row));
        }
        Ok(same)
    }

    fn describe(
        &self,
        batch: &RecordBatch,
        numbers: impl Iterator<Item = u32>,
        deletes: &RoaringBitmap,
    ) -> arrow::error::Result<Vec<Sighting>> {
        let revision: Vec<ArrayRef> =
            self.source.revision.iter().filter_map(|name| batch.column_by_name(name).cloned()).collect();
        let revisions = (!revision.is_empty()).then(|| converter(&revision)?.convert_columns(&revision)).transpose()?;
        let is_data = |(field, _): &(&Arc<Field>, &ArrayRef)| !lineage::ALL.contains(&field.name().as_str());
        let (options, mut columns) = (FormatOptions::default(), Vec::new());
        for (field, column) in self.schema.fields().iter().zip(batch.columns()).filter(is_data) {
            columns.push((field.name(), column.logical_nulls(), ArrayFormatter::try_new(column, &options)?));
        }
        let (ids, lines) =
            (batch[lineage::BATCH_ID].as_string::<i32>(), batch[lineage::LINE].as_primitive::<Int64Type>());
        let sighting = |(at, row): (usize, u32)| Sighting {
            batch_id: ids.value(at).to_owned(),
            line: lines.value(at),
            values: columns
                .iter()
                .map(|(name, nulls, texts)| {
                    let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at));
                    ((*name).clone(), is_valid.then(|| texts.value(at).to_string()))
                })
                .collect(),
            is_delete: deletes.contains(row),
            revision: revisions.as_ref().map_or(Vec::new(), |revisions| revisions.row(at).data().to_vec()),
            row,
        };
        Ok((0..batch.num_rows()).zip(numbers).map(sighting).collect())
    }
}

fn converter(columns: &[ArrayRef]) -> arrow::error::Result<RowConverter> {
    RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())
}

/// The quarantined records that mention every part of the key. They were never typed, so only their text can tell.
pub fn quarantined(lake: &Lake, source: &Source, batches: &[&Batch], key: &[String]) -> Result<Vec<Quarantined>> {
    let in_path = |name: &String| source.is_from_path(name);
    let wanted: HashMap<&String, &String> = source.key.iter().zip(key).filter(|(_, text)| !text.is_empty()).collect();
    let look = |(name, (bytes, rows)): (&str, (u64, RoaringBitmap))| {
        let part = Part::open(&lake.tables, format!("{}/{name}", paths::quarantine(&source.name)), bytes)?;
        let mut found = Vec::new();
        for batch in part.read(&quarantine_schema(), &Rows::Only(rows))? {
            let batch = batch?;
            let [files, reasons, records] =
                [lineage::FILE, "_reason", "_record"].map(|name| batch[name].as_string::<i32>());
            let has_key = |at: &usize| {
                wanted.iter().all(|(name, text)| {
                    if in_path(name) { files.value(*at).contains(*text) } else { mentions(records.value(*at), text) }
                })
            };
            found.extend((0..batch.num_rows()).filter(has_key).map(|at| Quarantined {
                file: files.value(at).to_owned(),
                line: batch[lineage::LINE].as_primitive::<Int64Type>().value(at),
                reason: reasons.value(at).to_owned(),
                record: records.value(at).to_owned(),
            }));
        }
        Ok(found)
    };
    let mut found =
        parts(batches, |staging| &staging.quarantined).into_par_iter().map(look).collect::<Result<Vec<_>>>()?.concat();
    found.sort();
    Ok(found)
}

/// Whether `value` stands in `record` on its own, and not inside a longer word, number or date.
fn mentions(record: &str, value: &str) -> bool {
    let goes_on = |c: char| c.is_alphanumeric() || "_.-/".contains(c);
    record
        .match_indices(value)
        .any(|(at, _)| !record[..at].ends_with(goes_on) && !record[at + value.len()..].starts_with(goes_on))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_never_rounded_into_another() {
        assert!(typed("1.50", &DataType::Decimal128(18, 1)).is_some());
        assert!(typed("1.55", &DataType::Decimal128(18, 1)).is_none());
        assert!(typed("1.5", &DataType::Int64).is_none());
        assert!(typed("2026-03-02T10:00:00", &DataType::Date32).is_none());
    }

    #[test]
    fn a_record_mentions_only_whole_values() {
        assert!(mentions("12,7,ten", "7") && mentions(r#"{"id":7}"#, "7"));
        assert!(!mentions("17,7.5,2026-7-1", "7"));
    }
}
