//! `DATEDIFF` and `DATEADD`, in UTC.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::{cast, try_binary};
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimestampMicrosecondType};
use arrow::error::ArrowError;
use chrono::{DateTime, Datelike, Months};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use landfall_table::timestamp_type;

use crate::functions::scalar;

const DAY: i64 = 86_400_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Months(i64),
    Micros(i64),
}

/// Each unit's own name comes first.
const UNITS: &[(&[&str], Unit)] = &[
    (&["year", "years", "y", "yy", "yyyy", "yr"], Unit::Months(12)),
    (&["quarter", "quarters", "q", "qtr"], Unit::Months(3)),
    (&["month", "months", "mm", "mon"], Unit::Months(1)),
    (&["week", "weeks", "w", "wk"], Unit::Micros(7 * DAY)),
    (&["day", "days", "d", "dd"], Unit::Micros(DAY)),
    (&["hour", "hours", "h", "hh", "hr"], Unit::Micros(3_600_000_000)),
    (&["minute", "minutes", "m", "mi", "min"], Unit::Micros(60_000_000)),
    (&["second", "seconds", "s", "sec"], Unit::Micros(1_000_000)),
    (&["millisecond", "milliseconds", "ms"], Unit::Micros(1_000)),
    (&["microsecond", "microseconds", "us"], Unit::Micros(1)),
];

fn find(word: &str) -> Option<&'static (&'static [&'static str], Unit)> {
    UNITS.iter().find(|(names, _)| names.iter().any(|name| name.eq_ignore_ascii_case(word)))
}

pub(crate) fn unit_name(word: &str) -> Option<&'static str> {
    find(word).map(|(names, _)| names[0])
}

/// Whether the unit is a day or longer, so that a date stays a date.
pub(crate) fn is_whole_days(word: &str) -> bool {
    find(word).is_some_and(|(_, unit)| !matches!(unit, Unit::Micros(..DAY)))
}

pub(crate) fn functions() -> Vec<Arc<ScalarUDF>> {
    fn is_instant(kind: &DataType) -> bool {
        matches!(kind, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) | DataType::Null)
            || kind.is_string()
    }
    fn plain(kind: &DataType) -> DataType {
        if *kind == DataType::Date32 { DataType::Date32 } else { timestamp_type() }
    }
    let difference = |name| {
        let typing = |given: &[DataType]| match given {
            [_, from, to] if is_instant(from) && is_instant(to) => {
                Some((vec![DataType::Utf8, plain(from), plain(to)], DataType::Int64))
            }
            _ => None,
        };
        scalar(name, "a unit and two dates or timestamps", typing, difference)
    };
    let add = |name| {
        let typing = |given: &[DataType]| match given {
            [_, count, to] if (count.is_numeric() || count.is_null()) && is_instant(to) => {
                Some((vec![DataType::Utf8, DataType::Int64, plain(to)], plain(to)))
            }
            _ => None,
        };
        scalar(name, "a unit, a number, and a date or timestamp", typing, add)
    };
    let differences = ["datediff", "date_diff", "timestampdiff"].map(difference);
    differences.into_iter().chain(["dateadd", "date_add", "timestampadd"].map(add)).collect()
}

fn unit(call: &ScalarFunctionArgs) -> Result<Unit> {
    let ColumnarValue::Scalar(given) = &call.args[0] else { return exec_err!("the unit of time must be a constant") };
    let word = given.try_as_str().flatten().unwrap_or_default();
    find(word)
        .map(|(_, unit)| *unit)
        .ok_or_else(|| exec_datafusion_err!("`{word}` is not a unit of time, such as 'day'"))
}

/// An argument as plain numbers: dates and timestamps in microseconds.
fn numbers(call: &ScalarFunctionArgs, place: usize) -> Result<Int64Array> {
    let values = call.args[place].to_array(call.number_rows)?;
    Ok(match values.as_primitive_opt::<Date32Type>() {
        Some(days) => days.try_unary(|day| i64::from(day).checked_mul(DAY).ok_or_else(out_of_range))?,
        None => cast(&values, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
    })
}

fn out_of_range() -> ArrowError {
    ArrowError::ComputeError("a date is out of range".into())
}

/// How many of the unit's boundaries lie between two instants. Weeks start on Monday.
fn difference(call: &ScalarFunctionArgs) -> Result<ColumnarValue> {
    let unit = unit(call)?;
    let period = |micros: i64| match unit {
        // 1970 began on a Thursday.
        Unit::Micros(length) => Some(micros.checked_add(3 * DAY)?.div_euclid(length)),
        Unit::Months(length) => DateTime::from_timestamp_micros(micros)
            .map(|instant| (i64::from(instant.year()) * 12 + i64::from(instant.month0())).div_euclid(length)),
    };
    let between = |from, to| period(to)?.checked_sub(period(from)?);
    let (from, to) = (numbers(call, 1)?, numbers(call, 2)?);
    let counts: Int64Array = try_binary(&from, &to, |from, to| between(from, to).ok_or_else(out_of_range))?;
    Ok(ColumnarValue::Array(Arc::new(counts)))
}

/// Adding months stops at the end of a shorter month.
fn add(call: &ScalarFunctionArgs) -> Result<ColumnarValue> {
    let (unit, to_date) = (unit(call)?, *call.return_type() == DataType::Date32);
    if to_date && matches!(unit, Unit::Micros(..DAY)) {
        return exec_err!("a date has no time of day to add to. Cast it to TIMESTAMP first");
    }
    let later = |count: i64, micros: i64| match unit {
        Unit::Micros(length) => micros.checked_add(count.checked_mul(length)?),
        Unit::Months(length) => {
            let months = Months::new(count.checked_mul(length)?.unsigned_abs().try_into().ok()?);
            let from = DateTime::from_timestamp_micros(micros)?;
            let to = if count < 0 { from.checked_sub_months(months) } else { from.checked_add_months(months) };
            Some(to?.timestamp_micros())
        }
    };
    let (counts, from) = (numbers(call, 1)?, numbers(call, 2)?);
    let sums: Int64Array = try_binary(&counts, &from, |count, from| later(count, from).ok_or_else(out_of_range))?;
    let result: ArrayRef = if to_date {
        Arc::new(sums.unary::<_, Date32Type>(|micros| (micros / DAY) as i32))
    } else {
        Arc::new(sums.reinterpret_cast::<TimestampMicrosecondType>().with_data_type(timestamp_type()))
    };
    Ok(ColumnarValue::Array(result))
}
