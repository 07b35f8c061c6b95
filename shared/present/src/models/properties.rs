//! schema.yml: descriptions and configuration of models, and tests of models, sources and their columns.

use landfall_sql::quoted;
use serde::Deserialize;
use serde_json::Value;

use super::config::{self, Config};
use super::jinja::Jinja;

/// Keys that configure a test when they stand beside its arguments.
const TEST_CONFIG: &[&str] = &[
    "name",
    "description",
    "severity",
    "where",
    "enabled",
    "warn_if",
    "error_if",
    "fail_calc",
    "limit",
    "tags",
    "meta",
    "store_failures",
    "store_failures_as",
    "schema",
    "database",
];

/// Unknown keys are dbt's own, and are ignored.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Properties {
    pub models: Option<Vec<Entry>>,
    pub seeds: Option<Vec<Entry>>,
    pub sources: Option<Vec<Entry>>,
    pub unit_tests: Option<Value>,
}

/// A model, a group of sources, one of its tables, or a column.
#[derive(Deserialize)]
pub struct Entry {
    pub name: String,
    pub description: Option<String>,
    pub config: Option<Config>,
    pub columns: Option<Vec<Entry>>,
    pub tables: Option<Vec<Entry>>,
    quote: Option<bool>,
    tests: Option<Vec<Value>>,
    data_tests: Option<Vec<Value>>,
}

/// One test as it is written.
pub struct Declared<'a> {
    pub column: Option<&'a Entry>,
    written: &'a Value,
}

/// A generic test, rendered.
pub struct Rendered {
    pub name: String,
    pub sql: String,
    pub config: Config,
}

impl Entry {
    pub fn tests(&self) -> impl Iterator<Item = Declared<'_>> {
        let owners =
            [(None, self)].into_iter().chain(self.columns.iter().flatten().map(|column| (Some(column), column)));
        owners.flat_map(|(column, owner)| {
            owner.tests.iter().chain(&owner.data_tests).flatten().map(move |written| Declared { column, written })
        })
    }

    /// A column's name as SQL. dbt also takes an expression there.
    fn as_sql(&self) -> String {
        match self.quote {
            Some(true) => quoted(&self.name),
            _ if self.name.chars().all(|c| c.is_alphanumeric() || c == '_') => quoted(&self.name.to_lowercase()),
            _ => format!("({})", self.name),
        }
    }
}

impl Declared<'_> {
    fn parts(&self) -> Result<(String, Config), String> {
        match self.written {
            Value::String(kind) => Ok((kind.clone(), Config::new())),
            Value::Object(settings) if let Some(Value::String(kind)) = settings.get("test_name") => Ok((
                kind.clone(),
                settings.iter().filter(|(key, _)| *key != "test_name").map(|(k, v)| (k.clone(), v.clone())).collect(),
            )),
            Value::Object(named)
                if let (1, Some((kind, settings @ (Value::Object(_) | Value::Null)))) =
                    (named.len(), named.iter().next()) =>
            {
                Ok((kind.clone(), settings.as_object().cloned().unwrap_or_default()))
            }
            other => Err(format!("{other} is not a test. Indent a test's settings under its name")),
        }
    }

    /// `table` is the template for the table under test, and `label` its name. `None` if the test is disabled.
    pub fn render(
        &self,
        jinja: &Jinja,
        label: &str,
        table: &str,
        mut config: Config,
    ) -> Result<Option<Rendered>, String> {
        let (kind, written) = self.parts()?;
        let mut arguments = Config::new();
        for (key, value) in written {
            match (key.as_str(), evaluate(jinja, value)?) {
                ("config", Value::Object(settings)) => config.extend(settings),
                ("arguments", Value::Object(given)) => arguments.extend(given),
                (_, value) if TEST_CONFIG.contains(&key.as_str()) => drop(config.insert(key, value)),
                (_, value) => drop(arguments.insert(key, value)),
            }
        }
        if !config::enabled(&config)? {
            return Ok(None);
        }
        let mut model = jinja.render("", table, ().into())?.0;
        if let Some(Value::String(condition)) = config.get("where") {
            model = format!("(SELECT * FROM {model} WHERE {condition}\n)");
        }
        arguments.insert("model".into(), model.into());
        arguments.extend(self.column.map(|column| ("column_name".into(), column.as_sql().into())));
        let arguments = arguments.into_iter().map(|(key, value)| (key, minijinja::Value::from_serialize(value)));
        let (sql, mut own) = jinja.test(&kind, arguments)?;
        own.extend(config);
        let name = match (own.get("name").and_then(Value::as_str), self.column) {
            (Some(name), _) => name.to_owned(),
            (None, Some(column)) => format!("{kind}({label}.{})", column.name),
            (None, None) => format!("{kind}({label})"),
        };
        Ok(Some(Rendered { name, sql, config: own }))
    }
}

/// Renders the templates in a value. As in dbt, `ref('x')` needs no braces.
pub fn evaluate(jinja: &Jinja, value: Value) -> Result<Value, String> {
    let render = |template: &str| jinja.render("", template, ().into()).map(|(text, _)| Value::String(text));
    match value {
        Value::String(text) if ["ref(", "source(", "var("].iter().any(|call| text.trim().starts_with(call)) => {
            render(&format!("{{{{ {text} }}}}"))
        }
        Value::String(text) if let Some(list) = jinja.list(&text) => Ok(list),
        Value::String(text) if text.contains("{{") || text.contains("{%") => render(&text),
        Value::Array(items) => items.into_iter().map(|item| evaluate(jinja, item)).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, member)| Ok((key, evaluate(jinja, member)?))).collect()
        }
        plain => Ok(plain),
    }
}
