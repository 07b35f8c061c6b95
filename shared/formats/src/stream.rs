//! Cuts a stream of CSV or JSON into segments, each ending exactly where a record ends.

use std::io::{BufReader, Read};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use landfall_domain::limits;
use landfall_domain::settings::FileType;

use crate::buffer::{Buffer, Text};
use crate::container::Reading;
use crate::decode::Utf8;
use crate::input::{Faultless, Input};
use crate::segment::{Content, count};
use crate::{Position, Result, csv, json, rejected};

/// The layout is recognised from this much of the file.
const SAMPLE: usize = 1 << 20;
/// The last segment is at least this long, so that it holds all the totals rows.
const TAIL: usize = 4 << 10;

enum Syntax {
    Csv(Arc<csv::Layout>),
    Json(json::Framing),
}

/// `raw` is set when the stream is the raw file itself.
pub fn read(from: &mut dyn Read, name: &str, raw: Option<&Input>, reading: &mut Reading<'_>) -> Result<()> {
    let mut mark = Vec::new();
    from.take(3).read_to_end(&mut mark)?;
    let (encoding, mark_bytes) =
        Encoding::for_bom(&mark).unwrap_or((reading.source.format.encoding().unwrap_or(UTF_8), 0));
    let (from, raw): (Box<dyn Read>, _) = if encoding == UTF_8 {
        (Box::new(mark[mark_bytes..].chain(from)), raw)
    } else {
        reading.findings.recognise(encoding.name());
        (Box::new(Utf8::new(BufReader::with_capacity(64 << 10, mark.chain(from)), encoding)), None)
    };
    let mut buffer = Buffer::new(from, raw.map(Input::len));
    buffer.fill(SAMPLE)?;
    let Some((syntax, header_bytes)) = recognise(&buffer.text, buffer.ended, name, reading)? else { return Ok(()) };
    let newline = if let Syntax::Csv(layout) = &syntax { layout.dialect.newline } else { b'\n' };
    let line = reading.next_line + count(&buffer.text[..header_bytes], newline);
    let mut start = Position { offset: (mark_bytes + header_bytes) as u64, line };
    buffer.skip(header_bytes);
    let until = reading.options.until;
    if let (Some(Input::Raw { store, path, bytes }), true) = (raw, reading.options.from.is_some() || until.is_some()) {
        start = reading.options.from.unwrap_or(start);
        let expected = until.unwrap_or(*bytes) - start.offset;
        let from = Box::new(Faultless(store.open(path, start.offset)?).take(expected));
        buffer = Buffer::new(from, Some(expected));
    }
    loop {
        let (data, ended) = next_segment(&mut buffer, &syntax, reading.options.segment_bytes, start.line)?;
        let lines = count(&data, newline) + u64::from(data.last().is_some_and(|&byte| byte != newline) && ended);
        let (next, last) =
            (Position { offset: start.offset + data.len() as u64, line: start.line + lines }, ended && until.is_none());
        let content = match &syntax {
            Syntax::Csv(layout) => Content::Csv { data, layout: layout.clone(), last },
            Syntax::Json(framing) => Content::Json { data, framing: *framing, last },
        };
        reading.emit(start, raw.is_some(), content)?;
        (start, reading.next_line) = (next, next.line);
        if ended {
            return Ok(());
        }
    }
}

/// The file's syntax and where its records start, or `None` if it is blank.
fn recognise(sample: &[u8], whole: bool, name: &str, reading: &mut Reading<'_>) -> Result<Option<(Syntax, usize)>> {
    let text = sample.trim_ascii_start();
    let extension = name.rsplit('.').next().unwrap_or_default();
    if sample[..sample.len().min(64)].contains(&0) || sample.get(257..263) == Some(b"ustar\0") {
        return rejected(
            "it is not text in a known encoding, nor Parquet, xlsx, gzip, zstd or zip. \
             If it is UTF-16 with no byte-order mark, set `format.encoding: utf-16le`",
        );
    }
    if [&b"<!doctype"[..], b"<html", b"<?xml"]
        .iter()
        .any(|tag| text.get(..tag.len()).is_some_and(|t| t.eq_ignore_ascii_case(tag)))
    {
        return rejected("it is HTML or XML, such as an error page. Export the data as CSV, JSON, Parquet or xlsx");
    }
    let is_json = match reading.source.format.file_type {
        Some(declared) => declared == FileType::Json,
        None => ["json", "jsonl", "ndjson"].contains(&extension) || json::looks_like(text),
    };
    if text.is_empty() && whole {
        Ok(None)
    } else if is_json {
        let (framing, start) = json::Framing::recognise(sample);
        reading.findings.recognise(framing.name());
        Ok(Some((Syntax::Json(framing), start)))
    } else {
        Ok(csv::Layout::recognise(sample, whole, reading)?
            .map(|(layout, start)| (Syntax::Csv(Arc::new(layout)), start)))
    }
}

/// Takes whole records from the buffer, and says whether the stream has ended.
fn next_segment(buffer: &mut Buffer<'_>, syntax: &Syntax, bytes: usize, line: u64) -> Result<(Text, bool)> {
    let mut wanted = bytes.min(limits::RECORD_BYTES);
    loop {
        buffer.fill(wanted + TAIL + 1)?;
        if buffer.ended && buffer.text.len() <= wanted + TAIL {
            return Ok((buffer.take(buffer.text.len()), true));
        }
        let window = &buffer.text[..wanted];
        let end = match syntax {
            Syntax::Csv(layout) => csv::last_record_end(window, layout.dialect),
            Syntax::Json(framing) => framing.last_record_end(window),
        };
        if let Some(end) = end {
            return Ok((buffer.take(end), false));
        }
        if wanted == limits::RECORD_BYTES {
            return rejected(too_long(line));
        }
        wanted = (wanted * 4).min(limits::RECORD_BYTES);
    }
}

fn too_long(line: u64) -> String {
    format!(
        "the record on line {line} is longer than {} MB, which is the limit. Is a quote on that line never closed?",
        limits::RECORD_BYTES >> 20
    )
}
