//! `landfall query`.

use std::io::IsTerminal;

use landfall_domain::{Context, Result};

use crate::Status;
use crate::rows::{Format, Printer};
use crate::terminal::{count, print, say};
use crate::workspace::Workspace;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// How to print the rows
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// One SELECT statement, SHOW TABLES or DESCRIBE
    #[arg(allow_hyphen_values = true)]
    sql: String,
}

pub fn query(workspace: &Workspace, options: &Options) -> Result<Status> {
    let (lake, project) = workspace.open()?;
    let rows = landfall_present::query(&lake, &project, &options.sql)?;
    let (mut printer, mut printed) = (Printer::new(options.format, &rows.schema()), 0);
    for batch in rows {
        let batch = batch?;
        printed += batch.num_rows() as u64;
        if !print(&printer.push(batch).context("printing the rows")?)? {
            return Ok(Status::Done);
        }
    }
    print(&printer.finish())?;
    if matches!(options.format, Format::Table) && std::io::stdout().is_terminal() {
        say(count(printed, "row", "rows"));
    }
    Ok(Status::Done)
}
