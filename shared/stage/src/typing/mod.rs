//! Gives cells their types in a single pass.
//!
//! A file starts with an empty [`Profile`], which decides a [`Reading`] for each column. Values that do not fit their
//! reading are observed, the profile grows, and whatever was typed under an outgrown reading is typed again. So types
//! follow from all of a column's values, yet a typical file settles within its first block.

mod column;
mod profile;
mod reading;

pub use column::{Typed, convert, recall};
pub use profile::Profile;
pub use reading::{Basis, Convention, Reading};
