//! The present step on a hand-made current table: incremental marts, crashes, races and the hand-over to Athena.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Decimal128Array, Int64Array, RecordBatch, StringArray};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use landfall_domain::release::{Built, PresentOutcome, PresentRequest, Resume};
use landfall_domain::{Project, Time};
use landfall_store::{Lake, Write, paths};
use landfall_table::{Commit, Table};

use crate::{Models, held_back, last_release, present, query, retained_versions, rollback};

/// A day, a kind and an amount in cents.
type Row = (Option<i32>, Option<&'static str>, Option<i128>);

const TOTALS: &str = "SELECT day, sum(amt) AS amt FROM {{ ref('t') }} GROUP BY day";

struct Fixture {
    _root: tempfile::TempDir,
    lake: Lake,
    project: Project,
}

impl Fixture {
    fn new(files: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let lake = Lake::local(root.path()).unwrap();
        Self { project: adopted(&lake, files), lake, _root: root }
    }

    /// Adds a file of `rows`. Of the older rows it masks those that `dies` picks, and it drops files that are left empty.
    fn change(&self, rows: &[Row], mut dies: impl FnMut() -> bool) {
        let amounts = Decimal128Array::from_iter(rows.iter().map(|row| row.2)).with_precision_and_scale(12, 2).unwrap();
        let columns: [(&str, ArrayRef, bool); 3] = [
            ("day", Arc::new(Date32Array::from_iter(rows.iter().map(|row| row.0))), true),
            ("kind", Arc::new(StringArray::from_iter(rows.iter().map(|row| row.1))), true),
            ("amt", Arc::new(amounts), true),
        ];
        let (batch, table) =
            (RecordBatch::try_from_iter_with_nullable(columns).unwrap(), self.table(paths::integration("t")));
        let base = table.latest().unwrap();
        let mut files = Vec::new();
        for file in base.iter().flat_map(|base| &base.files) {
            let (before, mut dead) = (table.dead_rows(file).unwrap(), landfall_table::RoaringBitmap::new());
            dead.extend((0..file.rows()).filter(|row| before.contains(*row) || dies()));
            match dead.len() {
                count if count == before.len() => files.push(file.clone()),
                count if count < file.rows().into() => files.extend(table.mask(vec![(file.clone(), dead)]).unwrap()),
                _ => {}
            }
        }
        let mut writer = table.writer(&batch.schema(), &[]);
        writer.push(&batch).unwrap();
        files.extend(writer.finish().unwrap());
        let commit = Commit {
            operation: "MERGE",
            schema: batch.schema(),
            files,
            tombstones: Vec::new(),
            deletion_vectors: true,
            state: (),
        };
        table.commit(base.as_ref(), commit).unwrap().unwrap();
    }

    fn add(&self, day: i32, cents: i128) {
        self.change(&[(Some(day), Some("a"), Some(cents))], || false);
    }

    fn table(&self, folder: String) -> Table {
        Table::new(&self.lake.tables, folder)
    }

    fn present_with(&self, request: &PresentRequest) -> PresentOutcome {
        present(&self.lake, &self.project, &Models::compile(&self.project).unwrap(), request, &()).unwrap()
    }

    /// The models that were built.
    fn publish(&self) -> Vec<Built> {
        match self.present_with(&PresentRequest::default()) {
            PresentOutcome::Published { built, .. } => built,
            other => panic!("not published: {other:?}"),
        }
    }

    fn is_unchanged(&self) -> bool {
        matches!(self.present_with(&PresentRequest::default()), PresentOutcome::Unchanged { .. })
    }

    /// Sorted.
    fn rows(&self, sql: &str) -> Vec<String> {
        let mut rows = Vec::new();
        for batch in query(&self.lake, &self.project, sql).unwrap().map(Result::unwrap) {
            let options = FormatOptions::default();
            let columns: Vec<_> =
                batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
            rows.extend(
                (0..batch.num_rows()).map(|row| {
                    columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(",")
                }),
            );
        }
        rows.sort();
        rows
    }

    /// As if the last release had crashed between its commits and its record.
    fn forget_last_release(&self) {
        let id = last_release(&self.lake).unwrap().unwrap().id;
        self.lake.write(vec![Write::delete("release", format!("{id:020}"))]).unwrap();
    }
}

fn adopted(lake: &Lake, files: &[(&str, &str)]) -> Project {
    let files = [("landfall.yml", "sources: {t: {}}")]
        .iter()
        .chain(files)
        .map(|(path, text)| (path.to_string(), text.to_string()));
    let mut project = Project::new(files.collect()).unwrap();
    lake.adopt(&mut project).unwrap();
    project
}

#[test]
fn an_incremental_mart_equals_a_rebuilt_one() {
    let marts = [
        (true, "SELECT day, kind, count(*) n, sum(amt) s, max(amt) m FROM t WHERE amt > 1 GROUP BY day, kind"),
        (
            true,
            "SELECT count(DISTINCT day) n, avg(amt) a, k FROM (SELECT kind k, * FROM t) s GROUP BY k HAVING count(*) > 2",
        ),
        (true, "SELECT amt AS day, min(day) AS amt FROM t GROUP BY t.amt"),
        (false, "SELECT year(day) y, sum(amt) s FROM t GROUP BY 1"),
        (false, "SELECT day, sum(amt) s FROM t GROUP BY ROLLUP (day)"),
        (false, "SELECT day, sum(sum(amt)) OVER (ORDER BY day) s FROM t GROUP BY day"),
        (false, "SELECT day, count(*) n FROM t WHERE amt > (SELECT avg(amt) FROM t) GROUP BY day"),
        (false, "SELECT day, count(*) n FROM t GROUP BY day ORDER BY day LIMIT 3"),
    ];
    let names: Vec<String> = (0..marts.len()).map(|n| format!("models/m{n}.sql")).collect();
    let files: Vec<_> = names.iter().zip(marts).map(|(name, (_, sql))| (name.as_str(), sql)).collect();
    for seed in 0..4 {
        // One seed is enough for the marts that are rebuilt.
        let (fixture, mut dice) =
            (Fixture::new(if seed == 0 { &files } else { &files[..3] }), fastrand::Rng::with_seed(seed));
        for step in 0..8 {
            for _ in 0..dice.u8(1..3) {
                let (first, deaths) = (dice.i32(0..30), dice.choice([0, 0, 1, 9]).unwrap());
                let mut row = || -> Row {
                    let kind = dice.choice([Some("a"), Some("b"), Some("é"), Some(""), None]).unwrap();
                    (
                        Some(first + dice.i32(0..5)).filter(|_| dice.u8(..12) > 0),
                        kind,
                        Some(dice.i128(0..9) * 50).filter(|_| dice.u8(..9) > 0),
                    )
                };
                let rows: Vec<Row> = (0..first % 7).map(|_| row()).collect();
                fixture.change(&rows, || dice.u8(..10) < deaths);
            }
            for (built, (incremental, sql)) in fixture.publish().iter().zip(marts) {
                assert_eq!(built.incremental, incremental && step > 0, "{sql}");
                assert_eq!(
                    fixture.rows(&format!("SELECT * FROM marts.{}", built.model)),
                    fixture.rows(sql),
                    "seed {seed}, step {step}: {sql}"
                );
            }
        }
    }
}

#[test]
fn a_large_mart_keeps_the_files_that_a_change_does_not_reach() {
    let fixture = Fixture::new(&[("models/m.sql", TOTALS)]);
    fixture.change(&(0..70_000).map(|day| (Some(day), None, Some(1))).collect::<Vec<Row>>(), || false);
    fixture.publish();
    let files = || fixture.table(paths::model("marts", "m")).latest().unwrap().unwrap().files;
    let before = files();
    fixture.add(80_000, 5);
    assert!(fixture.publish()[0].incremental);
    assert!(before.iter().all(|file| files().contains(file)));
    assert_eq!(fixture.rows("SELECT count(*), sum(amt) FROM m"), ["70001,700.05"]);
}

#[test]
fn a_crash_before_the_record_is_invisible_and_its_work_is_reused() {
    let fixture = Fixture::new(&[("models/m.sql", TOTALS)]);
    fixture.add(1, 100);
    fixture.publish();
    fixture.add(1, 50);
    fixture.publish();
    fixture.forget_last_release();
    assert_eq!(fixture.rows("SELECT amt FROM m"), ["1.00"]);
    assert_eq!(fixture.publish(), []);
    assert_eq!(fixture.rows("SELECT amt FROM m"), ["1.50"]);
}

#[test]
fn a_head_that_no_release_recorded_is_healed() {
    let mut fixture = Fixture::new(&[("models/m.sql", TOTALS)]);
    fixture.add(1, 100);
    fixture.publish();
    fixture.project = adopted(&fixture.lake, &[("models/m.sql", "SELECT 1 AS other")]);
    fixture.publish();
    fixture.forget_last_release();
    fixture.project = adopted(&fixture.lake, &[("models/m.sql", TOTALS)]);
    assert_eq!(fixture.publish(), []);
    let head = fixture.table(paths::model("marts", "m")).latest().unwrap().unwrap();
    assert_eq!((head.version, head.schema.field(0).name().as_str()), (2, "day"));
    assert!(fixture.is_unchanged());
}

#[test]
fn an_older_project_commits_nothing() {
    let fixture = Fixture::new(&[("models/m.sql", TOTALS)]);
    fixture.add(1, 100);
    adopted(&fixture.lake, &[]);
    assert_eq!(fixture.present_with(&PresentRequest::default()), PresentOutcome::Outdated);
    assert!(fixture.table(paths::model("marts", "m")).latest().unwrap().is_none());
}

#[test]
fn steps_that_race_end_on_the_newest_inputs() {
    let fixture = Fixture::new(&[("models/m.sql", TOTALS), ("models/n.sql", "SELECT sum(amt) AS amt FROM m")]);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            fixture.add(1, 100);
            scope.spawn(|| fixture.present_with(&PresentRequest::default()));
        }
    });
    assert_eq!(fixture.rows("SELECT m.amt, n.amt FROM m, n"), ["8.00,8.00"]);
    assert!(fixture.is_unchanged());
}

