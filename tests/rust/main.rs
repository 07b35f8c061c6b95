//! The steps together, against a plain fold of the files that were sent.
//!
//! `SEEDS=100..200` chooses the seeds of the simulation and of the strategy properties.

#![allow(clippy::unwrap_used)]

mod faults;
mod fold;
mod laptop;
mod memory;
mod observe;
mod settling;
mod simulation;
mod strategies;
mod uploads;
mod workers;

use std::ops::Range;

fn seeds(usual: u64) -> Range<u64> {
    let Ok(chosen) = std::env::var("SEEDS") else { return 0..usual };
    let (start, end) = chosen.split_once("..").expect("SEEDS is a range such as 0..10000");
    start.parse().unwrap()..end.parse().unwrap()
}
