//! Parses one JSON object straight into cells. Nested objects are flattened, and arrays stay as they are written.

use landfall_domain::limits;
use landfall_domain::settings::Source;

use super::columns::{Columns, ROOT};
use super::template::{Slot, Template};
use super::value::{Problem, string, too_deep, value};
use crate::block::Bytes;
use crate::segment::count;
use crate::{Block, Broken, Cell, Kind};

pub struct Parser<'a> {
    columns: Columns<'a>,
    block: Block<'a>,
    /// The values of the record that is being parsed.
    slots: Vec<Slot>,
    template: Template<'a>,
}

impl<'a> Parser<'a> {
    pub fn new(data: &'a [u8], source: &'a Source) -> Self {
        Self {
            columns: Columns::new(source),
            block: Self::empty_block(data),
            slots: Vec::new(),
            template: Template::default(),
        }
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
        self.slots.clear();
        let end = self.members(&self.data()[..limit], start + 1, ROOT, 1)?;
        self.template.offer(self.block.bytes.data, start, end, &self.slots);
        Ok(end)
    }

    /// Parses the object at `start` if only its values differ from an earlier one's, and returns where it ends and how
    /// many line breaks it holds. With `alone`, it must fill its line.
    #[inline]
    pub fn like_the_last(&mut self, start: usize, alone: bool) -> Option<(usize, u64)> {
        self.template.close.as_ref()?;
        let data = self.data();
        let is_alone = |&(end, newlines): &(usize, u64)| {
            newlines == 0 && matches!(data[end..], [] | [b'\n', ..] | [b'\r', b'\n', ..])
        };
        let found =
            Self::follow(&self.template, start, &mut self.columns, self.block.lines.len(), &mut self.block.bytes);
        let found = found.filter(|found| !alone || is_alone(found));
        self.template.tried(found.is_some());
        if found.is_none() {
            self.columns.drop_row(self.block.rows());
        }
        found
    }

    #[inline(always)]
    fn follow(
        template: &Template<'_>,
        mut at: usize,
        columns: &mut Columns<'_>,
        row: usize,
        bytes: &mut Bytes<'_>,
    ) -> Option<(usize, u64)> {
        let (data, mut newlines) = (bytes.data, template.newlines);
        for (before, Slot { node, depth, .. }) in &template.members {
            at = before.skip(data, at)?;
            let start = at;
            let cell = value(bytes, data, &mut at, *depth).ok()?;
            if cell.kind() == Kind::Nested {
                (data[start] == b'[' || columns.nodes[*node].is_whole).then_some(())?;
                newlines += count(&data[start..at], b'\n');
            }
            columns.set(*node, row, cell).ok()?;
        }
        Some((template.close.as_ref()?.skip(data, at)?, newlines))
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
                let start = at;
                let cell = value(&mut self.block.bytes, data, &mut at, depth)?;
                self.slots.push(Slot { node, depth, start, end: at });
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
        let (cell, bytes) = (string(&mut self.block.bytes, data, at)?, &self.block.bytes);
        let text = || String::from_utf8_lossy(bytes.get(cell)).into_owned();
        let node = self.columns.member(parent, &data[start..*at], text).map_err(Problem::Limit)?;
        match previous {
            Some(previous) => self.columns.nodes[previous].next = node,
            None => self.columns.nodes[parent].first_member = node,
        }
        Ok(node)
    }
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
