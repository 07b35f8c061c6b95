//! Checks rows labelled as totals. They are passed over if their figures are the columns' sums, and else quarantined.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, Int64Type, Schema};
use landfall_domain::{ColumnType, Receipt, Result, lineage};
use landfall_formats::{Findings, Kind, excerpt};
use landfall_table::RoaringBitmap;

use crate::lineage::Lineage;
use crate::output::Sink;
use crate::segment::{Converted, TotalsRow, Workshop};
use crate::sift::RowFault;
use crate::typing::Profile;
use crate::values::{Family, Value};

pub fn settle(
    shop: &Workshop<'_>,
    receipt: &Receipt,
    profile: &Profile,
    segments: &mut Vec<Converted>,
    findings: &mut Findings,
) -> Result<()> {
    let mut faults = Vec::new();
    for row in segments.iter().flat_map(|segment| &segment.totals) {
        let mut wrong = None;
        for figure in &row.figures {
            if !is_sum(shop, profile, segments, row, figure)? {
                wrong.get_or_insert(figure);
            }
        }
        match wrong {
            None => findings.note(format!("line {} holds the columns' totals, and is not data", row.line)),
            Some((name, text, _)) => {
                let reason = format!(
                    "the row is labelled as totals, but \"{}\" is not the sum of {name}. If the row is data, set `format.totals: false`",
                    excerpt(text.as_bytes())
                );
                faults.push(RowFault { line: row.line, cause: "totals".into(), reason, record: row.record.clone() });
            }
        }
    }
    if !faults.is_empty() {
        let (mut last, mut sink) = (Converted::default(), Sink::new(&shop.quarantine, None));
        faults.iter().for_each(|fault| last.count_fault(fault));
        sink.push(Lineage::new(receipt).quarantined(&faults)?, RoaringBitmap::new())?;
        last.quarantined = sink.finish()?;
        segments.push(last);
    }
    Ok(())
}

fn is_sum(
    shop: &Workshop<'_>,
    profile: &Profile,
    segments: &[Converted],
    row: &TotalsRow,
    (name, text, native): &(String, String, bool),
) -> Result<bool> {
    let Some(reading) = profile.readings([name]).pop() else { return Ok(false) };
    let (kind, scale) = match reading.kind {
        Some(ColumnType::Integer) => (DataType::Decimal128(38, 0), 0),
        Some(ColumnType::Decimal { scale, .. }) => (DataType::Decimal128(38, scale as i8), scale),
        Some(ColumnType::Float) => (DataType::Float64, 0),
        _ => return Ok(false),
    };
    let schema =
        Arc::new(Schema::new(vec![Field::new(name, kind, true), Field::new(lineage::LINE, DataType::Int64, true)]));
    let (mut exact, mut float) = (Some(0_i128), 0.0);
    for segment in segments {
        for batch in shop.staged.read(&segment.staged, &schema)? {
            let lines = batch.column(1).as_primitive::<Int64Type>().values();
            let rows = (0..lines.len())
                .filter(|&at| (row.first_line..row.line).contains(&(lines[at] as u64)) && batch.column(0).is_valid(at));
            match batch.column(0).as_primitive_opt::<Decimal128Type>() {
                Some(values) => {
                    exact = exact.and_then(|sum| rows.map(|at| values.value(at)).try_fold(sum, i128::checked_add))
                }
                None => float += rows.map(|at| batch.column(0).as_primitive::<Float64Type>().value(at)).sum::<f64>(),
            }
        }
    }
    let Some(exact) = exact else { return Ok(false) };
    // A spreadsheet adds in floating point, so its total may be off in the last digits.
    let (roughly, is_rough) =
        (float + exact as f64 / 10_f64.powi(scale.into()), *native || reading.kind == Some(ColumnType::Float));
    let meanings = shop.rules.spelling.read(
        text.as_bytes(),
        if *native { Kind::Native } else { Kind::Plain },
        Family::Number,
        true,
    );
    Ok(meanings.into_iter().flatten().any(|value| match value {
        Value::Number(total) if is_rough => {
            total.to_f64().is_some_and(|total| (total - roughly).abs() <= 1e-11 * roughly.abs().max(1.0))
        }
        Value::Number(total) => total.scaled(scale) == Some(exact),
        _ => false,
    }))
}
