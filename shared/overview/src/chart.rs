//! The rows that a source received over time, as the bars of a chart.

use landfall_domain::{State, Time};
use serde::Serialize;

use crate::BatchLine;

/// The most bars, and the fewest.
const BARS: (i64, i64) = (90, 20);
const DAY: i64 = 86_400;
const STEPS: [(i64, &str); 8] = [
    (1, "second"),
    (60, "minute"),
    (600, "10 minutes"),
    (3_600, "hour"),
    (6 * 3_600, "6 hours"),
    (DAY, "day"),
    (7 * DAY, "week"),
    (91 * DAY, "13 weeks"),
];

#[derive(Debug, Serialize)]
pub struct Chart {
    /// The time that one bar covers.
    step: &'static str,
    bars: Vec<Bar>,
    /// Rows in the tallest bar.
    peak: u64,
}

#[derive(Debug, Serialize)]
struct Bar {
    start: Time,
    staged: u64,
    quarantined: u64,
}

/// `lines` come newest first. `None` if none of them has brought a row.
pub fn rows_over_time(lines: &[BatchLine]) -> Option<Chart> {
    let counted = || lines.iter().filter(|line| line.state == State::Integrated);
    let (last, first) = (counted().next()?.arrived_at.timestamp(), counted().next_back()?.arrived_at.timestamp());
    let (seconds, step) = STEPS.into_iter().find(|(step, _)| (last - first) / step < BARS.0).unwrap_or(STEPS[7]);
    let (first, last) = (first / seconds, last / seconds);
    let first = first.min(last + 1 - BARS.1);
    let empty = |n: i64| Some(Bar { start: Time::from_timestamp(n * seconds, 0)?, staged: 0, quarantined: 0 });
    let mut bars: Vec<Bar> = (first..=last).map(empty).collect::<Option<_>>()?;
    for line in counted() {
        let bar = &mut bars[(line.arrived_at.timestamp() / seconds - first) as usize];
        bar.staged += line.rows_staged;
        bar.quarantined += line.rows_quarantined;
    }
    let peak = bars.iter().map(|bar| bar.staged + bar.quarantined).max().filter(|&peak| peak > 0)?;
    Some(Chart { step, bars, peak })
}
