//! The actions of a Delta log, in the protocol's own words.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

type Map = BTreeMap<String, String>;

/// One line of a commit, or one row of a checkpoint. Exactly one member is set.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_info: Option<CommitInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta_data: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<DataFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<Remove>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CommitInfo {
    pub timestamp: i64,
    pub operation: String,
    #[serde(default)]
    pub engine_info: String,
    /// Absent from a commit that another program made.
    pub landfall: Option<Own>,
}

/// What landfall keeps in each commit, so that it changes together with the data.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Own {
    /// The commit names every file and the schema, so earlier ones need not be read.
    pub whole: bool,
    pub tombstones: Vec<DataFile>,
    pub state: Box<RawValue>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_features: Option<Vec<String>>,
}

impl Protocol {
    pub fn new(deletion_vectors: bool) -> Self {
        let features = deletion_vectors.then(|| vec!["deletionVectors".to_owned()]);
        let (min_reader_version, min_writer_version) = if deletion_vectors { (3, 7) } else { (1, 2) };
        Self { min_reader_version, min_writer_version, reader_features: features.clone(), writer_features: features }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub id: String,
    pub format: Format,
    pub schema_string: String,
    pub partition_columns: Vec<String>,
    pub configuration: Map,
    pub created_time: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Format {
    pub provider: String,
    pub options: Map,
}

/// One Parquet file of a table: Delta's `add` action.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataFile {
    /// Under the table's folder.
    pub path: String,
    pub size: u64,
    pub(crate) partition_values: Map,
    pub(crate) modification_time: i64,
    pub(crate) data_change: bool,
    pub(crate) stats: String,
    pub(crate) tags: Map,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deletion_vector: Option<Descriptor>,
}

impl DataFile {
    pub(crate) const ROWS: &str = "landfall.rows";
    pub(crate) const KEYS: &str = "landfall.keys";
    pub(crate) const ORIGIN: &str = "landfall.origin";

    /// Rows in the file, masked or not.
    pub fn rows(&self) -> u32 {
        self.tags.get(Self::ROWS).and_then(|rows| rows.parse().ok()).unwrap_or_default()
    }

    pub fn live_rows(&self) -> u32 {
        self.rows() - self.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality)
    }

    /// The staged part that this file is, if it was adopted as it stood.
    pub fn origin(&self) -> Option<&str> {
        self.tags.get(Self::ORIGIN).map(String::as_str)
    }
}

/// Where a file's deletion vector is kept.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    pub offset: u32,
    pub size_in_bytes: u32,
    pub cardinality: u32,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Remove {
    pub path: String,
    pub deletion_timestamp: i64,
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<Descriptor>,
}
