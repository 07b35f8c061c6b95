//! Reads a relation for DataFusion: skips files by their statistics, and filters rows before decoding the rest.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, Statistics};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr, create_physical_expr};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};
use futures::{StreamExt, TryStreamExt, stream};
use landfall_table::{Bounds, DataFile, Part, Rows, Table, bounds, conform};

use crate::Batches;
use crate::error::external;

/// What a stream is assumed to hold when work is shared out.
const STREAM_ROWS: u64 = 1 << 16;

/// How many files a partition asks a remote store for at once.
const FETCHES: usize = 4;

type Open<T> = Arc<dyn Fn() -> landfall_domain::Result<T> + Send + Sync>;

/// As much of a relation as one core reads in one go.
#[derive(Clone)]
pub(crate) enum Piece {
    File(Table, Arc<DataFile>),
    Part(Open<Part>, Arc<Rows>),
    Stream(Open<Batches>),
}

impl fmt::Debug for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} rows", self.rows())
    }
}

impl Piece {
    fn file(&self) -> Option<&DataFile> {
        if let Self::File(_, file) = self { Some(file) } else { None }
    }

    fn rows(&self) -> Option<u64> {
        match self {
            Self::File(_, file) => Some(file.live_rows().into()),
            Self::Part(_, rows) if let Rows::Only(rows) = &**rows => Some(rows.len()),
            _ => None,
        }
    }

    /// Blocks. Only a stream's batches block again.
    fn open(&self, schema: SchemaRef, filter: Option<&Filter>) -> Result<Batches> {
        let (part, rows) = match self {
            Self::File(table, file) => {
                (table.open(file), Arc::new(Rows::Except(table.dead_rows(file).map_err(external)?)))
            }
            Self::Part(open, rows) => (open(), rows.clone()),
            Self::Stream(open) => {
                let mut batches = open().map_err(external)?;
                let batches = std::iter::from_fn(move || tokio::task::block_in_place(|| batches.next()));
                return Ok(Box::new(batches.map(move |batch| conform(&batch?, &schema))));
            }
        };
        let part = part.map_err(external)?;
        let marks = match (rows.marks(part.rows()), filter.map(|filter| filter.marks(&part)).transpose()?) {
            (Some(live), Some(passed)) => Some(&live & &passed),
            (live, passed) => live.or(passed),
        };
        Ok(Box::new(part.read_marked(&schema, marks).map_err(external)?))
    }
}

/// Conditions that cannot fail, so that they may also see masked rows.
#[derive(Debug)]
pub(crate) struct Filter {
    columns: SchemaRef,
    expr: Arc<dyn PhysicalExpr>,
}

impl Filter {
    fn cannot_fail(expr: &Expr) -> bool {
        let risky = |expr: &Expr| match expr {
            Expr::BinaryExpr(binary) => {
                use Operator::*;
                !matches!(binary.op, And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
            }
            Expr::Column(_)
            | Expr::Literal(..)
            | Expr::Not(_)
            | Expr::IsNull(_)
            | Expr::IsNotNull(_)
            | Expr::InList(_) => false,
            _ => true,
        };
        !expr.exists(|expr| Ok(risky(expr))).unwrap_or(true)
    }

    pub fn new(expr: Expr, schema: &Schema) -> Result<Self> {
        let expr = unnormalize_col(expr);
        let used = expr.column_refs().into_iter().map(|column| schema.field_with_name(column.name()).cloned());
        let columns = Arc::new(Schema::new(used.collect::<Result<Vec<_>, _>>()?));
        let input = DFSchema::try_from(columns.clone())?;
        Ok(Self {
            expr: create_physical_expr(&expr, &input, &ExecutionProps::new(), &PhysicalPlanningContext::default())?,
            columns,
        })
    }

    fn marks(&self, part: &Part) -> Result<BooleanBuffer> {
        let mut marks = BooleanBufferBuilder::new(part.rows() as usize);
        for batch in part.read_marked(&self.columns, None).map_err(external)? {
            let batch = batch.map_err(external)?;
            let answers = self.expr.evaluate(&batch)?.into_array(batch.num_rows())?;
            let (passed, known) = (answers.as_boolean().values(), answers.nulls());
            marks.append_buffer(&known.map_or_else(|| passed.clone(), |known| passed & known.inner()));
        }
        Ok(marks.finish())
    }

    /// For each file, whether its statistics leave room for a row that passes.
    pub fn may_pass(&self, files: &[&DataFile]) -> Result<Vec<bool>> {
        let Some(pruning) =
            PruningPredicateBuilder::new().with_file_schema(self.columns.clone()).build(self.expr.clone())
        else {
            return Ok(vec![true; files.len()]);
        };
        let column = |field: &Arc<arrow::datatypes::Field>| {
            Ok((field.name().clone(), bounds(files.iter().copied(), field).map_err(external)?))
        };
        let columns = self.columns.fields().iter().map(column).collect::<Result<_>>()?;
        pruning
            .prune(&FileStatistics { columns, rows: files.iter().map(|file| Some(u64::from(file.rows()))).collect() })
    }
}

struct FileStatistics {
    columns: Vec<(String, Bounds)>,
    rows: UInt64Array,
}

impl FileStatistics {
    fn of(&self, column: &Column) -> Option<&Bounds> {
        self.columns.iter().find(|(name, _)| name == column.name()).map(|(_, bounds)| bounds)
    }
}

impl PruningStatistics for FileStatistics {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.of(column)?.min.clone())
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.of(column)?.max.clone())
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.of(column)?.nulls.clone()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.rows.clone()))
    }

    fn num_containers(&self) -> usize {
        self.rows.len()
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

#[derive(Debug)]
pub(crate) struct Scan {
    pub schema: SchemaRef,
    pub pieces: Vec<Piece>,
}

impl Scan {
    pub fn estimated_rows(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.rows().unwrap_or(STREAM_ROWS)).sum()
    }
}

