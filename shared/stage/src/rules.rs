//! A source's settings, ready to be applied to rows.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, BooleanArray, NullArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use landfall_domain::settings::Source;
use landfall_domain::{Context, Error, Project, Result, SETTINGS_FILE, lineage};
use landfall_sql::{Bound, Condition};
use landfall_table::unkeyed;

use crate::values::Spelling;

pub struct Rules<'a> {
    pub source: &'a Source,
    pub spelling: Spelling,
    pub skip_when: Option<Rule>,
    pub checks: Vec<Rule>,
    pub deleted_when: Option<Rule>,
}

/// One SQL condition from the settings.
pub struct Rule {
    pub setting: &'static str,
    pub sql: String,
    condition: Condition,
    bound: Mutex<HashMap<SchemaRef, Arc<Bound>>>,
}

/// Checks the SQL in every source's settings.
pub fn check_settings(project: &Project) -> Result<()> {
    project.settings.sources.values().try_for_each(|source| Rules::new(source).map(drop))
}

impl<'a> Rules<'a> {
    pub fn new(source: &'a Source) -> Result<Self> {
        let rule = |setting, sql: &String| {
            let wrong = |error| {
                Error::settings(format!("{SETTINGS_FILE}: source {}: `{setting}: {sql}`: {error}", source.name))
            };
            Ok(Rule {
                setting,
                sql: sql.clone(),
                condition: Condition::parse(sql).map_err(wrong)?,
                bound: Mutex::default(),
            })
        };
        Ok(Self {
            source,
            spelling: Spelling::new(&source.format),
            skip_when: source.skip_when.as_ref().map(|sql| rule("skip_when", sql)).transpose()?,
            checks: source.checks.iter().map(|sql| rule("checks", sql)).collect::<Result<_>>()?,
            deleted_when: source.deleted_when.as_ref().map(|sql| rule("deleted_when", sql)).transpose()?,
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &Rule> {
        self.skip_when.iter().chain(&self.checks).chain(&self.deleted_when)
    }

    /// The key and revision columns that a file must have, each with its setting.
    pub fn required(&self) -> impl Iterator<Item = (&'a String, &'static str)> + use<'a> {
        let with = |names: &'a [String], setting| names.iter().map(move |name| (name, setting));
        let all = with(&self.source.key, "primary_key").chain(with(&self.source.revision, "revision"));
        all.chain(with(&self.source.per, "per")).filter(|(name, _)| *name != lineage::FILE)
    }

    /// The key that parts are indexed by.
    pub fn indexed_key(&self) -> &'a [String] {
        if self.source.is_keyed() { &self.source.key } else { &[] }
    }
}

impl Rule {
    pub fn columns(&self) -> &[String] {
        self.condition.columns()
    }

    /// Evaluates the condition on `rows` rows. A column that `find` lacks is NULL.
    pub fn evaluate(&self, rows: usize, mut find: impl FnMut(&str) -> Option<ArrayRef>) -> Result<BooleanArray> {
        let column = |name: &String| unkeyed(&find(name).unwrap_or_else(|| Arc::new(NullArray::new(rows))));
        let columns = self.columns().iter().map(column).collect::<Result<Vec<_>>>()?;
        let fields = self
            .columns()
            .iter()
            .zip(&columns)
            .map(|(name, column)| Field::new(name, column.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let bound = {
            let mut known = self.bound.lock().unwrap_or_else(PoisonError::into_inner);
            if !known.contains_key(&schema) {
                known.insert(schema.clone(), Arc::new(self.condition.bind(&schema)?));
            }
            known[&schema].clone()
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        bound.evaluate(&RecordBatch::try_new_with_options(schema, columns, &options).context(self.setting)?)
    }

    /// Why a file is rejected when the condition cannot be evaluated on it.
    pub fn failure(&self, error: &Error) -> String {
        format!(
            "`{}: {}` cannot be evaluated: {error}. Correct it, or declare the types that it needs under `columns`",
            self.setting, self.sql
        )
    }
}
