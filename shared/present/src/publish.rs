//! Makes a release visible: each model's table, then the record. Also rollback, which is a release of old rows.
//!
//! The last release and the tables' heads are read before any input, and a table takes only the version after its
//! head. So whoever commits has seen inputs at least as new as those of the version before.

use std::collections::BTreeMap;

use landfall_domain::release::{Inputs, ModelVersion, Release, ReleaseId, Rollback, TableVersion};
use landfall_domain::{Context, Error, Project, Result, now};
use landfall_store::{Lake, paths};
use landfall_table::{Commit, Snapshot, Table};
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Stored, snapshot_at, tables, version_of};
use crate::{Input, last_release, releases};

/// How often a lost race is run again.
const ATTEMPTS: usize = 20;

/// What a commit to a model's table says of its rows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub generation: u64,
    pub fingerprint: String,
    /// For a model of one Delta table: a hash of its SQL and clock, and the version that it read.
    pub basis: Option<(String, TableVersion)>,
}

pub struct Head {
    pub snapshot: Snapshot,
    pub provenance: Provenance,
}

/// The rows that a release gives one model.
#[derive(Clone)]
pub struct Draft {
    pub rows: Stored,
    pub provenance: Provenance,
    /// The table's head already holds them.
    pub committed: bool,
}

/// The state that an attempt starts from, and must still find when it commits.
pub struct Base {
    pub last: Option<Release>,
    /// By folder. A table with no commit is absent.
    pub heads: BTreeMap<String, Head>,
}

pub fn folder_of(name: &str, model: &ModelVersion) -> String {
    paths::model(&model.schema, name)
}

/// Calls `attempt` until it wins its race.
pub fn until_won<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let won = (0..ATTEMPTS).find_map(|_| attempt().transpose());
    won.unwrap_or_else(|| Err(Error::transient("other releases kept coming first")))
}

impl Base {
    pub fn read(lake: &Lake, last: Option<Release>, folders: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut heads = BTreeMap::new();
        for folder in folders {
            if let Some(snapshot) = Table::new(&lake.tables, folder.clone()).latest()? {
                heads.insert(folder, Head { provenance: snapshot.state()?, snapshot });
            }
        }
        Ok(Self { last, heads })
    }

    pub fn last_id(&self) -> Option<ReleaseId> {
        self.last.as_ref().map(|release| release.id)
    }

    pub fn versions(&self) -> BTreeMap<String, TableVersion> {
        self.heads.iter().map(|(folder, head)| (folder.clone(), version_of(&head.snapshot))).collect()
    }

    /// Whether a newer project has taken over.
    pub fn outdates(&self, lake: &Lake, project: &Project) -> Result<bool> {
        let known = self
            .heads
            .values()
            .map(|head| head.provenance.generation)
            .chain(self.last.iter().map(|last| last.generation));
        Ok(known
            .chain(lake.deployed()?.map(|deployed| deployed.generation))
            .any(|generation| generation > project.generation))
    }

    /// Whether outside readers see what `release` lists. They do not after a crash between a commit and its record.
    pub fn shows(&self, release: &Release) -> bool {
        let head = |folder: String| self.heads.get(&folder).map(|head| version_of(&head.snapshot));
        release.models.iter().all(|(name, model)| head(folder_of(name, model)) == Some(model.table))
    }

    /// The head, if it holds the rows with this fingerprint.
    pub fn committed(&self, folder: &str, fingerprint: &str) -> Option<Draft> {
        let head = self.heads.get(folder).filter(|head| head.provenance.fingerprint == fingerprint)?;
        Some(Draft {
            rows: Stored::of(folder.to_owned(), &head.snapshot),
            provenance: head.provenance.clone(),
            committed: true,
        })
    }

    /// The rows that a release gave a model, to be committed again if they are no longer the head.
    pub fn restore(&self, lake: &Lake, name: &str, model: &ModelVersion) -> Result<Draft> {
        let folder = folder_of(name, model);
        let is_head = self.heads.get(&folder).is_some_and(|head| version_of(&head.snapshot) == model.table);
        if let Some(draft) = self.committed(&folder, &model.fingerprint).filter(|_| is_head) {
            return Ok(draft);
        }
        let table = Table::new(&lake.tables, folder.clone());
        let snapshot = snapshot_at(&table, model.table)?;
        // The log outlives the files that upkeep removes.
        for file in &snapshot.files {
            table.open(file).context(format_args!("version {} of {name} is no longer kept", snapshot.version))?;
        }
        Ok(Draft { provenance: snapshot.state()?, rows: Stored::of(folder, &snapshot), committed: false })
    }

