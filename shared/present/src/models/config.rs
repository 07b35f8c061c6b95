//! dbt's configuration of models and tests. What only tunes a warehouse is ignored, and what would change a result
//! is either followed or refused.

use serde_json::Value;

pub type Config = serde_json::Map<String, Value>;

const UNSUPPORTED: &[&str] = &["pre_hook", "pre-hook", "post_hook", "post-hook", "sql_header", "alias", "fail_calc"];

pub fn parse_yaml<T: serde::de::DeserializeOwned + Default>(file: &str, text: &str) -> Result<T, String> {
    let options = serde_saphyr::options! { strict_booleans: true };
    let parsed = serde_saphyr::from_str_with_options::<Option<T>>(text, options);
    parsed.map(Option::unwrap_or_default).map_err(|error| format!("{file}: {}", error.without_snippet()))
}

/// The parts of dbt_project.yml that matter here.
#[derive(Default)]
pub struct DbtProject(Value);

impl DbtProject {
    pub const FILE: &str = "dbt_project.yml";

    pub fn parse(text: Option<&String>) -> Result<Self, String> {
        text.map_or(Ok(Value::Null), |text| parse_yaml(Self::FILE, text)).map(Self)
    }

    pub fn name(&self) -> Option<&str> {
        self.0["name"].as_str()
    }

    pub fn vars(&self) -> Config {
        let scopes = [&self.0["vars"], &self.0["vars"][self.name().unwrap_or_default()]];
        scopes
            .into_iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// What the sections on the way to `file` set. An inner one wins.
    pub fn config(&self, section: &str, file: &str) -> Config {
        let path = file.rsplit_once('.').map_or(file, |(stem, _)| stem).split('/').skip(1);
        let (mut level, mut config) = (&self.0[section], Config::new());
        for step in [self.name().unwrap_or_default()].into_iter().chain(path).chain([""]) {
            let settings =
                level.as_object().into_iter().flatten().filter(|(_, value)| !value.is_object() && !value.is_null());
            config.extend(settings.map(|(name, value)| (name.trim_start_matches('+').to_owned(), value.clone())));
            level = &level[step];
        }
        config
    }
}

fn text(config: &Config, name: &str) -> Option<String> {
    config.get(name).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned).to_lowercase())
}

/// Whether a model or test is enabled.
pub fn enabled(config: &Config) -> Result<bool, String> {
    let enabled = match text(config, "enabled").as_deref() {
        None | Some("true") => true,
        Some("false") => return Ok(false),
        Some(other) => return Err(format!("`enabled` is true or false, not {other}")),
    };
    match UNSUPPORTED.iter().find(|name| config.get(**name).is_some_and(|value| *value != Value::Array(Vec::new()))) {
        Some(name) => Err(format!("`{name}` is not supported, and ignoring it could change the results. Remove it")),
        None => Ok(enabled),
    }
}

pub fn is_ephemeral(config: &Config) -> Result<bool, String> {
    match text(config, "materialized").as_deref() {
        None | Some("table" | "view" | "incremental" | "materialized_view") => Ok(false),
        Some("ephemeral") => Ok(true),
        Some(other) => {
            Err(format!("materialized='{other}' is not supported. Use table, view, incremental or ephemeral"))
        }
    }
}

pub fn on_athena(config: &Config) -> Result<bool, String> {
    match text(config, "engine").as_deref() {
        None | Some("datafusion") => Ok(false),
        Some("athena") if is_ephemeral(config)? => Err("a model on Athena is a table, and cannot be ephemeral".into()),
        Some("athena") => Ok(true),
        Some(other) => Err(format!("engine='{other}' is not supported. Use datafusion or athena")),
    }
}

/// How many rows a test may return before it warns, and before it fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tolerance {
    pub warn_above: u64,
    pub fail_above: u64,
}

pub fn tolerance(config: &Config) -> Result<Tolerance, String> {
    let above = |name: &str| {
        let Some(written) = text(config, name).map(|text| text.replace(' ', "")) else { return Ok(0) };
        let number = |sign: &str| written.strip_prefix(sign)?.parse::<u64>().ok();
        let limit =
            number(">").or(number(">=").and_then(|least| least.checked_sub(1))).or(number("!=").filter(|n| *n == 0));
        limit.ok_or_else(|| format!("`{name}: {written}` is not supported. Write it as \">10\""))
    };
    let fail_above = match text(config, "severity").as_deref() {
        None | Some("error") => above("error_if")?,
        Some("warn") => u64::MAX,
        Some(other) => return Err(format!("`severity` is warn or error, not {other}")),
    };
    Ok(Tolerance { warn_above: above("warn_if")?, fail_above })
}
