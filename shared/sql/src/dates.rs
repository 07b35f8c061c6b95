//! `DATEDIFF`, `DATEADD` and `DATE_TRUNC`, in UTC and for every year from 1 to 9999.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::compute::{cast, try_binary};
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimestampMicrosecondType};
use arrow::error::ArrowError;
use chrono::{DateTime, Datelike, Months, NaiveDate};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use landfall_table::timestamp_type;

use crate::functions::scalar;

const DAY: i64 = 86_400_000_000;
/// 1970 began on a Thursday, and weeks begin on Monday.
const TO_MONDAY: i64 = 3 * DAY;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Months(i64),
    Micros(i64),
}

impl Unit {
    /// The number of the day, week, month and so on in which an instant lies.
    fn period(self, micros: i64) -> Option<i64> {
        match self {
            Self::Micros(length) => Some(micros.checked_add(TO_MONDAY)?.div_euclid(length)),
            Self::Months(length) => {
                let day = NaiveDate::from_epoch_days(micros.div_euclid(DAY) as i32)?;
                Some((i64::from(day.year()) * 12 + i64::from(day.month0())).div_euclid(length))
            }
        }
    }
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

/// How many of the unit's boundaries lie between two instants.
fn difference(call: &ScalarFunctionArgs) -> Result<ColumnarValue> {
    let unit = unit(call)?;
    let between = |from, to| unit.period(to)?.checked_sub(unit.period(from)?);
    let (from, to) = (numbers(call, 1)?, numbers(call, 2)?);
    let counts: Int64Array = try_binary(&from, &to, |from, to| between(from, to).ok_or_else(out_of_range))?;
    Ok(ColumnarValue::Array(Arc::new(counts)))
}

/// Adding months stops at the end of a shorter month.
fn add(call: &ScalarFunctionArgs) -> Result<ColumnarValue> {
    let unit = unit(call)?;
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
    Ok(instants(call, sums))
}

/// Microseconds as the call's result, which is dates or timestamps.
fn instants(call: &ScalarFunctionArgs, micros: Int64Array) -> ColumnarValue {
    ColumnarValue::Array(match call.return_type() {
        DataType::Date32 => Arc::new(micros.unary::<_, Date32Type>(|micros| micros.div_euclid(DAY) as i32)),
        _ => Arc::new(micros.reinterpret_cast::<TimestampMicrosecondType>().with_data_type(timestamp_type())),
    })
}

/// `date_trunc` that keeps its argument's type. DataFusion's own makes a date a timestamp, and ends in 2262.
pub(crate) fn truncation() -> Arc<ScalarUDF> {
    let typing = |given: &[DataType]| Some((vec![DataType::Utf8, given.get(1)?.clone()], given.get(1)?.clone()));
    scalar("start_of", "a unit, and a date or timestamp", typing, |call| {
        let unit = unit(call)?;
        let start = |micros: i64| match unit {
            Unit::Micros(length) => (unit.period(micros)?.checked_mul(length)?).checked_sub(TO_MONDAY),
            Unit::Months(length) => {
                let month = unit.period(micros)? * length;
                let day = NaiveDate::from_ymd_opt(month.div_euclid(12) as i32, month.rem_euclid(12) as u32 + 1, 1)?;
                Some(i64::from(day.to_epoch_days()) * DAY)
            }
        };
        // Neighbouring rows often hold the same day.
        let last = Cell::new(None);
        let starts = numbers(call, 1)?.try_unary(|micros| {
            let known = last.get().filter(|(before, _)| *before == micros).or_else(|| Some((micros, start(micros)?)));
            last.set(known);
            known.map(|(_, start)| start).ok_or_else(out_of_range)
        })?;
        Ok(instants(call, starts))
    })
}
