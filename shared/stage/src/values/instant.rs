//! Dates and timestamps, as people and programs spell them.

use chrono::format::{Item, Parsed};
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeZone};

use super::{Both, Spelling};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Instant {
    /// As the clock on the wall showed it.
    pub local: NaiveDateTime,
    /// Seconds ahead of UTC, if the text said.
    pub offset: Option<i32>,
    pub has_time: bool,
}

impl Instant {
    /// Microseconds since 1970 in UTC. A local time that a clock change skips or repeats has none.
    pub fn micros(self, zone: Option<chrono_tz::Tz>) -> Option<i64> {
        match (self.offset, zone) {
            (None, Some(zone)) => Some(zone.from_local_datetime(&self.local).single()?.timestamp_micros()),
            (offset, _) => Some(self.local.and_utc().timestamp_micros() - i64::from(offset.unwrap_or(0)) * 1_000_000),
        }
    }

    /// Days since 1970, if no time of day would be lost.
    pub fn days(self) -> Option<i32> {
        (self.local.time() == NaiveTime::MIN && self.offset.unwrap_or(0) == 0)
            .then(|| self.local.date().to_epoch_days())
    }
}

/// The instant with the month first, and with the day first.
pub fn read(text: &[u8], declared: bool, spelling: &Spelling) -> Both<Instant> {
    if let Some(instant) = spelling.formats.iter().find_map(|format| read_format(str::from_utf8(text).ok()?, format)) {
        return [Some(instant); 2];
    }
    let mut rest = Scanner(text);
    let Some(days) = rest.date(declared, spelling.formats.is_empty()) else { return [None; 2] };
    days.map(|day| rest.time(day?))
}

/// Whether the text is like 02.03.2026, which no country reads with the month first.
pub fn is_dotted(text: &[u8]) -> bool {
    let date = text.split(|&byte| byte == b' ').next().unwrap_or_default();
    date.rsplit(|&byte| byte == b'.').next().is_some_and(|year| year.len() == 4)
}

/// The common case, `2026-03-14`, as days since 1970.
#[inline]
pub fn read_iso_date(text: &[u8; 10]) -> Option<i32> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text else { return None };
    let digits = super::number::read_digits(&[y1, y2, y3, y4, m1, m2, d1, d2], 8)? as u32;
    Some(ymd(digits / 10_000, digits / 100 % 100, digits % 100)?.to_epoch_days())
}

/// What follows the date in `2026-03-14 09:30:00`, as microseconds.
#[inline]
pub fn read_iso_time(text: &[u8]) -> Option<i64> {
    let &[b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2, ref fraction @ ..] = text else { return None };
    let digits = super::number::read_digits(&[b'0', b'0', h1, h2, m1, m2, s1, s2], 8)? as i64;
    let (hour, minute, second) = (digits / 10_000, digits / 100 % 100, digits % 100);
    let mut rest = Scanner(fraction);
    let micros = if fraction.is_empty() { 0 } else { rest.fraction()? };
    let is_utc = matches!(rest.0, b"" | b"Z" | b"+00:00" | b"+00");
    (is_utc && hour < 24 && minute < 60 && second < 60)
        .then_some((hour * 3600 + minute * 60 + second) * 1_000_000 + i64::from(micros))
}

fn ymd(year: u32, month: u32, day: u32) -> Option<NaiveDate> {
    NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year > 0)
}

fn full_year(short: u32) -> u32 {
    short + if short <= 68 { 2000 } else { 1900 }
}

fn read_format(text: &str, format: &[Item<'_>]) -> Option<Instant> {
    let mut parsed = Parsed::new();
    let rest = chrono::format::parse_and_remainder(&mut parsed, text, format.iter()).ok()?;
    if let (None, None, Some(short)) = (parsed.year(), parsed.year_div_100(), parsed.year_mod_100()) {
        parsed.set_year(full_year(short as u32).into()).ok()?;
    }
    let instant = if parsed.timestamp().is_none() && parsed.hour_mod_12().is_none() {
        Scanner(rest.as_bytes()).time(parsed.to_naive_date().ok()?)?
    } else {
        let offset = parsed.offset().or(parsed.timestamp().map(|_| 0));
        let local = parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)).ok()?;
        let is_exact = parsed.nanosecond().unwrap_or(0).is_multiple_of(1000) && parsed.second() != Some(60);
        (rest.is_empty() && is_exact).then_some(Instant { local, offset, has_time: true })?
    };
    // %Y also takes "26", as the year 26.
    (1000..=9999).contains(&instant.local.year()).then_some(instant)
}

