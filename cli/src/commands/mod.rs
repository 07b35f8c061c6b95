//! One module for each command.

mod deploy;
pub mod evidence;
pub mod init;
pub mod query;
pub mod report;
pub mod run;
pub mod status;
pub mod watch;

use clap::CommandFactory;
use landfall_domain::{Error, Result};

use crate::Status;
use crate::args::{Args, Command};
use crate::terminal::print;
use crate::workspace::Workspace;

pub fn dispatch(args: Args) -> Result<Status> {
    if args.stack.is_some() && matches!(args.command, Command::Init(_) | Command::Watch(_)) {
        return Err(Error::settings("`init` and `watch` work on a project's folder, not with --stack"));
    }
    let workspace = Workspace::new(args.project, args.stack.as_deref())?;
    match args.command {
        Command::Init(options) => init::init(&workspace.root, &options),
        Command::Run(options) => run::run(&workspace, options),
        Command::Watch(options) => watch::watch(&workspace, &options),
        Command::Query(options) => query::query(&workspace, &options),
        Command::Status(options) => status::status(&workspace, &options),
        Command::Report(options) => report::report(&workspace, options),
        Command::Evidence(command) => evidence::dispatch(&workspace, command),
        Command::Check => deploy::check(&workspace),
        Command::Deploy => deploy::deploy(&workspace),
        Command::Schema => print(&landfall_starter::schema()).map(|_| Status::Done),
        Command::Completions { shell } => {
            // clap_complete panics on a closed pipe, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "landfall", &mut script);
            print(&String::from_utf8_lossy(&script)).map(|_| Status::Done)
        }
    }
}