#[test]
fn a_model_that_reads_the_date_runs_once_a_day() {
    let fixture = Fixture::new(&[("models/m.sql", TOTALS), ("models/today.sql", "SELECT CURRENT_DATE AS day")]);
    fixture.add(1, 100);
    let built_at = |hours: i64| match fixture
        .present_with(&PresentRequest { clock: Time::from_timestamp(hours * 3600, 0), ..Default::default() })
    {
        PresentOutcome::Published { built, .. } => built.into_iter().map(|built| built.model).collect(),
        _ => Vec::new(),
    };
    assert_eq!([built_at(1), built_at(23), built_at(25)], [vec!["m", "today"], vec![], vec!["today"]]);
    assert_eq!(fixture.rows("SELECT day FROM today"), ["1970-01-02"]);
}

#[test]
fn a_rollback_holds_until_an_input_changes() {
    let fixture = Fixture::new(&[("models/m.sql", TOTALS), ("tests/small.sql", "SELECT * FROM m WHERE amt > 5")]);
    for cents in [100, 200] {
        fixture.add(1, cents);
        fixture.publish();
    }
    fixture.add(1, 900);
    assert!(matches!(fixture.present_with(&PresentRequest::default()), PresentOutcome::HeldBack(_)));
    assert_eq!(held_back(&fixture.lake).unwrap().unwrap().failures[0].name, "small");
    assert_eq!(rollback(&fixture.lake, &fixture.project, 1, None).unwrap().id, 3);
    assert!(fixture.is_unchanged() && held_back(&fixture.lake).unwrap().is_none());
    assert_eq!(fixture.rows("SELECT amt FROM m"), ["1.00"]);
    let retained = BTreeMap::from([("integration/t".to_owned(), 0), ("marts/m".to_owned(), 0)]);
    assert_eq!(retained_versions(&fixture.lake, &fixture.project).unwrap(), retained);
    fixture.add(1, -1000);
    fixture.publish();
    assert_eq!(fixture.rows("SELECT amt FROM m"), ["2.00"]);
}

