//! One module for each command.

mod deploy;
pub mod query;
pub mod run;

use landfall_domain::Result;

use crate::Status;
use crate::args::{Args, Command};
use crate::workspace::Workspace;

pub fn dispatch(args: Args) -> Result<Status> {
    let workspace = Workspace::new(args.project, args.stack.as_deref())?;
    match args.command {
        Command::Run(options) => run::run(&workspace, options),
        Command::Query(options) => query::query(&workspace, &options),
        Command::Check => deploy::check(&workspace),
        Command::Deploy => deploy::deploy(&workspace),
    }
}
