//! Parquet files, and how manifests describe them.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, SchemaRef};
use iceberg::spec::{DataFileBuilder, DataFileFormat, Datum, Literal, NestedFieldRef, PartitionSpec, Schema, Struct};
use iceberg::transform::create_transform_function;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde::Deserialize;
use serde_json::Value;

use crate::Row;

/// Iceberg's default for the bounds of a string column.
const BOUND_CHARS: usize = 16;

/// A row by field id. A field that it lacks is NULL.
pub(super) type Cells = BTreeMap<i32, Value>;

/// The schema and partition spec under which a file was written.
pub(super) struct Layout {
    pub schema: Arc<Schema>,
    pub spec: PartitionSpec,
}

impl Layout {
    pub fn new(schema: &Value, spec: &Value) -> Arc<Self> {
        let (schema, spec) = (Schema::deserialize(schema), PartitionSpec::deserialize(spec));
        Arc::new(Self { schema: Arc::new(schema.expect("our schema")), spec: spec.expect("our spec") })
    }

    pub fn id(&self) -> (i32, i32) {
        (self.schema.schema_id(), self.spec.spec_id())
    }

    pub fn cells(&self, row: &Row) -> Cells {
        let id = |name| self.schema.field_id_by_name(name).unwrap_or_else(|| panic!("no column {name}"));
        row.iter().map(|(name, value)| (id(name), value.clone())).collect()
    }

    pub fn partition(&self, row: &Cells) -> Struct {
        let value = |field: &iceberg::spec::PartitionField| {
            let source = self.schema.field_by_id(field.source_id)?;
            let (lower, _) = bounds(&batch(std::slice::from_ref(source), &[row]).columns()[0], usize::MAX)?;
            let transform = create_transform_function(&field.transform).expect("a known transform");
            transform.transform_literal(&lower).expect("the transform fits its column").map(Literal::from)
        };
        self.spec.fields().iter().map(value).collect()
    }
}

pub(super) fn local(path: &str) -> &str {
    path.trim_start_matches("file://").trim_start_matches(crate::object_store::BUCKET)
}

pub(super) fn arrow_schema(fields: &[NestedFieldRef]) -> SchemaRef {
    let schema = Schema::builder().with_fields(fields.to_vec()).build().expect("distinct fields");
    iceberg::arrow::schema_to_arrow_schema(&schema).expect("flat columns").into()
}

pub(super) fn batch(fields: &[NestedFieldRef], rows: &[&Cells]) -> RecordBatch {
    let schema = arrow_schema(fields);
    let column = |field: &Arc<Field>| -> ArrayRef {
        let id = field_id(field);
        let values = rows.iter().map(|row| row.get(&id).unwrap_or(&Value::Null));
        match field.data_type() {
            DataType::Boolean => Arc::new(BooleanArray::from_iter(values.map(Value::as_bool))),
            DataType::Int32 => Arc::new(Int32Array::from_iter(values.map(|value| value.as_i64()?.try_into().ok()))),
            DataType::Int64 => Arc::new(Int64Array::from_iter(values.map(Value::as_i64))),
            DataType::Float64 => Arc::new(Float64Array::from_iter(values.map(Value::as_f64))),
            _ => Arc::new(StringArray::from_iter(values.map(Value::as_str))),
        }
    };
    RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect()).expect("supported types")
}

