//! A query's rows as a table, CSV or JSON, one batch at a time. Every value is printed exactly.

use std::io::IsTerminal;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use console::Alignment;

use crate::grid::Grid;
use crate::terminal::{printable, printable_json};

/// A table's columns are measured on at least this many rows at a time.
const PAGE: usize = 1_000;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns
    Table,
    /// With a header. NULL is an empty field, and empty text is ""
    Csv,
    /// An array with one object for each row
    Json,
}

pub enum Printer {
    Table { grid: Grid, page: Vec<Vec<String>> },
    Csv { header: String, on_terminal: bool },
    Json { opened: bool },
}

impl Printer {
    pub fn new(format: Format, schema: &Schema) -> Self {
        let (fields, on_terminal) = (schema.fields().iter(), std::io::stdout().is_terminal());
        let side = |field: &Field| if field.data_type().is_numeric() { Alignment::Right } else { Alignment::Left };
        match format {
            Format::Table => {
                Self::Table { grid: Grid::new(fields.map(|field| (&field.name()[..], side(field)))), page: Vec::new() }
            }
            Format::Csv => {
                let mut header = String::new();
                for (place, field) in fields.enumerate() {
                    header.push_str(if place > 0 { "," } else { "" });
                    push_csv_field(&mut header, field.name(), on_terminal);
                }
                Self::Csv { header: header + "\n", on_terminal }
            }
            Format::Json => Self::Json { opened: false },
        }
    }

    /// What can be printed now that these rows have come.
    pub fn push(&mut self, batch: RecordBatch) -> Result<String, ArrowError> {
        match self {
            Self::Table { grid, page } => {
                let columns = formatters(&batch)?;
                for row in 0..batch.num_rows() {
                    page.push(
                        columns
                            .iter()
                            .map(|(values, _)| values.value(row).try_to_string())
                            .collect::<Result<_, _>>()?,
                    );
                }
                Ok(if page.len() < PAGE { String::new() } else { grid.page(std::mem::take(page)) })
            }
            Self::Csv { header, on_terminal } => csv_lines(std::mem::take(header), &batch, *on_terminal),
            Self::Json { opened } => json_objects(batch, opened),
        }
    }

    /// What is left to print after the last row.
    pub fn finish(self) -> String {
        match self {
            Self::Table { mut grid, page } => grid.page(page),
            Self::Csv { header, .. } => header,
            Self::Json { opened } => if opened { "\n]\n" } else { "[]\n" }.to_owned(),
        }
    }
}

fn formatters(batch: &RecordBatch) -> Result<Vec<(ArrayFormatter<'_>, Option<NullBuffer>)>, ArrowError> {
    const OPTIONS: FormatOptions<'_> = FormatOptions::new().with_display_error(false).with_null("NULL");
    batch
        .columns()
        .iter()
        .map(|column| Ok((ArrayFormatter::try_new(column, &OPTIONS)?, column.logical_nulls())))
        .collect()
}

/// Arrow's own CSV writer refuses lists, and cannot tell NULL from empty text.
fn csv_lines(mut text: String, batch: &RecordBatch, on_terminal: bool) -> Result<String, ArrowError> {
    let (columns, mut value) = (formatters(batch)?, String::new());
    for row in 0..batch.num_rows() {
        for (place, (values, nulls)) in columns.iter().enumerate() {
            text.push_str(if place > 0 { "," } else { "" });
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                value.clear();
                values.value(row).write(&mut value)?;
                push_csv_field(&mut text, &value, on_terminal);
            }
        }
        text.push('\n');
    }
    Ok(text)
}

fn push_csv_field(line: &mut String, value: &str, on_terminal: bool) {
    let value = if on_terminal { printable(value) } else { value.into() };
    let is_padded = value.starts_with([' ', '\t']) || value.ends_with([' ', '\t']);
    if value.is_empty() || is_padded || value.bytes().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r')) {
        line.extend(["\"", &value.replace('"', "\"\""), "\""]);
    } else {
        line.push_str(&value);
    }
}

fn json_objects(batch: RecordBatch, opened: &mut bool) -> Result<String, ArrowError> {
    let rows = StructArray::from(batch);
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(NamedFloats));
    let (mut encoder, mut json) = (make_encoder(&field, &rows, &options)?, Vec::new());
    for row in 0..rows.len() {
        json.extend(if std::mem::replace(opened, true) { b",\n" } else { b"[\n" });
        encoder.encode(row, &mut json);
    }
    Ok(printable_json(&String::from_utf8(json)?).into_owned())
}

/// Writes NaN and the infinities as text. JSON has no such numbers, and Arrow would write null.
#[derive(Debug)]
struct NamedFloats;

impl EncoderFactory for NamedFloats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let values = arrow::compute::cast(array, &DataType::Float64)?;
        let is_finite = values.as_primitive::<Float64Type>().values().iter().map(|value| value.is_finite()).collect();
        let floats = Floats { text: ArrayFormatter::try_new(array, &FormatOptions::new())?, is_finite };
        Ok(Some(NullableEncoder::new(Box::new(floats), array.nulls().cloned())))
    }
}

struct Floats<'a> {
    text: ArrayFormatter<'a>,
    is_finite: Vec<bool>,
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let quote = if self.is_finite[row] { "" } else { "\"" };
        out.extend(format!("{quote}{}{quote}", self.text.value(row)).bytes());
    }
}
