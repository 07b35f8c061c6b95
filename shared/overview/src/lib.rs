//! A lake at a glance: [`status`] as data, and [`report`] as one page. Both only read, and need no lock.

mod batches;
mod chart;
mod graph;
mod report;
mod status;

pub use batches::BatchLine;
pub use report::report;
pub use status::{LakeStatus, SourceStatus, status};
