//! Rows that go to quarantine. Neighbours are mostly wrong in the same way, and then share their reason.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int32DictionaryArray, Int64Array, StringArray, UInt32Array};
use arrow::compute::{concat, take};
use landfall_domain::{Context, Result};
use landfall_formats::Broken;

pub struct Why {
    /// The same for rows that are wrong in the same way.
    pub cause: String,
    pub reason: String,
}

/// In the order of their lines.
pub struct Faults {
    /// Each row's line, and which of the `whys` it has.
    pub rows: Vec<(u64, usize)>,
    pub whys: Vec<Why>,
    pub records: ArrayRef,
}

impl Faults {
    pub fn none() -> Self {
        Self { rows: Vec::new(), whys: Vec::new(), records: Arc::new(StringArray::new_null(0)) }
    }

    /// Adds records that never became rows.
    pub fn add(&mut self, broken: Vec<Broken>) -> Result<()> {
        if broken.is_empty() {
            return Ok(());
        }
        let records = concat(&[&self.records, &StringArray::from_iter_values(broken.iter().map(|row| &row.record))]);
        for Broken { line, cause, reason, .. } in broken {
            if self.whys.last().is_none_or(|last| last.cause != cause || last.reason != reason) {
                self.whys.push(Why { cause: cause.into(), reason });
            }
            self.rows.push((line, self.whys.len() - 1));
        }
        let mut order: Vec<u32> = (0..self.rows.len() as u32).collect();
        order.sort_by_key(|&at| self.rows[at as usize].0);
        self.rows = order.iter().map(|&at| self.rows[at as usize]).collect();
        self.records =
            records.and_then(|all| take(&all, &UInt32Array::from(order), None)).context("listing records")?;
        Ok(())
    }

    /// Starts each reason with the zip member that the row is in, and its line there.
    pub fn place_in(&mut self, member: &str, first_line: u64) {
        let place = |(at, (line, why)): (usize, &mut (u64, usize))| {
            let Why { cause, reason } = &self.whys[std::mem::replace(why, at)];
            Why { cause: cause.clone(), reason: format!("{member}, line {}: {reason}", *line + 1 - first_line) }
        };
        self.whys = self.rows.iter_mut().enumerate().map(place).collect();
    }

    pub fn lines(&self) -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(self.rows.iter().map(|&(line, _)| line as i64)))
    }

    pub fn reasons(&self) -> ArrayRef {
        let keys = Int32Array::from_iter_values(self.rows.iter().map(|&(_, why)| why as i32));
        let reasons = StringArray::from_iter_values(self.whys.iter().map(|why| &why.reason));
        Arc::new(Int32DictionaryArray::new(keys, Arc::new(reasons)))
    }
}
