//! Parses one JSON object straight into cells. Nested objects are flattened, and arrays stay as they are written.

use landfall_domain::limits;
use landfall_domain::settings::Source;
use wide::u8x32;

use super::brackets;
use super::columns::{Columns, ROOT};
use crate::block::Bytes;
use crate::{Block, Broken, Cell, Kind};

pub enum Problem {
    /// The JSON goes wrong at this byte.
    Syntax(usize),
    Limit(String),
}

pub struct Parser<'a> {
    columns: Columns<'a>,
    block: Block<'a>,
}

impl<'a> Parser<'a> {
    pub fn new(data: &'a [u8], source: &'a Source) -> Self {
        Self { columns: Columns::new(source), block: Self::empty_block(data) }
    }

    fn empty_block(data: &'a [u8]) -> Block<'a> {
        Block { bytes: Bytes { data, ..Bytes::default() }, ..Block::default() }
    }

    pub fn data(&self) -> &'a [u8] {
        self.block.bytes.data
    }

    pub fn is_full(&self, bytes: usize) -> bool {
        let rows = self.block.rows();
        Block::is_full(rows + self.block.broken.len(), bytes) || rows * self.columns.len() > 1 << 20
    }

    pub fn take_block(&mut self) -> Block<'a> {
        let next = Self::empty_block(self.data());
        let mut block = std::mem::replace(&mut self.block, next);
        self.columns.fill(&mut block);
        block
    }

    /// Makes the object just parsed a row.
    pub fn accept(&mut self, start: usize, end: usize, line: u64) {
        self.block.lines.push(line as i64);
        self.block.records.push(Cell::new(start, end, Kind::Plain));
    }

    /// Forgets whatever was parsed of the last record.
    pub fn refuse(&mut self, broken: Broken) {
        self.columns.drop_row(self.block.rows());
        self.block.broken.push(broken);
    }

    /// Parses the object at `start`, which must end by `limit`, and returns where it ends.
    pub fn object(&mut self, start: usize, limit: usize) -> Result<usize, Problem> {
        if self.data()[start] != b'{' {
            return Err(Problem::Syntax(start));
        }
        self.members(&self.data()[..limit], start + 1, ROOT, 1)
    }

    fn members(&mut self, data: &[u8], start: usize, parent: usize, depth: usize) -> Result<usize, Problem> {
        if depth > limits::JSON_DEPTH {
            return Err(too_deep());
        }
        let (mut at, row) = (skip_space(data, start), self.block.rows());
        if data.get(at) == Some(&b'}') {
            return Ok(at + 1);
        }
        let (mut previous, mut expected) = (None, self.columns.nodes[parent].first_member);
        loop {
            let key = &self.columns.nodes[expected].key;
            let node = if expected != ROOT && starts_with(&data[at..], key) {
                at += key.len();
                expected
            } else {
                self.unexpected_key(data, &mut at, parent, previous)?
            };
            at = skip_space(data, at);
            if data.get(at) != Some(&b':') {
                return Err(Problem::Syntax(at));
            }
            at = skip_space(data, at + 1);
            if data.get(at) == Some(&b'{') && !self.columns.nodes[node].is_whole {
                at = self.members(data, at + 1, node, depth + 1)?;
            } else {
                let cell = self.value(data, &mut at, depth)?;
                self.columns.set(node, row, cell).map_err(Problem::Limit)?;
            }
            at = skip_space(data, at);
            match data.get(at) {
                Some(b',') => at = skip_space(data, at + 1),
                Some(b'}') => return Ok(at + 1),
                _ => return Err(Problem::Syntax(at)),
            }
            (previous, expected) = (Some(node), self.columns.nodes[node].next);
        }
    }

    fn unexpected_key(
        &mut self,
        data: &[u8],
        at: &mut usize,
        parent: usize,
        previous: Option<usize>,
    ) -> Result<usize, Problem> {
        let start = *at;
        if data.get(start) != Some(&b'"') {
            return Err(Problem::Syntax(start));
        }
        let (cell, bytes) = (self.string(data, at)?, &self.block.bytes);
        let text = || String::from_utf8_lossy(bytes.get(cell)).into_owned();
        let node = self.columns.member(parent, &data[start..*at], text).map_err(Problem::Limit)?;
        match previous {
            Some(previous) => self.columns.nodes[previous].next = node,
            None => self.columns.nodes[parent].first_member = node,
        }
        Ok(node)
    }

    #[inline]
    fn value(&mut self, data: &[u8], at: &mut usize, depth: usize) -> Result<Cell, Problem> {
        let (start, rest) = (*at, &data[*at..]);
        let (length, kind) = match rest {
            [b'"', ..] => return self.string(data, at),
            [b'-' | b'0'..=b'9', ..] if let Some(length) = number_length(rest) => (length, Kind::Native),
            [b't', b'r', b'u', b'e', ..] => (4, Kind::Native),
            [b'f', b'a', b'l', b's', b'e', ..] => (5, Kind::Native),
            [b'n', b'u', b'l', b'l', ..] => {
                *at += 4;
                return Ok(Cell::new(start, start, Kind::Native));
            }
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
        };
        *at += length;
        Ok(Cell::new(start, *at, kind))
    }

    #[inline(always)]
    fn string(&mut self, data: &[u8], at: &mut usize) -> Result<Cell, Problem> {
        let open = *at;
        // The segment goes on past the record, which lets a short string be searched in one step.
        let end = end_of_plain_text(self.data(), open + 1);
        if data.get(end) == Some(&b'"') {
            *at = end + 1;
            return Ok(Cell::new(open + 1, end, Kind::String));
        }
        self.escaped_string(data, at, end)
    }

    /// Reads the string at `at`, which stops being plain at `end`.
    #[cold]
    fn escaped_string(&mut self, data: &[u8], at: &mut usize, end: usize) -> Result<Cell, Problem> {
        let open = *at;
        let mut strings = serde_json::Deserializer::from_slice(&data[open..]).into_iter::<String>();
        let text = strings.next().and_then(Result::ok).ok_or(Problem::Syntax(end))?;
        *at = open + strings.byte_offset();
        Ok(self.block.bytes.append(Kind::String, |into| into.extend(text.as_bytes())))
    }
}

fn too_deep() -> Problem {
    Problem::Limit(format!("the JSON is nested more than {} deep, which is the limit", limits::JSON_DEPTH))
}

/// Checks the value at `start`, and returns where it ends.
pub fn skip_value(data: &[u8], start: usize) -> Result<usize, Problem> {
    let mut values = serde_json::Deserializer::from_slice(&data[start..]).into_iter::<serde::de::IgnoredAny>();
    values.next().and_then(Result::ok).map(|_| start + values.byte_offset()).ok_or(Problem::Syntax(start))
}

#[inline]
fn skip_space(data: &[u8], mut at: usize) -> usize {
    while matches!(data.get(at), Some(b' ' | b'\t' | b'\r' | b'\n')) {
        at += 1;
    }
    at
}

#[inline]
fn starts_with(data: &[u8], key: &[u8]) -> bool {
    let (Some(data), true) = (data.get(..key.len()), (4..=16).contains(&key.len())) else {
        return data.starts_with(key);
    };
    match key.len() {
        ..8 => (data.first_chunk::<4>(), data.last_chunk::<4>()) == (key.first_chunk(), key.last_chunk()),
        _ => (data.first_chunk::<8>(), data.last_chunk::<8>()) == (key.first_chunk(), key.last_chunk()),
    }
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
    let digits = |from: usize| {
        Some(from + text[from..].iter().take_while(|byte| byte.is_ascii_digit()).count()).filter(|&end| end > from)
    };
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
