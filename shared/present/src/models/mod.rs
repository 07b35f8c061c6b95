//! A project's models, tests and controls, compiled and in the order of their dependencies.

mod compile;
mod config;
mod jinja;
mod macros;
mod properties;
mod sql;

use std::collections::{BTreeMap, BTreeSet};

use landfall_domain::settings::suggestion;
use landfall_domain::{Error, Project, Result};
pub(crate) use sql::Sql;

use crate::Input;

#[derive(Debug, Clone, Default)]
pub struct Models {
    /// Each after its inputs.
    pub models: Vec<Model>,
    pub tests: Vec<Test>,
    pub(crate) controls: Vec<Control>,
    /// What was passed over in the project's files.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Model {
    pub name: String,
    pub schema: &'static str,
    pub file: String,
    pub description: Option<String>,
    pub column_descriptions: Vec<(String, String)>,
    /// It is part of the models that read it, and has no table.
    pub ephemeral: bool,
    pub on_athena: bool,
    pub(crate) sql: Sql,
}

#[derive(Debug, Clone)]
pub struct Test {
    pub name: String,
    pub(crate) tolerance: config::Tolerance,
    pub(crate) sql: Sql,
}

#[derive(Debug, Clone)]
pub(crate) struct Control {
    pub name: String,
    pub sql: Sql,
    pub equals: Option<Expected>,
}

#[derive(Debug, Clone)]
pub(crate) enum Expected {
    Value(String),
    Query(Box<Sql>),
}

impl Model {
    /// What it reads. One may be listed twice.
    pub fn inputs(&self) -> &[Input] {
        &self.sql.inputs
    }

    fn parents(&self) -> impl Iterator<Item = &str> {
        self.inputs().iter().filter_map(Input::model)
    }
}

impl Test {
    pub fn inputs(&self) -> &[Input] {
        &self.sql.inputs
    }
}

impl Control {
    pub fn queries(&self) -> impl Iterator<Item = &Sql> {
        let expected = if let Some(Expected::Query(sql)) = &self.equals { Some(&**sql) } else { None };
        [&self.sql].into_iter().chain(expected)
    }
}

impl Models {
    /// Reads nothing but the project. Every error is of kind `Settings`.
    pub fn compile(project: &Project) -> Result<Self> {
        compile::compile(project).map_err(Error::settings)
    }

    pub(crate) fn all_sql(&self) -> impl Iterator<Item = &Sql> {
        let tests = self.tests.iter().map(|test| &test.sql);
        self.models.iter().map(|model| &model.sql).chain(tests).chain(self.controls.iter().flat_map(Control::queries))
    }

    /// The names that `name`, `name+` and `+name` choose, or every name if there is no choice. `source+` works too.
    pub fn select(&self, choices: &[String]) -> Result<BTreeSet<&str>> {
        let names = || self.models.iter().map(|model| model.name.as_str());
        let mut selected = if choices.is_empty() { names().collect() } else { BTreeSet::new() };
        for choice in choices.iter().flat_map(|choices| choices.split_whitespace()) {
            let name = choice.trim_matches('+').to_lowercase();
            let own: BTreeSet<&str> = names().filter(|own| *own == name).collect();
            let (mut above, mut below) = (own.clone(), own);
            for model in self.models.iter().filter(|_| choice.ends_with('+')) {
                let reads_source = model.inputs().iter().any(|input| input.source() == Some(&name));
                if reads_source || model.parents().any(|parent| below.contains(parent)) {
                    below.insert(&model.name);
                }
            }
            for model in self.models.iter().rev().filter(|_| choice.starts_with('+')) {
                if above.contains(model.name.as_str()) {
                    above.extend(model.parents());
                }
            }
            if below.is_empty() {
                let hint = suggestion(&name, names()).unwrap_or_else(|| "Use name, name+ or +name".into());
                return Err(Error::settings(format!("`{choice}` selects no model. {hint}")));
            }
            selected.extend(above.into_iter().chain(below));
        }
        Ok(selected)
    }
}

/// Puts each model after its inputs, or describes a cycle.
fn in_order(models: Vec<Model>) -> Result<Vec<Model>, String> {
    let mut left: BTreeMap<String, Model> = models.into_iter().map(|model| (model.name.clone(), model)).collect();
    let (mut ordered, mut path) = (Vec::new(), Vec::<String>::new());
    while let Some(name) = path.last().or(left.keys().next()).cloned() {
        if path.is_empty() {
            path.push(name.clone());
        }
        let Some(parent) = left[&name].parents().find(|parent| left.contains_key(*parent)) else {
            ordered.extend(left.remove(&name));
            path.pop();
            continue;
        };
        if parent == name {
            return Err(format!(
                "{} reads itself, which is a cycle. For a source of the same name, use source()",
                left[&name].file
            ));
        }
        if let Some(start) = path.iter().position(|step| step == parent) {
            return Err(format!("the models form a cycle: {} reads {parent}", path[start..].join(" reads ")));
        }
        path.push(parent.to_owned());
    }
    Ok(ordered)
}
