//! Instants, at the precision that tables keep.

use chrono::{DateTime, SubsecRound, Utc};

pub type Time = DateTime<Utc>;

/// The wall clock, in whole microseconds.
pub fn now() -> Time {
    Utc::now().trunc_subsecs(6)
}
