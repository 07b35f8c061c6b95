//! Plans and runs statements at one fixed clock, within a limit on memory.

use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::functions_aggregate::count::count_all;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::physical_plan::{ExecutionPlan, execute_stream, execute_stream_partitioned};
use datafusion::prelude::SessionConfig;
use datafusion::sql::planner::SqlToRel;
use futures::StreamExt;
use landfall_domain::{Context, Time, now};
use landfall_table::conform;
use tokio::runtime::Runtime;

use crate::coerce::Coercion;
use crate::memory::Halves;
use crate::planner::{OPTIONS, Scope};
use crate::relation::retyped;
use crate::scan::Scan;
use crate::statement::only_reading;
use crate::{Fault, Relation, SqlError, Statement, names};

/// Fewer rows than this are not worth sharing between cores, and so they also keep their order.
const PARALLEL_ROWS: u64 = 50_000;

/// How often one statement is edited and planned again, which is once for each use of an alias.
const MENDS: usize = 500;

type Execute =
    fn(Arc<dyn ExecutionPlan>, Arc<TaskContext>) -> datafusion::common::Result<Vec<SendableRecordBatchStream>>;

static RUNTIME: LazyLock<landfall_domain::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().enable_time().build().context("starting the SQL engine")
});

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Past this, sorts, groupings and joins spill to the temporary folder.
    pub memory_bytes: usize,
    pub deadline: Option<Time>,
}

pub struct Engine {
    session: SessionState,
    runtime: &'static Runtime,
    clock: Time,
    limits: Limits,
}

#[derive(Debug, Clone)]
pub struct Plan(pub(crate) LogicalPlan);

impl Plan {
    /// One row, with the number of this plan's rows.
    pub fn count(&self) -> Result<Self, SqlError> {
        Ok(Self(LogicalPlanBuilder::new(self.0.clone()).aggregate(Vec::<Expr>::new(), [count_all()])?.build()?))
    }

    pub fn limit(&self, rows: usize) -> Result<Self, SqlError> {
        Ok(Self(LogicalPlanBuilder::new(self.0.clone()).limit(0, Some(rows))?.build()?))
    }

    fn rows_read(&self) -> u64 {
        let mut rows = 0;
        let _ = self.0.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                rows += source_as_provider(&scan.source)?.downcast_ref().map_or(0, Scan::estimated_rows);
            }
            Ok(TreeNodeRecursion::Continue)
        });
        rows
    }
}

/// A `frugal` session is slower, and needs little memory: its joins sort, and its batches are small.
fn session(clock: Time, memory_bytes: usize, frugal: bool) -> Result<SessionState, SqlError> {
    let mut config = SessionConfig::from(OPTIONS.clone()).with_create_default_catalog_and_schema(false);
    config = config.with_sort_spill_reservation_bytes((memory_bytes / 64).min(10 << 20));
    if frugal {
        // DataFusion sorts for a join only where it may partition.
        config = config.with_target_partitions(2).with_batch_size(1024);
        config.options_mut().optimizer.prefer_hash_join = false;
        // Batches that are sorted together then share their text, which each is charged for in full and cannot spill.
        config.options_mut().execution.sort_in_place_threshold_bytes = 0;
    }
    let resources = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(Halves::new(memory_bytes, frugal)))
        // A merge of spilled runs would otherwise take all the memory, and starve the plan's other sorts.
        .with_max_spill_merge_fan_in((memory_bytes >> 23).clamp(2, 32))
        .with_max_temp_directory_size(u64::MAX);
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(resources.build_arc()?)
        // DISTINCT ON becomes this function. The planner has all the others.
        .with_aggregate_functions(vec![first_value_udaf()]);
    *builder.analyzer() = Some(datafusion::optimizer::Analyzer::with_rules(vec![
        Arc::new(ResolveGroupingFunction::new()),
        Arc::new(Coercion),
        Arc::new(TypeCoercion::new()),
    ]));
    let mut session = builder.build();
    session.mark_start_execution();
    session.execution_props_mut().query_execution_start_time = Some(clock);
    Ok(session)
}

impl Engine {
    pub fn new(clock: Time, limits: Limits) -> Result<Self, SqlError> {
        let runtime = RUNTIME.as_ref().map_err(Clone::clone)?;
        Ok(Self { session: session(clock, limits.memory_bytes, false)?, runtime, clock, limits })
    }

