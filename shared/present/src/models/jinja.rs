//! Renders templates with what dbt gives them: `ref`, `source`, `config`, `var` and macros.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use landfall_domain::settings::suggestion;
use landfall_sql::quoted;
use minijinja::value::{Enumerator, Kwargs, Object, ObjectRepr, Rest};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value, context};

use super::config::Config;
use super::macros::{BODY, BUILTIN_FILE, Macro, tags};
use super::sql::located;
use crate::catalog::{SOURCE_CATALOG, source_for};

/// How deep macros may call each other.
const DEPTH: usize = 40;

/// What templates can name.
pub struct Names {
    /// Each model's schema.
    pub models: BTreeMap<String, &'static str>,
    pub sources: BTreeSet<String>,
    pub vars: Config,
    pub macros: BTreeMap<String, Macro>,
    /// The project's own name, under which its macros can also be called.
    pub package: Option<String>,
}

struct Shared {
    names: Names,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    config: Config,
    /// How each source was first reached by `source()`.
    pairs: BTreeMap<String, (String, String)>,
    returned: Option<Value>,
    depth: usize,
}

pub struct Jinja {
    environment: Environment<'static>,
    shared: Arc<Shared>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn refuse(message: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

impl Jinja {
    pub fn new(names: Names) -> Self {
        let shared = Arc::new(Shared { names, notes: Mutex::default() });
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        let own = shared.clone();
        environment.set_loader(move |name| Ok(own.names.macros.get(name).map(|found| growable_lists(&found.template))));
        type Builtin = fn(&Shared, &[Value]) -> Result<Value, Error>;
        let builtins: [(&str, Builtin); 5] = [
            ("ref", Shared::reference),
            ("source", Shared::source),
            ("config", Shared::configure),
            ("var", Shared::var),
            ("return", Shared::give_back),
        ];
        for (name, builtin) in builtins {
            let own = shared.clone();
            environment.add_function(name, move |given: Rest<Value>| builtin(&own, &given));
        }
        for name in shared.names.macros.keys() {
            let (own, called) = (shared.clone(), name.clone());
            environment.add_function(name.clone(), move |state: &State<'_, '_>, given: Rest<Value>| {
                own.call(state.env(), &called, &given)
            });
        }
        for name in ["dbt", "dbt_utils", "adapter", "exceptions"]
            .map(String::from)
            .into_iter()
            .chain(shared.names.package.clone())
        {
            environment.add_global(name.clone(), Value::from_object(Package { name, shared: shared.clone() }));
        }
        for name in ["env_var", "run_query", "statement", "load_result"] {
            let message =
                format!("{name} is not supported, because a table may depend only on the files and the project");
            environment.add_function(name, move |_: Rest<Value>| Err::<Value, _>(refuse(message.clone())));
        }
        for name in ["log", "print", "doc"] {
            environment.add_function(name, |_: Rest<Value>| "");
        }
        for name in ["as_text", "as_number", "as_bool", "as_native"] {
            environment.add_filter(name, |value: Value| value);
        }
        environment.add_function("is_incremental", || false);
        environment.add_function("__list", || Value::from_object(List::default()));
        environment.add_global("execute", true);
        environment.add_global("target", context! { name => "landfall", type => "datafusion", schema => "marts" });
        Self { environment, shared }
    }

    /// The text, and what it gave to `config()`. An error names the file and line.
    pub fn render(&self, file: &str, template: &str, context: Value) -> Result<(String, Config), String> {
        let rendered = self.environment.render_named_str(file, &growable_lists(template), context);
        let config = std::mem::take(&mut lock(&self.shared.notes).config);
        rendered.map(|text| (text, config)).map_err(|error| self.explain(&error, file, template))
    }

    /// The value of a template such as `{{ var('statuses') }}`, if it is one expression that gives a list.
    pub fn list(&self, template: &str) -> Option<serde_json::Value> {
        let expression = template.trim().strip_prefix("{{")?.strip_suffix("}}")?;
        let value = self.environment.compile_expression_owned(expression.to_owned()).ok()?.eval(()).ok()?;
        serde_json::to_value(value).ok().filter(serde_json::Value::is_array)
    }

    /// The SQL of a generic test.
    pub fn test(
        &self,
        kind: &str,
        arguments: impl IntoIterator<Item = (String, Value)>,
    ) -> Result<(String, Config), String> {
        let name = format!("test_{}", kind.replace('.', "__"));
        if !self.shared.names.macros.contains_key(&name) {
            let known = self.shared.names.macros.keys().filter_map(|name| name.strip_prefix("test_"));
            let known: Vec<String> = known.map(|name| name.replace("__", ".")).collect();
            return Err(format!(
                "the test `{kind}` is not supported. The tests are {}, and any in macros/ or tests/",
                known.join(", ")
            ));
        }
        let arguments: Kwargs = arguments.into_iter().collect();
        let sql = self
            .shared
            .call(&self.environment, &name, &[arguments.into()])
            .map_err(|error| self.explain(&error, "", ""))?;
        Ok((sql.to_string(), std::mem::take(&mut lock(&self.shared.notes).config)))
    }

    fn explain(&self, error: &Error, file: &str, template: &str) -> String {
        let problem = match (error.kind(), error.detail()) {
            (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
            (ErrorKind::UndefinedError, None) => {
                "this uses a name that is not defined, or that landfall does not support".into()
            }
            (kind, Some(detail)) => format!("{kind}: {detail}"),
            (kind, None) => kind.to_string(),
        };
        let own = error.name().filter(|name| *name != file).and_then(|name| self.shared.names.macros.get(name));
        match own {
            Some(own) if own.file == BUILTIN_FILE => located(file, "", None, &problem),
            Some(own) if file.is_empty() => {
                located(&own.file, &own.template.replace(BODY, error.name().unwrap_or(BODY)), error.line(), &problem)
            }
            Some(own) => format!("{file} calls a macro in {}", self.explain(error, "", &own.template)),
            None => located(file, template, error.line(), &problem),
        }
    }
}

impl Shared {
    fn call(&self, environment: &Environment<'_>, name: &str, given: &[Value]) -> Result<Value, Error> {
        let template = environment.get_template(name)?;
        if lock(&self.notes).depth >= DEPTH {
            return Err(refuse(format!("macros call each other more than {DEPTH} deep")));
        }
        lock(&self.notes).depth += 1;
        let text = template.render_captured(()).and_then(|defined| defined.state().call_macro(BODY, given));
        let mut notes = lock(&self.notes);
        notes.depth -= 1;
        notes.returned.take().map_or_else(|| text.map(Value::from), Ok)
    }

    /// Leaves the macro by failing, which [`Shared::call`] catches.
    fn give_back(&self, given: &[Value]) -> Result<Value, Error> {
        lock(&self.notes).returned = Some(given.first().cloned().unwrap_or_default());
        Err(refuse("return() belongs in a macro"))
    }

    fn reference(&self, given: &[Value]) -> Result<Value, Error> {
        // With two names, the first is a package.
        let name = match given {
            [name] | [_, name] if let Some(name) = name.as_str() => name.to_lowercase(),
            _ => return Err(refuse("ref() takes a model's name, and versions of models are not supported")),
        };
        if let Some(schema) = self.names.models.get(&name) {
            return Ok(format!("{schema}.{}", quoted(&name)).into());
        }
        let Some(source) = source_for(&name, |source| self.names.sources.contains(source)) else {
            let known = self.names.models.keys().chain(&self.names.sources).map(String::as_str);
            let hint = suggestion(&name, known).unwrap_or_default();
            return Err(refuse(format!("ref('{name}') names no model and no source. {hint}")));
        };
        Ok(format!("{SOURCE_CATALOG}.{}.{}", quoted(source), quoted(&name)).into())
    }

    fn source(&self, given: &[Value]) -> Result<Value, Error> {
        let (group, table): (String, String) = minijinja::value::from_args(given)?;
        let pair @ (group, table) = &(group.to_lowercase(), table.to_lowercase());
        let names = [format!("{group}_{table}"), table.clone()];
        let Some(source) = names.iter().find(|name| self.names.sources.contains(*name)) else {
            return Err(refuse(format!(
                "source('{group}', '{table}') needs a source named {} or {table} in landfall.yml",
                names[0]
            )));
        };
        match lock(&self.notes).pairs.entry(source.clone()).or_insert(pair.clone()) {
            first if first == pair => Ok(format!("{SOURCE_CATALOG}.{}.{}", quoted(source), quoted(table)).into()),
            (other_group, other_table) => Err(refuse(format!(
                "source('{group}', '{table}') and source('{other_group}', '{other_table}') both reach the source {source}. \
                 Name two sources {group}_{table} and {other_group}_{other_table} in landfall.yml"
            ))),
        }
    }

    fn configure(&self, given: &[Value]) -> Result<Value, Error> {
        for settings in given {
            let Ok(serde_json::Value::Object(settings)) = serde_json::to_value(settings) else {
                return Err(refuse("config() takes named settings"));
            };
            lock(&self.notes).config.extend(settings);
        }
        Ok("".into())
    }

    fn var(&self, given: &[Value]) -> Result<Value, Error> {
        let name = given.first().and_then(Value::as_str).ok_or_else(|| refuse("var() takes a name"))?;
        match (self.names.vars.get(name), given.get(1)) {
            (Some(value), _) => Ok(Value::from_serialize(value)),
            (None, Some(named)) if named.is_kwargs() => named.get_attr("default"),
            (None, Some(default)) => Ok(default.clone()),
            (None, None) => Err(refuse(format!("var('{name}') has no value. Set it under `vars` in landfall.yml"))),
        }
    }
}

/// `dbt_utils` in `dbt_utils.generate_surrogate_key(...)`.
struct Package {
    name: String,
    shared: Arc<Shared>,
}

impl std::fmt::Debug for Package {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Object for Package {
    fn call_method(self: &Arc<Self>, state: &State<'_, '_>, method: &str, given: &[Value]) -> Result<Value, Error> {
        let (names, first) = (&self.shared.names, given.first().map(Value::to_string).unwrap_or_default());
        let name = if names.package.as_ref() == Some(&self.name) {
            method.to_owned()
        } else {
            format!("{}__{method}", self.name)
        };
        match name.as_str() {
            _ if names.macros.contains_key(&name) => self.shared.call(state.env(), &name, given),
            "adapter__dispatch" if let Some(found) = state.lookup(&format!("default__{first}")) => Ok(found),
            "adapter__quote" => Ok(quoted(&first).into()),
            "exceptions__raise_compiler_error" => Err(refuse(first)),
            "exceptions__warn" => Ok("".into()),
            _ => Err(refuse(format!(
                "{}.{method} is not supported. Write it as a macro of your own, in macros/",
                self.name
            ))),
        }
    }
}

/// Makes `{% set x = [] %}` a list that `append` can change, which MiniJinja's own lists are not.
fn growable_lists(template: &str) -> String {
    let mut changed = template.to_owned();
    let starts: Vec<usize> = tags(template).filter(|tag| tag.word == "set").map(|tag| tag.start).collect();
    for start in starts.into_iter().rev() {
        let tag = template[start..].split("%}").next().unwrap_or_default().trim_end_matches('-').trim_end();
        if tag.strip_suffix("[]").is_some_and(|before| before.trim_end().ends_with('=')) {
            changed.replace_range(start + tag.len() - 2..start + tag.len(), "__list()");
        }
    }
    changed
}

#[derive(Debug, Default)]
struct List(Mutex<Vec<Value>>);

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, place: &Value) -> Option<Value> {
        lock(&self.0).get(place.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(lock(&self.0).len())
    }

    fn call_method(self: &Arc<Self>, _: &State<'_, '_>, method: &str, given: &[Value]) -> Result<Value, Error> {
        let added: Vec<Value> = match (method, given) {
            ("append", [item]) => vec![item.clone()],
            ("extend", [items]) => items.try_iter()?.collect(),
            _ => return Err(ErrorKind::UnknownMethod.into()),
        };
        lock(&self.0).extend(added);
        Ok("".into())
    }
}
