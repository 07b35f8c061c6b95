//! Rewrites what DuckDB and Snowflake users type into what DataFusion plans, before any type is known.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident, ObjectName, Value,
    VisitMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

use crate::{SqlError, dates};

/// Names, the number of arguments, and what a call means.
const SPELLINGS: &[(&[&str], usize, &str)] = &[
    (&["iff", "if", "iif"], 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    (&["div0"], 2, "CASE WHEN $2 = 0 THEN 0 ELSE $1 / $2 END"),
    (&["nvl", "ifnull"], 2, "coalesce($1, $2)"),
    (&["zeroifnull"], 1, "coalesce($1, 0)"),
    (&["nullifzero"], 1, "nullif($1, 0)"),
    (&["len"], 1, "length($1)"),
    (&["mod"], 2, "$1 % $2"),
    (&["sign"], 1, "signum($1)"),
    (&["ceiling"], 1, "ceil($1)"),
    (&["startswith"], 2, "starts_with($1, $2)"),
    (&["endswith"], 2, "ends_with($1, $2)"),
    (&["regexp_matches"], 2, "regexp_like($1, $2)"),
    (&["split", "string_split"], 2, "string_to_array($1, $2)"),
    (&["to_varchar"], 1, "CAST($1 AS TEXT)"),
    (&["date"], 1, "CAST($1 AS DATE)"),
    (&["getdate", "sysdate", "localtimestamp", "get_current_timestamp"], 0, "now()"),
    (&["year"], 1, "date_part('year', $1)"),
    (&["quarter"], 1, "date_part('quarter', $1)"),
    (&["month"], 1, "date_part('month', $1)"),
    (&["week", "weekofyear"], 1, "date_part('week', $1)"),
    (&["day", "dayofmonth"], 1, "date_part('day', $1)"),
    (&["dayofweek"], 1, "date_part('dow', $1)"),
    (&["dayofyear"], 1, "date_part('doy', $1)"),
    (&["hour"], 1, "date_part('hour', $1)"),
    (&["minute"], 1, "date_part('minute', $1)"),
    (&["second"], 1, "date_part('second', $1)"),
    (&["epoch"], 1, "date_part('epoch', $1)"),
    (&["last_day"], 1, "dateadd('day', -1, dateadd('month', 1, CAST(date_trunc('month', $1) AS DATE)))"),
    (&["date_add"], 2, "$1 + $2"),
    (&["strftime"], 2, "to_char($1, $2)"),
    (&["strptime"], 2, "to_timestamp_micros($1, $2)"),
    (&["count_if", "countif"], 1, "count(CASE WHEN $1 THEN 1 END)"),
    (&["median"], 1, "median(CAST($1 AS DOUBLE))"),
    (&["any_value"], 1, "min($1)"),
    (&["list"], 1, "array_agg($1)"),
    (&["listagg", "group_concat", "string_agg"], 2, "string_agg($1, $2)"),
    (&["max_by", "arg_max"], 2, "first_value($1 ORDER BY $2 DESC NULLS LAST)"),
    (&["min_by", "arg_min"], 2, "first_value($1 ORDER BY $2 ASC NULLS LAST)"),
];

/// Functions whose first argument, a unit of time, may be a bare word.
const TAKE_A_UNIT: &[&str] =
    &["datediff", "date_diff", "timestampdiff", "dateadd", "date_add", "timestampadd", "date_trunc", "date_part"];

pub(crate) fn parser(sql: &str) -> Result<Parser<'static>, ParserError> {
    Parser::new(&GenericDialect).try_with_sql(sql)
}

pub(crate) fn apply(node: &mut impl VisitMut) -> Result<(), SqlError> {
    let visit = |expr: &mut Expr| rewrite(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue);
    visit_expressions_mut(node, visit).break_value().map_or(Ok(()), Err)
}

pub(crate) fn name_of(function: &Function) -> String {
    function.name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase()).unwrap_or_default()
}

fn arguments(function: &mut Function) -> Vec<&mut Expr> {
    let FunctionArguments::List(list) = &mut function.args else { return Vec::new() };
    let plain = list.args.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect()
}

fn rewrite(expr: &mut Expr) -> Result<(), SqlError> {
    match expr {
        // Other literals with a fraction are exact decimals.
        Expr::Value(literal) if matches!(&literal.value, Value::Number(text, _) if text.contains(['e', 'E'])) => {
            *expr = parser(&format!("CAST('{literal}' AS DOUBLE)"))?.parse_expr()?;
        }
        Expr::Function(function) => {
            let name = name_of(function);
            if name == "user" && function.args == FunctionArguments::None {
                *expr = Expr::Identifier(Ident::new(name));
            } else if let Some(meaning) = respell(&name, function)? {
                *expr = meaning;
            }
        }
        _ => {}
    }
    Ok(())
}

fn respell(name: &str, call: &mut Function) -> Result<Option<Expr>, SqlError> {
    let mut given = arguments(call);
    let spelling = SPELLINGS.iter().find(|(names, count, _)| names.contains(&name) && *count == given.len());
    let Some((_, _, meaning)) = spelling else {
        if let (true, Some(first)) = (TAKE_A_UNIT.contains(&name), given.first_mut())
            && let Expr::Identifier(word) = &**first
            && let Some(unit) = dates::unit_name(&word.value)
        {
            **first = Expr::value(Value::SingleQuotedString(unit.into()));
        }
        // Hours added to a date give a timestamp.
        if let (true, [Expr::Value(unit), _, to]) = (name.ends_with("add"), &mut given[..])
            && matches!(&unit.value, Value::SingleQuotedString(unit) if !dates::is_whole_days(unit))
        {
            **to = fill("CAST($1 AS TIMESTAMP)", &[to])?;
        }
        return Ok(None);
    };
    let mut meaning = fill(meaning, &given)?;
    let Expr::Function(function) = &mut meaning else { return Ok(Some(Expr::Nested(meaning.into()))) };
    // An aggregate keeps its DISTINCT, ORDER BY, FILTER and OVER.
    if let (FunctionArguments::List(new), FunctionArguments::List(old)) = (&mut function.args, &mut call.args) {
        if !new.clauses.is_empty() && call.over.is_some() {
            return Err(SqlError::new(format!("{name} cannot be used with OVER. Use first_value")));
        }
        new.duplicate_treatment = old.duplicate_treatment;
        new.clauses.append(&mut old.clauses);
        if !call.within_group.is_empty() {
            new.clauses.push(FunctionArgumentClause::OrderBy(std::mem::take(&mut call.within_group)));
        }
    }
    let name = ObjectName(std::mem::take(&mut function.name.0));
    *function = Function { name, args: function.args.clone(), ..call.clone() };
    Ok(Some(meaning))
}

/// Parses `pattern`, with the arguments in place of `$1` and so on.
fn fill(pattern: &str, given: &[&mut Expr]) -> Result<Expr, SqlError> {
    let mut meaning = parser(pattern)?.parse_expr()?;
    let _ = visit_expressions_mut(&mut meaning, |expr| {
        if let Expr::Value(literal) = expr
            && let Value::Placeholder(place) = &literal.value
            && let Some(argument) = place[1..].parse().ok().and_then(|place: usize| given.get(place - 1))
        {
            *expr = Expr::Nested(Box::new((*argument).clone()));
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(meaning)
}
