//! One sheet of an Excel workbook. A row's number is its line.

use std::borrow::Cow;
use std::io::{Read, Seek, Write};
use std::sync::{Arc, mpsc};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use chrono::NaiveTime;
use landfall_domain::limits;

use crate::block::{Bytes, Column};
use crate::container::Reading;
use crate::header::{self, Row, SAMPLE_ROWS};
use crate::input::Input;
use crate::segment::Content;
use crate::{Block, Broken, Cell, Kind, Position, ReadError, Result, rejected, totals, trim};

/// The workbook's shared strings are held in memory.
const STRINGS_BYTES: u64 = 256 << 20;
const PARSED_CELLS: usize = 4096;
const SEGMENT_CELLS: usize = 1 << 19;

/// Rows that have been read from a sheet.
pub struct Rows(Block<'static>);

impl Rows {
    pub fn block(&self) -> Block<'_> {
        let Block { names, lines, broken, totals, cells, columns, bytes, .. } = &self.0;
        let bytes = Bytes { data: &bytes.extra, extra: Cow::default() };
        let (names, lines, broken, totals) = (names.clone(), lines.clone(), broken.clone(), totals.clone());
        Block {
            names,
            lines,
            broken,
            totals,
            bytes,
            cells: cells.clone(),
            columns: columns.clone(),
            ..Block::default()
        }
    }
}

