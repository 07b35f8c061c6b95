//! Delta checkpoints: every tenth version's whole state as one Parquet file, so that no reader replays a long log.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::{LineDelimitedWriter, ReaderBuilder};
use bytes::Bytes;
use landfall_domain::{Context, Result};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde::{Deserialize, Serialize};

use crate::actions::Action;
use crate::log::{LOG, parse_actions};
use crate::{Snapshot, Table};

const EVERY: u64 = 10;
pub(crate) const SUFFIX: &str = "checkpoint.parquet";

#[derive(Serialize, Deserialize)]
struct LastCheckpoint {
    version: u64,
    size: usize,
}

fn is_due(version: u64) -> bool {
    version > 0 && version.is_multiple_of(EVERY)
}

impl Table {
    fn hint_path(&self) -> String {
        self.path(&format!("{LOG}/_last_checkpoint"))
    }

    pub(crate) fn last_checkpoint(&self) -> Result<Option<u64>> {
        let parse = |hint: Bytes| {
            serde_json::from_slice::<LastCheckpoint>(&hint).context(self.store.location(&self.hint_path()))
        };
        Ok(self.store.get(&self.hint_path())?.map(parse).transpose()?.map(|hint| hint.version))
    }

    pub(crate) fn read_checkpoint(&self, version: u64) -> Result<Option<Vec<Action>>> {
        let path = self.log_path(version, SUFFIX);
        let Some(content) = (if is_due(version) { self.store.get(&path)? } else { None }) else { return Ok(None) };
        let lines = decode(content).context(self.store.location(&path))?;
        parse_actions(&lines).map(Some).context(self.store.location(&path))
    }

    pub(crate) fn write_checkpoint(&self, snapshot: &Snapshot) -> Result<()> {
        if !is_due(snapshot.version) {
            return Ok(());
        }
        let mut actions = vec![
            Action { protocol: Some(snapshot.protocol.clone()), ..Action::default() },
            Action { meta_data: Some(snapshot.metadata.clone()), ..Action::default() },
        ];
        actions.extend(snapshot.files.iter().map(|file| Action { add: Some(file.clone()), ..Action::default() }));
        self.store
            .commit(&self.log_path(snapshot.version, SUFFIX), encode(&actions).context("writing a checkpoint")?)?;
        let hint = serde_json::json!(LastCheckpoint { version: snapshot.version, size: actions.len() });
        self.store.replace(&self.hint_path(), hint.to_string().into())
    }
}

fn encode(actions: &[Action]) -> Result<Bytes, ParquetError> {
    let schema = Arc::new(schema());
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::None);
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()))?;
    let mut decoder = ReaderBuilder::new(schema).build_decoder()?;
    decoder.serialize(actions)?;
    decoder.flush()?.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.into_inner()?.into())
}

/// The checkpoint's rows as the JSON lines that a commit would hold.
fn decode(content: Bytes) -> Result<Vec<u8>, ParquetError> {
    let mut lines = LineDelimitedWriter::new(Vec::new());
    for batch in ParquetRecordBatchReaderBuilder::try_new(content)?.build()? {
        lines.write(&batch?)?;
    }
    lines.finish()?;
    Ok(lines.into_inner())
}

fn schema() -> Schema {
    use DataType::{Boolean, Int32, Int64, Utf8};
    let plain = |name: &str, kind| Field::new(name, kind, true);
    let group = |name: &str, fields: Vec<Field>| Field::new_struct(name, fields, true);
    let list = |name: &str| Field::new_list(name, plain("element", Utf8), true);
    let map = |name: &str| {
        Field::new_map(name, "key_value", Field::new("key", Utf8, false), plain("value", Utf8), false, true)
    };
    let vector = || {
        let place = [plain("storageType", Utf8), plain("pathOrInlineDv", Utf8), plain("offset", Int32)];
        group("deletionVector", [&place[..], &[plain("sizeInBytes", Int32), plain("cardinality", Int64)]].concat())
    };
    let add = vec![
        plain("path", Utf8),
        map("partitionValues"),
        plain("size", Int64),
        plain("modificationTime", Int64),
        plain("dataChange", Boolean),
        plain("stats", Utf8),
        map("tags"),
        vector(),
    ];
    let metadata = vec![
        plain("id", Utf8),
        plain("name", Utf8),
        plain("description", Utf8),
        group("format", vec![plain("provider", Utf8), map("options")]),
        plain("schemaString", Utf8),
        list("partitionColumns"),
        map("configuration"),
        plain("createdTime", Int64),
    ];
    let versions = [plain("minReaderVersion", Int32), plain("minWriterVersion", Int32)];
    Schema::new(vec![
        group("txn", vec![plain("appId", Utf8), plain("version", Int64), plain("lastUpdated", Int64)]),
        group("add", add),
        group(
            "remove",
            vec![plain("path", Utf8), plain("deletionTimestamp", Int64), plain("dataChange", Boolean), vector()],
        ),
        group("metaData", metadata),
        group("protocol", [&versions[..], &[list("readerFeatures"), list("writerFeatures")]].concat()),
    ])
}
