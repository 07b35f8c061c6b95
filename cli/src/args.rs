//! The command line as it is typed.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::commands::{query, run};

/// Dropped files become verified raw copies, current tables and tested marts.
#[derive(Debug, Parser)]
#[command(name = "landfall", version)]
pub struct Args {
    /// The project's folder
    #[arg(long, global = true, value_name = "DIR", default_value = ".")]
    pub project: PathBuf,
    /// Work on this deployed CloudFormation stack, not on the project's own lake
    #[arg(long, global = true, value_name = "NAME")]
    pub stack: Option<String>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Load what is new in landing, and publish the models
    Run(run::Options),
    /// Run SQL on the lake
    Query(query::Options),
    /// Check the settings and models, without reading any data
    Check,
    /// Put the project in force on a deployed stack
    Deploy,
}
