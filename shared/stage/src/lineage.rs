//! The columns that say where each staged or quarantined row came from.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Int32Array, Int32DictionaryArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use landfall_domain::{Context, Receipt, Result};
use landfall_table::{quarantine_schema, timestamp_type};

use crate::faults::Faults;

pub struct Lineage<'a> {
    receipt: &'a Receipt,
    /// The batch id, arrival and file, repeated for the longest block so far.
    constants: Option<[ArrayRef; 3]>,
}

impl<'a> Lineage<'a> {
    pub fn new(receipt: &'a Receipt) -> Self {
        Self { receipt, constants: None }
    }

    /// In the order of `lineage::ALL`.
    pub fn columns(&mut self, lines: &[i64]) -> [ArrayRef; 4] {
        let [batch_id, arrived_at, file] = self.constants(lines.len());
        [batch_id, arrived_at, file, Arc::new(Int64Array::from(lines.to_vec()))]
    }

    fn constants(&mut self, rows: usize) -> [ArrayRef; 3] {
        let known = self.constants.as_ref().map_or(0, |[batch_id, ..]| batch_id.len());
        self.constants.take_if(|_| known < rows);
        let constants = self.constants.get_or_insert_with(|| constants(self.receipt, rows + known / 4));
        constants.each_ref().map(|column| column.slice(0, rows))
    }

    pub fn quarantined(&mut self, faults: &Faults) -> Result<RecordBatch> {
        let ([batch_id, _, file], schema) = (self.constants(faults.rows.len()), quarantine_schema());
        let columns = [file, faults.lines(), faults.reasons(), faults.records.clone(), batch_id];
        let named = schema.fields().iter().zip(columns).map(|(field, column)| (field.name(), column, true));
        RecordBatch::try_from_iter_with_nullable(named).context("listing quarantined rows")
    }
}

fn constants(receipt: &Receipt, rows: usize) -> [ArrayRef; 3] {
    let arrived_at = TimestampMicrosecondArray::from_value(receipt.arrived_at.timestamp_micros(), rows);
    let keys = Int32Array::from_value(0, rows);
    let repeated =
        |text: &str| Arc::new(Int32DictionaryArray::new(keys.clone(), Arc::new(StringArray::from(vec![text]))));
    [
        repeated(receipt.batch_id.as_str()),
        Arc::new(arrived_at.with_data_type(timestamp_type())),
        repeated(&receipt.file),
    ]
}
