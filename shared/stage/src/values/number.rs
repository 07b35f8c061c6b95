//! Numbers, as people and programs spell them.

use landfall_domain::limits;
use landfall_domain::schema::Shape;

use super::{Both, Spelling};

const CURRENCIES: [&str; 8] = ["$", "€", "£", "¥", "₹", "₩", "₽", "₺"];
/// Marks that only ever separate thousands.
const GROUP_MARKS: [&str; 6] = ["'", "’", " ", "\u{a0}", "\u{202f}", "\u{2009}"];

pub const POWERS: [i128; 39] = {
    let (mut powers, mut n) = ([1; 39], 1);
    while n < 39 {
        powers[n] = powers[n - 1] * 10;
        n += 1;
    }
    powers
};

/// `mantissa` × 10 ^ `exponent`. The mantissa has no trailing zeros.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Number {
    mantissa: i128,
    exponent: i32,
    /// Decimal places as written, trailing zeros included.
    places: i32,
}

impl Number {
    /// The value in units of 10 ^ -`scale`, unless that would round it.
    pub fn scaled(self, scale: u8) -> Option<i128> {
        match self.mantissa {
            0 => Some(0),
            mantissa => mantissa.checked_mul(*POWERS.get(usize::try_from(self.exponent + i32::from(scale)).ok()?)?),
        }
    }

    pub fn places(self) -> i32 {
        self.places
    }

    pub fn shape(self) -> Option<Shape> {
        let digits =
            self.mantissa.unsigned_abs().checked_ilog10().map_or(0, |log| (log as i32 + 1 + self.exponent).max(0));
        let big = self.places == 0 && self.scaled(0).is_none_or(|whole| i64::try_from(whole).is_err());
        (digits + self.places <= limits::DIGITS.into()).then_some(Shape::Number {
            digits: digits as u8,
            scale: self.places as u8,
            big,
        })
    }

    pub fn to_f64(self) -> Option<f64> {
        let float: f64 = format!("{}e{}", self.mantissa, self.exponent).parse().ok()?;
        (float.is_finite() && (float != 0.0 || self.mantissa == 0)).then_some(float)
    }
}

/// The number under a decimal point, and under a decimal comma.
pub fn read(text: &[u8], native: bool, declared: bool, spelling: &Spelling) -> Both<Number> {
    let Some((negative, text)) = str::from_utf8(text).ok().and_then(|text| unsigned(text, declared)) else {
        return [None; 2];
    };
    let under = |decimal: u8| {
        let number = digits(text, decimal, spelling.thousands, declared, native)?;
        Some(Number { mantissa: if negative { -number.mantissa } else { number.mantissa }, ..number })
    };
    match spelling.decimal {
        _ if native || !text.contains(['.', ',']) => [under(b'.'); 2],
        Some(mark) => [under(mark); 2],
        None => [under(b'.'), under(b',')],
    }
}

pub fn read_float(text: &[u8], native: bool, declared: bool, spelling: &Spelling) -> Both<f64> {
    let parsed = str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok());
    if !text.iter().any(u8::is_ascii_digit) {
        return [parsed.filter(|_| native || declared); 2];
    }
    // An inferred column must not round, so it takes only what a float gives back unchanged.
    let survives = |number: &Number, float: &f64| {
        let again = read(format!("{float:e}").as_bytes(), true, true, spelling)[0];
        declared || again.is_some_and(|again| again.mantissa == number.mantissa)
    };
    read(text, native, declared, spelling)
        .map(|number| number.and_then(|n| n.to_f64().filter(|float| survives(&n, float))))
}

