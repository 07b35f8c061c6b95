//! Works out each model's rows for one release, out of sight. A model runs only if its fingerprint is new.

use std::collections::{BTreeMap, BTreeSet};

use landfall_domain::release::{
    AthenaQuery, Built, Failure, FailureKind, InputVersion, Inputs, PresentRequest, Waiting,
};
use landfall_domain::{Digest, Error, Progress, Project, Result, Time};
use landfall_sql::{Change, ClockUse, Engine, Fault, Plan, Regrouped, Relation, SqlError};
use landfall_store::{Lake, paths};
use landfall_table::{DataFile, Table};

use crate::catalog::{Catalog, Stored, snapshot_at};
use crate::models::{Model, Sql};
use crate::publish::{Base, Draft, Provenance, folder_of};
use crate::step::{MEMORY_VARIABLE, engine_versions};
use crate::write::write;
use crate::{Input, athena};

/// The fingerprint of a table that was emptied, because its source no longer has columns.
const EMPTIED: &str = "waiting";

/// Why building stops short of a release.
pub enum Stop {
    Failed(Vec<Failure>),
    Athena(AthenaQuery),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub struct Build<'a> {
    pub lake: &'a Lake,
    pub request: &'a PresentRequest,
    pub project: &'a Project,
    pub base: &'a Base,
    pub progress: &'a dyn Progress,
    pub catalog: Catalog<'a>,
    pub inputs: Inputs,
    pub clock: Time,
    pub engine: Engine,
    pub athena: athena::Attempt,
    pub done: Done,
}

/// What has become of the models so far, by name.
#[derive(Default)]
pub struct Done {
    pub fingerprints: BTreeMap<String, String>,
    pub drafts: BTreeMap<String, Draft>,
    ephemeral: BTreeMap<String, Relation>,
    pub waiting: Vec<Waiting>,
    /// The sources behind each model.
    sources: BTreeMap<String, BTreeSet<String>>,
    pub built: Vec<Built>,
    /// The files that were written, which nothing else refers to.
    pub written: Vec<String>,
}

/// What a failed piece of SQL means for the release.
pub fn failure(kind: FailureKind, name: &str, sql: &Sql, mut error: SqlError) -> Result<Failure> {
    match (&error.fault, kind) {
        (Fault::Lake(error), _) => return Err(error.clone()),
        (Fault::TooLarge, FailureKind::Model) => {
            error.message += &format!(
                ". On AWS, run it on Athena with {{{{ config(engine='athena') }}}}. Locally, raise {MEMORY_VARIABLE}"
            );
        }
        _ => {}
    }
    Ok(Failure {
        kind,
        name: name.to_owned(),
        detail: crate::checks::printable(&format!("{:.4000}", sql.explain(&error))),
    })
}

