//! Reads a table's versions from its Delta log, and commits the next one.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use indexmap::IndexMap;
use landfall_domain::{Context, Error, Result, Time, now};
use landfall_store::{Store, Written};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::actions::{Action, CommitInfo, DataFile, Format, Metadata, Own, Protocol, Remove};
use crate::types::{from_delta, to_delta};

pub(crate) const LOG: &str = "_delta_log";

#[derive(Clone)]
pub struct Table {
    pub(crate) store: Arc<dyn Store>,
    folder: String,
}

/// A table as it is at one version.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub version: u64,
    pub committed_at: Time,
    pub schema: SchemaRef,
    pub files: Vec<DataFile>,
    /// Files of delete rows. They compete by rank like any other row, and no reader sees them.
    pub tombstones: Vec<DataFile>,
    state: Box<RawValue>,
    pub(crate) protocol: Protocol,
    pub(crate) metadata: Metadata,
}

/// All that the next version holds.
pub struct Commit<'a, S> {
    /// For people who read the table's history.
    pub operation: &'a str,
    pub schema: SchemaRef,
    pub files: Vec<DataFile>,
    pub tombstones: Vec<DataFile>,
    /// Whether readers must understand deletion vectors.
    pub deletion_vectors: bool,
    /// The committing step's own record, which [`Snapshot::state`] gives back.
    pub state: S,
}

impl Snapshot {
    pub fn state<S: DeserializeOwned>(&self) -> Result<S> {
        serde_json::from_str(self.state.get()).context("reading a commit's state")
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| u64::from(file.live_rows())).sum()
    }

    /// Whether every Delta reader can read this version.
    pub fn is_plain(&self) -> bool {
        self.protocol.min_reader_version == 1
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.folder)
    }
}

impl Table {
    pub fn new(store: &Arc<dyn Store>, folder: String) -> Self {
        Self { store: store.clone(), folder }
    }

    /// The table's folder, as another tool would name it.
    pub fn location(&self) -> String {
        self.store.location(&self.folder)
    }

    pub fn is_local(&self) -> bool {
        self.store.is_local()
    }

    pub(crate) fn folder(&self) -> &str {
        &self.folder
    }

    pub(crate) fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    pub(crate) fn log_path(&self, version: u64, suffix: &str) -> String {
        self.path(&format!("{LOG}/{version:020}.{suffix}"))
    }

    /// The newest version, or `None` before the first commit.
    pub fn latest(&self) -> Result<Option<Snapshot>> {
        let known = self.last_checkpoint()?;
        let mut commits = BTreeMap::new();
        for version in known.unwrap_or(0).. {
            let Some(content) = self.store.get(&self.log_path(version, "json"))? else { break };
            commits.insert(version, content);
        }
        commits.keys().next_back().copied().or(known).map(|version| self.replay(version, commits)).transpose()
    }

    pub fn at(&self, version: u64) -> Result<Snapshot> {
        self.replay(version, BTreeMap::new())
    }

    /// Walks back from `version` to a checkpoint or a whole commit, then applies what follows it.
    fn replay(&self, version: u64, mut fetched: BTreeMap<u64, bytes::Bytes>) -> Result<Snapshot> {
        let (mut steps, mut newest) = (Vec::new(), None);
        for earlier in (0..=version).rev() {
            let mut actions = self.actions(earlier, fetched.remove(&earlier))?;
            let info = actions.iter_mut().find_map(|action| action.commit_info.take());
            let Some(CommitInfo { timestamp, landfall: Some(own), .. }) = info else {
                return Err(Error::failed(format!(
                    "another program wrote version {earlier} of {}. Only landfall may change its tables: \
                     delete that folder and run `landfall replay`",
                    self.location()
                )));
            };
            let whole = own.whole;
            newest.get_or_insert((timestamp, own));
            let checkpoint = if whole { None } else { self.read_checkpoint(earlier)? };
            let complete = whole || checkpoint.is_some();
            steps.push(checkpoint.unwrap_or(actions));
            if complete {
                break;
            }
        }
        let (mut files, mut protocol, mut metadata) = (IndexMap::new(), None, None);
        for actions in steps.into_iter().rev() {
            // Every commit lists its removals first.
            for action in actions {
                if let Some(remove) = action.remove {
                    files.swap_remove(&remove.path);
                }
                files.extend(action.add.map(|file| (file.path.clone(), file)));
                protocol = action.protocol.or(protocol);
                metadata = action.meta_data.or(metadata);
            }
        }
        let (Some((timestamp, own)), Some(protocol), Some(metadata)) = (newest, protocol, metadata) else {
            return Err(Error::failed(format!("the log of {} has no schema", self.location())));
        };
        let fields = from_delta(&serde_json::from_str(&metadata.schema_string).context(self.location())?)?;
        files.sort_unstable_keys();
        Ok(Snapshot {
            version,
            committed_at: Time::from_timestamp_millis(timestamp).unwrap_or_default(),
            schema: Arc::new(Schema::new(fields)),
            files: files.into_values().collect(),
            tombstones: own.tombstones,
            state: own.state,
            protocol,
            metadata,
        })
    }

