//! landfall.yml. `written` is what the user typed; the types here are what it resolves to.

mod format;
mod resolve;
mod written;

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use format::{FileType, Format, Header, ShortRows};
pub use written::{json_schema, suggestion};

use crate::{ColumnType, Digest, PathPattern, Result};

#[derive(Debug, Clone)]
pub struct Settings {
    pub sources: IndexMap<String, Source>,
    pub controls: IndexMap<String, Control>,
    /// Values for `var()` in models.
    pub vars: IndexMap<String, serde_json::Value>,
    /// How many releases stay available to `rollback`.
    pub keep_releases: u32,
}

impl Settings {
    pub fn parse(text: &str) -> Result<Self> {
        resolve::settings(written::parse(text)?, text)
    }
}

/// One source. Every column name in it is normalised.
#[derive(Debug, Clone)]
pub struct Source {
    pub name: String,
    pub description: Option<String>,
    pub path: PathPattern,
    pub key: Vec<String>,
    pub nullable_keys: Vec<String>,
    /// Data columns, captures, or `_file`.
    pub revision: Vec<String>,
    pub strategy: Strategy,
    pub per: Vec<String>,
    pub deleted_when: Option<String>,
    /// Declared types.
    pub columns: IndexMap<String, ColumnType>,
    /// Each former name, and the column that it lands in.
    pub renames: IndexMap<String, String>,
    pub checks: Vec<String>,
    pub skip_when: Option<String>,
    pub on_bad_row: OnBadRow,
    pub max_bad_rows: Option<RowLimit>,
    pub new_columns: NewColumns,
    pub format: Format,
    pub deletion_vectors: bool,
    pub warn_after: Option<Duration>,
    pub error_after: Option<Duration>,
    /// Covers every setting that can change the source's rows.
    pub fingerprint: Digest,
}

impl Source {
    /// Whether rows of one key compete.
    pub fn is_keyed(&self) -> bool {
        !self.key.is_empty() && self.strategy != Strategy::None
    }

    /// Whether a column comes from a file's path, and so is the same in all of its rows.
    pub fn is_from_path(&self, column: &str) -> bool {
        column == crate::lineage::FILE || self.path.capture_names().any(|capture| capture == column)
    }

    /// Whether the same bytes count once, whatever the files are called.
    pub fn drops_identical_files(&self) -> bool {
        self.key.is_empty() && matches!(self.strategy, Strategy::None | Strategy::AppendOnly)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// Each key's highest-ranked row.
    LatestOnly,
    /// The same, with every revision in `history.<source>`.
    ScdType2,
    /// The newest snapshot alone.
    Snapshot,
    /// Each key's first row; without a key, every row.
    AppendOnly,
    /// Every row of each file's newest version.
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnBadRow {
    Quarantine,
    RejectFile,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NewColumns {
    #[default]
    Add,
    RejectFile,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RowLimit {
    Rows(u64),
    Percent(f64),
}

impl RowLimit {
    pub fn is_passed(self, bad: u64, read: u64) -> bool {
        match self {
            Self::Rows(limit) => bad > limit,
            Self::Percent(limit) => bad as f64 * 100.0 > limit * read as f64,
        }
    }
}

/// A figure that is worked out before each release and recorded with it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Control {
    /// A query that returns one value.
    pub sql: String,
    /// A number, or a second query. The release is held back unless the two are equal.
    pub equals: Option<Scalar>,
}

/// A setting that may be typed as a number or as text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a number or text")]
pub enum Scalar {
    Number(serde_json::Number),
    Text(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        Settings::parse(text).unwrap_err().message
    }

    #[test]
    fn every_key_of_a_source_is_optional() {
        let settings = Settings::parse("sources:\n  a: {}\n  b:\n  c: {primary_key: Order ID}\n").unwrap();
        assert_eq!(settings.sources["b"].strategy, Strategy::None);
        assert!(settings.sources["a"].path.matches("a/x/y.csv"));
        assert_eq!(settings.sources["c"].key, ["order_id"]);
        assert_eq!(settings.sources["c"].strategy, Strategy::LatestOnly);
    }

    #[test]
    fn an_unknown_key_shows_its_line_and_the_right_one() {
        let message = error("sources:\n  t:\n    primary_keys: id\n");
        assert!(message.contains("line 3") && message.contains("Did you mean `primary_key`"), "{message}");
        assert!(message.contains("primary_keys: id"), "{message}");
    }

    #[test]
    fn settings_that_contradict_each_other_are_refused() {
        assert!(error("sources: {t: {strategy: scd_type2}}").contains("primary_key"));
        assert!(error("sources: {t: {deleted_when: x}}").contains("primary_key"));
        assert!(error("sources: {t: {per: x}}").contains("snapshot"));
        assert!(error("sources: {t: {strategy: snapshot, revision: day}}").contains("capture"));
        assert!(error("sources: {t: {format: {encoding: klingon}}}").contains("klingon"));
        assert!(error("sources: {t: {columns: {a: money}}}").contains("`money` is not a type"));
    }

    #[test]
    fn only_settings_that_change_rows_change_the_fingerprint() {
        let of = |text: &str| Settings::parse(text).unwrap().sources["t"].fingerprint;
        assert_eq!(of("sources: {t: {}}"), of("sources: {t: {description: x, freshness: {warn_after: 2h}}}"));
        assert_ne!(of("sources: {t: {}}"), of("sources: {t: {checks: [a > 0]}}"));
    }
}