impl Build<'_> {
    /// A hash of what decides the rows, other than the inputs.
    fn definition(&self, sql: &Sql) -> String {
        let clock = match sql.clock {
            ClockUse::None => String::new(),
            ClockUse::Date => self.clock.date_naive().to_string(),
            ClockUse::Instant => self.clock.to_rfc3339(),
        };
        Digest::of_parts([&engine_versions(), &sql.text, &clock]).short(20)
    }

    /// `None` if it reads a model that is not in this release.
    pub fn fingerprint(&self, sql: &Sql) -> Option<String> {
        let input = |input: &Input| match input {
            Input::Model(name) => self.done.fingerprints.get(name).cloned(),
            Input::Ledger("releases") => Some(format!("{:?}", self.base.last_id())),
            _ => serde_json::to_string(&(input.to_string(), self.inputs.get(&input.to_string()))).ok(),
        };
        let parts: Option<Vec<String>> = sql.inputs.iter().map(input).chain([Some(self.definition(sql))]).collect();
        parts.map(|parts| Digest::of_parts(parts).short(20))
    }

    /// The source for whose first columns the SQL must wait.
    pub fn awaited(&mut self, sql: &Sql) -> Result<Option<String>> {
        for input in &sql.inputs {
            if let Some(waiting) = self.done.waiting.iter().find(|waiting| input.model() == Some(&waiting.model)) {
                return Ok(Some(waiting.source.clone()));
            }
            if let Some(source) =
                input.source().filter(|source| !self.request.loading.iter().any(|loading| loading == source))
                && self.catalog.is_bare(input)?
            {
                return Ok(Some(source.to_owned()));
            }
        }
        Ok(None)
    }

    /// The sources that the SQL reads, itself or through models.
    fn sources_behind(&self, sql: &Sql) -> BTreeSet<String> {
        let through_models =
            sql.inputs.iter().filter_map(|input| self.done.sources.get(input.model()?)).flatten().cloned();
        through_models.chain(sql.inputs.iter().filter_map(Input::source).map(String::from)).collect()
    }

    /// A source whose first file may bring the column that the SQL missed. Until then it has only declared columns.
    pub fn excuse(&self, sql: &Sql, error: &SqlError) -> Result<Option<String>> {
        for source in self.sources_behind(sql).into_iter().filter(|_| error.fault == Fault::UnknownColumn) {
            if self.lake.source_state(&source)?.is_none_or(|state| state.schema.versions.is_empty()) {
                return Ok(Some(source));
            }
        }
        Ok(None)
    }

    pub fn relation(&mut self, input: &Input) -> Result<Relation, SqlError> {
        match input.model() {
            Some(name) if let Some(draft) = self.done.drafts.get(name) => Ok(draft.rows.relation(self.lake)),
            Some(name) if let Some(view) = self.done.ephemeral.get(name) => Ok(view.clone()),
            _ => self.catalog.relation(input, &self.engine),
        }
    }

    pub fn plan(&mut self, sql: &Sql) -> Result<Plan, SqlError> {
        let relations = sql.inputs.iter().map(|input| self.relation(input)).collect::<Result<_, _>>()?;
        self.engine.plan(sql.statement.as_ref().map_err(Clone::clone)?, relations)
    }

    /// Goes through the models in order. Those that are not selected keep their rows, and are built only if they
    /// have none and a selected one needs them.
    pub fn models(&mut self, models: &[Model], selected: &BTreeSet<&str>) -> Result<(), Stop> {
        let published =
            |model: &Model| self.base.last.as_ref()?.models.get(&model.name).filter(|old| old.schema == model.schema);
        let mut needed = selected.clone();
        for model in models.iter().rev() {
            if needed.contains(model.name.as_str())
                && (selected.contains(model.name.as_str()) || published(model).is_none())
            {
                needed.extend(model.inputs().iter().filter_map(Input::model));
            }
        }
        let base = self.base;
        for model in models {
            let (name, old) = (&model.name, base.last.as_ref().and_then(|last| last.models.get(&model.name)));
            match old.filter(|old| old.schema == model.schema && !model.ephemeral && !selected.contains(name.as_str()))
            {
                Some(old) => self.keep(name, base.restore(self.lake, name, old)?),
                None if needed.contains(name.as_str()) || model.ephemeral => self.model(model)?,
                None => {}
            }
        }
        Ok(())
    }

    fn keep(&mut self, name: &str, draft: Draft) {
        self.done.fingerprints.insert(name.to_owned(), draft.provenance.fingerprint.clone());
        self.done.drafts.insert(name.to_owned(), draft);
    }

    fn model(&mut self, model: &Model) -> Result<(), Stop> {
        if let Some(source) = self.awaited(&model.sql)? {
            self.wait(model, source);
            return Ok(());
        }
        let Some(fingerprint) = self.fingerprint(&model.sql) else { return Ok(()) };
        self.done.sources.insert(model.name.clone(), self.sources_behind(&model.sql));
        self.done.fingerprints.insert(model.name.clone(), fingerprint.clone());
        match self.make(model, fingerprint) {
            Ok(None) => {}
            Ok(Some(query)) => return Err(Stop::Athena(query)),
            Err(error) if let Some(source) = self.excuse(&model.sql, &error)? => self.wait(model, source),
            Err(error) => return Err(Stop::Failed(vec![failure(FailureKind::Model, &model.name, &model.sql, error)?])),
        }
        Ok(())
    }

    /// Gives the model its rows, or returns the query that must run first.
    fn make(&mut self, model: &Model, fingerprint: String) -> Result<Option<AthenaQuery>, SqlError> {
        if let Some(draft) = self.existing(model, &fingerprint) {
            self.keep(&model.name, draft);
        } else if self.request.dry_run {
            let planned = Built { schema: model.schema.into(), model: model.name.clone(), rows: 0, incremental: false };
            self.done.built.extend((!model.ephemeral).then_some(planned));
        } else if model.ephemeral {
            self.inline(model)?;
        } else if let Some(database) = self.request.athena_database.as_ref().filter(|_| model.on_athena) {
            let Some(rows) = athena::result(self, model, &fingerprint)? else {
                return athena::hand_over(self, model, fingerprint, database).map(Some);
            };
            self.add(model, rows, Provenance { fingerprint, ..Provenance::default() }, None);
        } else {
            self.run(model, fingerprint)?;
        }
        Ok(None)
    }

    /// Rows with this fingerprint that were worked out before: by this attempt, for the table's head, or for the last release.
    fn existing(&mut self, model: &Model, fingerprint: &str) -> Option<Draft> {
        if let Some((draft, built)) = self.athena.saved(&model.name, fingerprint) {
            self.done.built.push(built);
            return Some(draft);
        }
        if self.request.rebuild || model.ephemeral {
            return None;
        }
        let folder = paths::model(model.schema, &model.name);
        self.base.committed(&folder, fingerprint).or_else(|| {
            let old = self.base.last.as_ref()?.models.get(&model.name)?;
            let same = old.fingerprint == fingerprint && folder_of(&model.name, old) == folder;
            same.then(|| self.base.restore(self.lake, &model.name, old).ok())?
        })
    }

    /// A model that had rows loses them, since the files that they came from no longer count.
    fn wait(&mut self, model: &Model, source: String) {
        self.done.waiting.push(Waiting { model: model.name.clone(), source });
        let folder = paths::model(model.schema, &model.name);
        if let Some(head) = self.base.heads.get(&folder).filter(|_| !model.ephemeral) {
            let rows = Stored { files: Vec::new(), ..Stored::of(folder.clone(), &head.snapshot) };
            let emptied = Draft {
                rows,
                provenance: Provenance { fingerprint: EMPTIED.into(), ..Provenance::default() },
                committed: false,
            };
            self.keep(&model.name, self.base.committed(&folder, EMPTIED).unwrap_or(emptied));
        }
    }

    fn inline(&mut self, model: &Model) -> Result<(), SqlError> {
        let plan = self.plan(&model.sql)?;
        // So that an error in its types is reported against its own file.
        self.engine.schema(&plan)?;
        self.done.ephemeral.insert(model.name.clone(), Relation::view(&plan));
        Ok(())
    }

    fn run(&mut self, model: &Model, fingerprint: String) -> Result<(), SqlError> {
        self.progress.start(&format!("building {}", model.name), 0);
        let (plan, folder) = (self.plan(&model.sql)?, paths::model(model.schema, &model.name));
        let table = Table::new(&self.lake.tables, folder.clone());
        let basis = match &model.sql.inputs[..] {
            [input] if let Some(InputVersion::Table(version)) = self.inputs.get(&input.to_string()) => {
                Some((self.definition(&model.sql), *version))
            }
            _ => None,
        };
        let regrouped =
            basis.as_ref().and_then(|(definition, _)| self.regroup(model, &plan, definition, &table, &folder));
        let (plans, kept) = regrouped.map_or((vec![plan], None), |Regrouped { plans, kept }| (plans, Some(kept)));
        let (schema, files) = write(&self.engine, &plans, &table)?;
        self.add(model, Stored { folder, schema, files }, Provenance { generation: 0, fingerprint, basis }, kept);
        Ok(())
    }

    /// `None` whenever the head cannot be brought up to date, as when its input's old version is gone.
    fn regroup(
        &mut self,
        model: &Model,
        plan: &Plan,
        definition: &str,
        table: &Table,
        folder: &str,
    ) -> Option<Regrouped> {
        let (head, input) = (self.base.heads.get(folder)?, model.inputs().first()?);
        let (_, before) = head
            .provenance
            .basis
            .as_ref()
            .filter(|(old, _)| old == definition && !self.request.rebuild && plan.is_grouping())?;
        let source = Table::new(&self.lake.tables, Catalog::folder(input)?);
        let (before, after) = (snapshot_at(&source, *before).ok()?, self.catalog.snapshot(input).ok()??);
        plan.regroup(&Change { table: &source, before: &before, after: &after }, table, &head.snapshot).ok()?
    }

    /// `kept` are the old files of a model that was only brought up to date.
    fn add(&mut self, model: &Model, mut rows: Stored, provenance: Provenance, kept: Option<Vec<DataFile>>) {
        self.done.written.extend(rows.files.iter().map(|file| format!("{}/{}", rows.folder, file.path)));
        let incremental = kept.is_some();
        rows.files.extend(kept.into_iter().flatten());
        let count = rows.files.iter().map(|file| u64::from(file.rows())).sum();
        self.done.built.push(Built {
            schema: model.schema.into(),
            model: model.name.clone(),
            rows: count,
            incremental,
        });
        self.keep(&model.name, Draft { rows, provenance, committed: false });
    }
}
