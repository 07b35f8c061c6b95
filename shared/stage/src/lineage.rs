//! The columns that say where each staged or quarantined row came from.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use landfall_domain::{Context, Receipt, Result};
use landfall_table::{quarantine_schema, timestamp_type};

use crate::sift::RowFault;

pub struct Lineage<'a> {
    receipt: &'a Receipt,
    /// The batch id, arrival and file, repeated for the longest block so far.
    constants: [ArrayRef; 3],
}

impl<'a> Lineage<'a> {
    pub fn new(receipt: &'a Receipt) -> Self {
        Self { receipt, constants: constants(receipt, 0) }
    }

    /// In the order of `lineage::ALL`.
    pub fn columns(&mut self, lines: &[i64]) -> [ArrayRef; 4] {
        let known = self.constants[0].len();
        if known < lines.len() {
            self.constants = constants(self.receipt, lines.len() + known / 4);
        }
        let [batch_id, arrived_at, file] = self.constants.each_ref().map(|column| column.slice(0, lines.len()));
        [batch_id, arrived_at, file, Arc::new(Int64Array::from(lines.to_vec()))]
    }

    pub fn quarantined(&mut self, faults: &[RowFault]) -> Result<RecordBatch> {
        let [batch_id, _, file, lines] =
            self.columns(&faults.iter().map(|fault| fault.line as i64).collect::<Vec<_>>());
        let reasons = Arc::new(StringArray::from_iter_values(faults.iter().map(|fault| &fault.reason)));
        let records = Arc::new(StringArray::from_iter_values(faults.iter().map(|fault| &fault.record)));
        RecordBatch::try_new(quarantine_schema(), vec![file, lines, reasons, records, batch_id])
            .context("listing quarantined rows")
    }
}

fn constants(receipt: &Receipt, rows: usize) -> [ArrayRef; 3] {
    let arrived_at = TimestampMicrosecondArray::from_value(receipt.arrived_at.timestamp_micros(), rows);
    [
        Arc::new(StringArray::new_repeated(receipt.batch_id.as_str(), rows)),
        Arc::new(arrived_at.with_data_type(timestamp_type())),
        Arc::new(StringArray::new_repeated(&receipt.file, rows)),
    ]
}
