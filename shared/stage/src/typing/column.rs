//! Turns one column of a block into an Arrow array. Each type has a tight loop for its usual spelling, and hands
//! any other value to the careful readers.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32DictionaryArray, NullArray, PrimitiveArray, StringArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimeUnit,
    TimestampMicrosecondType,
};
use arrow::temporal_conversions::MICROSECONDS_IN_DAY;
use landfall_domain::{ColumnType, Context};
use landfall_formats::{Block, Cells, Kind, Result, text_array};
use landfall_table::{arrow_type, keyed_text_type};

use super::reading::is_same;
use super::{Convention, Reading};
use crate::values::instant::{read_iso_date, read_iso_time};
use crate::values::number::{POWERS, read_plain};
use crate::values::{Family, Spelling, Value, read_boolean};

pub struct Typed {
    pub reading: Reading,
    /// NULL wherever a value did not fit.
    pub array: ArrayRef,
    /// The rows whose values did not fit.
    pub misfits: Vec<u32>,
    /// Whether any value had two meanings, or did not fit, or was a null word with no type to say what it means.
    pub relied: bool,
}

struct Converter<'a> {
    cells: Cells<'a>,
    reading: Reading,
    spelling: &'a Spelling,
    semicolons: bool,
    nulls: Vec<u32>,
    misfits: Vec<u32>,
    relied: bool,
    last_unusual: Option<((&'a [u8], Kind), Meaning)>,
}

/// A cell's value if it has one, and whether that was a matter of convention. `None` for NULL.
type Meaning = Option<(Option<Value>, bool)>;

/// What `work` gives for `key`, which is kept for the next call. A column's odd values mostly repeat.
pub fn recall<K: PartialEq, V: Copy>(last: &mut Option<(K, V)>, key: K, work: impl FnOnce() -> V) -> V {
    last.take_if(|(known, _)| *known != key);
    last.get_or_insert_with(|| (key, work())).1
}

pub fn convert(block: &mut Block<'_>, column: usize, reading: Reading, spelling: &Spelling) -> Result<Typed> {
    if let Some(array) = block.typed(column).and_then(|typed| already_typed(typed, reading, spelling)) {
        return Ok(Typed { reading, array, misfits: Vec::new(), relied: false });
    }
    if let Some(keyed) = block.typed(column).and_then(|typed| typed.as_dictionary_opt())
        && reading.kind.is_some()
        && keyed.values().len() < keyed.len() / 4
    {
        return convert_entries(keyed, reading, spelling);
    }
    let semicolons = block.semicolons;
    let cells = block.cells(column)?;
    let mut converter = Converter {
        cells,
        reading,
        spelling,
        semicolons,
        nulls: Vec::new(),
        misfits: Vec::new(),
        relied: false,
        last_unusual: None,
    };
    let array = match reading.kind {
        None => converter.untyped()?,
        Some(ColumnType::Text) => Arc::new(text_array(cells, spelling.null_words.as_deref().unwrap_or_default())?),
        Some(ColumnType::Integer) => converter.numbers::<Int64Type>(0, |units| units, |units| units.try_into().ok()),
        Some(ColumnType::Decimal { scale, .. }) => converter.numbers::<Decimal128Type>(scale, i128::from, Some),
        Some(ColumnType::Float) => converter.floats(),
        Some(ColumnType::Boolean) => converter.booleans(),
        Some(ColumnType::Date) => converter.dates(),
        Some(ColumnType::Timestamp) => converter.timestamps(),
        Some(ColumnType::Json) => converter.json(),
    };
    let relied = converter.relied || !converter.misfits.is_empty();
    Ok(Typed { reading, array, misfits: converter.misfits, relied })
}

/// Reads each of a dictionary's entries once, however many rows hold it.
fn convert_entries(keyed: &Int32DictionaryArray, reading: Reading, spelling: &Spelling) -> Result<Typed> {
    let entries = convert(&mut Block::of(keyed.values().clone()), 0, reading, spelling)?;
    let (keys, mut is_misfit) = (keyed.keys(), vec![false; keyed.values().len()]);
    entries.misfits.iter().for_each(|&entry| is_misfit[entry as usize] = true);
    let holds_one = |row| is_misfit.get(keys.values()[row] as usize) == Some(&true);
    let rows = BooleanBuffer::collect_bool(keys.len(), holds_one);
    let misfits = rows.set_indices_u32().filter(|&row| keys.is_valid(row as usize)).collect();
    Ok(Typed { array: take(&entries.array, keys, None).context("reading a dictionary")?, misfits, ..entries })
}

/// Values that a Parquet file typed, if they become the wanted type with no doubt and no loss.
fn already_typed(typed: &ArrayRef, reading: Reading, spelling: &Spelling) -> Option<ArrayRef> {
    use DataType::{Decimal128, Int64, Timestamp};
    let wanted = arrow_type(reading.kind);
    let is_lossless = match (typed.data_type(), &wanted) {
        (_, DataType::Null) => {
            return (typed.logical_null_count() == typed.len()).then(|| Arc::new(NullArray::new(typed.len())) as _);
        }
        _ if spelling.null_words.is_some() || reading.kind == Some(ColumnType::Json) => false,
        (own, DataType::Utf8) if *own == keyed_text_type() => return Some(typed.clone()),
        (own, Int64 | Decimal128(..)) if own.is_integer() => true,
        (Decimal128(_, own), Decimal128(_, scale)) => own <= scale,
        (Decimal128(_, 0), Int64) => true,
        (Timestamp(_, None), _) if spelling.zone.is_some() => false,
        (Timestamp(TimeUnit::Nanosecond, _), Timestamp(..)) => typed
            .as_primitive::<arrow::datatypes::TimestampNanosecondType>()
            .iter()
            .flatten()
            .all(|nanos| nanos % 1000 == 0),
        (Timestamp(..), Timestamp(..)) => true,
        (own, wanted) => own == wanted,
    };
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let array: ArrayRef = match (typed.data_type(), &wanted) {
        _ if !is_lossless => return None,
        // A cast to a zone would look up that zone's rules for every value.
        (Timestamp(_, own), Timestamp(unit, zone)) => {
            let micros = cast_with_options(typed, &Timestamp(*unit, own.clone()), &strict).ok()?;
            Arc::new(micros.as_primitive::<TimestampMicrosecondType>().clone().with_timezone_opt(zone.clone()))
        }
        _ => cast_with_options(typed, &wanted, &strict).ok()?,
    };
    let fits = match wanted {
        Int64 if reading.digits > 19 => true,
        Int64 => within::<Int64Type>(&array, POWERS[usize::from(reading.digits)]),
        Decimal128(_, scale) => within::<Decimal128Type>(&array, POWERS[usize::from(reading.digits) + scale as usize]),
        _ => true,
    };
    fits.then_some(array)
}

fn within<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &ArrayRef, limit: i128) -> bool {
    let array = array.as_primitive::<T>();
    // What lies under a NULL can only send the column the careful way.
    let sizes = || array.values().iter().map(|&value| value.into().unsigned_abs());
    // Their bits together are at most twice the largest, and quicker to find.
    sizes().fold(0, |any, size| any | size) < limit as u128 || sizes().all(|size| size < limit as u128)
}

