//! `sum` and `avg` that never wrap round or cut digits, and hardly depend on the order of the rows.
//!
//! Every total is 128 bits: an exact number, or for floats a sum and its rounding error.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, prep_null_mask_filter};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Field, FieldRef, Float64Type, Int64Type};
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};
use landfall_domain::limits::DIGITS;

/// How a total's bits travel between partial and final aggregation.
const BITS: DataType = Decimal128Type::DEFAULT_TYPE;

pub(crate) fn functions() -> [Arc<AggregateUDF>; 3] {
    ["sum", "avg", "mean"]
        .map(|name| Arc::new(Total { name, signature: Signature::user_defined(Volatility::Immutable) }.into()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Total {
    name: &'static str,
    signature: Signature,
}

impl Total {
    fn groups(&self, call: &AccumulatorArgs<'_>) -> Groups {
        let (input, output) = (call.expr_fields[0].data_type().clone(), call.return_type().clone());
        Groups { mean: self.name != "sum", input, output, sums: Vec::new(), counts: Vec::new() }
    }
}

impl AggregateUDFImpl for Total {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(vec![match given {
            [kind @ (DataType::Decimal128(..) | DataType::Duration(_))] => kind.clone(),
            [DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal256(_, scale)] => {
                DataType::Decimal128(DIGITS, *scale)
            }
            [kind] if kind.is_floating() => DataType::Float64,
            [kind] if kind.is_integer() || matches!(kind, DataType::Null | DataType::Boolean) => DataType::Int64,
            _ => return plan_err!("{} takes one number", self.name),
        }])
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(match self.coerce_types(given)?.remove(0) {
            kind @ DataType::Duration(_) => kind,
            _ if self.name != "sum" => DataType::Float64,
            DataType::Decimal128(_, scale) => DataType::Decimal128(DIGITS, scale),
            kind => kind,
        })
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        let field = |part: &str, kind| Arc::new(Field::new(format!("{}[{part}]", call.name), kind, true));
        if call.is_distinct {
            return Ok(vec![field("values", DataType::new_list(BITS, true))]);
        }
        Ok(vec![field("sum", BITS), field("count", DataType::Int64)])
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        let groups = self.groups(&call);
        Ok(if call.is_distinct { Box::new(Distinct(groups, HashSet::new())) } else { Box::new(Single(groups)) })
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs<'_>) -> bool {
        !call.is_distinct
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.groups(&call)))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

fn pack(sum: f64, error: f64) -> i128 {
    (u128::from(error.to_bits()) << 64 | u128::from(sum.to_bits())) as i128
}

fn unpack(bits: i128) -> (f64, f64) {
    (f64::from_bits(bits as u64), f64::from_bits((bits >> 64) as u64))
}

/// Knuth's two-sum: what rounding takes from the sum is kept in the error.
fn add_floats(left: i128, right: i128) -> (i128, bool) {
    let ((a, a_error), (b, b_error)) = (unpack(left), unpack(right));
    let sum = a + b;
    let b_part = sum - a;
    (pack(sum, a_error + b_error + ((a - (sum - b_part)) + (b - b_part))), false)
}

fn overflow() -> DataFusionError {
    exec_datafusion_err!("a sum is too large for its type. Cast what is summed to DECIMAL(38,0) or DOUBLE")
}

#[derive(Debug)]
struct Groups {
    mean: bool,
    input: DataType,
    output: DataType,
    sums: Vec<i128>,
    counts: Vec<i64>,
}

impl Groups {
    /// Adds each row, a total and a count, to its group.
    fn add(&mut self, rows: impl Iterator<Item = (usize, i128, i64)>, groups: usize) -> Result<()> {
        self.sums.resize(groups, 0);
        self.counts.resize(groups, 0);
        let (sums, counts, floats) = (&mut self.sums[..], &mut self.counts[..], self.input == DataType::Float64);
        let mut overflowed = false;
        rows.for_each(|(group, value, count)| {
            let (sum, over) = if floats { add_floats(sums[group], value) } else { sums[group].overflowing_add(value) };
            (sums[group], overflowed) = (sum, overflowed | over);
            counts[group] += count;
        });
        if overflowed { Err(overflow()) } else { Ok(()) }
    }

    fn add_values<T: Copy>(
        &mut self,
        (values, bits): (&[T], impl Fn(T) -> i128),
        wanted: Option<NullBuffer>,
        group_of: &[usize],
        groups: usize,
    ) -> Result<()> {
        match wanted.filter(|wanted| wanted.null_count() > 0) {
            None => self.add(group_of.iter().zip(values).map(|(&group, &value)| (group, bits(value), 1)), groups),
            Some(wanted) => self.add(wanted.valid_indices().map(|row| (group_of[row], bits(values[row]), 1)), groups),
        }
    }

    /// Each value as a total of its own.
    fn bits(&self, values: &ArrayRef) -> Result<Decimal128Array> {
        Ok(match self.input {
            DataType::Float64 => values.as_primitive::<Float64Type>().unary(|value| pack(value, 0.0)),
            DataType::Decimal128(..) => values.as_primitive::<Decimal128Type>().clone().with_data_type(BITS),
            _ => cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().unary(i128::from),
        })
    }

    fn finish(&self, sums: Vec<i128>, counts: &[i64]) -> Result<ArrayRef> {
        let seen = Some(NullBuffer::from_iter(counts.iter().map(|count| *count > 0)));
        let divisors = counts.iter().map(|&count| if self.mean { count.max(1) } else { 1 });
        match self.output {
            DataType::Float64 => {
                let unit =
                    if let DataType::Decimal128(_, scale) = self.input { 10_f64.powi(scale.into()) } else { 1.0 };
                let float = |bits: i128| match unpack(bits) {
                    _ if self.input != DataType::Float64 => bits as f64,
                    (sum, error) if sum.is_finite() => sum + error,
                    (sum, _) => sum,
                };
                let values = sums.into_iter().zip(divisors).map(|(sum, count)| float(sum) / (count as f64 * unit));
                Ok(Arc::new(Float64Array::new(values.collect(), seen)))
            }
            DataType::Decimal128(..) => {
                let sums = Decimal128Array::new(sums.into(), seen).with_data_type(self.output.clone());
                sums.validate_decimal_precision(DIGITS).map_err(|_| overflow())?;
                Ok(Arc::new(sums))
            }
            _ => {
                let narrow = |(sum, count): (i128, i64)| i64::try_from(sum / i128::from(count)).map_err(|_| overflow());
                let values = sums.into_iter().zip(divisors).map(narrow).collect::<Result<Vec<_>>>()?;
                Ok(cast(&Int64Array::new(values.into(), seen), &self.output)?)
            }
        }
    }

    /// The result of the first group, which is kept.
    fn first(&self) -> Result<ScalarValue> {
        let (sum, count) = (self.sums.first().copied(), self.counts.first().copied());
        ScalarValue::try_from_array(&self.finish(vec![sum.unwrap_or(0)], &[count.unwrap_or(0)])?, 0)
    }
}

/// The rows that have a value and pass the aggregate's FILTER.
fn wanted(values: &ArrayRef, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passed =
        |filter: &BooleanArray| if filter.nulls().is_some() { prep_null_mask_filter(filter) } else { filter.clone() };
    NullBuffer::union(values.nulls(), filter.map(|filter| NullBuffer::new(passed(filter).values().clone())).as_ref())
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        group_of: &[usize],
        filter: Option<&BooleanArray>,
        groups: usize,
    ) -> Result<()> {
        let wanted = wanted(&values[0], filter);
        match values[0].as_primitive_opt::<Int64Type>() {
            Some(integers) => self.add_values((integers.values(), i128::from), wanted, group_of, groups),
            None => self.add_values((self.bits(&values[0])?.values(), |bits| bits), wanted, group_of, groups),
        }
    }

    fn merge_batch(&mut self, states: &[ArrayRef], group_of: &[usize], groups: usize) -> Result<()> {
        let (sums, counts) = (states[0].as_primitive::<Decimal128Type>(), states[1].as_primitive::<Int64Type>());
        let rows = group_of.iter().zip(sums.values()).zip(counts.values());
        self.add(rows.filter(|(_, count)| **count > 0).map(|((&group, &sum), &count)| (group, sum, count)), groups)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let (sums, counts) = (emit.take_needed(&mut self.sums), emit.take_needed(&mut self.counts));
        Ok(vec![Arc::new(Decimal128Array::from(sums)), Arc::new(Int64Array::from(counts))])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let counts = match wanted(&values[0], filter) {
            Some(wanted) => Int64Array::from_iter_values(wanted.iter().map(i64::from)),
            None => Int64Array::from_value(1, values[0].len()),
        };
        Ok(vec![Arc::new(self.bits(&values[0])?), Arc::new(counts)])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let (sums, counts) = (emit.take_needed(&mut self.sums), emit.take_needed(&mut self.counts));
        self.finish(sums, &counts)
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<i128>() + self.counts.capacity() * size_of::<i64>()
    }
}

/// The total of a whole table, or of a window's frame.
#[derive(Debug)]
struct Single(Groups);

impl Accumulator for Single {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.add(self.0.bits(&values[0])?.iter().flatten().map(|value| (0, value, 1)), 1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let floats = self.0.input == DataType::Float64;
        let negated = |bits: i128| if floats { pack(-unpack(bits).0, 0.0) } else { -bits };
        self.0.add(self.0.bits(&values[0])?.iter().flatten().map(|value| (0, negated(value), -1)), 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.add(std::iter::empty(), 1)?;
        self.0.state(EmitTo::All)?.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.first()
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

#[derive(Debug)]
struct Distinct(Groups, HashSet<i128>);

impl Distinct {
    fn insert(&mut self, values: &Decimal128Array) -> Result<()> {
        self.0.add(values.iter().flatten().filter(|value| self.1.insert(*value)).map(|value| (0, value, 1)), 1)
    }
}

impl Accumulator for Distinct {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.insert(&self.0.bits(&values[0])?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.insert(values.as_primitive()))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = ListArray::from_iter_primitive::<Decimal128Type, _, _>([Some(self.1.iter().copied().map(Some))]);
        Ok(vec![ScalarValue::List(Arc::new(values))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.first()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.1.capacity() * size_of::<i128>()
    }
}
