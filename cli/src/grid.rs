//! Rows of text in aligned columns, a page at a time. No value is ever cut.

use console::{Alignment, Term, measure_text_width, pad_str, style};

use crate::terminal::printable;

/// A longer value runs past its column, so that it does not pad every other row.
const WIDEST: usize = 200;
const GAP: &str = "  ";

pub struct Grid {
    columns: Vec<(String, Alignment)>,
    /// Empty before the first page. They only grow, and the header is repeated when they do.
    widths: Vec<usize>,
    /// The terminal's width. Rows that do not fit are shown as one block each.
    room: Option<usize>,
}

impl Grid {
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Alignment)>) -> Self {
        let columns = columns.into_iter().map(|(name, side)| (printable(name).into_owned(), side)).collect();
        Self { columns, widths: Vec::new(), room: Term::stdout().size_checked().map(|(_, width)| width.into()) }
    }

    pub fn page(&mut self, mut rows: Vec<Vec<String>>) -> String {
        rows.iter_mut().flatten().for_each(|cell| *cell = printable(cell).into_owned());
        let width = |(place, (name, _)): (usize, &(String, Alignment))| {
            let cells = rows.iter().map(|row| &row[place]).chain([name]).map(|cell| measure_text_width(cell));
            cells.chain(self.widths.get(place).copied()).max().unwrap_or(0).min(WIDEST)
        };
        let widths: Vec<usize> = self.columns.iter().enumerate().map(width).collect();
        let needs_header = widths != self.widths;
        self.widths = widths;
        let total = self.widths.iter().sum::<usize>() + GAP.len() * self.widths.len().saturating_sub(1);
        if self.columns.len() > 1 && !rows.is_empty() && self.room.is_some_and(|room| total > room) {
            return rows.iter().map(|row| self.block(row)).collect();
        }
        let mut text = String::new();
        if needs_header {
            let names: Vec<String> = self.columns.iter().map(|(name, _)| style(name).bold().to_string()).collect();
            let rules: Vec<String> = self.widths.iter().map(|&width| "─".repeat(width)).collect();
            text = self.line(&names) + &self.line(&rules);
        }
        text.extend(rows.iter().map(|row| self.line(row)));
        text
    }

    fn line(&self, cells: &[String]) -> String {
        let padded = cells.iter().zip(&self.columns).zip(&self.widths);
        let padded: Vec<_> = padded.map(|((cell, (_, side)), &width)| pad_str(cell, width, *side, None)).collect();
        format!("{}\n", padded.join(GAP).trim_end_matches(' '))
    }

    fn block(&self, cells: &[String]) -> String {
        let width = self.columns.iter().map(|(name, _)| measure_text_width(name)).max().unwrap_or(0);
        let lines = self.columns.iter().zip(cells).map(|((name, _), cell)| {
            format!("{}{GAP}{cell}\n", style(pad_str(name, width, Alignment::Left, None)).bold())
        });
        lines.chain(["\n".to_owned()]).collect()
    }
}
