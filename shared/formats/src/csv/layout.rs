//! Recognises a CSV file's line ends, separator and header from its first rows.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use landfall_domain::settings::{Header, ShortRows};

use super::describe;
use super::split::{Dialect, Record, Splitter};
use crate::block::Bytes;
use crate::container::Reading;
use crate::header::{self, Row, SAMPLE_ROWS};
use crate::segment::check_utf8;
use crate::{Result, rejected, trim};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

pub struct Layout {
    pub dialect: Dialect,
    pub names: Arc<[String]>,
    /// Fields past the last column are allowed up to this count, if they are empty.
    pub most_fields: usize,
    pub header_text: Vec<u8>,
    pub pads: bool,
    pub totals: bool,
}

/// The first rows under one dialect.
#[derive(Default)]
struct Sample<'a> {
    rows: Vec<Row<'a>>,
    /// Each row's record, and where the next one starts.
    records: Vec<(Record, usize)>,
}

impl Layout {
    /// The layout and where the records start, or `None` if the file is blank. `whole` says that `data` is all of it.
    pub fn recognise(data: &[u8], whole: bool, reading: &mut Reading<'_>) -> Result<Option<(Self, usize)>> {
        let format = &reading.source.format;
        let (quote, escape) = (format.quote(), format.escape());
        let newline = format.line_end().unwrap_or_else(|| recognise_newline(data, quote));
        let (announced, skipped) = separator_line(data, newline).unzip();
        let (skipped, rows_wanted) = (skipped.unwrap_or(0), rows_wanted(reading));
        let under = |delimiter| {
            let dialect = Dialect { delimiter, newline, quote, escape };
            (dialect, Sample::take(data, skipped, dialect, whole, rows_wanted))
        };
        let (dialect, sample) = match format.delimiter().or(announced) {
            Some(delimiter) => under(delimiter),
            None => {
                let start = &data[..data.len().min(16 << 10)];
                let present =
                    DELIMITERS.into_iter().filter(|&mark| Some(mark) != quote && memchr::memchr(mark, start).is_some());
                let best = present.map(under).rev().max_by_key(|(_, sample)| sample.score());
                best.filter(|(_, sample)| sample.score().0 > 0).unwrap_or_else(|| under(b','))
            }
        };
        if sample.rows.is_empty() {
            let long = "its first row is longer than 1 MB, which is the limit for a header, or it has too many columns";
            return if whole { Ok(None) } else { rejected(long) };
        }
        reading.findings.recognise(format!("CSV separated by {:?}", char::from(dialect.delimiter)));
        if newline == b'\r' {
            reading.findings.recognise("lines that end in CR");
        }
        let header::Header { rows, names } = header::find(&sample.rows, reading)?;
        let (mut start, mut header_text, mut most_fields) = (skipped, Vec::new(), names.len());
        for (row, (record, _)) in sample.rows.iter().zip(&sample.records).take(rows) {
            if let Some(flaw) = record.flaw.filter(|_| record.lines > 1 || row.line == sample.rows[rows - 1].line) {
                return rejected(format!(
                    "in the header on line {}, {}",
                    row.line,
                    describe(flaw, record, row.line)?.1
                ));
            }
        }
        if let Some((row, (record, next))) = rows.checked_sub(1).map(|at| (&sample.rows[at], &sample.records[at])) {
            check_utf8(&data[..*next], reading.next_line, newline, reading.source)?;
            (start, header_text, most_fields) = (*next, data[record.start..record.end].to_vec(), row.cells.len());
        }
        if names.len() == 1 {
            header_text.clear();
        }
        // Some programs end every row with a separator. Where only some rows do, a value has probably shifted.
        let fewest = sample.rows[rows..].iter().map(|row| row.cells.len()).min();
        if sample.rows[rows..].iter().all(|row| row.extent() <= names.len()) {
            most_fields = most_fields.max(fewest.unwrap_or(0));
        }
        let (pads, totals) = (format.short_rows == ShortRows::Pad, format.totals.unwrap_or(true));
        Ok(Some((Self { dialect, names: names.into(), most_fields, header_text, pads, totals }, start)))
    }
}

