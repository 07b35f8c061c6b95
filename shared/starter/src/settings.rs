//! Writes proposals as a commented landfall.yml.

use itertools::Itertools;

use crate::columns::Column;
use crate::{Key, Proposal, SCHEMA_FILE};

const CONTROLS: &str = r#"
# A control is worked out before each release. With `equals`, a wrong value holds the release back.
# controls:
#   row_count:
#     sql: "SELECT count(*) FROM {{ ref('SOURCE') }}"
"#;

pub fn render(sources: &[Proposal]) -> String {
    let controls = sources.first().map(|first| CONTROLS.replace("SOURCE", &first.source)).unwrap_or_default();
    format!(
        "# yaml-language-server: $schema={SCHEMA_FILE}\n\
         # Each source is a stream of files that becomes one table, integration.<source>.\n\
         # After a change here, the next `landfall run` reads that source's files again.\n\
         sources:\n{}{controls}",
        sources.iter().map(source).join("\n")
    )
}

fn source(proposal: &Proposal) -> String {
    let mut lines = vec![format!("path: \"{}/**\"  # under landing/", proposal.source)];
    match &proposal.key {
        Some(found) => lines.extend(key(found)),
        None => lines
            .push("# No key was found, so every row of every file is kept. `primary_key` keeps one per key.".into()),
    }
    if !proposal.columns.is_empty() {
        let any_declared = proposal.columns.iter().any(|column| column.declared.is_some());
        lines.push("# A row that does not fit these types goes to quarantine. Other columns are inferred.".into());
        lines.push(format!("{}columns:", if any_declared { "" } else { "# " }));
        lines.extend(proposal.columns.iter().map(column));
    }
    format!("  {}:\n{}", scalar(&proposal.source), lines.iter().map(|line| format!("    {line}\n")).join(""))
}

fn key(key: &Key) -> Vec<String> {
    let (names, off) = (key.columns.iter().map(|name| scalar(name)).join(", "), if key.is_sure { "" } else { "# " });
    let mut lines = vec![format!("# {}: {}.", key.columns.join(" with "), key.evidence)];
    lines.push(if key.is_sure {
        "# The table keeps one row for each key.".to_owned()
    } else {
        "# Every row is kept for now. If this is the key, switch it on to keep only each key's newest row:".to_owned()
    });
    lines.push(format!("{off}primary_key: {}", if key.columns.len() > 1 { format!("[{names}]") } else { names }));
    if let Some(revision) = &key.revision {
        lines.push(format!("{off}revision: {}  # the highest wins, and on a tie the later file", scalar(revision)));
    }
    if key.looks_like_snapshots {
        lines.push("# Or, if each file is a full export, keep only the newest file:".to_owned());
        lines.push("# strategy: snapshot".to_owned());
    }
    lines
}

fn column(column: &Column) -> String {
    let off = if column.declared.is_some() { "" } else { "# " };
    let kind = column.kind().map_or("text".to_owned(), |kind| scalar(&kind.to_string()));
    let remark = if column.remark.is_empty() { String::new() } else { format!("  # {}", column.remark) };
    format!("  {off}{}: {kind}{remark}", scalar(&column.name))
}

/// `text` as YAML that every reader takes for text.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !["null", "true", "false", "yes", "no", "y", "n", "on", "off", "nan", "inf", "infinity"].contains(&text);
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}
