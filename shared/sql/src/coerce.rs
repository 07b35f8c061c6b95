//! Settles the types of a plan's expressions. Where DataFusion's own rules would lose digits, ours go first.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRewriter};
use datafusion::common::{DFSchema, Diagnostic, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::functions::expr_fn::{round, to_char};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, Projection, TryCast, cast, lit, try_cast,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use landfall_table::timestamp_type;

use crate::{dates, functions};

/// Functions whose arguments all take one type.
const CHOOSERS: &[&str] = &["coalesce", "greatest", "least", "nullif"];
/// What text is read as when a condition compares it with a number.
const ANY_NUMBER: DataType = DataType::Decimal128(38, 14);

#[derive(Debug)]
pub(crate) struct Coercion;

impl AnalyzerRule for Coercion {
    fn name(&self) -> &str {
        "landfall_coercion"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|node| coerce_node(node).map(Transformed::yes)).data()
    }
}

fn coerce_node(mut node: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::Union(union) = &mut node {
        prefer_floats(&mut union.inputs)?;
    }
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let node = node.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(Transformed::yes(name.restore(coerce(expr, &schema, false)?)))
    })?;
    TypeCoercionRewriter::new(&schema).coerce_plan(node.data)?.recompute_schema()
}

/// With `reads_text`, text that is compared with a number is read as one, and is NULL if it is none.
pub(crate) fn coerce(expr: Expr, schema: &DFSchema, reads_text: bool) -> Result<Expr> {
    let span = expr.column_refs().into_iter().filter_map(|column| column.spans().first()).min();
    let mut standard = TypeCoercionRewriter::new(schema);
    let coerced = expr.transform_up(|mut expr| {
        let compared = !matches!(expr, Expr::Case(_) | Expr::ScalarFunction(_));
        for peers in peers(&mut expr) {
            unify(peers, schema, reads_text && compared)?;
        }
        let expr = adjust(expr, schema)?;
        Ok(Transformed::yes(standard.f_up(expr)?.data))
    });
    coerced.data().map_err(|error| match error.diagnostic().and_then(|diagnostic| diagnostic.span) {
        Some(_) => error,
        None => error.with_diagnostic(Diagnostic::new_error("", span)),
    })
}

/// The groups of an expression's operands that must share a type.
fn peers(expr: &mut Expr) -> Vec<Vec<&mut Expr>> {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
        }) => {
            vec![vec![left, right]]
        }
        Expr::Between(between) => vec![vec![&mut between.expr, &mut between.low, &mut between.high]],
        Expr::InList(within) => vec![within.list.iter_mut().chain([&mut *within.expr]).collect()],
        Expr::ScalarFunction(call) if CHOOSERS.contains(&call.func.name()) => vec![call.args.iter_mut().collect()],
        Expr::Case(case) => {
            let (mut tested, mut results): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            tested.extend(case.expr.as_deref_mut());
            results.extend(case.else_expr.as_deref_mut());
            vec![tested, results]
        }
        _ => Vec::new(),
    }
}

/// DataFusion would cut a float to 15 decimals to meet a decimal, and a date to the years that nanoseconds reach.
fn unify(peers: Vec<&mut Expr>, schema: &DFSchema, reads_text: bool) -> Result<()> {
    let kinds = peers.iter().map(|peer| peer.get_type(schema)).collect::<Result<Vec<_>>>()?;
    let (floats, numbers) = (kinds.iter().any(DataType::is_floating), kinds.iter().any(DataType::is_numeric));
    let zone = kinds.iter().find_map(|kind| if let DataType::Timestamp(_, zone) = kind { Some(zone) } else { None });
    for (peer, kind) in peers.into_iter().zip(&kinds) {
        *peer = match (kind, zone) {
            (DataType::Date32, Some(zone)) => {
                cast(std::mem::take(peer), DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
            }
            _ if floats && kind.is_decimal() => cast(std::mem::take(peer), DataType::Float64),
            _ if reads_text && numbers && kind.is_string() => {
                try_cast(std::mem::take(peer), if floats { DataType::Float64 } else { ANY_NUMBER })
            }
            _ => continue,
        };
    }
    Ok(())
}

/// Integers do not wrap round, a cast to one rounds, and dates and timestamps behave as in a warehouse.
fn adjust(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            if let Some(checked) = functions::checked(*op)
                && left.get_type(schema)?.is_integer()
                && right.get_type(schema)?.is_integer()
            {
                return Ok(checked.call(vec![std::mem::take(left), std::mem::take(right)]));
            }
            if matches!(&**right, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(length)), _) if length.nanoseconds != 0)
                && left.get_type(schema)? == DataType::Date32
            {
                **left = cast(std::mem::take(left), timestamp_type());
            }
        }
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })
            if field.data_type().is_integer() =>
        {
            let kind = value.get_type(schema)?;
            if kind.is_floating() || matches!(kind, DataType::Decimal128(_, 1..)) {
                **value = round(vec![std::mem::take(value)]);
            }
        }
        Expr::Cast(Cast { expr: value, field }) if field.data_type().is_string() => {
            if matches!(value.get_type(schema)?, DataType::Timestamp(..)) {
                **value = to_char(std::mem::take(value), lit("%Y-%m-%d %H:%M:%S%.f"));
            }
        }
        Expr::ScalarFunction(call) if call.name() == "date_trunc" => {
            if let [Expr::Literal(unit, _), value] = &call.args[..]
                && unit.try_as_str().flatten().and_then(dates::unit_name).is_some()
                && [DataType::Date32, timestamp_type()].contains(&value.get_type(schema)?)
            {
                call.func = dates::truncation();
            }
        }
        _ => {}
    }
    Ok(expr)
}

/// Where one side of a UNION has a float, the others' decimals become floats too.
fn prefer_floats(sides: &mut [Arc<LogicalPlan>]) -> Result<()> {
    let is_float = |side: &Arc<LogicalPlan>, place: usize| side.schema().field(place).data_type().is_floating();
    let width = sides[0].schema().fields().len();
    let floats: Vec<bool> = (0..width).map(|place| sides.iter().any(|side| is_float(side, place))).collect();
    for side in sides.iter_mut().filter(|_| floats.contains(&true)) {
        let columns =
            side.schema().iter().zip(&floats).map(|((table, field), &float)| match Expr::from((table, field)) {
                column if float && field.data_type().is_decimal() => {
                    cast(column, DataType::Float64).alias_qualified(table.cloned(), field.name())
                }
                column => column,
            });
        *side = Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect(), side.clone())?));
    }
    Ok(())
}
