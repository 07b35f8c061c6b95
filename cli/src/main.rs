//! The `landfall` command. It alone prints and chooses exit statuses; the work is done by the library crates.

mod args;
mod changes;
mod commands;
mod grid;
mod progress;
mod rows;
mod summary;
mod terminal;
mod workspace;

use std::process::ExitCode;

use landfall_domain::ErrorKind;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How a command ended. Later ones take precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Done,
    /// Done, but rows or files were set aside.
    SetAside,
    /// Readers still see the last good release.
    Failed,
}

fn main() -> ExitCode {
    let args = args::Args::read();
    let wants_json = args.wants_json();
    ExitCode::from(match commands::dispatch(args) {
        Ok(Status::Done) => 0,
        Ok(Status::Failed) => 1,
        Ok(Status::SetAside) => 3,
        Err(error) => {
            terminal::say(format_args!("error: {error}"));
            if wants_json {
                // The first error is the one to report.
                _ = terminal::print_json(&serde_json::json!({"status": Status::Failed, "error": error.message}));
            }
            if error.kind == ErrorKind::Settings { 2 } else { 1 }
        }
    })
}
