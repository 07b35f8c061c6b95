//! Reads one JSON value into a cell. `data` is the segment, up to where the record must end.

use landfall_domain::limits;
use wide::u8x32;

use super::brackets::brackets;
use crate::block::Bytes;
use crate::{Cell, Kind};

pub enum Problem {
    /// The JSON goes wrong at this byte.
    Syntax(usize),
    Limit(String),
}

#[inline(always)]
pub fn value(bytes: &mut Bytes<'_>, data: &[u8], at: &mut usize, depth: usize) -> Result<Cell, Problem> {
    let (start, rest) = (*at, &data[*at..]);
    let (length, kind) = match rest {
        [b'"', ..] => return string(bytes, data, at),
        [b'-' | b'0'..=b'9', ..] if let Some(length) = number_length(rest) => (length, Kind::Native),
        // One arm for both, since no branch could foresee which comes.
        &[a, b, c, d, ..] if ([a, b, c, d] == *b"true") | rest.starts_with(b"false") => {
            (4 + usize::from(a == b'f'), Kind::Native)
        }
        [b'n', b'u', b'l', b'l', ..] => {
            *at += 4;
            return Ok(Cell::new(start, start, Kind::Native));
        }
        _ => rare_value(data, start, depth)?,
    };
    *at += length;
    Ok(Cell::new(start, *at, kind))
}

#[inline(always)]
pub fn string(bytes: &mut Bytes<'_>, data: &[u8], at: &mut usize) -> Result<Cell, Problem> {
    let open = *at;
    // The segment goes on past the record, which lets a short string be searched in one step.
    let end = end_of_plain_text(bytes.data, open + 1);
    if data.get(end) == Some(&b'"') {
        *at = end + 1;
        return Ok(Cell::new(open + 1, end, Kind::String));
    }
    escaped_string(bytes, data, at, end)
}

/// Reads the string at `at`, which stops being plain at `end`.
#[cold]
fn escaped_string(bytes: &mut Bytes<'_>, data: &[u8], at: &mut usize, end: usize) -> Result<Cell, Problem> {
    let open = *at;
    let mut strings = serde_json::Deserializer::from_slice(&data[open..]).into_iter::<String>();
    let text = strings.next().and_then(Result::ok).ok_or(Problem::Syntax(end))?;
    *at = open + strings.byte_offset();
    Ok(bytes.append(Kind::String, |into| into.extend(text.as_bytes())))
}

/// The length and kind of a value that is no string, number, truth or null.
fn rare_value(data: &[u8], start: usize, depth: usize) -> Result<(usize, Kind), Problem> {
    let rest = &data[start..];
    Ok(match rest {
        [b'[' | b'{', ..] => {
            let too_far = brackets(rest)
                .take_while(|&(_, inner)| inner > 0)
                .any(|(_, inner)| depth + inner as usize > limits::JSON_DEPTH);
            if too_far {
                return Err(too_deep());
            }
            (skip_value(data, start)? - start, Kind::Nested)
        }
        // Python writes these, though JSON has no such numbers.
        _ => match [&b"NaN"[..], b"Infinity", b"-Infinity"].iter().find(|word| rest.starts_with(word)) {
            Some(word) => (word.len(), Kind::Native),
            None => return Err(Problem::Syntax(start)),
        },
    })
}

pub fn too_deep() -> Problem {
    Problem::Limit(format!("the JSON is nested more than {} deep, which is the limit", limits::JSON_DEPTH))
}

/// Checks the value at `start`, and returns where it ends.
pub fn skip_value(data: &[u8], start: usize) -> Result<usize, Problem> {
    let mut values = serde_json::Deserializer::from_slice(&data[start..]).into_iter::<serde::de::IgnoredAny>();
    values.next().and_then(Result::ok).map(|_| start + values.byte_offset()).ok_or(Problem::Syntax(start))
}

#[inline]
fn end_of_plain_text(data: &[u8], from: usize) -> usize {
    if let Some(&chunk) = data[from..].first_chunk() {
        let chunk = u8x32::from_array(chunk);
        let [quotes, backslashes, newlines] = b"\"\\\n".map(|byte| chunk.simd_eq(u8x32::splat(byte)));
        let found = (quotes | backslashes | newlines).to_bitmask();
        if found != 0 {
            return from + found.trailing_zeros() as usize;
        }
    }
    memchr::memchr3(b'"', b'\\', b'\n', &data[from..]).map_or(data.len(), |at| from + at)
}

/// The length of the number that starts the text, by JSON's grammar.
#[inline(always)]
fn number_length(text: &[u8]) -> Option<usize> {
    let digits = |from: usize| Some(from + count_digits(&text[from..])).filter(|&end| end > from);
    let sign = usize::from(text[0] == b'-');
    let mut end = digits(sign).filter(|&end| text[sign] != b'0' || end == sign + 1)?;
    if text.get(end) == Some(&b'.') {
        end = digits(end + 1)?;
    }
    if matches!(text.get(end), Some(b'e' | b'E')) {
        end = digits(end + 1 + usize::from(matches!(text.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(end)
}

/// How many digits start the text. Up to 7 are counted with no branch on their number.
#[inline(always)]
fn count_digits(text: &[u8]) -> usize {
    if let Some(word) = text.first_chunk().map(|word| u64::from_le_bytes(*word) ^ 0x3030_3030_3030_3030) {
        let others = (word.wrapping_add(0x7676_7676_7676_7676) | word) & 0x8080_8080_8080_8080;
        if others != 0 {
            return others.trailing_zeros() as usize / 8;
        }
    }
    text.iter().take_while(|byte| byte.is_ascii_digit()).count()
}