    pub(crate) fn actions(&self, version: u64, fetched: Option<bytes::Bytes>) -> Result<Vec<Action>> {
        let path = self.log_path(version, "json");
        let content = fetched.map_or_else(|| self.store.get(&path), |content| Ok(Some(content)))?;
        let content = content.ok_or_else(|| Error::failed(format!("{} is missing", self.store.location(&path))))?;
        parse_actions(&content).context(self.store.location(&path))
    }

    /// Makes the files durable and commits the version after `base`. `None` means that another commit took it.
    pub fn commit<S: Serialize>(&self, base: Option<&Snapshot>, commit: Commit<'_, S>) -> Result<Option<Snapshot>> {
        let Commit { operation, schema, mut files, tombstones, deletion_vectors, state } = commit;
        files.sort_by(|a, b| a.path.cmp(&b.path));
        let committed_at = now();
        let timestamp = committed_at.timestamp_millis();
        let next = Snapshot {
            version: base.map_or(0, |base| base.version + 1),
            committed_at,
            metadata: Metadata {
                id: base.map_or_else(|| uuid::Uuid::new_v4().to_string(), |base| base.metadata.id.clone()),
                format: Format { provider: "parquet".into(), options: BTreeMap::new() },
                schema_string: to_delta(schema.fields()).to_string(),
                partition_columns: Vec::new(),
                configuration: deletion_vectors
                    .then(|| ("delta.enableDeletionVectors".into(), "true".into()))
                    .into_iter()
                    .collect(),
                created_time: base.map_or(timestamp, |base| base.metadata.created_time),
            },
            protocol: Protocol::new(deletion_vectors),
            state: serde_json::value::to_raw_value(&state).context("writing a commit's state")?,
            schema,
            files,
            tombstones,
        };
        let mut content = Vec::new();
        for action in changes(base, &next, operation) {
            serde_json::to_writer(&mut content, &action).context("writing a commit")?;
            content.push(b'\n');
        }
        if self.store.commit(&self.log_path(next.version, "json"), content.into())? == Written::Exists {
            return Ok(None);
        }
        self.write_checkpoint(&next)?;
        Ok(Some(next))
    }
}

pub(crate) fn parse_actions(content: &[u8]) -> serde_json::Result<Vec<Action>> {
    serde_json::Deserializer::from_slice(content).into_iter().collect()
}

/// The actions that turn `base` into `next`.
fn changes(base: Option<&Snapshot>, next: &Snapshot, operation: &str) -> Vec<Action> {
    let mut gone: HashMap<&str, &DataFile> =
        base.iter().flat_map(|base| &base.files).map(|f| (&f.path[..], f)).collect();
    let (kept, added): (Vec<_>, Vec<_>) =
        next.files.iter().partition(|file| gone.get(file.path.as_str()) == Some(file));
    for file in &kept {
        gone.remove(file.path.as_str());
    }
    let (timestamp, whole) = (next.committed_at.timestamp_millis(), kept.is_empty());
    let info = CommitInfo {
        timestamp,
        operation: operation.to_owned(),
        engine_info: concat!("landfall/", env!("CARGO_PKG_VERSION")).to_owned(),
        landfall: Some(Own { whole, tombstones: next.tombstones.clone(), state: next.state.clone() }),
    };
    let mut actions = vec![Action { commit_info: Some(info), ..Action::default() }];
    if whole || base.is_none_or(|base| (&base.protocol, &base.metadata) != (&next.protocol, &next.metadata)) {
        actions.push(Action { protocol: Some(next.protocol.clone()), ..Action::default() });
        actions.push(Action { meta_data: Some(next.metadata.clone()), ..Action::default() });
    }
    let remove = |file: &DataFile| {
        let (path, deletion_vector) = (file.path.clone(), file.deletion_vector.clone());
        Remove { path, deletion_timestamp: timestamp, data_change: true, deletion_vector }
    };
    actions.extend(gone.into_values().map(|file| Action { remove: Some(remove(file)), ..Action::default() }));
    actions.extend(added.into_iter().map(|file| Action { add: Some(file.clone()), ..Action::default() }));
    actions
}
