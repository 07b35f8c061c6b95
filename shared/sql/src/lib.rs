//! DataFusion with landfall's SQL habits. Every call blocks.

mod coerce;
mod condition;
mod dates;
mod error;
mod functions;
mod habits;
mod planner;
mod totals;

pub use condition::{Bound, Condition};
pub use error::SqlError;
