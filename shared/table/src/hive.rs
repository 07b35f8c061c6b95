//! Column types as Hive, and so Glue and Athena, spell them.

use arrow::datatypes::{DataType, Schema};

use crate::storable;

/// Each column's name and type.
pub fn hive_columns(schema: &Schema) -> Vec<(String, String)> {
    schema.fields().iter().map(|field| (field.name().to_lowercase(), hive_type(field.data_type()))).collect()
}

fn hive_type(kind: &DataType) -> String {
    match storable(kind) {
        DataType::Int8 => "tinyint".into(),
        DataType::Int16 => "smallint".into(),
        DataType::Int32 => "int".into(),
        DataType::Int64 => "bigint".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Boolean => "boolean".into(),
        DataType::Binary => "binary".into(),
        DataType::Date32 => "date".into(),
        DataType::Timestamp(..) => "timestamp".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::List(item) => format!("array<{}>", hive_type(item.data_type())),
        DataType::Struct(fields) => {
            let members: Vec<String> =
                fields.iter().map(|field| format!("{}:{}", field.name(), hive_type(field.data_type()))).collect();
            format!("struct<{}>", members.join(","))
        }
        _ => "string".into(),
    }
}
