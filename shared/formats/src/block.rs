//! A few thousand records, split into cells but not yet typed. A block is small enough to stay in the CPU's cache.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::spell::spell;
use crate::{Result, Totals};

/// How a cell was written, which decides how it may be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Unquoted text. Spaces around it are not part of it.
    Plain,
    Quoted,
    /// A JSON string. Even when empty it is not NULL.
    String,
    /// Text that its file has typed as text.
    Text,
    /// A number, boolean or date in a machine's spelling, whatever the file's locale.
    Native,
    /// A number that its file has typed as floating-point.
    Float,
    /// JSON text.
    Nested,
}

/// Where a value lies in its block. The default is a missing value.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cell {
    start: u32,
    /// The length, with the kind in the top four bits.
    packed: u32,
}

impl Cell {
    #[inline]
    pub(crate) fn new(start: usize, end: usize, kind: Kind) -> Self {
        Self { start: start as u32, packed: (end - start) as u32 | (kind as u32) << 28 }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        use Kind::*;
        [Plain, Quoted, String, Text, Native, Float, Nested, Plain][(self.packed >> 28 & 7) as usize]
    }

    pub(crate) fn is_missing(self) -> bool {
        self.packed == 0
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        (self.packed & 0x0fff_ffff) as usize
    }
}

/// The bytes that cells point into: the segment, then whatever had to be unescaped or rendered.
#[derive(Debug, Clone, Default)]
pub(crate) struct Bytes<'a> {
    pub data: &'a [u8],
    pub extra: Cow<'a, [u8]>,
}

impl<'a> Bytes<'a> {
    /// The cell's bytes, if they lie in the segment itself.
    pub fn in_data(&self, cell: Cell) -> Option<&'a [u8]> {
        self.data.get(cell.start as usize..)?.get(..cell.len())
    }

    /// The cell's bytes and all that follow them.
    #[inline]
    pub fn from(&self, cell: Cell) -> &[u8] {
        let start = cell.start as usize;
        if start < self.data.len() { &self.data[start..] } else { &self.extra[start - self.data.len()..] }
    }

    #[inline]
    pub fn get(&self, cell: Cell) -> &[u8] {
        &self.from(cell)[..cell.len()]
    }

    /// Appends bytes that hold many cells, and returns where they start.
    pub fn extend(&mut self, bytes: &[u8]) -> usize {
        let start = self.data.len() + self.extra.len();
        // The padding lets even the last cell be read a word at a time.
        [bytes, &[0; 32]].into_iter().for_each(|bytes| self.extra.to_mut().extend_from_slice(bytes));
        start
    }

    /// Makes a cell of what `write` appends.
    pub fn append(&mut self, kind: Kind, write: impl FnOnce(&mut Vec<u8>)) -> Cell {
        let (base, extra) = (self.data.len(), self.extra.to_mut());
        let start = base + extra.len();
        write(extra);
        Cell::new(start, base + extra.len(), kind)
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Column {
    /// Every `stride`th cell from `first`.
    Cells { first: usize, stride: usize },
    /// Values that came typed, and how to spell them should their type not be the one wanted.
    Typed(ArrayRef),
}

/// A record that could not be split into the file's columns.
#[derive(Debug, Clone)]
pub struct Broken {
    pub line: u64,
    /// The same for records that are broken in the same way.
    pub cause: &'static str,
    pub reason: String,
    pub record: String,
}

#[derive(Debug, Clone, Default)]
pub struct Block<'a> {
    pub names: Arc<[String]>,
    /// The line on which each record starts.
    pub lines: Vec<i64>,
    pub broken: Vec<Broken>,
    /// Rows labelled as totals at the very end of the file. They are not among the records.
    pub totals: Vec<Totals>,
    /// Semicolons separate the fields, as they do where the comma is the decimal mark.
    pub semicolons: bool,
    pub(crate) bytes: Bytes<'a>,
    pub(crate) cells: Vec<Cell>,
    pub(crate) columns: Vec<Column>,
    /// Each record as it was written, in formats that are text.
    pub(crate) records: Vec<Cell>,
}

