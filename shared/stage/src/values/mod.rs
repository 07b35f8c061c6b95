//! Reads one value from its text, exactly or not at all.

pub mod instant;
pub mod number;

use chrono::format::{Item, StrftimeItems};
use chrono_tz::Tz;
use landfall_domain::ColumnType;
use landfall_domain::schema::Shape;
use landfall_domain::settings::Format;
use landfall_formats::{Kind, trim};

use self::instant::Instant;
use self::number::Number;

/// Some spellings can be read in two ways. The first is a decimal point, or the month first; the second is a
/// decimal comma, or the day first.
pub type Both<T> = [Option<T>; 2];
pub const POINT: usize = 0;
pub const COMMA: usize = 1;
pub const DAY_FIRST: usize = 1;

/// What a column's values are, whatever their size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Family {
    Number,
    Float,
    Boolean,
    Instant,
    Json,
    Text,
}

impl Family {
    pub fn of(kind: ColumnType) -> Self {
        match kind {
            ColumnType::Integer | ColumnType::Decimal { .. } => Self::Number,
            ColumnType::Float => Self::Float,
            ColumnType::Boolean => Self::Boolean,
            ColumnType::Date | ColumnType::Timestamp => Self::Instant,
            ColumnType::Json => Self::Json,
            ColumnType::Text => Self::Text,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value {
    Number(Number),
    Float(f64),
    Boolean(bool),
    Instant(Instant),
    Json,
}

impl Value {
    /// The narrowest shape that holds the value as it was written.
    pub fn shape(self) -> Option<Shape> {
        Some(match self {
            Self::Number(number) => number.shape()?,
            Self::Float(_) => Shape::Float,
            Self::Boolean(_) => Shape::Boolean,
            Self::Instant(instant) => Shape::Instant { time: instant.has_time },
            Self::Json => Shape::Json,
        })
    }
}

/// A source's `format`, as far as it concerns single values.
pub struct Spelling {
    pub decimal: Option<u8>,
    pub thousands: Option<u8>,
    /// `format.timestamp`, then `format.date`.
    pub formats: Vec<Vec<Item<'static>>>,
    pub zone: Option<Tz>,
    pub null_words: Option<Vec<String>>,
}

impl Spelling {
    pub fn new(format: &Format) -> Self {
        let formats = [&format.timestamp, &format.date].into_iter().flatten();
        Self {
            decimal: format.decimal(),
            thousands: format.thousands.map(|mark| mark as u8),
            formats: formats.filter_map(|format| StrftimeItems::new(format).parse_to_owned().ok()).collect(),
            zone: format.timezone(),
            null_words: format.nulls.clone(),
        }
    }

    /// Whether trimmed text stands for NULL in a column that is not text.
    pub fn is_null_word(&self, text: &[u8], kind: Kind) -> bool {
        match &self.null_words {
            _ if kind == Kind::Native => text == b"NaN",
            Some(words) => words.iter().any(|word| word.as_bytes() == text),
            None => [&b"na"[..], b"n/a", b"null"].iter().any(|word| text.eq_ignore_ascii_case(word)),
        }
    }

    /// A cell's trimmed text, unless it is NULL in a column that is not text.
    pub fn content<'a>(&self, (text, kind): (&'a [u8], Kind)) -> Option<&'a [u8]> {
        Some(trim(text)).filter(|text| !text.is_empty() && !self.is_null_word(text, kind))
    }

    /// Reads trimmed text as a value of `family`. A `declared` type allows spellings that inference must not guess at.
    pub fn read(&self, text: &[u8], kind: Kind, family: Family, declared: bool) -> Both<Value> {
        let native = matches!(kind, Kind::Native | Kind::Float);
        match family {
            Family::Number => number::read(text, native, declared, self).map(|number| number.map(Value::Number)),
            Family::Float => number::read_float(text, native, declared, self).map(|number| number.map(Value::Float)),
            Family::Boolean => [read_boolean(text, declared).map(Value::Boolean); 2],
            Family::Instant => instant::read(text, declared, self).map(|instant| instant.map(Value::Instant)),
            Family::Json => {
                let is_json = matches!(kind, Kind::Nested | Kind::String)
                    || serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok();
                [is_json.then_some(Value::Json); 2]
            }
            Family::Text => [None; 2],
        }
    }