impl Converter<'_> {
    /// `usual` gets a cell's bytes, which run on past its length. What it passes over goes to `fit`, once read.
    #[inline(always)]
    fn each<T: Default>(
        &mut self,
        mut usual: impl FnMut(&[u8], usize, Kind) -> Option<T>,
        fit: impl Fn(Value) -> Option<T>,
    ) -> Vec<T> {
        // A null word such as -999 would pass for a value.
        let (cells, quick) = (self.cells, self.spelling.null_words.is_none());
        let value = |row| {
            let (from, length, kind) = cells.padded(row);
            let is_quick = quick || self.spelling.content((&from[..length], kind)).is_some();
            match is_quick.then(|| usual(from, length, kind)).flatten() {
                Some(value) => value,
                None => self.unusual(row, &fit).unwrap_or_default(),
            }
        };
        (0..cells.rows()).map(value).collect()
    }

    #[inline(never)]
    fn unusual<T>(&mut self, row: usize, fit: &dyn Fn(Value) -> Option<T>) -> Option<T> {
        let cell = self.cells.get(row);
        let (spelling, reading, semicolons) = (self.spelling, self.reading, self.semicolons);
        let meaning = recall(&mut self.last_unusual, cell, || {
            let text = spelling.content(cell)?;
            let both = spelling.read(text, cell.1, reading.family().unwrap_or(Family::Text), reading.is_declared());
            Some((reading.choose(both, text, semicolons), !is_same(both[0], both[1])))
        });
        let value = meaning.and_then(|(value, relied)| {
            self.relied |= relied;
            let value = value.and_then(fit);
            self.misfits.extend(value.is_none().then_some(row as u32));
            value
        });
        self.nulls.extend(value.is_none().then_some(row as u32));
        value
    }

    fn null_buffer(&self) -> Option<NullBuffer> {
        self.nulls.first()?;
        let mut valid = arrow::array::BooleanBufferBuilder::new(self.cells.rows());
        valid.append_n(self.cells.rows(), true);
        self.nulls.iter().for_each(|&row| valid.set_bit(row as usize, false));
        Some(valid.finish().into())
    }

    fn primitive<T: ArrowPrimitiveType>(&self, values: Vec<T::Native>) -> ArrayRef {
        Arc::new(
            PrimitiveArray::<T>::new(values.into(), self.null_buffer()).with_data_type(arrow_type(self.reading.kind)),
        )
    }

    /// The decimal mark that a cell of this kind is sure to have.
    #[inline(always)]
    fn marks(&self) -> impl Fn(Kind) -> Option<u8> + use<> {
        let shown = if let Convention::Shown(which) = self.reading.convention { Some(b".,"[which]) } else { None };
        let mark = self.spelling.decimal.or(shown);
        move |kind| if kind == Kind::Native { Some(b'.') } else { mark }
    }

    #[inline(always)]
    fn numbers<T: ArrowPrimitiveType>(
        &mut self,
        scale: u8,
        widen: impl Fn(i64) -> T::Native,
        narrow: impl Fn(i128) -> Option<T::Native>,
    ) -> ArrayRef {
        let (limit, declared) = (POWERS[usize::from(self.reading.digits + scale)] as u128, self.reading.is_declared());
        let (small_limit, mark) = (limit.min(u64::MAX.into()) as u64, self.marks());
        let usual = |from: &[u8], length, kind| {
            let units = read_plain(from, length, mark(kind), scale.into())?;
            (units.unsigned_abs() < small_limit).then(|| widen(units))
        };
        let fit = |value| match value {
            // An inferred column keeps as many places as were written.
            Value::Number(number) if declared || number.places() <= scale.into() => {
                narrow(number.scaled(scale).filter(|units| units.unsigned_abs() < limit)?)
            }
            _ => None,
        };
        let values = self.each(usual, fit);
        self.primitive::<T>(values)
    }

    fn floats(&mut self) -> ArrayRef {
        let (mark, declared) = (self.marks(), self.reading.is_declared());
        let usual = |from: &[u8], length, kind| {
            let is_sure = kind == Kind::Float || (declared && mark(kind) == Some(b'.'));
            let float: f64 = str::from_utf8(&from[..length]).ok().filter(|_| is_sure)?.parse().ok()?;
            (kind == Kind::Float || float.is_normal()).then_some(float)
        };
        let values = self.each(usual, |value| if let Value::Float(float) = value { Some(float) } else { None });
        self.primitive::<Float64Type>(values)
    }

    fn booleans(&mut self) -> ArrayRef {
        // Truths come in no order that a branch could foresee.
        let usual = |from: &[u8], length: usize, _| {
            let word = from
                .first_chunk()
                .map_or(0, |word| u64::from_le_bytes(*word) & !u64::MAX.unbounded_shl(8 * length as u32));
            let spelt = [*b"false\0\0\0", *b"true\0\0\0\0"][usize::from(length == 4)];
            if (word == u64::from_le_bytes(spelt)) & (length < 6) {
                Some(length == 4)
            } else {
                read_boolean(&from[..length], false)
            }
        };
        let values = self.each(usual, |value| if let Value::Boolean(truth) = value { Some(truth) } else { None });
        Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(values.len(), |row| values[row]), self.null_buffer()))
    }

    /// Reads the ISO date that starts a cell. Rows mostly repeat the last one.
    #[inline(always)]
    fn iso_days(&self) -> impl FnMut(&[u8], Kind) -> Option<i32> + use<> {
        let (mut last, has_format) = ((*b"1970-01-01", 0), !self.spelling.formats.is_empty());
        move |from, kind| {
            let text = from.first_chunk().filter(|_| !has_format || kind == Kind::Native)?;
            if *text != last.0 {
                last = (*text, read_iso_date(text)?);
            }
            Some(last.1)
        }
    }

    fn dates(&mut self) -> ArrayRef {
        let (mut days, declared) = (self.iso_days(), self.reading.is_declared());
        let fit = |value| match value {
            Value::Instant(instant) if declared || !instant.has_time => instant.days(),
            _ => None,
        };
        let values = self.each(|from, length, kind| if length == 10 { days(from, kind) } else { None }, fit);
        self.primitive::<Date32Type>(values)
    }

    fn timestamps(&mut self) -> ArrayRef {
        let (mut days, zone, declared) = (self.iso_days(), self.spelling.zone, self.reading.is_declared());
        let usual = |from: &[u8], length: usize, kind| {
            let time = read_iso_time(from.get(10..length).filter(|_| zone.is_none())?)?;
            Some(i64::from(days(from, kind)?) * MICROSECONDS_IN_DAY + time)
        };
        let fit = |value| match value {
            // A date in an inferred column is midnight in UTC, as it is when a column of dates widens.
            Value::Instant(instant) => instant.micros(zone.filter(|_| declared || instant.has_time)),
            _ => None,
        };
        let values = self.each(usual, fit);
        self.primitive::<TimestampMicrosecondType>(values)
    }

    fn json(&mut self) -> ArrayRef {
        let (cells, inferred) = (self.cells, self.reading.basis == super::Basis::Inferred);
        let value = |row| {
            let (text, kind) = cells.get(row);
            let text = String::from_utf8_lossy(text);
            match kind {
                Kind::Nested => Some(text),
                Kind::String if !inferred => Some(serde_json::Value::from(text).to_string().into()),
                _ => self.unusual(row, &|_| (!inferred).then_some(())).map(|()| text.trim().to_owned().into()),
            }
        };
        Arc::new((0..cells.rows()).map(value).collect::<StringArray>())
    }

    /// In a column with no type yet, every value is a misfit.
    fn untyped(&mut self) -> Result<ArrayRef> {
        for (row, (text, kind)) in self.cells.iter().enumerate() {
            if self.spelling.content((text, kind)).is_some() || kind == Kind::Text {
                self.misfits.push(row as u32);
            } else {
                let is_word = self.spelling.null_words.is_none()
                    && !text.is_empty()
                    && (kind != Kind::Plain || !landfall_formats::trim(text).is_empty());
                self.relied |= is_word || kind == Kind::String;
            }
        }
        if self.reading.keeps_words {
            return Ok(Arc::new(text_array(self.cells, self.spelling.null_words.as_deref().unwrap_or_default())?));
        }
        Ok(Arc::new(NullArray::new(self.cells.rows())))
    }
}
