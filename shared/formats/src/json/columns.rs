//! Maps the keys of JSON objects to columns, and collects each column's cells.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_domain::settings::Source;
use landfall_domain::{ColumnType, column_name, limits, unique_names};

use crate::block::Column;
use crate::header::{check_limits, name_column};
use crate::{Block, Cell, ReadError};

/// The record itself, whose members are the top-level keys.
pub const ROOT: usize = 0;

/// One key at one place in the nesting.
#[derive(Default)]
pub struct Node {
    /// As written, with its quotes.
    pub key: Vec<u8>,
    /// The key that came next last time. Records mostly repeat their order, so one comparison finds most keys.
    pub next: usize,
    pub first_member: usize,
    /// Declared as json or text, so an object here is not flattened.
    pub is_whole: bool,
    path: String,
    members: HashMap<Vec<u8>, usize>,
    column: Option<usize>,
}

pub struct Columns<'a> {
    source: &'a Source,
    pub nodes: Vec<Node>,
    names: Vec<String>,
    places: HashMap<String, usize>,
    /// Each column's cells, up to the last row that has one.
    cells: Vec<Vec<Cell>>,
}

impl<'a> Columns<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, nodes: vec![Node::default()], names: Vec::new(), places: HashMap::new(), cells: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    /// The node of the key that is `written` so, and means `text`, in the object at `parent`.
    pub fn member(&mut self, parent: usize, written: &[u8], text: impl FnOnce() -> String) -> Result<usize, String> {
        if let Some(&known) = self.nodes[parent].members.get(written) {
            return Ok(known);
        }
        let (node, name) = (self.nodes.len(), column_name(&text()));
        if node > 8 * limits::COLUMNS {
            return Err(format!("the records have more keys than fit {} columns, which is the limit", limits::COLUMNS));
        }
        let path = match (self.nodes[parent].path.as_str(), name.as_str()) {
            ("", "") => "column".to_owned(),
            ("", _) => name,
            (parent, _) => format!("{parent}_{name}"),
        };
        let declared = self.source.columns.get(&name_column(&path, self.source));
        let is_whole = matches!(declared, Some(ColumnType::Json | ColumnType::Text));
        self.nodes.push(Node { key: written.to_vec(), is_whole, path, ..Node::default() });
        self.nodes[parent].members.insert(written.to_vec(), node);
        Ok(node)
    }

    #[inline(always)]
    pub fn set(&mut self, node: usize, row: usize, cell: Cell) -> Result<(), String> {
        match self.nodes[node].column.map(|column| &mut self.cells[column]) {
            Some(cells) if cells.len() == row => {
                cells.push(cell);
                Ok(())
            }
            _ => self.set_elsewhere(node, row, cell),
        }
    }

    /// For a new key, a key that earlier rows lacked, or a name that this record has used already, which gets `_2`.
    #[cold]
    fn set_elsewhere(&mut self, node: usize, row: usize, cell: Cell) -> Result<(), String> {
        let mut column = match self.nodes[node].column {
            Some(column) => column,
            None => {
                let name = name_column(&self.nodes[node].path, self.source);
                let name = unique_names([name], self.source.path.capture_names()).concat();
                let column = self.column(name)?;
                *self.nodes[node].column.insert(column)
            }
        };
        let (first, mut repeat) = (column, 1);
        while self.cells[column].len() > row {
            repeat += 1;
            column = self.column(format!("{}_{repeat}", self.names[first]))?;
        }
        self.cells[column].resize(row, Cell::default());
        self.cells[column].push(cell);
        Ok(())
    }

    fn column(&mut self, name: String) -> Result<usize, String> {
        if let Some(&known) = self.places.get(&name) {
            return Ok(known);
        }
        self.places.insert(name.clone(), self.names.len());
        self.names.push(name);
        self.cells.push(Vec::with_capacity(128));
        match check_limits(&self.names) {
            Err(ReadError::Rejected(reason)) => {
                Err(format!("{reason}. Declare an object with ever-changing keys as json"))
            }
            _ => Ok(self.names.len() - 1),
        }
    }

    /// Forgets the cells of the record that would have been `row`.
    pub fn drop_row(&mut self, row: usize) {
        for cells in self.cells.iter_mut().filter(|cells| cells.len() > row) {
            cells.pop();
            // What is left may be only the padding that this record caused.
            cells.truncate(cells.iter().rposition(|cell| !cell.is_missing()).map_or(0, |last| last + 1));
        }
    }

    /// Moves the cells into a block, which gets the columns that its records have.
    pub fn fill(&mut self, block: &mut Block<'_>) {
        let mut names = Vec::new();
        block.cells.reserve(block.rows() * self.len());
        for (name, cells) in self.names.iter().zip(&mut self.cells).filter(|(_, cells)| !cells.is_empty()) {
            let first = block.cells.len();
            block.columns.push(Column::Cells { first, stride: 1 });
            block.cells.append(cells);
            block.cells.resize(first + block.lines.len(), Cell::default());
            names.push(name.clone());
        }
        block.names = Arc::from(names);
    }
}