/// Takes off the sign and, in a declared column, currency and percent signs.
fn unsigned(text: &str, declared: bool) -> Option<(bool, &str)> {
    let (mut text, mut signs, mut negative) = (text, 0, false);
    let (mut currency, mut percent) = (declared, declared);
    loop {
        let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
        let without_currency =
            || CURRENCIES.iter().find_map(|sign| text.strip_prefix(sign).or(text.strip_suffix(sign)));
        if text.starts_with(|c: char| c.is_ascii_digit()) && text.ends_with(|c: char| c.is_ascii_digit()) {
            break;
        } else if let Some(rest) =
            text.strip_prefix(['-', '−']).or(declared.then(|| bracketed().or(text.strip_suffix('-'))).flatten())
        {
            (text, signs, negative) = (rest, signs + 1, true);
        } else if let Some(rest) = text.strip_prefix('+').filter(|rest| declared || rest.contains(['.', ','])) {
            // A bare +4712345678 is a phone number.
            (text, signs) = (rest, signs + 1);
        } else if let Some(rest) = without_currency().filter(|_| currency) {
            (text, currency) = (rest.trim(), false);
        } else if let Some(rest) = text.strip_suffix('%').filter(|_| percent) {
            (text, percent) = (rest.trim_end(), false);
        } else {
            break;
        }
    }
    (signs <= 1).then_some((negative, text))
}

fn digits(text: &str, decimal: u8, thousands: Option<u8>, declared: bool, native: bool) -> Option<Number> {
    let (text, exponent) = match text.split_once(['e', 'E']) {
        // 12E3 is more likely a code than a number.
        Some((text, power))
            if declared || native || text.contains(char::from(decimal)) || power.starts_with(['+', '-']) =>
        {
            (text, i32::from(power.parse::<i16>().ok()?))
        }
        _ => (text, 0),
    };
    let (whole, fraction) =
        text.split_once(char::from(decimal)).map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let spelt_well = match fraction {
        Some(fraction) => is_digits(fraction) && (!fraction.is_empty() || (declared && !whole.is_empty())),
        None => !whole.is_empty(),
    };
    let padded = whole.len() > 1 && whole.starts_with('0');
    let whole_is_good = if is_digits(whole) {
        declared || !padded
    } else {
        !padded && is_grouped(whole, thousands, declared || fraction.is_some())
    };
    if !spelt_well || !whole_is_good {
        return None;
    }
    // 12.0 is how programs that hold numbers as floats spell 12.
    let fraction = fraction.filter(|&fraction| fraction != "0").unwrap_or_default();
    let (mut mantissa, mut zeros) = (0_i128, 0);
    for digit in whole.bytes().chain(fraction.bytes()).filter(u8::is_ascii_digit) {
        if digit == b'0' {
            zeros += usize::from(mantissa != 0);
        } else {
            (mantissa, zeros) = (mantissa.checked_mul(*POWERS.get(zeros + 1)?)?.checked_add((digit - b'0').into())?, 0);
        }
    }
    let places = i32::try_from(fraction.len()).ok()? - exponent;
    Some(Number { mantissa, exponent: i32::try_from(zeros).ok()? - places, places: places.max(0) })
}

/// Whether digits are split into thousands, or into lakhs. Unless it is `surely` a number, text that could be a
/// phone number or an IP address is not.
fn is_grouped(whole: &str, thousands: Option<u8>, surely: bool) -> bool {
    let Some(mark) = whole.chars().find(|c| !c.is_ascii_digit()) else { return false };
    let is_mark = [',', '.'].contains(&mark) || GROUP_MARKS.iter().any(|known| known.starts_with(mark));
    let groups: Vec<&str> = whole.split(mark).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return false };
    let sizes = |size| middle.iter().all(|group| group.len() == size);
    let shaped =
        (1..=3).contains(&first.len()) && last.len() == 3 && (sizes(3) || (mark == ',' && first.len() < 3 && sizes(2)));
    let other_meaning =
        mark == ' ' || (mark == '.' && groups.len() == 4 && groups.iter().all(|group| group.parse::<u8>().is_ok()));
    let allowed = match thousands {
        Some(set) => mark == char::from(set) || (set == b' ' && mark.is_whitespace()),
        None => surely || !other_meaning,
    };
    is_mark && shaped && allowed && groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The common case: `[-]digits[mark digits]` in units of 10 ^ -`scale`. `from` runs on past the cell's `length`.
