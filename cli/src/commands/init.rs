//! `landfall init`.

use std::path::{Path, PathBuf};

use landfall_domain::Result;
use landfall_starter::Proposal;

use crate::Status;
use crate::progress::Bar;
use crate::summary::describe_batches;
use crate::terminal::{count, printable, say};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Sample files, or folders of them. With none, a small example is written
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn init(root: &Path, options: &Options) -> Result<Status> {
    let started = landfall_starter::init(root, &options.files, &Bar::new())?;
    let mut lines: Vec<String> = started.sources.iter().flat_map(describe).collect();
    // The samples were listed with their sources.
    let own = |files: &[String]| files.iter().filter(|file| !file.starts_with("landing/")).cloned().collect::<Vec<_>>();
    lines.push(format!("\nwrote {}", own(&started.written).join(", ")));
    lines.extend(own(&started.kept).iter().map(|file| format!("kept your {file} as it is")));
    lines.push("\nLook over landfall.yml, then:".to_owned());
    if root != Path::new(".") {
        lines.push(format!("  cd '{}'", printable(&root.to_string_lossy()).replace('\'', r"'\''")));
    }
    lines.push("  landfall run".to_owned());
    lines.extend(started.mart.map(|mart| format!("  landfall query \"SELECT * FROM marts.{mart} ORDER BY 1\"")));
    say(lines.join("\n"));
    Ok(Status::Done)
}

fn describe(proposal: &Proposal) -> Vec<String> {
    let key = match &proposal.key {
        Some(key) if key.is_sure => format!("key {}", key.columns.join(", ")),
        Some(key) => format!("a possible key ({}) is left as a comment", key.columns.join(", ")),
        None => "no key".to_owned(),
    };
    let headline = format!("{}: {}, {key}", proposal.source, count(proposal.rows, "row", "rows"));
    [vec![headline], describe_batches(&proposal.batches)].concat()
}
