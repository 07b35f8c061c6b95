//! Incremental marts. When a plan only filters and groups one table, and a group column reaches its result, then
//! the result's rows for a range of that column follow from the table's rows in the same range, and from no others.

use std::collections::HashMap;

use arrow::array::Array;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};
use landfall_table::{DataFile, Rows, Snapshot, Table};

use crate::relation::retyped;
use crate::scan::Filter;
use crate::{Plan, Relation, SqlError};

/// Up to this many rows, reading a little too much costs nothing, and a file is not worth keeping apart.
const FEW_ROWS: u64 = 1 << 16;

/// Two versions of the table that a plan reads.
pub struct Change<'a> {
    pub table: &'a Table,
    pub before: &'a Snapshot,
    pub after: &'a Snapshot,
}

/// A plan's new result: the rows of these plans, and these files of the old one.
pub struct Regrouped {
    pub plans: Vec<Plan>,
    pub kept: Vec<DataFile>,
}

impl Plan {
    /// Whether [`Plan::regroup`] may have an answer.
    pub fn is_grouping(&self) -> bool {
        !self.group_columns().is_empty()
    }

    /// The places in the result that hold a group column as it is in the table, with its name there.
    fn group_columns(&self) -> Vec<(usize, String)> {
        let places = 0..self.0.schema().fields().len();
        places.filter_map(|place| Some((place, origin(&self.0, place, false)?))).collect()
    }

    /// How to get the result on `change.after`, which this plan reads, from the result on `change.before`.
    /// `None` means that running the whole plan is the only way, or the quicker one.
    pub fn regroup(&self, change: &Change<'_>, model: &Table, old: &Snapshot) -> Result<Option<Regrouped>, SqlError> {
        let (touched, worthwhile) = (change.touched(), FEW_ROWS.max(change.after.rows() / 2));
        if change.before.schema != change.after.schema || rows(touched.iter().map(|(file, _)| *file)) > worthwhile {
            return Ok(None);
        }
        let mut columns = Vec::new();
        let schema = retyped(&change.after.schema, &DataType::Utf8, &DataType::Utf8View);
        for (place, name) in self.group_columns() {
            let field = schema.field_with_name(&name)?;
            if !field.data_type().is_floating() && !field.data_type().is_null() {
                columns.push((place, field));
            }
        }
        columns.sort_by_key(|(_, field)| !field.data_type().is_temporal());
        let files: Vec<&DataFile> = change.after.files.iter().collect();
        for (place, field) in columns {
            let range = change.range(&touched, field)?;
            let read = Filter::new(range.holds(ident(field.name())), &schema)?.may_pass(&files)?;
            if rows(files.iter().zip(read).filter(|(_, read)| *read).map(|(file, _)| *file)) <= worthwhile {
                return self.split(place, &range, model, old).map(Some);
            }
        }
        Ok(None)
    }

    fn split(&self, place: usize, range: &Range, model: &Table, old: &Snapshot) -> Result<Regrouped, SqlError> {
        let column = Expr::Column(Column::from(self.0.schema().qualified_field(place)));
        let fresh = LogicalPlanBuilder::new(self.0.clone()).filter(range.holds(column))?.build()?;
        let (column, files) = (ident(old.schema.field(place).name()), old.files.iter().collect::<Vec<_>>());
        let schema = retyped(&old.schema, &DataType::Utf8, &DataType::Utf8View);
        let overlaps = Filter::new(range.holds(column.clone()), &schema)?.may_pass(&files)?;
        let (mut kept, mut reread) = (Vec::new(), Vec::new());
        for (file, overlaps) in old.files.iter().zip(overlaps) {
            if overlaps || u64::from(file.rows()) < FEW_ROWS { &mut reread } else { &mut kept }.push(file.clone());
        }
        let scan =
            LogicalPlanBuilder::scan("old", provider_as_source(Relation::files(model, &old.schema, &reread).0), None)?;
        let rest = scan.filter(range.holds(column).is_not_true())?.build()?;
        Ok(Regrouped { plans: vec![Plan(rest), Plan(fresh)], kept })
    }
}

