//! Raw is the evidence. This crate checks it, traces a row back to it, takes batches out and puts them back, and
//! rebuilds a lake from it.

mod compare;
mod evidence;
mod replay;
mod retract;
mod search;
mod trace;
mod verify;

pub use compare::{Compared, Comparison, Content, compare};
pub use replay::prepare_replay;
pub use retract::{Retracted, set_retracted};
pub use search::{Quarantined, Sighting};
pub use trace::{Fate, Rule, Trace, trace};
pub use verify::{Verified, verify};