/// One column's cells.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    bytes: &'a Bytes<'a>,
    cells: &'a [Cell],
    stride: usize,
    rows: usize,
}

impl<'a> Cells<'a> {
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = (&'a [u8], Kind)> {
        (0..self.rows).map(move |row| self.get(row))
    }

    #[inline]
    pub fn get(self, row: usize) -> (&'a [u8], Kind) {
        let cell = self.cells[row * self.stride];
        (self.bytes.get(cell), cell.kind())
    }

    /// The bytes from a cell's start to the end of its buffer, and the cell's length. Loops can then move whole words.
    #[inline]
    pub fn padded(self, row: usize) -> (&'a [u8], usize, Kind) {
        let cell = self.cells[row * self.stride];
        (self.bytes.from(cell), cell.len(), cell.kind())
    }

    pub fn rows(self) -> usize {
        self.rows
    }
}

impl Block<'_> {
    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    /// The first `rows` records as a block of their own, if there are many more and they did not come typed.
    pub fn head(&self, rows: usize) -> Option<Self> {
        let (mut cells, mut columns) = (Vec::with_capacity(rows * self.columns.len()), Vec::new());
        for column in self.columns.iter().filter(|_| self.rows() > 4 * rows) {
            let &Column::Cells { first, stride } = column else { return None };
            columns.push(Column::Cells { first: cells.len(), stride: 1 });
            cells.extend((0..rows).map(|row| self.cells[first + row * stride]));
        }
        let (names, lines, bytes) = (self.names.clone(), self.lines.get(..rows)?.to_vec(), self.bytes.clone());
        let head = Self { names, lines, semicolons: self.semicolons, bytes, cells, columns, ..Self::default() };
        (!head.columns.is_empty()).then_some(head)
    }

    /// A block whose one column is these values.
    pub fn of(values: ArrayRef) -> Self {
        Self { lines: vec![0; values.len()], columns: vec![Column::Typed(values)], ..Self::default() }
    }

    /// The column's values, if its file typed them.
    pub fn typed(&self, column: usize) -> Option<&ArrayRef> {
        if let Column::Typed(values) = &self.columns[column] { Some(values) } else { None }
    }

    /// The column's cells. Typed values are spelt out first.
    pub fn cells(&mut self, column: usize) -> Result<Cells<'_>> {
        if let Column::Typed(values) = &self.columns[column] {
            let first = self.cells.len();
            spell(values, &mut self.bytes, &mut self.cells)?;
            self.columns[column] = Column::Cells { first, stride: 1 };
        }
        let (first, stride) = match self.columns[column] {
            Column::Cells { first, stride } => (first.min(self.cells.len()), stride),
            Column::Typed(_) => (0, 0),
        };
        Ok(Cells { bytes: &self.bytes, cells: &self.cells[first..], stride, rows: self.lines.len() })
    }

    /// Adds a column that holds `value` in every row.
    pub fn push_constant(&mut self, name: &str, value: &str) {
        self.columns.push(Column::Cells { first: self.cells.len(), stride: 0 });
        self.cells.push(self.bytes.append(Kind::Plain, |extra| extra.extend(value.as_bytes())));
        self.names = self.names.iter().cloned().chain([name.to_owned()]).collect();
    }

    /// Whether a block that has taken `bytes` of input should end. Wide rows need more bytes to be worth a batch.
    pub(crate) fn is_full(rows: usize, bytes: usize) -> bool {
        bytes >= 256 << 10 && (rows >= 1024 || bytes >= 4 << 20)
    }
}

/// Drops spaces, tabs, line ends and no-break spaces from both ends.
#[inline]
pub fn trim(text: &[u8]) -> &[u8] {
    const NO_BREAK: &[u8] = "\u{a0}".as_bytes();
    let mut text = text.trim_ascii();
    while let Some(shorter) = text.strip_prefix(NO_BREAK).or(text.strip_suffix(NO_BREAK)) {
        text = shorter.trim_ascii();
    }
    text
}
