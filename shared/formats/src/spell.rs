//! Spells out values that came typed, for a column that wants another type and for the record of a bad row.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Field, Int32Type, TimestampMicrosecondType};
use arrow::json::writer::{EncoderOptions, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{Datelike, NaiveDate};
use landfall_table::unkeyed;

use crate::block::Bytes;
use crate::{Cell, Kind, ReadError, Result};

/// Copies the texts, and gives each one's cell.
fn text_cells<'a>(texts: &'a StringArray, bytes: &mut Bytes<'_>) -> impl Iterator<Item = Cell> + use<'a> {
    let (base, ends) = (bytes.extend(texts.value_data()), texts.value_offsets());
    let cell = move |row: usize| Cell::new(base + ends[row] as usize, base + ends[row + 1] as usize, Kind::Text);
    (0..texts.len()).map(move |row| if texts.is_null(row) { Cell::default() } else { cell(row) })
}

/// Writes `units` of 10 ^ -`scale`, with all its places.
fn decimal(units: i128, scale: usize, into: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(units.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(units.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    into.extend((units < 0).then_some(b'-'));
    into.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    into.extend((scale > 0).then_some(b'.'));
    into.resize(into.len() + scale - fraction.len(), b'0');
    into.extend_from_slice(fraction);
}

/// Writes a date as `2026-03-02`, if its year has four digits.
fn date(days: i64, into: &mut Vec<u8>) -> Option<()> {
    let date = NaiveDate::from_epoch_days(days.try_into().ok()?)?;
    let year = u32::try_from(date.year()).ok().filter(|&year| year < 10_000)?;
    let ([a, b], [c, d], [e, f], [g, h]) = (pair(year / 100), pair(year % 100), pair(date.month()), pair(date.day()));
    into.extend([a, b, c, d, b'-', e, f, b'-', g, h]);
    Some(())
}

/// Writes an instant as `2026-03-02T10:00:00`, if it is a whole second.
fn instant(micros: i64, into: &mut Vec<u8>) -> Option<()> {
    let seconds = Some(micros / 1_000_000).filter(|seconds| seconds * 1_000_000 == micros)?;
    date(seconds.div_euclid(86_400), into)?;
    let second = seconds.rem_euclid(86_400) as u32;
    let ([a, b], [c, d], [e, f]) = (pair(second / 3600), pair(second / 60 % 60), pair(second % 60));
    into.extend([b'T', a, b, b':', c, d, b':', e, f]);
    Some(())
}

fn pair(number: u32) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

/// Appends a cell for each value.
pub fn spell(values: &ArrayRef, bytes: &mut Bytes<'_>, cells: &mut Vec<Cell>) -> Result<()> {
    let unreadable =
        |error| ReadError::Rejected(format!("a Parquet value of type {} cannot be read: {error}", values.data_type()));
    if let Some(texts) = values.as_string_opt::<i32>() {
        cells.extend(text_cells(texts, bytes));
        return Ok(());
    }
    if let Some(keyed) = values.as_dictionary_opt::<Int32Type>() {
        let Some(texts) = keyed.values().as_string_opt().filter(|texts| texts.len() < keyed.len()) else {
            return spell(&unkeyed(values)?, bytes, cells);
        };
        let entries: Vec<Cell> = text_cells(texts, bytes).collect();
        match keyed.null_count() {
            0 => cells.extend(keyed.keys().values().iter().map(|&key| entries[key as usize])),
            _ => cells.extend(keyed.keys().iter().map(|key| key.map_or(Cell::default(), |key| entries[key as usize]))),
        }
        return Ok(());
    }
    let nulls = values.logical_nulls();
    let mut each = |kind, write: &mut dyn FnMut(usize, &mut Vec<u8>)| {
        let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        cells.extend(
            (0..values.len())
                .map(|row| if is_null(row) { Cell::default() } else { bytes.append(kind, |into| write(row, into)) }),
        );
    };
    match values.data_type() {
        kind if kind.is_nested() => {
            let (field, options) =
                (Arc::new(Field::new("", kind.clone(), true)), EncoderOptions::default().with_explicit_nulls(true));
            let mut encoder = make_encoder(&field, values, &options).map_err(unreadable)?;
            each(Kind::Nested, &mut |row, into| encoder.encode(row, into));
        }
        // Older writers store text this way. Other bytes are spelt as PostgreSQL spells them.
        DataType::Binary => each(Kind::Text, &mut |row, into| match values.as_binary::<i32>().value(row) {
            text if str::from_utf8(text).is_ok() => into.extend(text),
            other => drop(write!(into, "\\x{}", hex::encode(other))),
        }),
        &DataType::Decimal128(_, scale @ 0..) => {
            let units = values.as_primitive::<Decimal128Type>();
            each(Kind::Native, &mut |row, into| decimal(units.value(row), scale as usize, into));
        }
        other => {
            let kind = match other {
                _ if other.is_floating() => Kind::Float,
                _ if other.is_numeric() => Kind::Native,
                DataType::Boolean | DataType::Date32 | DataType::Timestamp(..) => Kind::Native,
                _ => Kind::Text,
            };
            let formatter = ArrayFormatter::try_new(values, &FormatOptions::default()).map_err(unreadable)?;
            let (mut text, mut failure) = (String::new(), None);
            let days = values.as_primitive_opt::<Date32Type>();
            let micros =
                values.as_primitive_opt::<TimestampMicrosecondType>().filter(|micros| micros.timezone().is_none());
            each(kind, &mut |row, into| {
                // Arrow's spelling of these is the same, and several times as slow.
                if days
                    .and_then(|days| date(days.value(row).into(), into))
                    .or_else(|| instant(micros?.value(row), into))
                    .is_some()
                {
                    return;
                }
                text.clear();
                failure = failure.take().or(formatter.value(row).write(&mut text).err());
                into.extend(text.as_bytes());
            });
            failure.map_or(Ok(()), |error| Err(unreadable(error)))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, Decimal128Array, TimestampMicrosecondArray};

    use super::*;

    #[test]
    fn values_are_spelt_as_arrow_spells_them() {
        let units = Decimal128Array::from(vec![0, 5, -5, 100, -12_345, i128::from(u64::MAX) + 1, 1 - 10_i128.pow(38)]);
        let days = [0, -1, 59, 20_513, -719_528, -719_529, 2_932_896, 2_932_897];
        let micros = days.into_iter().flat_map(|day| {
            [0, 1, 500_000, 37_230_000_000, 86_399_000_000].map(|time| i64::from(day) * 86_400_000_000 + time)
        });
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(Date32Array::from_iter_values(days)),
            Arc::new(TimestampMicrosecondArray::from_iter_values(micros)),
        ];
        columns.extend(
            [0, 1, 2, 7, 38].map(|scale| Arc::new(units.clone().with_precision_and_scale(38, scale).unwrap()) as _),
        );
        for column in columns {
            let (mut bytes, mut cells) = (Bytes::default(), Vec::new());
            spell(&column, &mut bytes, &mut cells).unwrap();
            let spelt =
                StringArray::from_iter_values(cells.iter().map(|&cell| str::from_utf8(bytes.get(cell)).unwrap()));
            assert_eq!(&spelt, arrow::compute::cast(&column, &DataType::Utf8).unwrap().as_string());
        }
    }
}
