//! The starter mart: one source's rows and amounts, by day where it has a date.

use itertools::Itertools;
use landfall_domain::{ColumnType, unique_names};
use landfall_sql::quoted;

use crate::columns::Column;
use crate::{Proposal, names};

/// The model's name and SQL, for the first source that has rows.
pub fn starter(sources: &[Proposal]) -> Option<(String, String)> {
    let Proposal { source, columns, .. } = sources.iter().find(|proposal| proposal.rows > 0)?;
    let is_instant = |column: &&Column| matches!(column.kind(), Some(ColumnType::Date | ColumnType::Timestamp));
    let day = columns.iter().filter(is_instant).min_by_key(|column| names::is_revision(&column.name));
    let is_amount = |column: &&Column| {
        let is_number = matches!(column.kind(), Some(ColumnType::Integer | ColumnType::Decimal { precision: 18, .. }));
        is_number && names::is_measure(&column.name)
    };
    let sums = columns.iter().filter(is_amount).take(2);
    let sums =
        sums.map(|column| format!("sum({}) AS {}", quoted(&column.name), quoted(&format!("total_{}", column.name))));
    let by_day = day.map(|column| format!("CAST({} AS DATE) AS day", quoted(&column.name)));
    let figures = by_day.into_iter().chain(["count(*) AS row_count".to_owned()]).chain(sums).join(",\n    ");
    let name = unique_names([format!("{source}_summary")], sources.iter().map(|other| other.source.as_str())).pop()?;
    let sql = format!(
        "-- Published as marts.{name}. Each .sql file under models/ is one table.\n\
         SELECT\n    {figures}\nFROM {{{{ ref('{source}') }}}}\n{}",
        if day.is_some() { "GROUP BY 1\n" } else { "" }
    );
    Some((name, sql))
}
