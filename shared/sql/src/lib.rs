//! DataFusion with landfall's SQL habits. Every call blocks.
//!
//! A [`Statement`] names its tables. Given a [`Relation`] for each, an [`Engine`] makes it a [`Plan`] and runs that.

mod coerce;
mod condition;
mod dates;
mod engine;
mod error;
mod foreign;
mod functions;
mod habits;
mod memory;
mod names;
mod planner;
mod regroup;
mod relation;
mod scan;
mod statement;
#[cfg(test)]
mod tests;
mod totals;

pub use condition::{Bound, Condition};
pub use datafusion::DATAFUSION_VERSION;
pub use engine::{Engine, Limits, Plan, Rows};
pub use error::{Fault, SqlError};
pub use foreign::{fix_clock, rename_tables};
pub use regroup::{Change, Regrouped};
pub use relation::{Batches, Relation};
pub use statement::{ClockUse, Mention, Purpose, Statement, quoted};