    /// The family that a value suggests for a column with no type yet.
    pub fn family(&self, text: &[u8], kind: Kind) -> Family {
        match kind {
            Kind::Text => Family::Text,
            Kind::Float => Family::Float,
            Kind::Nested => Family::Json,
            _ => {
                let reads = |family: &Family| {
                    self.read(text, kind, *family, false).into_iter().flatten().any(|v| v.shape().is_some())
                };
                [Family::Number, Family::Boolean, Family::Instant].into_iter().find(reads).unwrap_or(Family::Text)
            }
        }
    }
}

#[inline]
pub fn read_boolean(text: &[u8], declared: bool) -> Option<bool> {
    let is_any = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    match text {
        b"t" | b"true" => Some(true),
        b"f" | b"false" => Some(false),
        _ if is_any(&["true"]) || (declared && is_any(&["t", "yes", "y", "1"])) => Some(true),
        _ if is_any(&["false"]) || (declared && is_any(&["f", "no", "n", "0"])) => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `LANDFALL_FUZZ_SECONDS` runs this for that long, on a fresh seed.
    #[test]
    fn the_fast_readers_agree_with_the_careful_ones_on_damaged_values() {
        let seconds: Option<u64> = std::env::var("LANDFALL_FUZZ_SECONDS").ok().map(|text| text.parse().unwrap());
        let (mut dice, started) =
            (fastrand::Rng::with_seed(seconds.map_or(1, |_| fastrand::u64(..))), std::time::Instant::now());
        let spellings = [
            Format::default(),
            Format { date: Some("%d/%m/%y".into()), timestamp: Some("%s".into()), ..Format::default() },
        ];
        let spellings = spellings.each_ref().map(Spelling::new);
        let samples = [
            "-12345678.125",
            "7",
            "(1'234,50 €)",
            "1.5e-30",
            "2026-03-14 09:30:00.25Z",
            "2024-02-29",
            "Mar 4th, 26 1:05 pm +02:00",
            "3/4/26",
            "99999999999999999999999999999999999999",
        ];
        let (mut answered, mut cases) = (0, 0);
        while seconds.map_or(cases < 30_000, |seconds| started.elapsed().as_secs() < seconds) {
            let mut text = dice.choice(samples).unwrap().as_bytes().to_vec();
            for _ in 0..dice.u8(0..3) {
                let at = dice.usize(..=text.len());
                text.splice(
                    at..text.len().min(at + dice.usize(0..3)),
                    dice.choice(b"0123456789.,-+:/ eT\xff").copied(),
                );
            }
            let (padded, scale, plain) = ([&text[..], b"12345678"].concat(), dice.u8(0..6), &spellings[0]);
            for family in [Family::Number, Family::Float, Family::Instant] {
                let both = dice.choice(&spellings).unwrap().read(&text, Kind::Plain, family, dice.bool());
                let is_within_limit =
                    |shape| !matches!(shape, Shape::Number { digits, scale, .. } if digits + scale > 38);
                assert!(both.into_iter().flatten().filter_map(Value::shape).all(is_within_limit));
            }
            if let Some(fast) = number::read_plain(&padded, text.len(), Some(b'.'), scale.into()) {
                let careful =
                    number::read(&text, false, false, plain)[POINT].filter(|number| number.places() <= scale.into());
                assert_eq!(
                    careful.and_then(|number| number.scaled(scale)),
                    Some(fast.into()),
                    "{}",
                    text.escape_ascii()
                );
                answered += 1;
            }
            let day = text.first_chunk().and_then(instant::read_iso_date);
            if let Some((day, time)) =
                day.and_then(|day| Some((day, if text.len() == 10 { 0 } else { instant::read_iso_time(&text[10..])? })))
            {
                let careful = instant::read(&text, false, plain).map(|instant| instant?.micros(None));
                assert_eq!(
                    careful,
                    [Some(i64::from(day) * arrow::temporal_conversions::MICROSECONDS_IN_DAY + time); 2],
                    "{}",
                    text.escape_ascii()
                );
                answered += 1;
            }
            cases += 1;
        }
        println!("{cases} cases");
        assert!(answered > cases / 10);
    }
}