/// Writes a file, and describes all of it but its content and its partition.
pub(super) fn write(path: &str, batch: &RecordBatch, row_group_size: usize) -> DataFileBuilder {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
    let properties = properties.set_max_row_group_row_count(Some(row_group_size)).build();
    let file = File::create(local(path)).expect("the file is made");
    let mut writer = ArrowWriter::try_new(&file, batch.schema(), Some(properties)).expect("a Parquet writer");
    writer.write(batch).and_then(|()| writer.close()).expect("the file is written");

    let [mut values, mut nulls] = [HashMap::new(), HashMap::new()];
    let [mut lower_bounds, mut upper_bounds] = [HashMap::new(), HashMap::new()];
    for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
        let id = field_id(field);
        values.insert(id, column.len() as u64);
        nulls.insert(id, column.null_count() as u64);
        if let Some((lower, upper)) = bounds(column, if field.name() == "file_path" { usize::MAX } else { BOUND_CHARS })
        {
            lower_bounds.insert(id, lower);
            upper_bounds.insert(id, upper);
        }
    }
    let mut description = DataFileBuilder::default();
    description.file_path(path.into()).file_format(DataFileFormat::Parquet).record_count(batch.num_rows() as u64);
    description.file_size_in_bytes(file.metadata().expect("the file exists").len());
    description.value_counts(values).null_value_counts(nulls).lower_bounds(lower_bounds).upper_bounds(upper_bounds);
    description
}

/// Every row of a file, with the wanted fields only.
pub(super) fn read(path: &str, wanted: impl Fn(i32) -> bool) -> Vec<Cells> {
    let file = File::open(local(path)).expect("a live file exists");
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).expect("our own Parquet");
    let columns = reader.schema().fields().iter().enumerate().filter(|(_, field)| wanted(field_id(field)));
    let mask = ProjectionMask::roots(reader.parquet_schema(), columns.map(|(index, _)| index));
    let mut rows = Vec::new();
    for batch in reader.with_projection(mask).build().expect("our own Parquet") {
        let batch = batch.expect("our own Parquet");
        let ids: Vec<i32> = batch.schema().fields().iter().map(|field| field_id(field)).collect();
        let row = |index| ids.iter().zip(batch.columns()).map(|(id, column)| (*id, cell(column, index))).collect();
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows
}

fn cell(column: &ArrayRef, index: usize) -> Value {
    match column.data_type() {
        _ if column.is_null(index) => Value::Null,
        DataType::Boolean => column.as_boolean().value(index).into(),
        DataType::Int32 => column.as_primitive::<Int32Type>().value(index).into(),
        DataType::Int64 => column.as_primitive::<Int64Type>().value(index).into(),
        DataType::Float64 => column.as_primitive::<Float64Type>().value(index).into(),
        _ => column.as_string::<i32>().value(index).into(),
    }
}

fn field_id(field: &Field) -> i32 {
    field.metadata()[PARQUET_FIELD_ID_META_KEY].parse().expect("a field id")
}

/// `None` if every value is NULL. Strings are cut to `chars`, the upper bound rounded up.
fn bounds(column: &ArrayRef, chars: usize) -> Option<(Datum, Datum)> {
    fn range<T: Copy + PartialOrd>(values: impl IntoIterator<Item = Option<T>>) -> Option<(T, T)> {
        let pairs = values.into_iter().flatten().map(|value| (value, value));
        pairs.reduce(|(low, high), (it, _)| (if it < low { it } else { low }, if it > high { it } else { high }))
    }
    fn both<T>(range: Option<(T, T)>, datum: fn(T) -> Datum) -> Option<(Datum, Datum)> {
        range.map(|(low, high)| (datum(low), datum(high)))
    }
    match column.data_type() {
        DataType::Boolean => both(range(column.as_boolean()), Datum::bool),
        DataType::Int32 => both(range(column.as_primitive::<Int32Type>()), Datum::int),
        DataType::Int64 => both(range(column.as_primitive::<Int64Type>()), Datum::long),
        DataType::Float64 => both(range(column.as_primitive::<Float64Type>()), Datum::double),
        _ => {
            let (low, high) = range(column.as_string::<i32>())?;
            let [low, mut upper] = [low, high].map(|text| text.chars().take(chars).collect::<String>());
            if upper != high {
                let last = upper.pop()?;
                upper.push((last..=char::MAX).nth(1)?);
            }
            Some((Datum::string(low), Datum::string(upper)))
        }
    }
}
