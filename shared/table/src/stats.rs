//! A file's Delta statistics. Readers skip files by them, so a bound is left out unless every reader gets it right.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, StringArray, UInt64Array};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Field, Schema};
use chrono::{DateTime, Datelike, NaiveDate};
use landfall_domain::{Context, Result, lineage};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::DataFile;

/// Later columns of a wide table get no statistics, which keeps its log small.
const COLUMNS: usize = 64;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stats {
    num_records: i64,
    min_values: BTreeMap<String, Box<RawValue>>,
    max_values: BTreeMap<String, Box<RawValue>>,
    null_count: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tight_bounds: Option<bool>,
}

/// The statistics of a part, which has at most one row group.
pub(crate) fn of_part(footer: &ParquetMetaData, schema: &Schema) -> Result<String> {
    let mut stats = Stats { num_records: footer.file_metadata().num_rows(), ..Stats::default() };
    for (place, column) in footer.row_groups().iter().flat_map(|group| group.columns()).enumerate() {
        let ([name], Some(found)) = (column.column_path().parts(), column.statistics()) else { continue };
        let wanted = place < COLUMNS || name == lineage::BATCH_ID;
        let Some(field) = wanted.then(|| schema.field_with_name(name).ok()).flatten() else { continue };
        stats.null_count.extend(found.null_count_opt().map(|nulls| (name.clone(), nulls)));
        if let (Some(min), Some(max)) = (bound(found, field.data_type(), false), bound(found, field.data_type(), true))
        {
            stats.min_values.insert(name.clone(), RawValue::from_string(min).context(name)?);
            stats.max_values.insert(name.clone(), RawValue::from_string(max).context(name)?);
        }
    }
    serde_json::to_string(&stats).context("writing statistics")
}

/// One bound as JSON.
fn bound(found: &Statistics, kind: &DataType, upper: bool) -> Option<String> {
    let number = match found {
        Statistics::Int32(values) => i64::from(*if upper { values.max_opt() } else { values.min_opt() }?),
        Statistics::Int64(values) => *if upper { values.max_opt() } else { values.min_opt() }?,
        Statistics::ByteArray(_) if *kind == DataType::Utf8 => {
            let bytes = if upper { found.max_bytes_opt() } else { found.min_bytes_opt() }?;
            return serde_json::to_string(str::from_utf8(bytes).ok()?).ok();
        }
        _ => return None,
    };
    let four_digits = |year: i32| (1..=9999).contains(&year);
    match kind {
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 => Some(number.to_string()),
        // Some readers parse these as doubles.
        DataType::Decimal128(precision, scale) if number.unsigned_abs() < 10_u64.pow(15) => {
            Some(Decimal128Type::format_decimal(number.into(), *precision, *scale))
        }
        DataType::Date32 => {
            let day = NaiveDate::from_epoch_days(number as i32)?;
            four_digits(day.year()).then(|| format!("\"{day}\""))
        }
        // Delta keeps milliseconds, so round outwards.
        DataType::Timestamp(..) => {
            let millis = number.checked_add(if upper { 999 } else { 0 })?.div_euclid(1000);
            let instant = DateTime::from_timestamp_millis(millis)?;
            four_digits(instant.year()).then(|| instant.format("\"%Y-%m-%dT%H:%M:%S%.3fZ\"").to_string())
        }
        _ => None,
    }
}

/// The statistics of a file with masked rows, whose bounds may no longer be reached.
pub(crate) fn loosened(stats: &str) -> Result<String> {
    let stats = Stats { tight_bounds: Some(false), ..serde_json::from_str(stats).context("reading statistics")? };
    serde_json::to_string(&stats).context("writing statistics")
}

/// One column's statistics, with an element for each file. NULL means unknown. Masked rows are included.
pub struct Bounds {
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub nulls: UInt64Array,
}

pub fn bounds<'a>(files: impl IntoIterator<Item = &'a DataFile>, column: &Field) -> Result<Bounds> {
    let parse = |file: &DataFile| serde_json::from_str::<Stats>(&file.stats).context(&file.path);
    let stats = files.into_iter().map(parse).collect::<Result<Vec<_>>>()?;
    let side = |pick: fn(&Stats) -> &BTreeMap<String, Box<RawValue>>| {
        let text = |stats: &Stats| {
            let json = pick(stats).get(column.name())?.get();
            Some(serde_json::from_str::<String>(json).unwrap_or_else(|_| json.to_owned()))
        };
        let texts: StringArray = stats.iter().map(text).collect();
        let typed = arrow::compute::cast(&texts, column.data_type());
        typed.unwrap_or_else(|_| arrow::array::new_null_array(column.data_type(), stats.len()))
    };
    let nulls = stats.iter().map(|stats| stats.null_count.get(column.name()).copied()).collect();
    Ok(Bounds { min: side(|stats| &stats.min_values), max: side(|stats| &stats.max_values), nulls })
}
