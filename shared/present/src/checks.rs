//! Tests and controls, run on a release's rows before anyone can see them.

use std::collections::{BTreeSet, HashMap};

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::Int64Type;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use comfy_table::presets::NOTHING;
use landfall_domain::Result;
use landfall_domain::release::{ControlValue, Failure, FailureKind, TestResult};
use landfall_sql::{Plan, SqlError};

use crate::build::{Build, Stop, failure};
use crate::models::{Control, Expected, Models, Sql, Test};

/// How much of a failure is shown and recorded.
const FAILURES: usize = 20;
const ROWS: usize = 5;
const COLUMNS: usize = 12;
const CELL_CHARACTERS: usize = 40;

#[derive(Default)]
pub struct Checked {
    pub tests: Vec<TestResult>,
    pub controls: Vec<ControlValue>,
    pub warnings: Vec<String>,
    failures: Vec<Failure>,
}

/// With `only`, a check is left out unless it reads one of those models.
pub fn check(build: &mut Build<'_>, models: &Models, only: Option<&BTreeSet<&str>>) -> Result<Checked, Stop> {
    let chosen = |sql: &Sql| {
        only.is_none_or(|only| sql.inputs.iter().any(|input| input.model().is_some_and(|name| only.contains(name))))
    };
    let earlier = build.base.last.iter().filter(|_| !build.request.rebuild).flat_map(|last| &last.tests);
    let passed: HashMap<&str, u64> = earlier.map(|test| (test.fingerprint.as_str(), test.failures)).collect();
    let mut checked = Checked::default();
    for test in &models.tests {
        let Some(fingerprint) = ready(build, &test.sql)? else { continue };
        match passed.get(fingerprint.as_str()) {
            Some(&failures @ 0) => checked.tests.push(TestResult { name: test.name.clone(), failures, fingerprint }),
            _ if chosen(&test.sql) => {
                let done = checked.test(build, test, fingerprint);
                checked.note(build, FailureKind::Test, &test.name, done.map_err(|error| (&test.sql, error)))?;
            }
            _ => {}
        }
    }
    for control in models.controls.iter().filter(|control| control.queries().any(chosen)) {
        if control.queries().map(|sql| ready(build, sql)).collect::<Result<Vec<_>>>()?.iter().all(Option::is_some) {
            let done = checked.control(build, control);
            checked.note(build, FailureKind::Control, &control.name, done)?;
        }
    }
    checked.failures.truncate(FAILURES);
    if checked.failures.is_empty() { Ok(checked) } else { Err(Stop::Failed(checked.failures)) }
}

/// The SQL's fingerprint, if everything that it reads is there.
fn ready(build: &mut Build<'_>, sql: &Sql) -> Result<Option<String>> {
    Ok(if build.awaited(sql)?.is_none() { build.fingerprint(sql) } else { None })
}

impl Checked {
    /// A check whose SQL fails holds the release back, whatever its severity.
    fn note(
        &mut self,
        build: &Build<'_>,
        kind: FailureKind,
        name: &str,
        done: Result<(), (&Sql, SqlError)>,
    ) -> Result<()> {
        if let Err((sql, error)) = done
            && build.excuse(sql, &error)?.is_none()
        {
            self.failures.push(failure(kind, name, sql, error)?);
        }
        Ok(())
    }

    fn test(&mut self, build: &mut Build<'_>, test: &Test, fingerprint: String) -> Result<(), SqlError> {
        build.progress.start(&format!("testing {}", test.name), 0);
        let plan = build.plan(&test.sql)?;
        // Counting reads only the columns that the test looks at.
        let failures = first_rows(build, &plan.count()?, 1)?.column(0).as_primitive::<Int64Type>().value(0) as u64;
        self.tests.push(TestResult { name: test.name.clone(), failures, fingerprint });
        if failures > test.tolerance.warn_above.min(test.tolerance.fail_above) {
            let rows = as_table(&first_rows(build, &plan, ROWS)?)?;
            let detail = match failures {
                1 => format!("1 row breaks it\n{rows}"),
                _ if failures as usize <= ROWS => format!("{failures} rows break it\n{rows}"),
                _ => format!("{failures} rows break it, such as\n{rows}"),
            };
            if failures > test.tolerance.fail_above {
                self.failures.push(Failure { kind: FailureKind::Test, name: test.name.clone(), detail });
            } else if self.warnings.len() < FAILURES {
                self.warnings.push(format!("test {} warns: {detail}", test.name));
            }
        }
        Ok(())
    }