#[test]
fn athena_reads_pinned_inputs_and_its_rows_join_the_same_release() {
    let there =
        "{{ config(engine='athena') }} SELECT count(*) AS n FROM {{ ref('t') }} JOIN {{ ref('m') }} USING (day)";
    let fixture = Fixture::new(&[("models/m.sql", TOTALS), ("models/there.sql", there)]);
    fixture.change(&[(Some(1), None, Some(100)), (Some(2), None, Some(700))], || false);
    let mut deaths = [false, true].into_iter();
    fixture.change(&[], || deaths.next().unwrap());
    let request = PresentRequest { athena_database: Some("db".into()), ..Default::default() };
    let PresentOutcome::Athena(handed) = fixture.present_with(&request) else { panic!("not handed over") };
    assert!(handed.tables.iter().all(|table| handed.sql.contains(&format!("\"db\".\"{}\"", table.name))));
    let pinned =
        fixture.lake.tables.list("athena").unwrap().into_iter().filter(|entry| entry.path.ends_with(".parquet"));
    let rows =
        pinned.map(|entry| landfall_table::Part::open(&fixture.lake.tables, entry.path, entry.bytes).unwrap().rows());
    assert_eq!(rows.collect::<Vec<_>>(), [1, 1], "the masked row is left out");

    // Athena's answer, while another batch arrives.
    let folder = &handed.sql[handed.sql.find("athena/").unwrap()..handed.sql.find("/result/").unwrap()];
    let marker = Arc::new(arrow::array::BooleanArray::from(vec![Some(true), None]));
    let answer = RecordBatch::try_from_iter([
        ("n", Arc::new(Int64Array::from(vec![Some(1), None])) as ArrayRef),
        ("landfall_row", marker),
    ])
    .unwrap();
    let mut writer = fixture.table(format!("{folder}/result")).writer(&answer.schema(), &[]);
    writer.push(&answer).unwrap();
    writer.finish().unwrap();
    fixture.add(3, 100);

    let resume = Some(Resume { attempt: handed.attempt, failure: None });
    assert!(matches!(fixture.present_with(&PresentRequest { resume, ..request }), PresentOutcome::Published { .. }));
    assert_eq!(fixture.rows("SELECT n, amt FROM there, m"), ["1,1.00"]);
    assert_eq!(fixture.lake.tables.list("athena").unwrap(), []);
}
