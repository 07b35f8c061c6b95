//! Turns a project's files into models, tests and controls. Every error is a message for the project's author.

use std::collections::BTreeMap;

use landfall_domain::settings::Scalar;
use landfall_domain::{Project, SETTINGS_FILE};
use minijinja::context;
use serde_json::Value;

use super::config::{self, Config, DbtProject, parse_yaml};
use super::jinja::{Jinja, Names};
use super::properties::{Entry, Properties, evaluate};
use super::sql::Sql;
use super::{Control, Expected, Model, Models, Test, macros};
use crate::catalog::{MODEL_SCHEMAS, resolve};
use crate::checks::plain_number;

type Result<T> = std::result::Result<T, String>;

struct Compiler<'a> {
    project: &'a Project,
    dbt: DbtProject,
    jinja: Jinja,
    properties: Vec<(&'a str, Properties)>,
    /// The schema of each model that is enabled.
    schemas: BTreeMap<String, &'static str>,
}

/// The project's files under `folder` that end in one of `endings`, with their text.
fn files<'a>(project: &'a Project, folder: &'a str, endings: &'a [&str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    let wanted = move |path: &str| {
        path.starts_with(folder) && endings.iter().any(|ending| path.to_lowercase().ends_with(ending))
    };
    project.files.iter().map(|(path, text)| (path.as_str(), text.as_str())).filter(move |(path, _)| wanted(path))
}

fn stem(file: &str) -> String {
    let name = file.rsplit('/').next().unwrap_or(file);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem).to_lowercase()
}

fn defines_tests(text: &str) -> bool {
    macros::tags(text).any(|tag| tag.word == "test")
}

/// Each model's file, text and schema, by name.
fn model_files(project: &Project) -> Result<BTreeMap<String, (&str, &str, &'static str)>> {
    if let Some((file, _)) = files(project, "models/", &[".py"]).next() {
        return Err(format!("{file}: Python models are not supported. Write it in SQL, or move it out of models/"));
    }
    let mut found = BTreeMap::new();
    for (file, text) in files(project, "models/", &[".sql"]) {
        let name = stem(file);
        if !name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-') {
            return Err(format!("{file}: a model's name may have only letters, digits, `_` and `-`"));
        }
        let schema = MODEL_SCHEMAS.into_iter().find(|schema| file.starts_with(&format!("models/{schema}/")));
        if let Some((other, ..)) = found.insert(name.clone(), (file, text, schema.unwrap_or("marts"))) {
            return Err(format!("two models are named {name}: {other} and {file}"));
        }
    }
    Ok(found)
}

pub fn compile(project: &Project) -> Result<Models> {
    let written = model_files(project)?;
    if written.is_empty() && project.settings.controls.is_empty() && project.files.len() == 1 {
        return Ok(Models::default());
    }
    let dbt = DbtProject::parse(project.files.get(DbtProject::FILE))?;
    let generic_tests = files(project, "tests/", &[".sql"]).filter(|(_, text)| defines_tests(text));
    let schemas: BTreeMap<_, _> = written.iter().map(|(name, (.., schema))| (name.clone(), *schema)).collect();
    let jinja = Jinja::new(Names {
        models: schemas.clone(),
        sources: project.settings.sources.keys().cloned().collect(),
        vars: dbt.vars().into_iter().chain(project.settings.vars.clone()).collect(),
        macros: macros::find(files(project, "macros/", &[".sql"]).chain(generic_tests))?,
        package: dbt.name().map(String::from),
    });
    let properties =
        files(project, "models/", &[".yml", ".yaml"]).map(|(file, text)| Ok((file, parse_yaml(file, text)?)));
    let mut compiler = Compiler { project, dbt, jinja, properties: properties.collect::<Result<_>>()?, schemas };
    let mut rendered = Vec::new();
    for (name, (file, template, schema)) in &written {
        match compiler.render_model(name, file, template, schema)? {
            Some((text, config)) => rendered.push((name, text, config)),
            None => drop(compiler.schemas.remove(name)),
        }
    }
    let model = |(name, text, config): (&String, String, Config)| compiler.model(name, written[name], text, &config);
    let models = super::in_order(rendered.into_iter().map(model).collect::<Result<_>>()?)?;
    let mut compiled = Models { models, controls: compiler.controls()?, ..Models::default() };
    compiler.generic_tests(&mut compiled, |name| written.contains_key(name))?;
    compiler.singular_tests(&mut compiled)?;
    Ok(compiled)
}