impl From<XlsxError> for ReadError {
    fn from(error: XlsxError) -> Self {
        let first: &(dyn std::error::Error + 'static) = &error;
        let from_lake = |cause: &(dyn std::error::Error + 'static)| {
            let shared = cause.downcast_ref::<Arc<std::io::Error>>().map(|io| &**io);
            shared.or(cause.downcast_ref())?.get_ref()?.downcast_ref().cloned()
        };
        match std::iter::successors(Some(first), |cause| cause.source()).find_map(from_lake) {
            Some(error) => Self::Lake(error),
            None => Self::Rejected(format!("the workbook is cut off or damaged ({error}). Save it again")),
        }
    }
}

pub fn read(input: &Input, reading: &mut Reading<'_>) -> Result<()> {
    if zip::ZipArchive::new(input.seekable())?
        .by_name("xl/sharedStrings.xml")
        .is_ok_and(|strings| strings.size() > STRINGS_BYTES)
    {
        return rejected(format!(
            "the workbook holds more than {} MB of text, which is the limit. Export CSV",
            STRINGS_BYTES >> 20
        ));
    }
    let mut workbook = Xlsx::new(input.seekable())?;
    let name = choose_sheet(&mut workbook, reading)?;
    reading.findings.recognise(format!("xlsx sheet \"{name}\""));
    let mut cells = workbook.worksheet_cells_reader(&name)?;
    let mut sheet =
        Sheet { first_line: reading.next_line, reading, block: Block::default(), sample: Some(Vec::new()), margin: 0 };
    // Parsing the XML is most of the work, and cannot be shared out. So its thread does nothing else.
    let (sender, parsed) = mpsc::sync_channel(16);
    let parse = move || {
        let mut cells = std::iter::from_fn(|| cells.next_cell().transpose());
        loop {
            let some: Vec<_> = cells.by_ref().take(PARSED_CELLS).collect::<Result<_, _>>()?;
            let is_last = some.len() < PARSED_CELLS;
            if sender.send(some).is_err() || is_last {
                return Ok::<_, XlsxError>(());
            }
        }
    };
    let rows = std::thread::scope(|scope| -> Result<u64> {
        let parser = scope.spawn(parse);
        let rows = sheet.take(parsed.into_iter().flatten())?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(rows)
    })?;
    sheet.finish(rows)
}

fn choose_sheet<R: Read + Seek>(workbook: &mut Xlsx<R>, reading: &mut Reading<'_>) -> Result<String> {
    let sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let sheets: Vec<_> = sheets.map(|sheet| (sheet.name.clone(), sheet.visible == SheetVisible::Visible)).collect();
    let wanted = reading.source.format.sheet.as_deref();
    let is_wanted = |(name, visible): &&(String, bool)| {
        wanted.map_or(*visible, |wanted| name.trim().to_lowercase() == wanted.trim().to_lowercase())
    };
    let Some((chosen, _)) = sheets.iter().find(is_wanted) else {
        let names: Vec<_> = sheets.iter().map(|(name, _)| name.as_str()).collect();
        return rejected(format!("it has no such sheet. Set `format.sheet` to one of: {}", names.join(", ")));
    };
    for (name, _) in sheets.iter().filter(|(name, _)| wanted.is_none() && name != chosen) {
        let mut cells = workbook.worksheet_cells_reader(name)?;
        while let Some(cell) = cells.next_cell()? {
            if *cell.get_value() != DataRef::Empty {
                reading.findings.note(format!(
                    "sheet \"{name}\" also has data, and was not read. `format.sheet` chooses the sheet"
                ));
                break;
            }
        }
    }
    Ok(chosen.clone())
}

fn spell(value: &DataRef<'_>, bytes: &mut Bytes<'_>) -> Cell {
    let mut shown = |kind, value: &dyn std::fmt::Display| bytes.append(kind, |into| drop(write!(into, "{value}")));
    match value {
        DataRef::Empty => Cell::default(),
        DataRef::Int(number) => shown(Kind::Native, number),
        DataRef::Float(number) => shown(Kind::Native, number),
        DataRef::Bool(truth) => shown(Kind::Native, truth),
        DataRef::DateTime(serial) => shown(Kind::Native, &spell_serial(serial)),
        DataRef::DateTimeIso(text) | DataRef::DurationIso(text) | DataRef::String(text) => shown(Kind::Plain, text),
        DataRef::SharedString(text) => shown(Kind::Plain, text),
        DataRef::Error(error) => shown(Kind::Plain, error),
    }
}

/// A date, a timestamp, or a time of day or duration as hours, minutes and seconds.
fn spell_serial(serial: &ExcelDateTime) -> String {
    let days = serial.as_f64();
    match serial.as_datetime().filter(|_| !serial.is_duration() && (1.0..3e6).contains(&days)) {
        Some(instant) if instant.time() == NaiveTime::MIN => instant.date().to_string(),
        Some(instant) => instant.to_string(),
        None => {
            let millis = (days.abs() * 86_400_000.0).round() as u64;
            let fraction = if millis.is_multiple_of(1000) { String::new() } else { format!(".{:03}", millis % 1000) };
            let (sign, seconds) = (if days < 0.0 { "-" } else { "" }, millis / 1000);
            format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
    }
}

/// Collects a sheet's rows into segments.
struct Sheet<'a, 'b> {
    reading: &'a mut Reading<'b>,
    first_line: u64,
    block: Block<'static>,
    /// The first rows, until the header has been found among them.
    sample: Option<Vec<(u64, Vec<Cell>)>>,
    /// Empty columns to the left of the table.
    margin: usize,
}

impl Sheet<'_, '_> {
    /// Returns the number of the last row.
    fn take<'c>(&mut self, cells: impl Iterator<Item = calamine::Cell<DataRef<'c>>>) -> Result<u64> {
        let (mut row, mut number) = (Vec::new(), 0);
        for cell in cells {
            let (at, column) = cell.get_position();
            if at != number {
                self.push(u64::from(number) + 1, &mut row)?;
                self.emit_if_full()?;
                number = at;
            }
            let value = spell(cell.get_value(), &mut self.block.bytes);
            if !trim(self.block.bytes.get(value)).is_empty() {
                let column = (column as usize).min(limits::COLUMNS);
                row.resize(row.len().max(column + 1), Cell::default());
                row[column] = value;
            }
        }
        self.push(u64::from(number) + 1, &mut row).map(|()| u64::from(number) + 1)
    }

    fn push(&mut self, number: u64, row: &mut Vec<Cell>) -> Result<()> {
        match &mut self.sample {
            _ if row.is_empty() => {}
            Some(sample) => {
                sample.push((number, row.clone()));
                let header_row = match self.reading.source.format.header {
                    Some(landfall_domain::settings::Header::Line(line)) => line,
                    _ => 0,
                };
                if sample.len() >= SAMPLE_ROWS && number > header_row {
                    self.find_header()?;
                }
            }
            None => self.admit(number, row),
        }
        row.clear();
        Ok(())
    }

    fn find_header(&mut self) -> Result<()> {
        let Some(sample) = self.sample.take().filter(|sample| !sample.is_empty()) else { return Ok(()) };
        let width = sample.iter().map(|(_, row)| row.len()).max().unwrap_or(0);
        let rows = |margin: usize| -> Vec<Row<'_>> {
            let text = |cell: Option<&Cell>| {
                String::from_utf8_lossy(trim(self.block.bytes.get(cell.copied().unwrap_or_default())))
            };
            let row = |(at, (line, row)): (usize, &(u64, Vec<Cell>))| Row {
                line: *line,
                cells: (margin..width).map(|column| text(row.get(column))).collect(),
                after_blank: at > 0 && sample[at - 1].0 + 1 < *line,
            };
            sample.iter().enumerate().map(row).collect()
        };
        let indent = |rows: &[(u64, Vec<Cell>)]| {
            rows.iter().filter_map(|(_, row)| row.iter().position(|cell| !cell.is_missing())).min().unwrap_or(0)
        };
        let found = header::find(&rows(indent(&sample)), self.reading)?;
        // A title may stand further left than the table.
        self.margin = indent(&sample[found.rows.saturating_sub(1)..]);
        let names = match found.rows {
            0 => found.names,
            _ => found.names[self.margin - indent(&sample)..].to_vec(),
        };
        self.block.columns = (0..names.len()).map(|first| Column::Cells { first, stride: names.len() }).collect();
        self.block.names = names.into();
        sample[found.rows..].iter().for_each(|(number, row)| self.admit(*number, row));
        Ok(())
    }

