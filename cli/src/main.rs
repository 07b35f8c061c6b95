//! The `landfall` command. It alone prints and chooses exit statuses; the work is done by the library crates.

mod args;
mod commands;
mod grid;
mod progress;
mod rows;
mod summary;
mod terminal;
mod workspace;

use std::process::ExitCode;

use clap::Parser;
use landfall_domain::ErrorKind;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How a command ended. Later ones take precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Done,
    /// Done, but rows or files were set aside.
    SetAside,
    /// Readers still see the last good release.
    Failed,
}

fn main() -> ExitCode {
    let args = args::Args::parse();
    ExitCode::from(match commands::dispatch(args) {
        Ok(Status::Done) => 0,
        Ok(Status::Failed) => 1,
        Ok(Status::SetAside) => 3,
        Err(error) => {
            terminal::say(format_args!("error: {error}"));
            if error.kind == ErrorKind::Settings { 2 } else { 1 }
        }
    })
}