fn rows<'a>(files: impl Iterator<Item = &'a DataFile>) -> u64 {
    files.map(|file| u64::from(file.rows())).sum()
}

/// The table's column that a node's column repeats, if exactly one grouping by it lies on the way.
fn origin(node: &LogicalPlan, place: usize, grouped: bool) -> Option<String> {
    let unsettled = |expr: &Expr| {
        let subquery = |expr: &Expr| {
            matches!(expr, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_))
        };
        expr.is_volatile()
            || expr.exists(|expr| Ok(subquery(expr) || matches!(expr, Expr::GroupingSet(_)))).unwrap_or(true)
    };
    if node.expressions().iter().any(unsettled) {
        return None;
    }
    let through = |expr: &Expr, input: &LogicalPlan, grouped| {
        origin(input, input.schema().maybe_index_of_column(expr.clone().unalias_nested().data.try_as_col()?)?, grouped)
    };
    match node {
        LogicalPlan::TableScan(scan) if grouped => Some(scan.projected_schema.field(place).name().clone()),
        LogicalPlan::Filter(filter) => origin(&filter.input, place, grouped),
        LogicalPlan::SubqueryAlias(alias) => origin(&alias.input, place, grouped),
        LogicalPlan::Projection(projection) => through(&projection.expr[place], &projection.input, grouped),
        LogicalPlan::Aggregate(aggregate) if !grouped => {
            through(aggregate.group_expr.get(place)?, &aggregate.input, true)
        }
        _ => None,
    }
}

/// The values that a column has in the rows that came or went.
struct Range {
    ends: Option<(ScalarValue, ScalarValue)>,
    nulls: bool,
}

impl Range {
    fn holds(&self, column: Expr) -> Expr {
        let within = |(low, high): (ScalarValue, ScalarValue)| {
            column.clone().gt_eq(lit(low)).and(column.clone().lt_eq(lit(high)))
        };
        let cases = self.ends.clone().map(within).into_iter().chain(self.nulls.then(|| column.clone().is_null()));
        cases.reduce(Expr::or).unwrap_or(lit(false))
    }
}

impl Change<'_> {
    /// Each file that differs, with its other version if both versions of the table hold it.
    fn touched(&self) -> Vec<(&DataFile, Option<&DataFile>)> {
        let mut before: HashMap<&str, &DataFile> =
            self.before.files.iter().map(|file| (&file.path[..], file)).collect();
        let paired = self.after.files.iter().map(|file| (file, before.remove(&file.path[..])));
        let mut touched: Vec<_> = paired.filter(|(file, other)| Some(*file) != *other).collect();
        touched.extend(before.into_values().map(|file| (file, None)));
        touched
    }

    fn range(&self, touched: &[(&DataFile, Option<&DataFile>)], field: &Field) -> Result<Range, SqlError> {
        let schema = Schema::new(vec![field.clone()]).into();
        let (mut low, mut high) =
            (MinAccumulator::try_new(field.data_type())?, MaxAccumulator::try_new(field.data_type())?);
        let mut nulls = false;
        for (file, other) in touched {
            let dead = self.table.dead_rows(file)?;
            let changed = match other {
                Some(other) => Rows::Only(dead ^ self.table.dead_rows(other)?),
                None => Rows::Except(dead),
            };
            for batch in self.table.open(file)?.read(&schema, &changed)? {
                let batch = batch?;
                nulls |= batch.column(0).null_count() > 0;
                low.update_batch(batch.columns())?;
                high.update_batch(batch.columns())?;
            }
        }
        Ok(Range { ends: Some((low.evaluate()?, high.evaluate()?)).filter(|(low, _)| !low.is_null()), nulls })
    }
}
