//! AWS behind landfall's traits: S3 stores, the DynamoDB ledger, the workflow and the Glue catalog, with the
//! plumbing that the Lambda functions share. Every call blocks.

mod bucket;
mod catalog;
mod client;
mod download;
pub mod events;
mod function;
mod landing;
mod ledger;
pub mod metrics;
mod stack;
mod turn;
mod upload;
mod work;
mod workflow;

pub use bucket::Bucket;
pub use catalog::{Catalog, Listing};
pub use client::Aws;
pub use function::{Function, serve};
pub use landing::LandingBucket;
pub use ledger::DynamoLedger;
pub use stack::Stack;
pub use work::{Failure, Phase, Query, Step, Tally, Work};
pub use workflow::Workflow;