fn rows_wanted(reading: &Reading<'_>) -> usize {
    SAMPLE_ROWS + if let Some(Header::Line(line)) = reading.source.format.header { line as usize } else { 0 }
}

/// Lines end in a lone CR if the first line does. A line break inside quotes says nothing.
fn recognise_newline(data: &[u8], quote: Option<u8>) -> u8 {
    let first_end = |newline| {
        Splitter::new(data, Dialect { delimiter: b',', newline, quote, escape: None })
            .record(&mut Vec::new(), &mut Bytes { data, ..Bytes::default() })
    };
    let first_cr = memchr::memchr(b'\r', data).and_then(|_| first_end(b'\r')).map(|record| record.end);
    let is_lone = |at: &usize| *at < data.len() && data[*at..].iter().find(|&&byte| byte != b'\r') != Some(&b'\n');
    match first_cr.filter(is_lone) {
        Some(at) if first_end(b'\n').is_some_and(|record| record.end >= at) => b'\r',
        _ => b'\n',
    }
}

/// Excel's `sep=;` line: the separator, and the line's length.
fn separator_line(data: &[u8], newline: u8) -> Option<(u8, usize)> {
    let length = data.iter().take(16).position(|&byte| byte == newline)? + 1;
    let line: Vec<u8> = data[..length].iter().copied().filter(|byte| !b"\"\r\n".contains(byte)).collect();
    match line.to_ascii_lowercase().strip_prefix(b"sep=")? {
        [_] if line[4].is_ascii() => Some((line[4], length)),
        _ => None,
    }
}

impl<'a> Sample<'a> {
    fn take(data: &'a [u8], skipped: usize, dialect: Dialect, whole: bool, wanted: usize) -> Self {
        let (mut sample, mut splitter) = (Self::default(), Splitter::new(data, dialect));
        let (mut cells, mut bytes) = (Vec::new(), Bytes { data, ..Bytes::default() });
        let (mut line, mut after_blank) = (1, false);
        while let Some(record) = splitter.record(&mut cells, &mut bytes).filter(|_| sample.rows.len() < wanted) {
            let (next, lines) = (splitter.position(), record.lines);
            let is_cut_off = next == data.len() && !whole;
            let text = |cell| match bytes.in_data(cell) {
                Some(text) => {
                    str::from_utf8(trim(text)).map_or_else(|_| String::from_utf8_lossy(trim(text)), Cow::from)
                }
                None => Cow::Owned(String::from_utf8_lossy(trim(bytes.get(cell))).into_owned()),
            };
            let row = Row { line, cells: cells.drain(..).map(text).collect(), after_blank };
            after_blank = row.extent() == 0 && record.flaw.is_none();
            if !after_blank && !is_cut_off && next > skipped {
                sample.rows.push(row);
                sample.records.push((record, next));
            }
            line += lines;
        }
        sample
    }

    /// How many rows share the commonest count of fields above one, and that count.
    fn score(&self) -> (usize, usize) {
        let mut tally = BTreeMap::new();
        let clean = self
            .rows
            .iter()
            .zip(&self.records)
            .filter(|(row, (record, _))| row.cells.len() > 1 && record.flaw.is_none());
        for (row, _) in clean {
            *tally.entry(row.cells.len()).or_insert(0) += 1;
        }
        let (rows, fields) = tally.into_iter().map(|(fields, rows)| (rows, fields)).max().unwrap_or_default();
        // In a file of one column, a few values may hold a separator that the header lacks.
        let splits_header = self.rows.first().is_some_and(|row| row.cells.len() > 1);
        if splits_header
            || (rows > 1 && self.rows.last().is_some_and(|row| row.cells.len() > 1))
            || rows * 2 > self.rows.len()
        {
            (rows, fields)
        } else {
            (0, 0)
        }
    }
}