    /// Commits the drafts and records them as `release`. `None` means that a race was lost.
    pub fn publish(
        &self,
        lake: &Lake,
        project: &Project,
        drafts: BTreeMap<String, Draft>,
        release: Release,
    ) -> Result<Option<Release>> {
        if self.outdates(lake, project)? {
            return Ok(None);
        }
        let (generation, mut models) = (project.generation, BTreeMap::new());
        for (name, Draft { rows, provenance, committed }) in drafts {
            let (table, head) = (rows.table(lake), self.heads.get(&rows.folder).map(|head| &head.snapshot));
            let (fingerprint, state) = (provenance.fingerprint.clone(), Provenance { generation, ..provenance });
            let commit = Commit {
                operation: "WRITE",
                schema: rows.schema,
                files: rows.files,
                tombstones: Vec::new(),
                deletion_vectors: false,
                state,
            };
            let Some(snapshot) = (if committed { head.cloned() } else { table.commit(head, commit)? }) else {
                return Ok(None);
            };
            let schema = rows.folder.split('/').next().unwrap_or_default().to_owned();
            models.insert(
                name,
                ModelVersion { schema, table: version_of(&snapshot), rows: snapshot.rows(), fingerprint },
            );
        }
        let release =
            Release { id: self.last_id().unwrap_or(0) + 1, published_at: now(), generation, models, ..release };
        Ok(releases::record(lake, &release)?.then_some(release))
    }

    /// Publishes the models of `release` once more.
    pub fn republish(&self, lake: &Lake, project: &Project, release: &Release) -> Result<Option<Release>> {
        let drafts = release.models.iter().map(|(name, model)| Ok((name.clone(), self.restore(lake, name, model)?)));
        self.publish(lake, project, drafts.collect::<Result<_>>()?, Release { built: Vec::new(), ..release.clone() })
    }
}

/// The present version of each input that `names` has, or that is a source's current table.
fn pin_again(lake: &Lake, project: &Project, names: impl Fn(&str) -> bool) -> Result<Inputs> {
    let mut catalog = Catalog::new(lake, project, Inputs::new());
    let inputs = tables(project, &BTreeMap::new()).into_iter().map(|(.., input)| input);
    let wanted =
        inputs.filter(|input| matches!(input, Input::SourceTable("integration", _)) || names(&input.to_string()));
    wanted.map(|input| Ok((input.to_string(), catalog.version(&input)?))).collect()
}

/// Publishes an earlier release's models again. That holds until an input or the project changes.
pub fn rollback(lake: &Lake, project: &Project, to: ReleaseId, reason: Option<String>) -> Result<Release> {
    until_won(|| {
        let last = last_release(lake)?;
        let (Some(newest), Some(mut release)) = (&last, releases::release(lake, to)?) else {
            return Err(Error::settings(format!("there is no release {to}. Their ids are in ledger.releases")));
        };
        let kept = project.settings.keep_releases.max(1);
        if newest.id.saturating_sub(to) >= kept.into() {
            return Err(Error::settings(format!("release {to} is no longer kept, because `keep_releases` is {kept}")));
        }
        let base = Base::read(lake, last.clone(), release.models.iter().map(|(name, model)| folder_of(name, model)))?;
        if base.outdates(lake, project)? {
            return Err(Error::failed(
                "a newer version of the project has taken over the lake. Try again with that one",
            ));
        }
        let read = |name: &str| newest.inputs.contains_key(name) || release.inputs.contains_key(name);
        let inputs = pin_again(lake, project, read)?;
        let reason = reason.as_ref().map(|reason| format!("{reason:.2000}"));
        release.rollback = Some(Rollback { to, reason, project: project.hash, inputs });
        base.republish(lake, project, &release)
    })
}
