//! `landfall query`.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use landfall_domain::{Context, Result};

use crate::Status;
use crate::workspace::Workspace;

#[derive(Debug, clap::Args)]
pub struct Options {
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// One SELECT statement, SHOW TABLES or DESCRIBE
    sql: String,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
}

pub fn query(workspace: &Workspace, options: &Options) -> Result<Status> {
    let (lake, project) = workspace.open()?;
    let rows = landfall_present::query(&lake, &project, &options.sql)?;
    let (empty, mut out) = (RecordBatch::new_empty(rows.schema().clone()), io::stdout().lock());
    let batches = [Ok(empty)].into_iter().chain(rows).collect::<Result<Vec<_>>>()?;
    let written = match options.format {
        Format::Table => {
            arrow::util::pretty::pretty_format_batches(&batches).and_then(|table| Ok(writeln!(out, "{table}")?))
        }
        Format::Csv => {
            let mut writer = arrow::csv::Writer::new(out);
            batches.iter().try_for_each(|batch| writer.write(batch))
        }
        Format::Json => {
            let mut writer = arrow::json::ArrayWriter::new(out);
            batches.iter().try_for_each(|batch| writer.write(batch)).and_then(|()| writer.finish())
        }
    };
    written.context("printing the rows").map(|()| Status::Done)
}
