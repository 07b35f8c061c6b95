//! `landfall trace`.

use landfall_audit::{Fate, Quarantined, Rule, Sighting};
use landfall_domain::settings::{Source, Strategy};
use landfall_domain::{Receipt, Result};

use super::check::print_lines;
use crate::Status;
use crate::terminal::{count, printable, say};
use crate::workspace::Workspace;

/// How many of the batches that were not searched are named.
const UNSEARCHED: usize = 5;

pub fn trace(workspace: &Workspace, source: &str, key: &[String]) -> Result<Status> {
    let (lake, project) = workspace.open()?;
    let source = project.source(source)?;
    let trace = landfall_audit::trace(&lake, source, key)?;
    let named: Vec<String> = source.key.iter().zip(key).map(|(column, value)| format!("{column} = {value}")).collect();
    let mut lines =
        vec![format!("{}, {}: {}", source.name, named.join(", "), count(trace.rows.len() as u64, "row", "rows"))];
    lines.extend(trace.rows.iter().flat_map(|(row, receipt, fate)| describe(source, row, receipt, *fate)));
    for Quarantined { file, line, reason, record } in &trace.quarantined {
        let head = format!("quarantined, and mentions the key: {reason}");
        lines.extend([String::new(), head, format!("  {record}"), format!("  {file}, line {line}")]);
    }
    print_lines(lines)?;
    for (receipt, state) in trace.unsearched.iter().take(UNSEARCHED) {
        say(format_args!(
            "not searched: {} (batch {}), which is {}",
            printable(&receipt.file),
            receipt.batch_id,
            state.as_str()
        ));
    }
    if trace.unsearched.len() > UNSEARCHED {
        say(format_args!("not searched: {} more, which ledger.batches lists", trace.unsearched.len() - UNSEARCHED));
    }
    Ok(Status::Done)
}

fn describe(source: &Source, row: &Sighting, receipt: &Receipt, fate: Fate) -> [String; 6] {
    let first_wins = source.strategy == Strategy::AppendOnly;
    let won = |rule: Option<Rule>| match rule {
        Some(rule) if first_wins => format!(", since the first row stays and {}", compared(source, rule, false)),
        Some(rule) => format!(", since {}", compared(source, rule, true)),
        None => String::new(),
    };
    let verdict = match fate {
        Fate::Current(rule) => format!("current{}", won(rule)),
        Fate::Deleted(rule) => format!("deletes the key{}", won(rule)),
        Fate::Beaten(rule) => format!(
            "beaten{}, since {}",
            if row.is_delete { " delete" } else { "" },
            compared(source, rule, first_wins)
        ),
        Fate::Replaced if source.strategy == Strategy::Snapshot => "replaced by a newer snapshot".to_owned(),
        Fate::Replaced => "replaced by a newer version of its file".to_owned(),
        Fate::Duplicate => "does not count, since another version of its file holds the same rows".to_owned(),
        Fate::Pending => "not merged yet".to_owned(),
    };
    let values = row.values.iter().filter(|(name, _)| !source.key.contains(name));
    let values: Vec<String> =
        values.map(|(name, value)| format!("{name} = {}", value.as_deref().unwrap_or("NULL"))).collect();
    [
        String::new(),
        verdict,
        format!("  {}", values.join(", ")),
        format!("  {}, line {}, arrived {}", receipt.file, row.line, receipt.arrived_at),
        format!("  batch {}", receipt.batch_id),
        format!("  sha256 {}", receipt.sha256),
    ]
}

/// How a row stands to its rival.
fn compared(source: &Source, rule: Rule, is_higher: bool) -> String {
    let (higher, later) = if is_higher { ("higher", "later") } else { ("lower", "earlier") };
    let tie = if source.revision.is_empty() || source.strategy == Strategy::AppendOnly {
        ""
    } else {
        "the revisions tie and "
    };
    match rule {
        Rule::Revision => format!("its revision ({}) is {higher}", source.revision.join(", ")),
        Rule::Arrival => format!("{tie}its file arrived {later}"),
        Rule::FileName => format!("{tie}its file's name sorts {later} among those that arrived together"),
        Rule::Version => format!("{tie}its version of the file was written {later}"),
        Rule::Line => format!("{tie}it comes {later} in the file"),
    }
}