/// The text that is left.
#[derive(Clone, Copy)]
struct Scanner<'a>(&'a [u8]);

enum Field {
    /// The value, and how many digits spelt it.
    Digits(u32, usize),
    Month(u32),
}

impl<'a> Scanner<'a> {
    fn run(&mut self, belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
        let run;
        (run, self.0) = self.0.split_at(self.0.iter().take_while(|byte| belongs(byte)).count());
        run
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    fn number(&mut self) -> Option<(u32, usize)> {
        let digits = self.run(u8::is_ascii_digit);
        (1..=8)
            .contains(&digits.len())
            .then(|| (digits.iter().fold(0, |n, digit| n * 10 + u32::from(digit - b'0')), digits.len()))
    }

    /// Takes one of `names`, whole or shortened to three letters or more, and gives its number.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let mut ahead = *self;
        let word = ahead.run(u8::is_ascii_alphabetic);
        let is_it = |name: &&str| {
            (word.len() == 3 || word.len() == name.len() || word.eq_ignore_ascii_case(b"sept"))
                && name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let found = names.iter().position(is_it)?;
        *self = ahead;
        Some(found as u32 + 1)
    }

    fn field(&mut self) -> Option<Field> {
        if let Some(month) = self.name(&MONTHS) {
            return Some(Field::Month(month));
        }
        let (value, digits) = self.number()?;
        let _ordinal = digits <= 2 && ["st", "nd", "rd", "th"].iter().any(|suffix| self.eat(suffix));
        Some(Field::Digits(value, digits))
    }

    /// `any_order` allows dates such as 03/04/2026, whose order no setting has given.
    fn date(&mut self, declared: bool, any_order: bool) -> Option<Both<NaiveDate>> {
        use Field::{Digits, Month};
        let gap = |scanner: &mut Self| scanner.run(|byte| b" ,./-".contains(byte));
        if self.name(&WEEKDAYS).is_some() {
            gap(self);
        }
        let first = self.field()?;
        if let (Digits(compact, 8), true) = (&first, declared) {
            return Some([ymd(compact / 10_000, compact / 100 % 100, compact % 100); 2]);
        }
        let (mark, second, next_mark, third) = (gap(self), self.field()?, gap(self), self.field()?);
        let year =
            |value, digits| [None, None, Some(full_year(value)), None, Some(value)].get(digits).copied().flatten();
        let regular = mark == next_mark && matches!(mark, b"-" | b"/" | b".");
        let day = match (first, second, third) {
            (Digits(y, 4), Month(m), Digits(d, ..=2)) => ymd(y, m, d),
            (Digits(d, ..=2), Month(m), Digits(y, digits)) | (Month(m), Digits(d, ..=2), Digits(y, digits)) => {
                ymd(year(y, digits)?, m, d)
            }
            // 2026.1.2 and 1.2.10 are versions, and 12-03-45 is a bank's sort code.
            (Digits(y, 4), Digits(m, a @ ..=2), Digits(d, b @ ..=2)) if regular && (mark != b"." || a + b == 4) => {
                ymd(y, m, d)
            }
            (Digits(a, n @ ..=2), Digits(b, m @ ..=2), Digits(y, digits)) if regular && any_order => {
                let year = year(y, digits).filter(|_| digits == 4 || mark == b"/" || (mark == b"." && n + m == 4))?;
                return Some([ymd(year, a, b), ymd(year, b, a)]);
            }
            _ => None,
        };
        Some([day; 2])
    }

    /// Reads all that is left as nothing, or as a time of day with an optional zone.
    fn time(mut self, day: NaiveDate) -> Option<Instant> {
        if self.0.is_empty() {
            return Some(Instant { local: day.into(), offset: None, has_time: false });
        }
        if !self.eat("T") && self.run(|byte| b" ,".contains(byte)).is_empty() {
            return None;
        }
        let part = |scanner: &mut Self| scanner.number().filter(|(_, digits)| *digits == 2).map(|(value, _)| value);
        let (mut hour, _) = self.number().filter(|(_, digits)| *digits <= 2 && self.eat(":"))?;
        let minute = part(&mut self)?;
        let (second, micros) = if self.eat(":") { (part(&mut self)?, self.fraction()?) } else { (0, 0) };
        self.spaces();
        if let Some(afternoon) = ["am", "pm"].iter().position(|half| self.eat(half)) {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * afternoon as u32)?;
            self.spaces();
        }
        let mut offset = ["z", "utc", "gmt"].iter().any(|zone| self.eat(zone)).then_some(0);
        if let Some(behind) = ["+", "-"].iter().position(|sign| self.eat(sign)) {
            let (hours, minutes) = match self.number()? {
                (both, 4) => (both / 100, both % 100),
                (hours, ..=2) => (hours, if self.eat(":") { part(&mut self)? } else { 0 }),
                _ => return None,
            };
            offset =
                Some((hours < 24 && minutes < 60).then_some((hours * 3600 + minutes * 60) as i32)? * [1, -1][behind]);
        }
        let local = day.and_time(NaiveTime::from_hms_micro_opt(hour, minute, second, micros)?);
        self.0.is_empty().then_some(Instant { local, offset, has_time: true })
    }

