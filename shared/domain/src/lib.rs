//! landfall's vocabulary: settings, batches, rank, schemas and the steps' messages. Nothing here does I/O.

mod batch;
mod column;
mod error;
mod ids;
pub mod limits;
pub mod messages;
mod pattern;
mod progress;
mod project;
pub mod release;
pub mod schema;
pub mod settings;
mod standing;
mod time;

pub use batch::{Arrival, Batch, Counts, Fault, Receipt, Retraction, Settlement, Slice, Staging, State};
pub use column::{ColumnType, column_name, lineage, unique_names};
pub use error::{Context, Error, ErrorKind, Result};
pub use ids::{BatchId, Digest};
pub use pattern::{PathPattern, is_passed_over};
pub use progress::Progress;
pub use project::{Project, SETTINGS_FILE};
pub use standing::{Standing, standings};
pub use time::{Time, now};