    fn admit(&mut self, number: u64, row: &[Cell]) {
        let (block, line) = (&mut self.block, self.first_line - 1 + number);
        let (margin, inside) = row.split_at(self.margin.min(row.len()));
        if inside.len() > block.names.len() || !margin.iter().all(|cell| cell.is_missing()) {
            let cells: Vec<_> = row.iter().map(|cell| String::from_utf8_lossy(block.bytes.get(*cell))).collect();
            let reason = "the row has a value outside the header's columns. Give that column a name, or clear the cell"
                .to_owned();
            block.broken.push(Broken { line, cause: "wide", reason, record: serde_json::json!(cells).to_string() });
        } else {
            block.cells.extend(inside);
            block.lines.push(line as i64);
            block.cells.resize(block.lines.len() * block.names.len(), Cell::default());
        }
    }

    /// Emits the rows so far once there are enough, unless the last of them may be totals.
    fn emit_if_full(&mut self) -> Result<()> {
        let block = &self.block;
        let is_full =
            block.cells.len() + block.broken.len() * 16 >= SEGMENT_CELLS || block.bytes.extra.len() >= 16 << 20;
        if self.sample.is_none() && is_full && totals::last_row(&mut self.block)?.is_none() {
            self.emit()
        } else {
            Ok(())
        }
    }

    fn emit(&mut self) -> Result<()> {
        let next = Block { names: self.block.names.clone(), columns: self.block.columns.clone(), ..Block::default() };
        let block = std::mem::replace(&mut self.block, next);
        let line = block.lines.first().map_or(self.first_line, |&line| line as u64);
        self.reading.emit(Position { offset: 0, line }, false, Content::Sheet(Rows(block)))
    }

    fn finish(mut self, rows: u64) -> Result<()> {
        self.find_header()?;
        if self.reading.source.format.totals.unwrap_or(true) {
            totals::take(&mut self.block)?;
        }
        self.reading.next_line += rows;
        self.emit()
    }
}
