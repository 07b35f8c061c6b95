//! The SQL habits, each as a query and its result.

use arrow::util::display::{ArrayFormatter, FormatOptions};
use landfall_domain::Time;

use crate::{Engine, Fault, Limits, SqlError, Statement};

const T: &str = "WITH t (id, k, amt, day) AS (VALUES
    (1, 'a', 10.25, DATE '2024-01-31'), (2, 'a', 3.10, DATE '2024-02-29'), (3, 'b', NULL, DATE '9999-12-31'))";

fn run_within(limits: Limits, sql: &str) -> Result<String, SqlError> {
    let engine = Engine::new(Time::from_timestamp(1_772_445_600, 0).unwrap(), limits)?;
    let mut rows = Vec::new();
    for batch in engine.rows(&engine.plan(&Statement::parse(sql)?, Vec::new())?)? {
        let (batch, options) = (batch?, FormatOptions::default().with_null("NULL"));
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        rows.extend(
            (0..batch.num_rows())
                .map(|row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(" ")),
        );
    }
    Ok(rows.join(", "))
}

fn run(sql: &str) -> Result<String, SqlError> {
    run_within(Limits { memory_bytes: 1 << 30, deadline: None }, sql)
}

#[track_caller]
fn expect(cases: &[(&str, &str)]) {
    for (select, wanted) in cases {
        assert_eq!(run(&format!("{T} SELECT {select}")).as_deref(), Ok(*wanted), "{select}");
    }
}

#[test]
fn division_and_means_keep_their_digits() {
    expect(&[
        ("7 / 2, 7 // 2, 0.1 + 0.2, 1e3, 2.5::int", "3.5 3 0.3 1000.0 3"),
        ("avg(amt), sum(amt), sum(amt) / 4, avg(id) FROM t", "6.675 13.35 3.3375 2.0"),
        ("coalesce(1 / 3, 0.0), CASE WHEN false THEN 0.5 ELSE 1e-20 END, 1e30 > 0.5", "0.3333333333333333 1e-20 true"),
        ("1e-20 UNION ALL SELECT 0.5 ORDER BY 1", "1e-20, 0.5"),
        (
            "sum(CASE WHEN id = 1 THEN 0 ELSE amt END), sum(DISTINCT id // 2), avg(DISTINCT id // 2) FROM t",
            "3.10 1 0.5",
        ),
        ("sum(amt) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t", "10.25, 13.35, 3.10"),
        ("sum(amt) FILTER (WHERE id > 1) FROM t GROUP BY k ORDER BY k", "3.10, NULL"),
        ("nvl(amt, 0) FROM t", "10.25, 3.10, 0.00"),
    ]);
}

#[test]
fn integers_never_wrap_round() {
    let big = "FROM (VALUES (9000000000000000000), (9000000000000000000)) v (n)";
    for select in ["sum(n)", "n + n", "n * 2", "-n - n", "sum(n) OVER ()"] {
        assert!(run(&format!("SELECT {select} {big}")).is_err(), "{select}");
    }
    assert_eq!(run(&format!("SELECT avg(n), sum(n::decimal(38,0)) {big}")).unwrap(), "9e18 18000000000000000000");
}

#[test]
fn a_sum_of_floats_does_not_depend_on_their_order() {
    for order in ["(1e16), (1e0), (-1e16), (1e0)", "(1e0), (1e0), (1e16), (-1e16)"] {
        assert_eq!(run(&format!("SELECT sum(x) FROM (VALUES {order}) v (x)")).unwrap(), "2.0");
    }
}

#[test]
fn dates_work_as_in_a_warehouse() {
    expect(&[
        (
            "datediff(month, day, '2024-03-01'), DATEDIFF('day', day, DATE '2024-03-01') FROM t WHERE id < 3",
            "2 30, 1 1",
        ),
        ("dateadd(month, 1, day), dateadd(hour, 1, day) FROM t WHERE id = 1", "2024-02-29 2024-01-31T01:00:00Z"),
        ("(day + INTERVAL 2 HOUR)::text FROM t WHERE id = 1", "2024-01-31 02:00:00"),
        (
            "date_trunc('quarter', day), date_trunc('week', day), day > now() FROM t WHERE id = 3",
            "9999-10-01 9999-12-27 true",
        ),
        (
            "date_trunc('hour', TIMESTAMP '1969-12-31 23:59:59'), last_day(DATE '2024-02-03')",
            "1969-12-31T23:00:00Z 2024-02-29",
        ),
        ("CURRENT_DATE, getdate()::text", "2026-03-02 2026-03-02 10:00:00"),
    ]);
}

#[test]
fn names_work_as_in_a_warehouse() {
    expect(&[
        ("id + 1 AS x, x * 2 AS y, x + y FROM t WHERE y > 6", "4 8 12"),
        ("id + 10 AS id, id * 2 AS twice FROM t WHERE id = 1", "11 2"),
        ("sum(amt::int), sum(amt), sum(amt) FROM t", "13 13.35 13.35"),
        ("DISTINCT upper(k) FROM t ORDER BY upper(k) DESC", "B, A"),
        ("id FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY id DESC) = 1 ORDER BY id", "2, 3"),
        ("listagg(k, '-') WITHIN GROUP (ORDER BY id DESC), count_if(id > 1), max_by(k, id) FROM t", "b-a-a 2 b"),
    ]);
    let error = run(&format!("{T}\nSELECT amnt FROM t")).unwrap_err();
    assert_eq!((error.message.as_str(), error.place), ("there is no column `amnt`. Did you mean `amt`?", Some((3, 8))));
}

#[test]
fn sql_can_only_read() {
    let writing =
        ["COPY (SELECT 1) TO 'x'", "EXPLAIN ANALYZE CREATE TABLE x AS SELECT 1", "SELECT 1 INTO x", "SET a = 1"];
    for sql in writing {
        assert!(run(sql).unwrap_err().message.contains("can only read"), "{sql}");
    }
    assert!(run("SELECT * FROM 'x.csv'").is_err() && run("SELECT * FROM read_csv('x.csv')").is_err());
}

#[test]
fn what_cannot_spill_or_finish_is_too_large() {
    let sql = "SELECT array_agg(value) FROM generate_series(1, 1000000)";
    for limits in [
        Limits { memory_bytes: 1 << 20, deadline: None },
        Limits { memory_bytes: 1 << 30, deadline: Some(Time::default()) },
    ] {
        assert_eq!(run_within(limits, sql).unwrap_err().fault, Fault::TooLarge);
    }
}
