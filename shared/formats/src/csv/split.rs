//! Splits records into fields. A quote opens a value only at the start of a field, so `12" pipe` is plain text.

use crate::block::Bytes;
use crate::marks::{Marks, count_within};
use crate::{Cell, Kind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dialect {
    pub delimiter: u8,
    /// `\n`, which may follow a `\r`, or `\r` alone.
    pub newline: u8,
    pub quote: Option<u8>,
    /// Inside quotes, makes the next byte plain.
    pub escape: Option<u8>,
}

impl Dialect {
    /// Whether the byte may stand between a quote and the separator.
    fn is_padding(self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\r') && byte != self.delimiter && byte != self.newline
    }

    fn opens_field(self, data: &[u8], quote: usize) -> bool {
        let before = data[..quote].iter().rfind(|&&byte| !self.is_padding(byte));
        before.is_none_or(|&byte| byte == self.delimiter || byte == self.newline)
    }

    fn quoting(self) -> (u8, u8) {
        (self.quote.unwrap_or(self.newline), self.escape.unwrap_or(self.newline))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    Unclosed,
    TextAfterQuote { spans_lines: bool },
}

pub struct Record {
    pub start: usize,
    /// Before the line's end.
    pub end: usize,
    pub lines: u64,
    pub flaw: Option<Flaw>,
}

/// Finds the quote that closes the value that one has just opened. `None` if the data ends first.
///
/// `drop` gets the place of each escape that is no part of the value: those before a quote or another escape.
#[inline]
fn close_quote<const N: usize>(
    marks: &mut Marks<'_, N>,
    data: &[u8],
    dialect: Dialect,
    mut drop: impl FnMut(usize),
) -> Option<usize> {
    loop {
        let at = marks.advance();
        let (byte, next) = (Some(*data.get(at)?), data.get(at + 1).copied());
        if byte == dialect.quote && next != dialect.quote {
            return Some(at);
        } else if byte == dialect.quote || byte == dialect.escape {
            if [dialect.quote, dialect.escape].contains(&Some(next?)) {
                drop(at);
            }
            marks.skip(at + 1);
        }
    }
}

/// Where the last whole record ends, in data that starts at a record.
pub fn last_record_end(data: &[u8], dialect: Dialect) -> Option<usize> {
    let near_end = outside_quotes(&data[..data.len() - data.len() / 64], dialect);
    near_end
        .and_then(|from| last_record_end_from(data, from, dialect))
        .or_else(|| last_record_end_from(data, 0, dialect))
}

/// A late position that lies outside quotes whatever came before: just after a lone quote that cannot open a field.
/// Inside quotes it closes them, and outside it is plain text.
fn outside_quotes(data: &[u8], dialect: Dialect) -> Option<usize> {
    let quote = dialect.quote.filter(|_| dialect.escape.is_none())?;
    let is_lone = |at: usize| data.get(at + 1).is_some_and(|&next| next != quote) && data[..at].last() != Some(&quote);
    memchr::memrchr_iter(quote, data)
        .take(256)
        .find(|&at| is_lone(at) && !dialect.opens_field(data, at))
        .map(|at| at + 1)
}

fn last_record_end_from(data: &[u8], from: usize, dialect: Dialect) -> Option<usize> {
    let first_quote =
        dialect.quote.and_then(|quote| memchr::memchr(quote, &data[from..])).map_or(data.len(), |at| from + at);
    let mut end = memchr::memrchr(dialect.newline, &data[from..first_quote]).map(|at| from + at + 1);
    let (quote, escape) = dialect.quoting();
    let mut marks = Marks::new(data, [dialect.newline, quote, escape], first_quote);
    loop {
        let at = marks.advance();
        match data.get(at) {
            None => return end,
            Some(&byte) if byte == dialect.newline => end = Some(at + 1),
            Some(&byte) if byte == quote && dialect.opens_field(data, at) => {
                if close_quote(&mut marks, data, dialect, |_| ()).is_none() {
                    return end;
                }
            }
            Some(_) => {}
        }
    }
}

pub struct Splitter<'a> {
    data: &'a [u8],
    dialect: Dialect,
    marks: Marks<'a, 4>,
    position: usize,
}

impl<'a> Splitter<'a> {
    pub fn new(data: &'a [u8], dialect: Dialect) -> Self {
        let (quote, escape) = dialect.quoting();
        Self {
            data,
            dialect,
            marks: Marks::new(data, [dialect.delimiter, dialect.newline, quote, escape], 0),
            position: 0,
        }
    }

    /// Where the next record starts.
    pub fn position(&self) -> usize {
        self.position.min(self.data.len())
    }

    /// Appends the next record's fields to `cells`.
    #[inline]
    pub fn record(&mut self, cells: &mut Vec<Cell>, bytes: &mut Bytes<'_>) -> Option<Record> {
        let (data, dialect) = (self.data, self.dialect);
        data.get(self.position)?;
        let mut record = Record { start: self.position, end: 0, lines: 1, flaw: None };
        // More fields than this are only counted as too many, so that a line of separators cannot fill memory.
        let most_cells = cells.len() + 2 * landfall_domain::limits::COLUMNS;
        let mut start = record.start;
        let newline = loop {
            let at = self.marks.advance();
            let byte = data.get(at).copied().unwrap_or(dialect.newline);
            if byte == dialect.delimiter {
                cells.push(Cell::new(start, at, Kind::Plain));
                start = at + 1;
            } else if byte == dialect.newline {
                let end = if at > start && data[at - 1] == b'\r' { at - 1 } else { at };
                cells.push(Cell::new(start, end, Kind::Plain));
                break at;
            } else if Some(byte) == dialect.quote && data[start..at].iter().all(|&byte| dialect.is_padding(byte)) {
                let (cell, end) = self.quoted(at, bytes, &mut record);
                cells.push(cell);
                if data.get(end) != Some(&dialect.delimiter) {
                    break end;
                }
                start = end + 1;
            }
            if cells.len() > most_cells {
                cells.pop();
            }
        };
        record.end = if newline > record.start && data[newline - 1] == b'\r' { newline - 1 } else { newline };
        self.position = newline + 1;
        Some(record)
    }

    /// The value that opens at `open`, and where its field ends.
    fn quoted(&mut self, open: usize, bytes: &mut Bytes<'_>, record: &mut Record) -> (Cell, usize) {
        let (data, dialect) = (self.data, self.dialect);
        let next = self.marks.advance();
        let inside = match data.get(next..).unwrap_or_default() {
            [byte, rest @ ..] if Some(*byte) == dialect.quote && rest.first() != Some(byte) => {
                Some((Cell::new(open + 1, next, Kind::Quoted), next, 0))
            }
            _ => self.prose(open, bytes),
        };
        let Some((cell, close, newlines)) = inside else {
            record.flaw = Some(Flaw::Unclosed);
            return (Cell::default(), data.len());
        };
        record.lines += newlines;
        let mut end = self.marks.advance();
        while data.get(end).is_some_and(|&byte| byte != dialect.delimiter && byte != dialect.newline) {
            end = self.marks.advance();
        }
        if !data[close + 1..end].iter().all(|&byte| dialect.is_padding(byte)) && record.flaw.is_none() {
            record.flaw = Some(Flaw::TextAfterQuote { spans_lines: newlines > 0 });
        }
        (cell, end)
    }

    /// A quoted value that holds separators or escapes: its cell, its closing quote, and its count of line breaks.
    fn prose(&mut self, open: usize, bytes: &mut Bytes<'_>) -> Option<(Cell, usize, u64)> {
        let (data, (quote, _)) = (self.data, self.dialect.quoting());
        let mut marks = Marks::new(data, [quote, self.dialect.escape.unwrap_or(quote)], open + 1);
        let (mut from, mut close) = (open + 1, None);
        let unescaped = bytes.append(Kind::Quoted, |into| {
            close = close_quote(&mut marks, data, self.dialect, |escape| {
                into.extend_from_slice(&data[from..escape]);
                from = escape + 1;
            });
            if let Some(close) = close.filter(|_| from > open + 1) {
                into.extend_from_slice(&data[from..close]);
            }
        });
        self.marks.jump(close.map_or(data.len(), |close| close + 1));
        let cell = if from > open + 1 { unescaped } else { Cell::new(open + 1, close?, Kind::Quoted) };
        Some((cell, close?, count_within(data, open + 1..close?, self.dialect.newline)))
    }
}
