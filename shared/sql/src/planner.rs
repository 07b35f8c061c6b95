//! What DataFusion's SQL planner asks of us: tables, functions, types and the meaning of `/`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::{DFSchema, Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SessionState, SessionStateDefaults};
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF, cast,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use landfall_table::timestamp_type;

use crate::functions::{AGGREGATE, SCALAR, by_name};

pub(crate) static OPTIONS: LazyLock<ConfigOptions> = LazyLock::new(|| {
    let mut options = ConfigOptions::new();
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.collect_spans = true;
    options
});

static EXPR_PLANNERS: LazyLock<Vec<Arc<dyn ExprPlanner>>> =
    LazyLock::new(|| [vec![Arc::new(Habits) as _], SessionStateDefaults::default_expr_planners()].concat());

static WINDOW: LazyLock<HashMap<String, Arc<WindowUDF>>> = LazyLock::new(|| {
    by_name(SessionStateDefaults::default_window_functions(), |function| (function.name(), function.aliases()))
});

static HIGHER_ORDER: LazyLock<HashMap<String, Arc<HigherOrderUDF>>> = LazyLock::new(|| {
    by_name(SessionStateDefaults::default_higher_order_functions(), |function| (function.name(), function.aliases()))
});

/// All that a statement can reach. No file or URL is among it.
#[derive(Default)]
pub(crate) struct Scope<'a> {
    pub tables: HashMap<TableReference, Arc<dyn TableProvider>>,
    pub session: Option<&'a SessionState>,
}

impl ContextProvider for Scope<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let table = self.tables.get(&name).ok_or_else(|| plan_datafusion_err!("there is no table {name}"))?;
        Ok(provider_as_source(table.clone()))
    }

    fn get_table_function_source(&self, name: &str, arguments: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let function =
            SessionStateDefaults::default_table_functions().into_iter().find(|function| function.name() == name);
        let (Some(function), Some(session)) = (function, self.session) else {
            return plan_err!("there is no table function {name}. SQL reads only the lake's tables");
        };
        let clock = session.execution_props().query_execution_start_time;
        let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_query_execution_start_time(clock).build());
        let constant = |argument| simplifier.simplify(crate::coerce::coerce(argument, &DFSchema::empty(), false)?);
        let arguments = arguments.into_iter().map(constant).collect::<Result<Vec<_>>>()?;
        function.create_table_provider_with_args(TableFunctionArgs::new(&arguments, session)).map(provider_as_source)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &EXPR_PLANNERS
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Habits))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        // Spares the commonest models the cost of setting up every scalar function.
        if AGGREGATE.contains_key(name) { None } else { SCALAR.get(name).cloned() }
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        HIGHER_ORDER.get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        AGGREGATE.get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        WINDOW.get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &OPTIONS
    }

    fn udf_names(&self) -> Vec<String> {
        SCALAR.keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        HIGHER_ORDER.keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        AGGREGATE.keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        WINDOW.keys().cloned().collect()
    }
}

#[derive(Debug)]
struct Habits;

impl ExprPlanner for Habits {
    /// `/` divides doubles, and `//` divides integers.
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let both = |test: fn(&DataType) -> bool| {
            [&raw.left, &raw.right].iter().all(|side| side.get_type(schema).ok().is_none_or(|kind| test(&kind)))
        };
        Ok(match raw.op {
            BinaryOperator::DuckIntegerDivide if both(DataType::is_integer) => {
                PlannerResult::Planned(raw.left / raw.right)
            }
            BinaryOperator::Divide | BinaryOperator::DuckIntegerDivide
                if both(|kind| kind.is_numeric() || kind.is_null()) =>
            {
                PlannerResult::Planned(cast(raw.left, DataType::Float64) / cast(raw.right, DataType::Float64))
            }
            _ => PlannerResult::Original(raw),
        })
    }
}

impl TypePlanner for Habits {
    /// The names of landfall's column types mean the same in a cast, and warehouses' names for them work too.
    fn plan_type_field(&self, written: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType::*;
        let kind = match written {
            Int(_) | Integer(_) | Int64 => DataType::Int64,
            Float(_) | Float64 => DataType::Float64,
            Timestamp(..) | TimestampNtz(_) | Datetime(_) => timestamp_type(),
            Nvarchar(_) | Character(_) | CharacterVarying(_) | JSON | Uuid => DataType::Utf8View,
            HugeInt => DataType::Decimal128(38, 0),
            Custom(name, sizes) => match (name.to_string().to_lowercase().as_str(), &sizes[..]) {
                ("timestamp_tz" | "timestamp_ltz", _) => timestamp_type(),
                ("number", sizes) => {
                    let size = |place: usize, default: u8| sizes.get(place).map_or(Ok(default), |size| size.parse());
                    let (Ok(precision @ 1..=38), Ok(scale @ 0..=38)) = (size(0, 38), size(1, 0)) else {
                        return Ok(None);
                    };
                    DataType::Decimal128(precision, scale as i8)
                }
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", kind, true))))
    }
}
