//! One HTML page that needs nothing beside it.
//!
//! Users' text stays text: the template escapes it, the script only makes text nodes of it, and the page's policy
//! lets nothing else load or run.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indicatif::HumanCount;
use itertools::Itertools;
use landfall_domain::schema::Version;
use landfall_domain::settings::{Source, Strategy};
use landfall_domain::{ColumnType, Context, Project, Result, State, now};
use landfall_present::{Input, Model, Models};
use landfall_store::{Lake, unique};
use minijinja::value::Value;
use minijinja::{Environment, context};
use serde::Serialize;

use crate::chart::{Chart, rows_over_time};
use crate::graph::{Graph, Node, lay_out};
use crate::status::status_with;
use crate::{BatchLine, LakeStatus, batches};

const RELEASES: usize = 20;
/// Files that were not loaded are listed up to this many for each source. The list of batches has the rest.
const REFUSED: usize = 50;

#[derive(Serialize)]
struct SourceView<'a> {
    name: &'a str,
    description: Option<&'a str>,
    strategy: Strategy,
    key: &'a [String],
    chart: Option<Chart>,
    columns: Vec<(String, Option<ColumnType>)>,
    changes: Vec<Version>,
    reasons: Vec<Reason<'a>>,
    refused: Vec<&'a BatchLine>,
}

/// A source's quarantined rows that share a cause, with an example from the newest file.
#[derive(Serialize)]
struct Reason<'a> {
    rows: u64,
    files: u64,
    example: &'a str,
    file: &'a str,
    line: u64,
}

/// `title` names the project or the stack. Models that do not compile are reported on the page.
pub fn report(lake: &Lake, project: &Project, title: &str) -> Result<String> {
    let mut lines = Vec::new();
    let status = status_with(lake, project, |own| lines.push(own))?;
    let with_lines = || project.settings.sources.values().zip(&lines);
    let views = with_lines().zip(rows_over_time(&lines));
    let sources: Vec<_> =
        views.map(|((source, lines), chart)| source_view(lake, source, lines, chart)).try_collect()?;
    let (models, problem) = match Models::compile(project) {
        Ok(models) => (models.models, None),
        Err(error) => (Vec::new(), Some(error.message)),
    };
    let model_view = |model: &Model| {
        context! {
            name => model.name,
            schema => model.schema,
            rows => published_rows(&status, model),
            reads => model.inputs().iter().map(Input::to_string).unique().collect_vec(),
            description => model.description,
            columns => model.column_descriptions,
        }
    };
    let page = context! {
        title, problem, sources, status,
        made_at => now(),
        nonce => unique(),
        graph => lineage(&status, &models),
        models => models.iter().map(model_view).collect_vec(),
        releases => landfall_present::releases(lake, Some(RELEASES))?,
        batches => Value::from_safe_string(batch_data(with_lines())?),
        css => Value::from_safe_string(include_str!("report.css").to_owned()),
        script => Value::from_safe_string(include_str!("report.js").to_owned()),
    };
    templates().render_named_str("report.html", include_str!("report.html"), page).context("writing the report")
}

fn templates() -> Environment<'static> {
    let mut templates = Environment::new();
    templates.set_trim_blocks(true);
    templates.add_filter("number", |number: u64| HumanCount(number).to_string());
    templates.add_filter("count", |number: u64, thing: &str| {
        format!("{} {thing}{}", HumanCount(number), if number == 1 { "" } else { "s" })
    });
    templates.add_filter("time", |time: &str| format!("{:.19}", time.replace('T', " ")));
    templates
}

fn source_view<'a>(
    lake: &Lake,
    source: &'a Source,
    lines: &'a [BatchLine],
    chart: Option<Chart>,
) -> Result<SourceView<'a>> {
    let schema = lake.source_state(&source.name)?.map(|state| state.value.schema).unwrap_or_default();
    let changes = schema.versions.iter().filter(|version| !version.changes.is_empty()).cloned();
    Ok(SourceView {
        name: &source.name,
        description: source.description.as_deref(),
        strategy: source.strategy,
        key: &source.key,
        chart,
        columns: schema.columns(source),
        changes: changes.sorted_by(|a, b| b.arrival.cmp(&a.arrival)).collect(),
        reasons: reasons(lines),
        refused: batches::set_aside(lines).filter(|line| line.error.is_some()).take(REFUSED).collect(),
    })
}

/// The commonest first.
fn reasons(lines: &[BatchLine]) -> Vec<Reason<'_>> {
    let mut by_cause = BTreeMap::new();
    for line in lines.iter().filter(|line| line.state == State::Integrated) {
        for fault in &line.faults {
            let newest = Reason { rows: 0, files: 0, example: &fault.reason, file: &line.file, line: fault.first_line };
            let reason = by_cause.entry(&fault.cause).or_insert(newest);
            (reason.rows, reason.files) = (reason.rows + fault.rows, reason.files + 1);
        }
    }
    by_cause.into_values().sorted_by_key(|reason| Reverse(reason.rows)).collect()
}

fn published_rows(status: &LakeStatus, model: &Model) -> Option<u64> {
    Some(status.release.as_ref()?.models.get(&model.name)?.rows)
}

fn lineage(status: &LakeStatus, models: &[Model]) -> Graph {
    let sources = status.sources.iter().map(|source| Node {
        name: source.source.clone(),
        kind: "source",
        rows: Some(source.rows),
        failed: source.batches.contains_key(&State::Failed),
        reads: Vec::new(),
    });
    let place = |input: &Input| match input.model() {
        Some(name) => Some(status.sources.len() + models.iter().position(|model| model.name == name)?),
        None => status.sources.iter().position(|source| Some(source.source.as_str()) == input.source()),
    };
    let failures = || status.held_back.iter().flat_map(|hold| &hold.failures);
    let models = models.iter().map(|model| Node {
        name: model.name.clone(),
        kind: if model.ephemeral { "ephemeral" } else { model.schema },
        rows: published_rows(status, model),
        failed: failures().any(|failure| failure.name == model.name),
        reads: model.inputs().iter().filter_map(place).unique().collect(),
    });
    lay_out(sources.chain(models).collect())
}

/// Every batch as the JSON that report.js reads, the newest first. With `<` escaped, nothing can end its element.
fn batch_data<'a>(sources: impl Iterator<Item = (&'a Source, &'a Vec<BatchLine>)>) -> Result<String> {
    let all = sources.map(|(source, lines)| lines.iter().map(move |line| (&source.name, line)));
    let rows = all.kmerge_by(|a, b| a.1.arrived_at > b.1.arrived_at).map(|(source, line)| {
        let remark =
            line.error.iter().chain(line.faults.iter().map(|fault| &fault.reason)).chain(&line.notes).join("\n");
        let figures = [line.bytes, line.rows_staged, line.rows_quarantined, line.rows_skipped];
        (source, &line.file, line.state, &line.batch_id, line.sha256, remark, line.arrived_at.timestamp(), figures)
    });
    Ok(serde_json::to_string(&rows.collect_vec()).context("listing the batches")?.replace('<', "\\u003c"))
}
