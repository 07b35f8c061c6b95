//! A source's `checks`, `skip_when` and `deleted_when`: SQL that is true, false or NULL for each row, by that row alone.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{ExprSchemable, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{Expr, Ident, visit_expressions_mut};
use datafusion::sql::sqlparser::tokenizer::Token;
use landfall_domain::{Error, Result, column_name};
use landfall_table::conform;

use crate::functions::{AGGREGATE, SCALAR};
use crate::planner::Scope;
use crate::{SqlError, coerce, habits};

#[derive(Debug, Clone)]
pub struct Condition {
    sql: String,
    expr: Expr,
    columns: Vec<String>,
}

/// A condition, ready for batches of one schema.
#[derive(Debug, Clone)]
pub struct Bound {
    sql: String,
    columns: SchemaRef,
    expr: Arc<dyn PhysicalExpr>,
}

impl Condition {
    pub fn parse(sql: &str) -> Result<Self> {
        let parse = || -> Result<Self, SqlError> {
            let mut parser = habits::parser(sql)?;
            let mut expr = parser.parse_expr()?;
            parser.expect_token(&Token::EOF)?;
            habits::apply(&mut expr)?;
            let mut columns = Vec::new();
            match visit_expressions_mut(&mut expr, |expr| admit(expr, &mut columns)) {
                ControlFlow::Break(refusal) => Err(SqlError::new(refusal)),
                ControlFlow::Continue(()) => Ok(Self { sql: sql.to_owned(), expr, columns }),
            }
        };
        parse().map_err(|error| Error::settings(format!("`{sql}`: {error}")))
    }

    /// The normalised names of the columns that it mentions.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// A column that `schema` lacks is NULL. The error, of kind `Settings`, is that the types do not suit the SQL.
    pub fn bind(&self, schema: &Schema) -> Result<Bound> {
        let kind = |name: &str| schema.field_with_name(name).map_or(DataType::Null, |field| field.data_type().clone());
        let fields: Vec<Field> = self.columns.iter().map(|name| Field::new(name, kind(name), true)).collect();
        let columns = Arc::new(Schema::new(fields));
        let plan = || -> Result<_, SqlError> {
            let schema = Arc::new(DFSchema::try_from(columns.clone())?);
            let expr =
                SqlToRel::new(&Scope::default()).sql_to_expr(self.expr.clone(), &schema, &mut PlannerContext::new())?;
            let expr = coerce::coerce(expr, &schema, true)?;
            let kind = expr.get_type(schema.as_ref())?;
            if !matches!(kind, DataType::Boolean | DataType::Null) {
                return Err(SqlError::new(format!("it must be true or false, and is {kind}")));
            }
            let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
            let expr = simplifier.coerce(expr.cast_to(&DataType::Boolean, schema.as_ref())?, &schema)?;
            let expr = simplifier.simplify(expr)?;
            Ok(create_physical_expr(&expr, &schema, &ExecutionProps::new(), &PhysicalPlanningContext::default())?)
        };
        let expr = plan().map_err(|error| Error::settings(format!("`{}`: {error}", self.sql)))?;
        Ok(Bound { sql: self.sql.clone(), columns, expr })
    }
}

/// Normalises and notes a column's name, and refuses whatever does not follow from the row alone.
fn admit(expr: &mut Expr, columns: &mut Vec<String>) -> ControlFlow<String> {
    let written = match expr {
        Expr::Identifier(name) => name.value.clone(),
        // Nested JSON is flattened, so `customer.id` is the column customer_id.
        Expr::CompoundIdentifier(parts) => parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join("_"),
        Expr::Function(function) => {
            let name = habits::name_of(function);
            return match SCALAR.get(&name).map(|function| function.signature().volatility) {
                Some(Volatility::Immutable) => ControlFlow::Continue(()),
                Some(_) => ControlFlow::Break(format!(
                    "{name} changes from run to run, and a table may depend only on its files and settings. Use it in a model"
                )),
                None if AGGREGATE.contains_key(&name) => {
                    ControlFlow::Break(format!("{name} needs more than one row. Use it in a test"))
                }
                None => ControlFlow::Break(format!("there is no function {name}")),
            };
        }
        Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
            return ControlFlow::Break("a subquery needs more than one row. Use it in a test".into());
        }
        _ => return ControlFlow::Continue(()),
    };
    let name = column_name(&written);
    *expr = Expr::Identifier(Ident::with_quote('"', &name));
    if !columns.contains(&name) {
        columns.push(name);
    }
    ControlFlow::Continue(())
}

impl Bound {
    /// Columns are found by name. The error is that the SQL failed on some row, as a CAST can.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let batch = conform(batch, &self.columns)?;
        let answers = self.expr.evaluate(&batch).and_then(|answers| answers.into_array(batch.num_rows()));
        let answers = answers.map_err(|error| Error::failed(format!("`{}`: {}", self.sql, SqlError::from(error))))?;
        Ok(answers.as_boolean().clone())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Float64Array, Int64Array, NullArray, StringArray};
    use landfall_domain::ErrorKind;

    use super::*;

    fn answers(sql: &str) -> Vec<Option<bool>> {
        let columns: [(&str, ArrayRef); 4] = [
            ("net_total", Arc::new(Int64Array::from(vec![Some(3), Some(0), None]))),
            ("text", Arc::new(StringArray::from(vec!["0.0", "ten", "7"]))),
            ("ratio", Arc::new(Float64Array::from(vec![1e300, 0.1, f64::NEG_INFINITY]))),
            ("empty", Arc::new(NullArray::new(3))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        Condition::parse(sql).unwrap().bind(&batch.schema()).unwrap().evaluate(&batch).unwrap().iter().collect()
    }

    #[test]
    fn columns_go_by_their_normalised_names() {
        assert_eq!(Condition::parse("\"Net Total\" > 0 OR NET_TOTAL < a.b").unwrap().columns(), ["net_total", "a_b"]);
        assert_eq!(answers("\"Net Total\" / 2 > 1"), [Some(true), Some(false), None]);
    }

    #[test]
    fn empty_and_missing_columns_are_null() {
        assert_eq!(answers("empty > 0 AND lower(missing) = 'x'"), [None; 3]);
        assert_eq!(answers("coalesce(empty, 'U') = 'D'"), [Some(false); 3]);
    }

    #[test]
    fn text_and_floats_compare_with_numbers() {
        assert_eq!(answers("text = 0"), [Some(true), None, Some(false)]);
        assert_eq!(answers("ratio > 0.1"), [Some(true), Some(false), Some(false)]);
    }

    #[test]
    fn what_does_not_follow_from_the_row_is_refused() {
        for sql in
            ["a >", "a b", "nope(a)", "a < now()", "a < CURRENT_DATE", "random() < 1", "sum(a) > 0", "a IN (SELECT 1)"]
        {
            assert_eq!(Condition::parse(sql).unwrap_err().kind, ErrorKind::Settings, "{sql}");
        }
    }
}
