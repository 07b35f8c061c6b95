//! ingest: a landing file becomes a byte-exact, hashed copy in raw, and a batch in the ledger.
//!
//! The order is always the copy, then its receipt in raw, then the ledger. Each can be repeated.

mod arrivals;
mod bucket;
mod copy;
mod facts;
mod folder;
mod large;
mod survey;
mod sweep;
mod witness;

pub use arrivals::Arrivals;
pub use bucket::{Counts, Intake, Missed, Surveyed, Taken, missed_files};
pub use facts::{apply_retraction, restore_receipts, restore_retractions};
pub use folder::{FolderScan, Settle, scan_folder};
pub use survey::{NewFile, Survey, survey_folder};
pub use sweep::{LandingSweep, Stalled, stalled};
pub use witness::Originals;
