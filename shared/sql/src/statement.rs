//! One parsed statement, which can only read, and what it mentions.

use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::sql::parser::Statement as DfStatement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::{
    self, DescribeAlias, Expr, ObjectName, SetExpr, Spanned, TableFactor, Visit, Visitor,
};
use datafusion::sql::sqlparser::tokenizer::Location;

use crate::{SqlError, habits, names};

#[derive(Debug, Clone)]
pub struct Statement {
    pub purpose: Purpose,
    pub tables: Vec<Mention>,
    pub clock: ClockUse,
    pub(crate) ast: ast::Statement,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Query,
    Explain,
    /// The columns of the statement's plan are wanted, and not its rows.
    Describe,
    /// There is nothing to plan.
    ShowTables,
}

/// A table that a statement reads.
#[derive(Debug, Clone)]
pub struct Mention {
    /// One to three names.
    pub parts: Vec<String>,
    pub place: Option<(usize, usize)>,
    pub(crate) reference: TableReference,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClockUse {
    #[default]
    None,
    Date,
    Instant,
}

/// Any name as an identifier.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Statement {
    pub fn parse(sql: &str) -> Result<Self, SqlError> {
        let mut statements = habits::parser(sql)?.parse_statements()?;
        let (Some(written), true) = (statements.pop(), statements.is_empty()) else {
            return Err(SqlError::new("there must be exactly one SQL statement"));
        };
        let (purpose, mut ast) = match written {
            ast::Statement::ShowTables { .. } => (Purpose::ShowTables, written),
            ast::Statement::ExplainTable { table_name, .. } => {
                (Purpose::Describe, habits::parser(&format!("SELECT * FROM {table_name}"))?.parse_statement()?)
            }
            ast::Statement::Explain {
                describe_alias: DescribeAlias::Describe | DescribeAlias::Desc,
                statement,
                ..
            } => (Purpose::Describe, *statement),
            ast::Statement::Explain { .. } => (Purpose::Explain, written),
            _ => (Purpose::Query, written),
        };
        let inner = match &mut ast {
            ast::Statement::Explain { statement, .. } => statement,
            ast => ast,
        };
        match inner {
            ast::Statement::ShowTables { .. } if purpose == Purpose::ShowTables => {
                return Ok(Self { purpose, tables: Vec::new(), clock: ClockUse::None, ast });
            }
            ast::Statement::Query(query)
                if !matches!(
                    *query.body,
                    SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_)
                ) =>
            {
                names::name_columns(query);
            }
            _ => return Err(only_reading()),
        }
        habits::apply(&mut ast)?;
        let mut seen = Seen::default();
        let _ = ast.visit(&mut seen);
        let (references, _) = resolve_table_references(&DfStatement::Statement(ast.clone().into()), true)?;
        let mention = |reference: TableReference| {
            let (_, place) = seen.tables.iter().find(|(table, _)| *table == reference)?;
            Some(Mention {
                parts: reference.to_vec(),
                place: Some((place.line as usize, place.column as usize)),
                reference,
            })
        };
        Ok(Self { purpose, tables: references.into_iter().filter_map(mention).collect(), clock: seen.clock, ast })
    }
}

pub(crate) fn only_reading() -> SqlError {
    SqlError::new("SQL can only read: use SELECT. Tables change only through the files that land")
}

#[derive(Default)]
struct Seen {
    /// Common table expressions are among them, and table functions are not.
    tables: Vec<(TableReference, Location)>,
    clock: ClockUse,
}

impl Visitor for Seen {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: None, .. } = factor {
            let reference = object_name_to_table_reference(ObjectName::clone(name), true);
            self.tables.extend(reference.ok().map(|reference| (reference, name.span().start)));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let Expr::Function(function) = expr {
            self.clock = self.clock.max(match habits::name_of(function).as_str() {
                "current_date" | "today" => ClockUse::Date,
                "now" | "current_timestamp" | "current_time" => ClockUse::Instant,
                _ => ClockUse::None,
            });
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_tables_are_mentioned() {
        let sql = "WITH c AS (SELECT 1)\nSELECT current_date FROM c, generate_series(1, 2), Marts.x WHERE EXISTS (SELECT 1 FROM y)";
        let statement = Statement::parse(sql).unwrap();
        let names: Vec<_> = statement.tables.iter().map(|table| table.parts.join(".")).collect();
        assert_eq!((names, statement.clock), (vec!["y".to_owned(), "marts.x".to_owned()], ClockUse::Date));
        assert_eq!(statement.tables[1].place, Some((2, 52)));
    }
}
