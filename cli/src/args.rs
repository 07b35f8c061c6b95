//! The command line as it is typed, and its help.

use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{evidence, init, query, report, run, status, watch};

/// Dropped files become verified raw copies, current tables and tested marts.
#[derive(Debug, Parser)]
#[command(name = "landfall", version, after_help = OVERVIEW)]
pub struct Args {
    /// The project's folder
    #[arg(long, global = true, value_name = "DIR", default_value = ".", display_order = 100)]
    pub project: PathBuf,
    /// Work on this deployed CloudFormation stack, not on the project's own lake
    #[arg(long, global = true, value_name = "NAME", display_order = 100)]
    pub stack: Option<String>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Start a project from sample files, with proposed types and keys
    Init(init::Options),
    /// Load what is new in landing, and publish the models
    Run(run::Options),
    /// Run again whenever files, settings or models change
    Watch(watch::Options),
    /// Run SQL on the lake
    Query(query::Options),
    /// Say what has landed, what was set aside, and what readers see
    Status(status::Options),
    /// Write the lake's lineage, batches and tests as one HTML page
    Report(report::Options),
    #[command(flatten)]
    Evidence(evidence::Command),
    /// Check the settings and models, without reading any data
    Check,
    /// Put the project in force on a deployed stack
    Deploy,
    /// Print the JSON Schema of landfall.yml
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

const OVERVIEW: &str = "To start:
  landfall init exports/*.csv
  landfall run
  landfall query 'SHOW TABLES'

Exit status: 0 done, 1 failed, 2 wrong usage or settings, 3 done with rows or files set aside.";

/// Each command's examples.
const EXAMPLES: &str = r#"init
init orders.csv customers.xlsx
init exports/ --project shop
run
run --dry-run
run --select +daily_sales
run --stack shop --json
watch
watch --settle 10s
query 'SHOW TABLES'
query 'DESCRIBE integration.orders'
query --format csv 'SELECT * FROM marts.daily_sales' > daily_sales.csv
status
status --stack shop --json
report
report --stack shop --output shop.html
verify
trace orders 1002
trace order_lines 1002 3
replay --check
retract 5d41402ab000c4b2a76b9719 --reason 'sent twice'
restore 5d41402ab000c4b2a76b9719
rollback 41 --reason 'wrong exchange rates'
check --project shop
deploy --stack shop
schema > landfall.schema.json
completions bash > ~/.local/share/bash-completion/completions/landfall
completions fish > ~/.config/fish/completions/landfall.fish"#;

impl Args {
    /// Exits after printing help, or a mistake in the arguments.
    pub fn read() -> Self {
        let with_examples = |command: clap::Command| {
            let own = EXAMPLES.lines().filter(|line| line.split(' ').next() == Some(command.get_name()));
            let examples: String = own.map(|line| format!("\n  landfall {line}")).collect();
            command.after_help(format!("Examples:{examples}"))
        };
        let matches = Self::command().mut_subcommands(with_examples).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

    pub fn wants_json(&self) -> bool {
        matches!(
            self.command,
            Command::Run(run::Options { json: true, .. }) | Command::Status(status::Options { json: true })
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_is_a_valid_command() {
        for example in EXAMPLES.lines() {
            let typed = example.split(" > ").next().unwrap().split('\'').enumerate();
            let words =
                typed.flat_map(|(n, text)| if n % 2 == 1 { vec![text] } else { text.split_whitespace().collect() });
            assert!(Args::try_parse_from(["landfall"].into_iter().chain(words)).is_ok(), "{example}");
        }
    }
}