/// `None` only means that the careful reader must decide.
#[inline(always)]
pub fn read_plain(from: &[u8], length: usize, mark: Option<u8>, scale: usize) -> Option<i64> {
    let negative = *from.first()? == b'-';
    let (from, length) = (&from[usize::from(negative)..], length.checked_sub(negative.into())?);
    let length = if mark.is_some_and(|mark| scale == 0 && from[..length].ends_with(&[mark, b'0'])) {
        length - 2
    } else {
        length
    };
    let point = match (mark.filter(|_| scale > 0), length.checked_sub(scale + 1)) {
        (None, _) => None,
        (Some(mark), Some(at)) if from[at] == mark => Some(at),
        (Some(mark), _) => from[..length].iter().position(|&byte| byte == mark),
    };
    let whole_length = point.unwrap_or(length);
    if whole_length + scale > 18 || (whole_length > 1 && from[0] == b'0') {
        return None;
    }
    let mut units = read_digits(from, whole_length)? * POWERS[scale] as u64;
    if let Some(point) = point {
        let places = length - point - 1;
        units += read_digits(&from[point + 1..], places)? * POWERS[scale.checked_sub(places)?] as u64;
    }
    Some(if negative { -(units as i64) } else { units as i64 })
}

/// Reads 1 to 18 digits, eight at a time.
#[inline(always)]
pub fn read_digits(from: &[u8], length: usize) -> Option<u64> {
    let eight = |at: usize, length: usize| {
        let word = (u64::from_le_bytes(*from.get(at..)?.first_chunk()?) ^ 0x3030_3030_3030_3030) << (64 - 8 * length);
        if (word.wrapping_add(0x7676_7676_7676_7676) | word) & 0x8080_8080_8080_8080 != 0 {
            return None;
        }
        let pairs = (word.wrapping_mul(1 + (10 << 8)) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_ffff_0000_ffff;
        Some(fours.wrapping_mul(1 + (10_000 << 32)) >> 32)
    };
    const E8: u64 = 100_000_000;
    match length {
        1..=8 => eight(0, length),
        9..=16 => Some(eight(0, length - 8)? * E8 + eight(length - 8, 8)?),
        17..=18 => Some((eight(0, length - 16)? * E8 + eight(length - 16, 8)?) * E8 + eight(length - 8, 8)?),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cents(text: &str, declared: bool) -> Both<i128> {
        let spelling = Spelling::new(&Default::default());
        read(text.as_bytes(), false, declared, &spelling)
            .map(|number| number?.scaled(3).map(|thousandths| thousandths / 10))
    }

    #[test]
    fn marks_are_read_both_ways_only_where_both_are_possible() {
        assert_eq!(cents("1,200.50", false), [Some(120_050), None]);
        assert_eq!(cents("1.200,50", false), [None, Some(120_050)]);
        assert_eq!(cents("1 200,5", false), [None, Some(120_050)]);
        assert_eq!(cents("1,230", false), [Some(123_000), Some(123)]);
        assert_eq!(cents("0,230", false), [None, Some(23)]);
        assert_eq!(cents("12,34,567", false), [Some(123_456_700), None]);
        assert_eq!(cents("-1.5E2", false)[0], Some(-15_000));
    }

    #[test]
    fn codes_are_not_numbers_unless_declared_so() {
        for text in
            ["0042", "+4712345678", "12E3", "192.168.100.200", "12 345 678", "$5", "5%", "(5)", "1.", "1,2,3", "-", "."]
        {
            assert_eq!(cents(text, false), [None; 2], "{text}");
        }
        for (text, wanted) in [
            ("$1,234.00", 123_400),
            ("11'373.94", 1_137_394),
            ("(12.00)", -1200),
            ("77.7%", 7770),
            ("-$5", -500),
            ("0042", 4200),
        ] {
            assert_eq!(cents(text, true)[0], Some(wanted), "{text}");
        }
        assert_eq!([cents("--5", true), cents("(-5)", true), cents("5e", true)], [[None; 2]; 3]);
    }
}
