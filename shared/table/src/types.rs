//! Column types as Arrow and Delta spell them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use landfall_domain::{ColumnType, Context, Error, Result, lineage};
use serde_json::{Value, json};

/// Marks a column that has had no value. Arrow has it as `Null` and Delta as a string, and no part holds it.
const EMPTY: &str = "landfall.empty";

pub fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub fn arrow_type(kind: Option<ColumnType>) -> DataType {
    match kind {
        None => DataType::Null,
        Some(ColumnType::Text | ColumnType::Json) => DataType::Utf8,
        Some(ColumnType::Integer) => DataType::Int64,
        Some(ColumnType::Decimal { precision, scale }) => DataType::Decimal128(precision, scale as i8),
        Some(ColumnType::Float) => DataType::Float64,
        Some(ColumnType::Boolean) => DataType::Boolean,
        Some(ColumnType::Date) => DataType::Date32,
        Some(ColumnType::Timestamp) => timestamp_type(),
    }
}

/// A source's data columns, followed by the lineage columns.
pub fn source_schema(columns: &[(String, Option<ColumnType>)]) -> SchemaRef {
    let data = columns.iter().map(|(name, kind)| (name.as_str(), arrow_type(*kind)));
    let lineage = lineage::ALL.into_iter().zip([DataType::Utf8, timestamp_type(), DataType::Utf8, DataType::Int64]);
    nullable(data.chain(lineage))
}

pub fn quarantine_schema() -> SchemaRef {
    use DataType::{Int64, Utf8};
    nullable([
        (lineage::FILE, Utf8),
        (lineage::LINE, Int64),
        ("_reason", Utf8),
        ("_record", Utf8),
        (lineage::BATCH_ID, Utf8),
    ])
}

fn nullable<'a>(columns: impl IntoIterator<Item = (&'a str, DataType)>) -> SchemaRef {
    Arc::new(Schema::new(columns.into_iter().map(|(name, kind)| Field::new(name, kind, true)).collect::<Fields>()))
}

/// The type in which a plain Delta table keeps a query's column. Types that Delta lacks become text.
pub fn storable(kind: &DataType) -> DataType {
    use DataType::*;
    let field = |name: &str, of: &Field| Field::new(name, storable(of.data_type()), true);
    match kind {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Date32 | Binary => kind.clone(),
        UInt8 | UInt16 | UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => {
            let (whole, scale) = (*precision as i16 - *scale as i16, (*scale).clamp(0, 38));
            Decimal128((whole + scale as i16).clamp(scale.max(1) as i16, 38) as u8, scale)
        }
        Date64 => Date32,
        Timestamp(..) => timestamp_type(),
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Dictionary(_, values) => storable(values),
        List(item) | LargeList(item) | FixedSizeList(item, _) => List(field("element", item).into()),
        Struct(fields) => Struct(fields.iter().map(|member| field(member.name(), member)).collect()),
        _ => Utf8,
    }
}

/// Text as keys into a dictionary, which a part's writer takes without looking at each row's value.
pub fn keyed_text_type() -> DataType {
    DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
}

/// Spells out text that is keys into a dictionary.
pub fn unkeyed(array: &ArrayRef) -> Result<ArrayRef> {
    match array.as_any_dictionary_opt() {
        Some(keyed) => take(keyed.values(), keyed.keys(), None).context("reading a dictionary"),
        None => Ok(array.clone()),
    }
}

/// Gives `batch` the columns of `schema`, by name. A missing one is NULL, and a value that does not fit is an error.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    let columns = conform_columns(batch, schema, |own, wanted| own == wanted)?;
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).context("arranging columns")
}

/// As [`conform`]. A column is left as it is if its type `serves` for the wanted one.
pub(crate) fn conform_columns(
    batch: &RecordBatch,
    schema: &Schema,
    serves: impl Fn(&DataType, &DataType) -> bool,
) -> Result<Vec<ArrayRef>> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let own = batch.schema_ref().fields();
    let column = |(place, field): (usize, &Arc<Field>)| -> Result<ArrayRef> {
        let in_place = own.get(place).is_some_and(|own| own.name() == field.name());
        match if in_place { Some(batch.column(place)) } else { batch.column_by_name(field.name()) } {
            Some(found) if serves(found.data_type(), field.data_type()) => Ok(found.clone()),
            Some(found) if *field.data_type() != DataType::Null => {
                cast_with_options(found, field.data_type(), &strict).context(format_args!("column {}", field.name()))
            }
            _ => Ok(new_null_array(field.data_type(), batch.num_rows())),
        }
    };
    schema.fields().iter().enumerate().map(column).collect()
}

const PLAIN: [(&str, DataType); 10] = [
    ("string", DataType::Utf8),
    ("long", DataType::Int64),
    ("integer", DataType::Int32),
    ("short", DataType::Int16),
    ("byte", DataType::Int8),
    ("double", DataType::Float64),
    ("float", DataType::Float32),
    ("boolean", DataType::Boolean),
    ("date", DataType::Date32),
    ("binary", DataType::Binary),
];

pub(crate) fn to_delta(fields: &Fields) -> Value {
    let field = |field: &Arc<Field>| {
        let metadata = if *field.data_type() == DataType::Null { json!({EMPTY: true}) } else { json!({}) };
        json!({"name": field.name(), "type": delta_type(field.data_type()), "nullable": true, "metadata": metadata})
    };
    json!({"type": "struct", "fields": fields.iter().map(field).collect::<Vec<_>>()})
}

fn delta_type(kind: &DataType) -> Value {
    match kind {
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})").into(),
        DataType::Timestamp(..) => "timestamp".into(),
        DataType::List(item) => {
            json!({"type": "array", "elementType": delta_type(item.data_type()), "containsNull": true})
        }
        DataType::Struct(fields) => to_delta(fields),
        _ => PLAIN.iter().find(|(_, plain)| plain == kind).map_or("string", |(name, _)| name).into(),
    }
}

pub(crate) fn from_delta(schema: &Value) -> Result<Fields> {
    let field = |field: &Value| {
        let kind = if field["metadata"][EMPTY] == true { DataType::Null } else { from_delta_type(&field["type"])? };
        Ok(Field::new(field["name"].as_str().unwrap_or_default(), kind, true))
    };
    schema["fields"].as_array().into_iter().flatten().map(field).collect()
}

fn from_delta_type(kind: &Value) -> Result<DataType> {
    let Some(name) = kind.as_str() else {
        if kind["type"] == "array" {
            return Ok(DataType::List(Field::new("element", from_delta_type(&kind["elementType"])?, true).into()));
        }
        return from_delta(kind).map(DataType::Struct);
    };
    match PLAIN.iter().find(|(plain, _)| *plain == name) {
        Some((_, plain)) => Ok(plain.clone()),
        None => Ok(arrow_type(Some(ColumnType::try_from(name.to_owned()).map_err(Error::failed)?))),
    }
}
