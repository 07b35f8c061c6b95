//! JSON Lines, JSON arrays, and objects that follow one another. Numbers keep their digits as written.

mod brackets;
mod columns;
mod record;
mod template;
mod value;

use brackets::brackets;
use landfall_domain::settings::Source;
use record::Parser;
use value::Problem;

use crate::segment::count;
use crate::{Block, Broken, Result, rejected};

/// How one record is told from the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Lines,
    Array,
    /// Objects that may span lines, as `jq` prints them.
    Sequence,
}

pub fn looks_like(text: &[u8]) -> bool {
    let second = text.get(1..).and_then(|rest| rest.trim_ascii_start().first());
    matches!((text.first(), second), (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b']')))
}

impl Framing {
    /// The framing, and where the records start.
    pub fn recognise(sample: &[u8]) -> (Self, usize) {
        let text = sample.trim_ascii_start();
        let first_line = text.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<serde::de::IgnoredAny>();
        let first_is_valid = values.next().is_some_and(|first| first.is_ok());
        let rest_of_line = first_line.get(values.byte_offset()..).map(<[u8]>::trim_ascii_start);
        match rest_of_line {
            _ if text.starts_with(b"[") => (Self::Array, sample.len() - text.len() + 1),
            None | Some([b'{', ..]) if first_is_valid => (Self::Sequence, 0),
            _ if first_line == b"{" => (Self::Sequence, 0),
            _ => (Self::Lines, 0),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Lines => "JSON Lines",
            Self::Array => "a JSON array",
            Self::Sequence => "JSON objects",
        }
    }

    /// Where the last whole record ends, in data that starts between records.
    pub fn last_record_end(self, data: &[u8]) -> Option<usize> {
        if self == Self::Lines {
            return memchr::memrchr(b'\n', data).map(|at| at + 1);
        }
        brackets(data).filter(|&(_, depth)| depth == 0).last().map(|(at, _)| at + 1)
    }
}

pub fn blocks(
    data: &[u8],
    framing: Framing,
    mut line: u64,
    last: bool,
    source: &Source,
    each: &mut dyn FnMut(Block<'_>) -> Result<()>,
) -> Result<()> {
    let mut parser = Parser::new(data, source);
    let (mut at, mut block_start, mut closed) = (0, 0, false);
    while let Some(&byte) = data.get(at) {
        match (byte, framing) {
            (b'\n', _) => (at, line) = (at + 1, line + 1),
            (b' ' | b'\t' | b'\r', _) | (b',', Framing::Array | Framing::Sequence) => at += 1,
            (b']', Framing::Array) if !closed => (at, closed) = (at + 1, true),
            _ if closed => {
                return rejected(format!("text follows the JSON array, on line {line}. Each record must be an object"));
            }
            _ if let Some((end, newlines)) = parser.like_the_last(at, framing == Framing::Lines) => {
                parser.accept(at, end, line);
                (at, line) = (end, line + newlines);
            }
            (_, Framing::Lines) => at = read_line(&mut parser, at, line)?,
            _ => {
                let end = read_element(&mut parser, at, line)?;
                (at, line) = (end, line + count(&data[at..end], b'\n'));
            }
        }
        if parser.is_full(at - block_start) {
            each(parser.take_block())?;
            block_start = at;
        }
    }
    if framing == Framing::Array && closed != last {
        return rejected(format!(
            "the JSON array is cut off, or closed too early, near line {line}. Send the file again"
        ));
    }
    each(parser.take_block())
}

/// Reads the line that starts at `start`, and returns where it ends. A bad line harms no other.
fn read_line(parser: &mut Parser<'_>, start: usize, line: u64) -> Result<usize> {
    let data = parser.data();
    let end = memchr::memchr(b'\n', &data[start..]).map_or(data.len(), |at| start + at);
    let problem = match parser.object(start, end) {
        Ok(after) if matches!(data[after..end].trim_ascii(), b"" | b",") => {
            parser.accept(start, after, line);
            return Ok(end);
        }
        Ok(after) => Problem::Syntax(after),
        Err(problem) => problem,
    };
    let reason = match problem {
        Problem::Limit(reason) => return rejected(format!("line {line}: {reason}")),
        Problem::Syntax(at) if at == start => "the line is not a JSON object".to_owned(),
        Problem::Syntax(at) if data[at.min(end)..end].trim_ascii().is_empty() => {
            "the JSON object is cut off".to_owned()
        }
        Problem::Syntax(at) => format!("the line is not valid JSON, from byte {}", at - start + 1),
    };
    let record = String::from_utf8_lossy(data[start..end].trim_ascii_end()).into_owned();
    parser.refuse(Broken {
        line,
        cause: "json",
        reason: format!("{reason}. Each line must hold one whole object"),
        record,
    });
    Ok(end)
}

/// Reads the value that starts at `start`, and returns where it ends. After a syntax error no later record is certain.
fn read_element(parser: &mut Parser<'_>, start: usize, line: u64) -> Result<usize> {
    let data = parser.data();
    let fault = match parser.object(start, data.len()) {
        Ok(end) => {
            parser.accept(start, end, line);
            return Ok(end);
        }
        Err(Problem::Syntax(at)) if at == start => match value::skip_value(data, start) {
            Ok(end) => {
                let (reason, record) =
                    ("the value is not a JSON object".into(), String::from_utf8_lossy(&data[start..end]).into());
                parser.refuse(Broken { line, cause: "json", reason, record });
                return Ok(end);
            }
            Err(problem) => problem,
        },
        Err(problem) => problem,
    };
    match fault {
        Problem::Limit(reason) => rejected(format!("line {line}: {reason}")),
        Problem::Syntax(at) => {
            let line = line + count(&data[start..at.min(data.len())], b'\n');
            rejected(format!("the JSON is cut off or not valid on line {line}. Send the file again"))
        }
    }
}
