//! Fills in defaults, normalises names, and refuses settings that contradict each other.

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;

use super::written::{self, Age, Column, Names};
use super::{OnBadRow, RowLimit, Scalar, Settings, Source, Strategy};
use crate::{ColumnType, Digest, PathPattern, Result, column_name, lineage};

pub fn settings(written: written::Settings, text: &str) -> Result<Settings> {
    let mut sources = IndexMap::new();
    for (name, settings) in written.sources {
        let resolved = source(&name, settings.unwrap_or_default()).map_err(|problem| {
            let opens = |line: &str| line.trim_start().replace(['"', '\''], "").starts_with(&format!("{name}:"));
            written::at_line(text, text.lines().position(opens).map(|n| n + 1), &format!("source {name}: {problem}"))
        })?;
        sources.insert(name, resolved);
    }
    let keep_releases = written.keep_releases.map_or(30, u32::from);
    Ok(Settings { sources, controls: written.controls, vars: written.vars, keep_releases })
}

fn source(name: &str, mut written: written::Source) -> Result<Source, String> {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    if !name.starts_with(|c: char| c.is_ascii_lowercase()) || !name.bytes().all(plain) || name.len() > 64 {
        return Err("a name is up to 64 lower-case letters, digits and `_`, and starts with a letter".to_owned());
    }
    written.format.check()?;
    let description = written.description.take();
    let warn_after = age(written.freshness.warn_after.take().or(written.warn_after.take()))?;
    let error_after = age(written.freshness.error_after.take().or(written.error_after.take()))?;
    let path = written.path.clone().unwrap_or_else(|| format!("{name}/**"));
    let key = names(&written.primary_key);
    let strategy = written.strategy.unwrap_or(if key.is_empty() { Strategy::None } else { Strategy::LatestOnly });
    // A snapshot that lost a row to quarantine would withdraw that row's key.
    let strict = strategy == Strategy::Snapshot && written.max_bad_rows.is_none();
    let (columns, renames) = columns(&written.columns)?;
    let source = Source {
        fingerprint: fingerprint(&written),
        name: name.to_owned(),
        description,
        path: PathPattern::parse(&path).map_err(|problem| format!("`path: {path}`: {problem}"))?,
        key,
        nullable_keys: names(&written.nullable_keys),
        revision: names(&written.revision),
        strategy,
        per: names(&written.per),
        deleted_when: written.deleted_when,
        columns,
        renames,
        checks: written.checks.as_slice().to_vec(),
        skip_when: written.skip_when,
        on_bad_row: written.on_bad_row.unwrap_or(if strict { OnBadRow::RejectFile } else { OnBadRow::Quarantine }),
        max_bad_rows: written.max_bad_rows.map(row_limit).transpose()?,
        new_columns: written.new_columns,
        format: written.format,
        deletion_vectors: written.deletion_vectors.unwrap_or(true),
        warn_after,
        error_after,
    };
    check(&source)?;
    Ok(source)
}

fn check(source: &Source) -> Result<(), String> {
    use Strategy::{LatestOnly, ScdType2, Snapshot};
    let ensure = |holds: bool, problem: &str| if holds { Ok(()) } else { Err(problem.to_owned()) };
    let (keyed, strategy) = (!source.key.is_empty(), source.strategy);
    let mut named = source.key.iter().chain(&source.revision).chain(&source.per);
    ensure(keyed || !matches!(strategy, LatestOnly | ScdType2), "this strategy needs a `primary_key`")?;
    ensure(
        source.deleted_when.is_none() || (keyed && matches!(strategy, LatestOnly | ScdType2 | Snapshot)),
        "`deleted_when` needs a `primary_key`, and the strategy latest_only, scd_type2 or snapshot",
    )?;
    ensure(source.per.is_empty() || strategy == Snapshot, "`per` needs `strategy: snapshot`")?;
    ensure(
        strategy != Snapshot || source.revision.iter().all(|name| source.is_from_path(name)),
        "a snapshot's `revision` is `_file` or a capture in `path`",
    )?;
    ensure(
        source.nullable_keys.iter().all(|name| source.key.contains(name)),
        "every one of `nullable_keys` must be in `primary_key`",
    )?;
    ensure(
        named.all(|name| name == lineage::FILE || !lineage::ALL.contains(&name.as_str())),
        "`_file` is the only lineage column that can be a key, revision or group",
    )
}

fn names(written: &Names) -> Vec<String> {
    written.as_slice().iter().map(|name| column_name(name)).collect()
}

type Columns = (IndexMap<String, ColumnType>, IndexMap<String, String>);

fn columns(written: &IndexMap<String, Column>) -> Result<Columns, String> {
    let (mut types, mut renames) = Columns::default();
    for (header, column) in written {
        let name = column_name(header);
        if name.is_empty() || lineage::ALL.contains(&name.as_str()) {
            return Err(format!("`{header}` cannot be declared under `columns`"));
        }
        let (kind, former) = match column {
            Column::Type(kind) => (Some(kind), Vec::new()),
            Column::Detailed { kind, was } => (kind.as_ref(), names(was)),
        };
        if let Some(kind) = kind {
            let kind = ColumnType::try_from(kind.clone()).map_err(|problem| format!("column {name}: {problem}"))?;
            if types.insert(name.clone(), kind).is_some() {
                return Err(format!("column {name} is declared twice"));
            }
        }
        for former in former {
            if let Some(other) = renames.insert(former.clone(), name.clone()) {
                return Err(format!("`{former}` is a former name of both {other} and {name}"));
            }
        }
    }
    Ok((types, renames))
}

fn row_limit(written: Scalar) -> Result<RowLimit, String> {
    let limit = match &written {
        Scalar::Number(count) => count.as_u64().map(RowLimit::Rows),
        Scalar::Text(text) => match text.strip_suffix('%') {
            Some(share) => share.trim().parse().ok().filter(|n| (0.0..=100.0).contains(n)).map(RowLimit::Percent),
            None => text.parse().ok().map(RowLimit::Rows),
        },
    };
    limit.ok_or_else(|| "`max_bad_rows` is a count such as 10, or a share such as 5%".to_owned())
}

fn age(written: Option<Age>) -> Result<Option<Duration>, String> {
    let parse = |age| {
        let text = match age {
            Age::Text(text) => text,
            Age::Dbt { count, period } => format!("{count}{period}"),
        };
        humantime::parse_duration(&text).map_err(|_| format!("`{text}` is not a length of time such as 12h or 2days"))
    };
    written.map(parse).transpose()
}

/// Only settings that differ from their default count, so a version of landfall that adds one restages nothing.
fn fingerprint(written: &written::Source) -> Digest {
    fn without_defaults(value: &mut Value, default: &Value) {
        if let Value::Object(map) = value {
            map.retain(|key, value| *value != default[key]);
            map.iter_mut().for_each(|(key, value)| without_defaults(value, &default[key]));
            map.sort_keys();
        }
    }
    let mut value = serde_json::json!(written);
    without_defaults(&mut value, &serde_json::json!(written::Source::default()));
    Digest::of(value.to_string())
}