#[async_trait]
impl TableProvider for Scan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let streams = self.pieces.iter().any(|piece| matches!(piece, Piece::Stream(_)));
        let support = |filter: &&Expr| match !streams && Filter::cannot_fail(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema =
            projection.map_or(Ok(self.schema.clone()), |columns| self.schema.project(columns).map(Arc::new))?;
        let filter = conjunction(filters.iter().cloned()).map(|expr| Filter::new(expr, &self.schema)).transpose()?;
        let wanted = match (&filter, self.pieces.iter().map(Piece::file).collect::<Option<Vec<_>>>()) {
            (Some(filter), Some(files)) if files.len() > 1 => filter.may_pass(&files)?,
            _ => vec![true; self.pieces.len()],
        };
        let pieces: Vec<&Piece> =
            self.pieces.iter().zip(wanted).filter(|(_, wanted)| *wanted).map(|(piece, _)| piece).collect();
        let mut shares = vec![(0, Vec::new()); session.config().target_partitions().min(pieces.len()).max(1)];
        for piece in pieces {
            if let Some((rows, share)) = shares.iter_mut().min_by_key(|(rows, _)| *rows) {
                *rows += piece.rows().unwrap_or(STREAM_ROWS);
                share.push(piece.clone());
            }
        }
        let partitions = shares.into_iter().map(|(_, share)| share).collect();
        Ok(DataSourceExec::from_data_source(Reader { schema, filter: filter.map(Arc::new), partitions }))
    }
}

#[derive(Debug)]
struct Reader {
    schema: SchemaRef,
    filter: Option<Arc<Filter>>,
    partitions: Vec<Vec<Piece>>,
}

impl DataSource for Reader {
    fn open(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (schema, filter) = (self.schema.clone(), self.filter.clone());
        let pieces = self.partitions[partition].clone();
        let local = pieces.iter().all(|piece| matches!(piece, Piece::File(table, _) if table.is_local()));
        let open = move |piece: Piece| {
            let (schema, filter) = (schema.clone(), filter.clone());
            let open = move || piece.open(schema, filter.as_deref());
            async move {
                let batches = if local { open() } else { tokio::task::spawn_blocking(open).await.map_err(external)? };
                batches.map(|batches| stream::iter(batches).map_err(external))
            }
        };
        let batches = stream::iter(pieces).map(open).buffered(if local { 1 } else { FETCHES }).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches)))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "files={}", self.partitions.iter().map(Vec::len).sum::<usize>())?;
        self.filter.iter().try_for_each(|filter| write!(f, ", filter={}", filter.expr))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions.len())
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.schema.clone())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let shares = partition.map_or(&self.partitions[..], |partition| &self.partitions[partition..=partition]);
        let num_rows = match shares.iter().flatten().map(Piece::rows).sum::<Option<u64>>() {
            Some(rows) if self.filter.is_some() => Precision::Inexact(rows as usize),
            Some(rows) => Precision::Exact(rows as usize),
            None => Precision::Absent,
        };
        Ok(Arc::new(Statistics { num_rows, ..Statistics::new_unknown(&self.schema) }))
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(&self, _: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
