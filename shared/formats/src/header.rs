//! Finds the header among the first rows of a CSV file or a sheet, and names the columns.

use std::borrow::Cow;

use landfall_domain::settings::{Header as Setting, Source};
use landfall_domain::{column_name, limits, unique_names};

use crate::container::Reading;
use crate::{Result, excerpt, rejected};

/// How many rows that are not blank are looked at.
pub const SAMPLE_ROWS: usize = 64;

/// One of a file's first rows that is not blank.
pub struct Row<'a> {
    /// Counted from 1 within the file.
    pub line: u64,
    /// Trimmed.
    pub cells: Vec<Cow<'a, str>>,
    pub after_blank: bool,
}

pub struct Header {
    /// How many of the rows are titles or the header.
    pub rows: usize,
    pub names: Vec<String>,
}

impl Row<'_> {
    /// The number of cells up to the last that is not empty.
    pub fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| &**cell).filter(|cell| !cell.is_empty())
    }

    fn has_gaps(&self) -> bool {
        self.cells[..self.extent()].iter().skip_while(|cell| cell.is_empty()).any(|cell| cell.is_empty())
    }

    fn could_be_names(&self) -> bool {
        self.filled().all(|cell| look(cell) != Look::Number || is_year(cell))
            && self.filled().any(|cell| look(cell) == Look::Words)
    }
}

#[derive(PartialEq, Clone, Copy)]
enum Look {
    Empty,
    Number,
    Date,
    Words,
}

fn look(cell: &str) -> Look {
    let figures = cell.bytes().any(|byte| byte.is_ascii_digit())
        && !cell.chars().any(|c| c.is_alphabetic() && c != 'T' && c != 'Z');
    match cell.trim_start_matches('-') {
        "" => Look::Empty,
        rest if !figures || rest.starts_with(['T', 'Z']) => Look::Words,
        rest if rest.contains(['-', '/', ':']) || rest.matches('.').count() > 1 => Look::Date,
        _ => Look::Number,
    }
}

fn is_year(cell: &str) -> bool {
    cell.parse().is_ok_and(|year: u32| (1900..2200).contains(&year))
}

pub fn find(rows: &[Row<'_>], reading: &mut Reading<'_>) -> Result<Header> {
    let source = reading.source;
    let at = match &source.format.header {
        Some(Setting::Names(names)) => {
            return Ok(Header { rows: 0, names: name_columns(names.iter().map(|name| &name[..]), source)? });
        }
        Some(Setting::Line(line)) => match rows.iter().position(|row| row.line == *line) {
            Some(at) => at,
            None => return rejected(format!("`format.header` is {line}, but no row with text starts on that line")),
        },
        None => recognise(rows, source)?,
    };
    if let Some(title) = rows[..at].first() {
        let text = excerpt(title.filled().collect::<Vec<_>>().join(" ").as_bytes());
        let line = rows[at].line;
        reading
            .findings
            .note(format!("the header is on line {line}; what stands above it, from \"{text}\", is not data"));
    }
    // A column with no name is kept if it holds something, unless the header has no cell for it at all.
    let width = rows[at..].iter().map(Row::extent).filter(|&extent| extent <= rows[at].cells.len()).max().unwrap_or(0);
    Ok(Header { rows: at + 1, names: name_columns(rows[at].cells[..width].iter().map(|cell| &**cell), source)? })
}

fn recognise(rows: &[Row<'_>], source: &Source) -> Result<usize> {
    let needed: Vec<&String> =
        source.key.iter().chain(&source.revision).filter(|name| !source.is_from_path(name)).collect();
    let names_the_key = |row: &Row<'_>| {
        let names: Vec<String> = row.filled().map(|cell| name_column(cell, source)).collect();
        !needed.is_empty() && needed.iter().all(|name| names.contains(name))
    };
    let mut extents: Vec<usize> = rows[rows.len() / 2..].iter().map(Row::extent).collect();
    extents.sort_unstable();
    let width = extents[extents.len() / 2];
    // A title may be the key's own name, as in "Account: 123" above a table with an account column.
    if let Some(at) = rows.iter().position(|row| row.filled().count() * 2 > width && names_the_key(row)) {
        return Ok(at);
    }
    let first = &rows[0];
    let spans =
        |row: &Row<'_>| row.extent() >= width && row.filled().count() > first.filled().count() && row.could_be_names();
    let below = |also: &dyn Fn(&Row<'_>) -> bool| rows.iter().position(|row| spans(row) && also(row));
    let is_names = |at: usize| {
        let differs = |(name, value): (&Cow<'_, str>, &Cow<'_, str>)| {
            look(name) == Look::Words && !matches!(look(value), Look::Words | Look::Empty)
        };
        rows[at].after_blank || rows.get(at + 1).is_some_and(|next| rows[at].cells.iter().zip(&next.cells).any(differs))
    };
    // A header may leave its first cell empty, as pandas does, but a title does not reach the table's last column.
    let found = if first.extent() >= width {
        None
    } else if first.filled().count() * 2 <= width {
        below(&|row| !row.has_gaps()).or_else(|| below(&|_| true))
    } else {
        below(&|row| !row.has_gaps())
            .filter(|&at| is_names(at) && rows[..at].iter().all(|title| title.extent() < width))
    };
    let at = found.unwrap_or(0);
    if (at, width, first.cells.len()) == (1, 2, 1) && !is_names(at) && !first.cells[0].contains(' ') {
        return rejected(format!(
            "line {} may be a title, or the header of one column whose values hold the separator. \
             Set `format.header` to the header's line, and for one column set `format.delimiter` too",
            first.line
        ));
    }
    if is_data(&rows[at], rows.get(at + 1)) {
        return rejected(format!(
            "line {} looks like data, not a header. List the column names as `format.header`, or set it to the header's line",
            rows[at].line
        ));
    }
    Ok(at)
}

/// Whether a supposed header has figures exactly where the next row has them.
fn is_data(header: &Row<'_>, next: Option<&Row<'_>>) -> bool {
    let figure = |cell: &str| look(cell) != Look::Words && !is_year(cell);
    let alike = |(a, b): (&Cow<'_, str>, &Cow<'_, str>)| look(a) == look(b) || a.is_empty() || b.is_empty();
    let Some(next) = next else { return header.filled().all(figure) };
    header.filled().any(figure) && header.cells.iter().zip(&next.cells).all(alike)
}

/// The column that a header cell or a JSON key lands in.
pub fn name_column(header: &str, source: &Source) -> String {
    let name = column_name(header);
    source.renames.get(&name).cloned().unwrap_or(name)
}

pub fn name_columns<'a>(headers: impl Iterator<Item = &'a str>, source: &Source) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for (header, place) in headers.zip(1..) {
        let name = Some(name_column(header, source)).filter(|name| !name.is_empty());
        names.push(name.unwrap_or_else(|| name_column(&format!("column_{place}"), source)));
        check_limits(&names)?;
    }
    Ok(unique_names(names, source.path.capture_names()))
}

/// Checks the count of the names, and the last of them.
pub fn check_limits(names: &[String]) -> Result<()> {
    match names.last() {
        _ if names.len() > limits::COLUMNS => {
            rejected(format!("it has more than {} columns, which is the limit", limits::COLUMNS))
        }
        Some(name) if name.len() > limits::COLUMN_NAME_BYTES => rejected(format!(
            "the column name \"{}\" is longer than {} bytes, which is the limit",
            excerpt(name.as_bytes()),
            limits::COLUMN_NAME_BYTES
        )),
        _ => Ok(()),
    }
}
