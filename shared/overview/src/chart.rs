//! The rows that a source received over time, as the bars of a chart.

use itertools::Itertools;
use landfall_domain::{State, Time};
use serde::Serialize;

use crate::BatchLine;

/// The most bars, and the fewest.
const BARS: (i64, i64) = (90, 20);
const DAY: i64 = 86_400;
const STEPS: [(i64, &str); 8] = [
    (1, "a second"),
    (60, "a minute"),
    (600, "10 minutes"),
    (3_600, "an hour"),
    (6 * 3_600, "6 hours"),
    (DAY, "a day"),
    (7 * DAY, "a week"),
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

fn counted(lines: &[BatchLine]) -> impl Iterator<Item = &BatchLine> {
    lines.iter().filter(|line| line.state == State::Integrated)
}

/// A chart for each source's batches, all over the same time. `None` for a source that has brought no row.
pub fn rows_over_time(sources: &[Vec<BatchLine>]) -> impl Iterator<Item = Option<Chart>> {
    let arrivals = sources.iter().flat_map(|lines| counted(lines)).map(|line| line.arrived_at.timestamp());
    let span = arrivals.minmax().into_option();
    sources.iter().map(move |lines| chart(lines, span?))
}

fn chart(lines: &[BatchLine], (first, last): (i64, i64)) -> Option<Chart> {
    let (seconds, step) = STEPS.into_iter().find(|(step, _)| (last - first) / step < BARS.0).unwrap_or(STEPS[7]);
    let (first, last) = (first / seconds, last / seconds);
    let first = first.min(last + 1 - BARS.1);
    let empty = |n: i64| Some(Bar { start: Time::from_timestamp(n * seconds, 0)?, staged: 0, quarantined: 0 });
    let mut bars: Vec<Bar> = (first..=last).map(empty).collect::<Option<_>>()?;
    for line in counted(lines) {
        let bar = &mut bars[(line.arrived_at.timestamp() / seconds - first) as usize];
        bar.staged += line.rows_staged;
        bar.quarantined += line.rows_quarantined;
    }
    let peak = bars.iter().map(|bar| bar.staged + bar.quarantined).max().filter(|&peak| peak > 0)?;
    Some(Chart { step, bars, peak })
}

#[cfg(test)]
mod tests {
    use landfall_domain::{BatchId, Digest};

    use super::*;

    fn line(day: i64, rows: u64, state: State) -> BatchLine {
        BatchLine {
            batch_id: BatchId::new("t", "a", "v", 0),
            file: "a".into(),
            sha256: Digest::of(""),
            bytes: 0,
            arrived_at: Time::from_timestamp((20_000 + day) * DAY + 7, 0).unwrap(),
            state,
            rows_read: rows,
            rows_staged: rows,
            rows_quarantined: 0,
            rows_skipped: 0,
            error: None,
            faults: Vec::new(),
            notes: Vec::new(),
        }
    }

    #[test]
    fn sources_share_an_axis_and_only_integrated_rows_count() {
        let sales = vec![line(40, 5, State::Integrated), line(40, 2, State::Integrated), line(39, 9, State::Duplicate)];
        let sources = [sales, vec![line(0, 1, State::Integrated)], Vec::new()];
        let [Some(sales), Some(stock), None] = &rows_over_time(&sources).collect_vec()[..] else { panic!() };
        assert_eq!((sales.step, sales.bars.len(), sales.peak, sales.bars[39].staged), ("a day", 41, 7, 0));
        assert_eq!((stock.bars.len(), stock.bars[0].staged), (41, 1));
    }
}
