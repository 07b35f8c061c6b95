//! The steps in sequence in one process, as Step Functions runs them on AWS; and the upkeep that both share.

mod intake;
mod load;
mod local;
mod preview;
mod upkeep;

pub use intake::{Intake, take_in};
use landfall_domain::{Project, Result};
use landfall_present::Models;
pub use load::{Loaded, load};
pub use local::{LocalLake, Run};
pub use preview::{Preview, preview};
pub use upkeep::{tidy, upkeep};

/// Checks all of a project that can be checked without data, and returns its models.
pub fn check(project: &Project) -> Result<Models> {
    landfall_stage::check_settings(project)?;
    Models::compile(project)
}
