//! Checks rows labelled as totals. They are passed over if their figures are the columns' sums, and else quarantined.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, Int64Type, Schema};
use landfall_domain::{ColumnType, Receipt, Result, lineage};
use landfall_formats::{Broken, Findings, Kind, excerpt};
use landfall_table::RoaringBitmap;

use crate::faults::Faults;
use crate::lineage::Lineage;
use crate::output::Sink;
use crate::segment::{Converted, TotalsRow, Workshop};
use crate::typing::Profile;
use crate::values::{Family, Value};

pub fn settle(
    shop: &Workshop<'_>,
    receipt: &Receipt,
    profile: &Profile,
    segments: &mut Vec<Converted>,
    findings: &mut Findings,
) -> Result<()> {
    let mut wrong_rows = Vec::new();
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
                wrong_rows.push(Broken { line: row.line, cause: "totals", reason, record: row.record.clone() });
            }
        }
    }
    if !wrong_rows.is_empty() {
        let mut faults = Faults::none();
        faults.add(wrong_rows)?;
        let (mut last, mut sink) = (Converted::default(), Sink::new(&shop.quarantine, None));
        last.count_faults(&faults);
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
        // Such as amounts with a currency sign, in a column that is not declared.
        Some(ColumnType::Text) => (DataType::Utf8, 0),
        _ => return Ok(false),
    };
    let schema =
        Arc::new(Schema::new(vec![Field::new(name, kind, true), Field::new(lineage::LINE, DataType::Int64, true)]));
    let read = |text: &str, kind| {
        shop.rules.spelling.read(text.as_bytes(), kind, Family::Number, true).map(|value| match value {
            Some(Value::Number(number)) => Some(number),
            _ => None,
        })
    };
    // Text is summed both with a decimal point and with a decimal comma.
    let (mut exact, mut floats) = (Some(0_i128), [Some(0.0); 2]);
    for segment in segments {
        for batch in shop.staged.read(&segment.staged, &schema)? {
            let (values, lines) = (batch.column(0), batch.column(1).as_primitive::<Int64Type>().values());
            for at in (0..lines.len())
                .filter(|&at| (row.first_line..row.line).contains(&(lines[at] as u64)) && values.is_valid(at))
            {
                let both = match values.data_type() {
                    DataType::Float64 => [Some(values.as_primitive::<Float64Type>().value(at)); 2],
                    DataType::Utf8 => {
                        read(values.as_string::<i32>().value(at), Kind::Plain).map(|number| number?.to_f64())
                    }
                    _ => {
                        let units = values.as_primitive::<Decimal128Type>().value(at);
                        exact = exact.and_then(|sum| sum.checked_add(units));
                        [Some(units as f64 / 10_f64.powi(scale.into())); 2]
                    }
                };
                floats = [0, 1].map(|which| Some(floats[which]? + both[which]?));
            }
        }
    }
    // A spreadsheet adds in floating point, so its total may be off in the last digits.
    let is_rough = *native || reading.family() != Some(Family::Number);
    let is_close = |total: f64, sum: f64| (total - sum).abs() <= 1e-11 * sum.abs().max(1.0);
    let meanings = read(text, if *native { Kind::Native } else { Kind::Plain }).into_iter().zip(floats);
    Ok(meanings.filter_map(|(total, sum)| total.zip(sum)).any(|(total, sum)| match total.to_f64() {
        Some(total) if is_rough => is_close(total, sum),
        _ => exact.is_some() && total.scaled(scale) == exact,
    }))
}
