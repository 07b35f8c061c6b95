//! The present step: SQL models, built and tested out of sight, then published as one release. Also everything else
//! that reads the lake through SQL. Every call blocks.

mod athena;
mod build;
mod catalog;
mod checks;
mod freshness;
mod ledger_tables;
mod models;
mod publish;
mod query;
mod releases;
mod step;
#[cfg(test)]
mod tests;
mod write;

pub use catalog::Input;
pub use freshness::{freshness, freshness_of};
pub use models::{Model, Models, Test};
pub use publish::rollback;
pub use query::{Rows, query};
pub use releases::{held_back, last_release, releases, retained_versions};
pub use step::present;