    fn spaces(&mut self) {
        while [" ", "\u{202f}", "\u{a0}"].iter().any(|space| self.eat(space)) {}
    }

    /// Microseconds. Finer digits would be lost, so they must be zeros.
    fn fraction(&mut self) -> Option<u32> {
        if !self.eat(".") && !self.eat(",") {
            return Some(0);
        }
        let digits = self.run(u8::is_ascii_digit);
        let micros = (0..6).fold(0, |n, at| n * 10 + digits.get(at).map_or(0, |digit| u32::from(digit - b'0')));
        (!digits.is_empty() && digits.iter().skip(6).all(|&digit| digit == b'0')).then_some(micros)
    }
}

#[cfg(test)]
mod tests {
    use landfall_domain::settings::Format;

    use super::*;

    fn utc(text: &str, format: &Format) -> Both<String> {
        let spelling = Spelling::new(format);
        let show = |instant: Instant| {
            Some(chrono::DateTime::from_timestamp_micros(instant.micros(spelling.zone)?)?.naive_utc().to_string())
        };
        read(text.as_bytes(), false, &spelling).map(|instant| show(instant?))
    }

    #[test]
    fn ordinary_spellings_give_one_instant() {
        for (text, wanted) in [
            ("2026/3/4", "2026-03-04 00:00:00"),
            ("14-Feb-15", "2015-02-14 00:00:00"),
            ("14-FEB-69", "1969-02-14 00:00:00"),
            ("March 4th, 2026 12:05 AM", "2026-03-04 00:05:00"),
            ("Sat, 14 Mar 2026 10:00:00 GMT", "2026-03-14 10:00:00"),
            ("2026-03-01T10:00:00.2500000+02:00", "2026-03-01 08:00:00.250"),
        ] {
            assert_eq!(utc(text, &Format::default()), [Some(wanted.into()), Some(wanted.into())], "{text}");
        }
    }

    #[test]
    fn what_is_not_surely_an_instant_is_not_read() {
        for text in [
            "2026-02-30",
            "1.2.10",
            "12-03-45",
            "20260314",
            "2026-03",
            "2026-03-14 25:00",
            "2026-03-14 10:00:00.1234567",
            "2026-03-14 10:00 EST",
        ] {
            assert_eq!(utc(text, &Format::default()), [None, None], "{text}");
        }
    }

    #[test]
    fn settings_decide_the_order_and_the_zone() {
        assert_eq!(
            utc("03/04/2026", &Format::default()),
            [Some("2026-03-04 00:00:00".into()), Some("2026-04-03 00:00:00".into())]
        );
        let oslo = Format { date: Some("%d/%m/%Y".into()), timezone: Some("Europe/Oslo".into()), ..Format::default() };
        assert_eq!(utc("03/04/2026 09:30", &oslo)[0].as_deref(), Some("2026-04-03 07:30:00"));
        assert_eq!(
            [utc("04/13/2026", &oslo), utc("03/04/26", &oslo), utc("25/10/2026 02:30", &oslo)],
            [[None, None], [None, None], [None, None]]
        );
    }
}
