//! Spells out values that came typed, for a column that wants another type and for the record of a bad row.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Decimal128Type, Field, Int32Type};
use arrow::json::writer::{EncoderOptions, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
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
        cells.extend(keyed.keys().iter().map(|key| key.map_or(Cell::default(), |key| entries[key as usize])));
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
            each(kind, &mut |row, into| {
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
    use arrow::datatypes::DecimalType;

    use super::*;

    #[test]
    fn decimals_are_spelt_as_arrow_spells_them() {
        for units in [0, 5, -5, 100, -12_345, i128::from(u64::MAX) + 1, 1 - 10_i128.pow(38)] {
            for scale in [0, 1, 2, 7, 38] {
                let mut spelt = Vec::new();
                decimal(units, scale, &mut spelt);
                assert_eq!(String::from_utf8(spelt).unwrap(), Decimal128Type::format_decimal(units, 38, scale as i8));
            }
        }
    }
}