impl Compiler<'_> {
    fn sql(&self, file: &str, template: &str, text: String, foreign: bool) -> Result<Sql> {
        Sql::new(file, template, text, foreign, &|parts| resolve(parts, self.project, &self.schemas))
    }

    fn entry(&self, model: &str) -> Option<&Entry> {
        self.properties
            .iter()
            .flat_map(|(_, properties)| properties.models.iter().flatten())
            .find(|entry| entry.name.to_lowercase() == model)
    }

    /// `None` if the model is disabled.
    fn render_model(&self, name: &str, file: &str, template: &str, schema: &str) -> Result<Option<(String, Config)>> {
        let mut config = self.dbt.config("models", file);
        config.extend(self.entry(name).and_then(|entry| entry.config.clone()).unwrap_or_default());
        for key in ["enabled", "materialized"] {
            if let Some(value) = config.get_mut(key) {
                *value =
                    evaluate(&self.jinja, value.take()).map_err(|problem| format!("`{key}` of {file}: {problem}"))?;
            }
        }
        if config::enabled(&config) == Ok(false) {
            return Ok(None);
        }
        let this = format!("{schema}.{}", landfall_sql::quoted(name));
        let (text, own) = self.jinja.render(file, template, context! { this })?;
        config.extend(own);
        Ok(config::enabled(&config).map_err(|problem| format!("{file}: {problem}"))?.then_some((text, config)))
    }

    fn model(
        &self,
        name: &str,
        (file, template, schema): (&str, &str, &'static str),
        text: String,
        config: &Config,
    ) -> Result<Model> {
        let here = |problem| format!("{file}: {problem}");
        let (ephemeral, on_athena) =
            (config::is_ephemeral(config).map_err(here)?, config::on_athena(config).map_err(here)?);
        // Docs blocks are not read, so a description that is one comes out empty.
        let describe = |entry: &Entry| match evaluate(&self.jinja, entry.description.clone()?.into()) {
            Ok(Value::String(text)) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            _ => entry.description.clone(),
        };
        let columns = self.entry(name).into_iter().flat_map(|entry| entry.columns.iter().flatten());
        Ok(Model {
            name: name.to_owned(),
            schema,
            file: file.to_owned(),
            description: self.entry(name).and_then(describe),
            column_descriptions: columns.filter_map(|column| Some((column.name.clone(), describe(column)?))).collect(),
            ephemeral,
            on_athena,
            sql: self.sql(file, template, text, on_athena)?,
        })
    }

    fn test_config(&self, file: &str) -> Config {
        self.dbt.config("tests", file).into_iter().chain(self.dbt.config("data_tests", file)).collect()
    }

    fn generic_tests(&self, compiled: &mut Models, has_file: impl Fn(&str) -> bool) -> Result<()> {
        for (file, properties) in &self.properties {
            let mut tables = Vec::new();
            for entry in properties.models.iter().chain(&properties.seeds).flatten() {
                let table = format!("{{{{ ref({}) }}}}", Value::from(entry.name.as_str()));
                let name = entry.name.to_lowercase();
                if self.jinja.render("", &table, ().into()).is_err() {
                    compiled
                        .warnings
                        .push(format!("{file} describes {name}, which is no model, so its tests do not run"));
                } else if self.schemas.contains_key(&name) || !has_file(&name) {
                    tables.push((entry, table));
                }
            }
            for group in properties.sources.iter().flatten() {
                let table = |entry: &Entry| {
                    format!(
                        "{{{{ source({}, {}) }}}}",
                        Value::from(group.name.as_str()),
                        Value::from(entry.name.as_str())
                    )
                };
                tables.extend(group.tables.iter().flatten().map(|entry| (entry, table(entry))));
            }
            for (entry, table) in tables {
                let here = |problem| format!("{file}, in the tests of {}: {problem}", entry.name);
                for declared in entry.tests() {
                    let Some(test) =
                        declared.render(&self.jinja, &entry.name, &table, self.test_config(file)).map_err(here)?
                    else {
                        continue;
                    };
                    let tolerance = config::tolerance(&test.config).map_err(here)?;
                    compiled.tests.push(Test { name: test.name, tolerance, sql: self.sql(file, "", test.sql, false)? });
                }
            }
            if properties.unit_tests.is_some() {
                compiled.warnings.push(format!("{file} has unit_tests, which landfall does not run"));
            }
        }
        Ok(())
    }

    fn singular_tests(&self, compiled: &mut Models) -> Result<()> {
        for (file, template) in files(self.project, "tests/", &[".sql"]).filter(|(_, text)| !defines_tests(text)) {
            let (text, own) = self.jinja.render(file, template, ().into())?;
            let config = self.test_config(file).into_iter().chain(own).collect();
            let here = |problem| format!("{file}: {problem}");
            if config::enabled(&config).map_err(here)? {
                let tolerance = config::tolerance(&config).map_err(here)?;
                compiled.tests.push(Test { name: stem(file), tolerance, sql: self.sql(file, template, text, false)? });
            }
        }
        Ok(())
    }

    fn controls(&self) -> Result<Vec<Control>> {
        let control = |(name, written): (&String, &landfall_domain::settings::Control)| {
            let place = format!("control {name} in {SETTINGS_FILE}");
            let sql =
                |template: &str| self.sql(&place, template, self.jinja.render(&place, template, ().into())?.0, false);
            let equals = match &written.equals {
                None => None,
                Some(Scalar::Number(number)) => Some(Expected::Value(number.to_string())),
                Some(Scalar::Text(text)) if plain_number(text).is_some() => Some(Expected::Value(text.clone())),
                Some(Scalar::Text(text)) => Some(Expected::Query(sql(text)?.into())),
            };
            Ok(Control { name: name.clone(), sql: sql(&written.sql)?, equals })
        };
        self.project.settings.controls.iter().map(control).collect()
    }
}