    /// `tables` has a relation for each of [`Statement::tables`], in order.
    pub fn plan(&self, statement: &Statement, tables: Vec<Relation>) -> Result<Plan, SqlError> {
        let names = statement.tables.iter().map(|table| table.reference.clone());
        let scope = Scope {
            tables: names.zip(tables.into_iter().map(|table| table.0)).collect(),
            session: Some(&self.session),
        };
        let (mut ast, mut mends) = (statement.ast.clone(), 0..MENDS);
        let plan = loop {
            match SqlToRel::new(&scope).sql_statement_to_plan(ast.clone()) {
                Err(error) if mends.next().is_some() && names::mend(&mut ast, &error) => {}
                planned => break planned?,
            }
        };
        let reading = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        reading.verify_plan(&plan).map_err(|_| only_reading())?;
        Ok(Plan(plan))
    }

    /// The columns of the plan's result, without running it.
    pub fn schema(&self, plan: &Plan) -> Result<SchemaRef, SqlError> {
        Ok(plain(self.session.optimize(&plan.0)?.schema().as_arrow()))
    }

    /// Streams the result. An error before the first rows is returned here.
    pub fn rows(&self, plan: &Plan) -> Result<Rows, SqlError> {
        self.with_least_memory(plan, |physical, session| {
            let mut rows = self.start(physical, session, |plan, task| Ok(vec![execute_stream(plan, task)?]))?.remove(0);
            rows.first = rows.next().transpose()?;
            Ok(rows)
        })
    }

    /// Gives each share of the result to `consume`, on a thread of its own. The whole may start again once.
    pub fn each_share<T: Send>(
        &self,
        plan: &Plan,
        consume: impl Fn(Rows) -> Result<T, SqlError> + Sync,
    ) -> Result<Vec<T>, SqlError> {
        self.with_least_memory(plan, |physical, session| {
            let mut shares = self.start(physical, session, execute_stream_partitioned)?;
            let own = shares.pop();
            std::thread::scope(|scope| {
                let others: Vec<_> = shares.into_iter().map(|share| scope.spawn(|| consume(share))).collect();
                let own = own.map(&consume);
                let joined = others
                    .into_iter()
                    .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
                joined.chain(own).collect()
            })
        })
    }

    /// A hash join is fast and cannot spill. When memory runs out, the plan runs again in a frugal session.
    fn with_least_memory<T>(
        &self,
        plan: &Plan,
        run: impl Fn(Arc<dyn ExecutionPlan>, &SessionState) -> Result<T, SqlError>,
    ) -> Result<T, SqlError> {
        let attempt =
            |session: SessionState| run(self.runtime.block_on(session.create_physical_plan(&plan.0))?, &session);
        let mut quick = self.session.clone();
        if plan.rows_read() < PARALLEL_ROWS {
            quick.config_mut().options_mut().execution.target_partitions = 1;
        }
        match attempt(quick) {
            Err(error) if error.fault == Fault::TooLarge && self.limits.deadline.is_none_or(|end| now() < end) => {
                attempt(session(self.clock, self.limits.memory_bytes, true)?)
            }
            done => done,
        }
    }

    fn start(
        &self,
        physical: Arc<dyn ExecutionPlan>,
        session: &SessionState,
        execute: Execute,
    ) -> Result<Vec<Rows>, SqlError> {
        let (schema, _inside) = (plain(&physical.schema()), self.runtime.enter());
        let rows = |stream| Rows {
            schema: schema.clone(),
            first: None,
            stream: Some(stream),
            runtime: self.runtime,
            deadline: self.limits.deadline,
        };
        Ok(execute(physical, session.task_ctx())?.into_iter().map(rows).collect())
    }
}

fn plain(schema: &arrow::datatypes::Schema) -> SchemaRef {
    retyped(schema, &DataType::Utf8View, &DataType::Utf8)
}

/// A result that is worked out as it is read. Text is `Utf8`.
pub struct Rows {
    schema: SchemaRef,
    first: Option<RecordBatch>,
    stream: Option<SendableRecordBatchStream>,
    runtime: &'static Runtime,
    deadline: Option<Time>,
}

impl Rows {
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn pull(&mut self) -> Result<Option<RecordBatch>, SqlError> {
        let Some(stream) = &mut self.stream else { return Ok(None) };
        let late = || SqlError { fault: Fault::TooLarge, ..SqlError::new("it needs more time than it may take") };
        let next = match self.deadline.map(|end| (end - now()).to_std()) {
            Some(Ok(left)) => {
                self.runtime.block_on(async { tokio::time::timeout(left, stream.next()).await }).map_err(|_| late())?
            }
            Some(Err(_)) => return Err(late()),
            None => self.runtime.block_on(stream.next()),
        };
        next.transpose()?.map(|batch| conform(&batch, &self.schema).map_err(SqlError::new)).transpose()
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch, SqlError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.first.take().map(Ok).or_else(|| self.pull().transpose());
        if !matches!(next, Some(Ok(_))) {
            self.stream = None;
        }
        next
    }
}
