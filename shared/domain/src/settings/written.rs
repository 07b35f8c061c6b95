//! landfall.yml as it is typed. The doc comments here become the JSON Schema's descriptions.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Control, Format, NewColumns, OnBadRow, Scalar, Strategy};
use crate::{Error, Result, SETTINGS_FILE};

/// A landfall project's sources and controls.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "landfall.yml")]
pub struct Settings {
    /// Each source is a stream of landing files that becomes one table.
    pub sources: IndexMap<String, Option<Source>>,
    /// Figures that are worked out before each release, and can hold it back.
    pub controls: IndexMap<String, Control>,
    /// Values for `var()` in models.
    pub vars: IndexMap<String, serde_json::Value>,
    /// How many releases stay available to `rollback`. The default is 30.
    pub keep_releases: Option<std::num::NonZeroU32>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    pub description: Option<String>,
    /// A glob under landing. `{name}` captures a column. The default is `<source>/**`.
    pub path: Option<String>,
    /// The column or columns that identify a row.
    pub primary_key: Names,
    /// Key columns that may be empty.
    pub nullable_keys: Names,
    /// The column or columns that say which row of a key is newer. `_file` ranks by file name.
    #[serde(alias = "timestamp_column")]
    pub revision: Names,
    /// The default is `latest_only` with a key, and `none` without.
    #[serde(alias = "deduplication_strategy")]
    pub strategy: Option<Strategy>,
    /// A snapshot replaces only the groups that it holds.
    pub per: Names,
    /// SQL: this row deletes its key.
    pub deleted_when: Option<String>,
    /// Declared types. Other columns are inferred.
    pub columns: IndexMap<String, Column>,
    /// SQL: false sends the row to quarantine.
    pub checks: Names,
    /// SQL on the text, before typing: the row is counted and passed over.
    pub skip_when: Option<String>,
    pub on_bad_row: Option<OnBadRow>,
    /// A count, or a share such as `5%`. A file with more bad rows is rejected.
    pub max_bad_rows: Option<Scalar>,
    pub new_columns: NewColumns,
    pub format: Format,
    /// `false` keeps the current table plain, for readers without deletion vectors. Updates then rewrite files.
    pub deletion_vectors: Option<bool>,
    pub freshness: Freshness,
    /// Short for `freshness.warn_after`.
    pub warn_after: Option<Age>,
    /// Short for `freshness.error_after`.
    pub error_after: Option<Age>,
}

/// How old the newest batch may be.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Freshness {
    pub warn_after: Option<Age>,
    pub error_after: Option<Age>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a length of time such as `12h`, or `{count: 12, period: hour}`")]
pub enum Age {
    Text(String),
    Dbt { count: u64, period: String },
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "a type, or `{type: ..., was: [former names]}`")]
pub enum Column {
    /// text, integer, decimal(p,s), float, boolean, date, timestamp or json.
    Type(String),
    Detailed {
        #[serde(rename = "type")]
        kind: Option<String>,
        /// Former names, which land in this column.
        #[serde(default)]
        was: Names,
    },
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "text, or a list of texts")]
pub enum Names {
    #[default]
    None,
    One(String),
    Many(Vec<String>),
}

impl Names {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::None => &[],
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

pub fn parse(text: &str) -> Result<Settings> {
    // Without strict booleans, a key column named `no` or `y` would be read as one.
    let options = serde_saphyr::options! { strict_booleans: true };
    let parsed = serde_saphyr::from_str_with_options::<Option<Settings>>(text, options);
    parsed.map(Option::unwrap_or_default).map_err(|error| {
        let problem = match error.without_snippet() {
            serde_saphyr::Error::SerdeUnknownField { field, expected, .. } => {
                let hint = suggestion(field, expected.iter().copied());
                let hint = hint.unwrap_or_else(|| format!("The settings here are: {}", expected.join(", ")));
                format!("`{field}` is not a setting. {hint}")
            }
            other => other.to_string(),
        };
        at_line(text, error.location().map(|location| location.line() as usize), &problem)
    })
}

pub fn at_line(text: &str, line: Option<usize>, problem: &str) -> Error {
    Error::settings(match line.and_then(|line| Some((line, text.lines().nth(line.checked_sub(1)?)?))) {
        Some((line, shown)) => format!("{SETTINGS_FILE}, line {line}: {problem}\n{line:>6} | {shown:.200}"),
        None => format!("{SETTINGS_FILE}: {problem}"),
    })
}

/// "Did you mean ...?", if one of `known` is close to `typed`.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(typed, name), name));
    let (_, name) = scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!("Did you mean `{name}`?"))
}

/// The JSON Schema of landfall.yml.
pub fn json_schema() -> serde_json::Value {
    let mut schema = schemars::schema_for!(Settings).to_value();
    // schemars leaves out serde's aliases, which an editor would then mark as mistakes.
    let source = &mut schema["$defs"]["Source"]["properties"];
    for (alias, setting) in [("timestamp_column", "revision"), ("deduplication_strategy", "strategy")] {
        source[alias] = source[setting].clone();
    }
    schema
}
