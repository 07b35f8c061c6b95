//! Rows at the end of a CSV file or a sheet that are labelled as totals.

use landfall_domain::column_name;

use crate::{Block, Kind, Result, trim};

const MOST_ROWS: usize = 8;
const LABELS: [&str; 14] = [
    "total",
    "totals",
    "subtotal",
    "sum",
    "totale",
    "totaal",
    "totalt",
    "totaux",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "suma",
    "summa",
];
/// Words that may stand beside the label, as in "Grand total".
const QUALIFIERS: [&str; 9] = ["grand", "sub", "general", "général", "net", "report", "overall", "all", "amount"];

#[derive(Debug, Clone, PartialEq)]
pub struct Totals {
    pub line: u64,
    pub record: String,
    /// The cells after the label that hold digits, by column.
    pub figures: Vec<(String, String, Kind)>,
}

/// Whether the text is a label, or `None` if it only starts like one, as "Total sales" and "Total Wine" both do.
fn is_label(text: &[u8]) -> Option<bool> {
    let text = String::from_utf8_lossy(text);
    let name = column_name(text.split('(').next().unwrap_or_default());
    let (mut words, is_known) = (name.split('_'), |word: &str| LABELS.contains(&word) || QUALIFIERS.contains(&word));
    let starts_so = words.clone().find(|word| !QUALIFIERS.contains(word)).is_some_and(|word| LABELS.contains(&word));
    if starts_so && !words.all(is_known) { None } else { Some(starts_so) }
}

/// Moves the totals rows that end the file's last block out of its records.
pub fn take(block: &mut Block<'_>) -> Result<()> {
    while let Some(totals) = last_row(block)?.filter(|_| block.totals.len() < MOST_ROWS) {
        block.totals.insert(0, totals);
        block.lines.pop();
    }
    Ok(())
}

/// The block's last row, if its first value is a label and figures follow.
pub fn last_row(block: &mut Block<'_>) -> Result<Option<Totals>> {
    let Some(row) = block.rows().checked_sub(1) else { return Ok(None) };
    let (mut label, mut figures, mut is_unlike_data) = (None, Vec::new(), false);
    for (column, name) in block.names.clone().iter().enumerate() {
        let cells = block.cells(column)?;
        let ((text, kind), above) = (cells.get(row), trim(cells.get(row.saturating_sub(1)).0));
        match (trim(text), label) {
            ([], _) => is_unlike_data |= !above.is_empty(),
            (text, None) => {
                label = Some(is_label(text));
                is_unlike_data |= above.first().is_some_and(u8::is_ascii_digit);
            }
            (text, Some(_)) if text.iter().any(u8::is_ascii_digit) => {
                figures.push((name.clone(), String::from_utf8_lossy(text).into_owned(), kind));
            }
            _ => {}
        }
        if label == Some(Some(false)) {
            return Ok(None);
        }
    }
    if label == Some(None) && !is_unlike_data {
        return Ok(None);
    }
    let (line, record) = (block.lines[row] as u64, block.records(&[row])?.value(0).to_owned());
    Ok((!figures.is_empty()).then_some(Totals { line, record, figures }))
}