    fn control<'c>(&mut self, build: &mut Build<'_>, control: &'c Control) -> Result<(), (&'c Sql, SqlError)> {
        let mut value_of = |sql: &'c Sql| one_value(build, sql).map_err(|error| (sql, error));
        let value = value_of(&control.sql)?;
        let expected = match &control.equals {
            Some(Expected::Value(text)) => Some(Some(text.clone())),
            Some(Expected::Query(sql)) => Some(value_of(sql)?),
            None => None,
        };
        let comparable = |text: &Option<String>| text.as_ref().map(|text| plain_number(text).unwrap_or(text.clone()));
        if let Some(expected) = expected.as_ref().filter(|expected| comparable(expected) != comparable(&value)) {
            let [value, expected] = [&value, expected].map(|text| cell(text.as_deref().unwrap_or("NULL")));
            let detail = format!("it is {value}, and should be {expected}");
            self.failures.push(Failure { kind: FailureKind::Control, name: control.name.clone(), detail });
        }
        let value = value.map(|value| format!("{value:.200}"));
        self.controls.push(ControlValue { name: control.name.clone(), value, checked: expected.is_some() });
        Ok(())
    }
}

fn first_rows(build: &Build<'_>, plan: &Plan, most: usize) -> Result<RecordBatch, SqlError> {
    let rows = build.engine.rows(&plan.limit(most)?)?;
    Ok(concat_batches(&rows.schema(), &rows.collect::<Result<Vec<_>, _>>()?)?)
}

fn one_value(build: &mut Build<'_>, sql: &Sql) -> Result<Option<String>, SqlError> {
    let plan = build.plan(sql)?;
    let rows = first_rows(build, &plan, 2)?;
    let ([column], 1) = (rows.columns(), rows.num_rows()) else {
        return Err(SqlError::new("a control must return one row with one column"));
    };
    let text = ArrayFormatter::try_new(column, &FormatOptions::default())?.value(0).try_to_string()?;
    Ok((column.logical_null_count() == 0).then_some(text))
}

/// A number without the zeros that say nothing, so that equal numbers are equal as text.
pub fn plain_number(text: &str) -> Option<String> {
    let spelt_out =
        text.contains(['e', 'E']).then(|| text.parse::<f64>().ok().map(|number| number.to_string())).flatten();
    let text = spelt_out.as_deref().unwrap_or(text).trim();
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let plain = format!("{}.{}", whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    Some(if digits == text || plain == "." { plain } else { format!("-{plain}") })
}

/// Text from data, with its control characters other than line breaks made visible.
pub fn printable(text: &str) -> String {
    text.chars()
        .flat_map(|c| if c.is_control() && c != '\n' { c.escape_default().collect() } else { vec![c] })
        .collect()
}

fn cell(text: &str) -> String {
    let cut = if text.chars().nth(CELL_CHARACTERS).is_some() { "…" } else { "" };
    printable(&format!("{text:.CELL_CHARACTERS$}{cut}")).replace('\n', "\\n")
}

fn as_table(rows: &RecordBatch) -> Result<String, SqlError> {
    let options = FormatOptions::default().with_null("NULL");
    let columns = rows.columns().iter().take(COLUMNS).map(|column| ArrayFormatter::try_new(column, &options));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let mut table = comfy_table::Table::new();
    table.load_preset(NOTHING).add_row(rows.schema_ref().fields().iter().take(COLUMNS).map(|field| cell(field.name())));
    for row in 0..rows.num_rows() {
        table.add_row(columns.iter().map(|column| cell(&column.value(row).to_string())));
    }
    Ok(table.lines().map(|line| format!("   {}", line.trim_end())).collect::<Vec<_>>().join("\n"))
}
