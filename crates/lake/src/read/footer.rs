//! A Parquet file's metadata, with the Arrow types that it is decoded to.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use parquet::{
    arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
    basic::{ConvertedType, Type as PhysicalType},
    errors::ParquetError,
    file::metadata::{FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataBuilder, ParquetMetaDataReader},
    schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr},
};

use super::source::Source;
use crate::{
    error::{Error, Read},
    format::manifest::File,
};

pub(crate) struct Footer {
    pub(super) parquet: ArrowReaderMetadata,
    /// The end of the file. Of a small one, as most commits write, it is all.
    pub(super) tail: Bytes,
}

impl Footer {
    /// Also says how much memory it takes.
    pub(super) fn read(source: &Source, file: &File) -> Read<(Arc<Self>, usize)> {
        let tail = source.read_tail()?;
        if tail.ends_with(b"PARE") {
            return Err(Error::encrypted(&file.path));
        }
        let parquet = Self::decode(source).map_err(|error| source.explain(error))?;
        let rows: i64 = parquet.metadata().row_groups().iter().map(|group| group.num_rows()).sum();
        if rows as u64 != file.rows {
            return Err(Error::damaged(&file.path, format!("it has {rows} rows, and its manifest says {}", file.rows)));
        }
        let tail = if tail.len() as u64 == file.size { tail } else { Bytes::new() };
        let bytes = 2 * parquet.metadata().memory_size() + tail.len();
        Ok((Arc::new(Self { parquet, tail }), bytes))
    }

    fn decode(source: &Source) -> Result<ArrowReaderMetadata, ParquetError> {
        let reader = ParquetMetaDataReader::new().with_offset_index_policy(PageIndexPolicy::Optional);
        let metadata = Arc::new(with_text_as_bytes(reader.parse_and_finish(source)?)?);
        // The Arrow schema that pyarrow embeds says how the writer held the data, which is no concern of ours.
        let plain =
            ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
        let mut leaves = plain.parquet_schema().columns().iter();
        let fields: Vec<_> = plain.schema().fields().iter().map(|field| retype(field, &mut leaves)).collect();
        ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_schema(Schema::new(fields).into()))
    }
}

/// Spark writes any bytes into a string, and the decoder would refuse the whole file for one that is not UTF-8.
fn with_text_as_bytes(metadata: ParquetMetaData) -> Result<ParquetMetaData, ParquetError> {
    fn unannotated(ty: &TypePtr) -> Result<TypePtr, ParquetError> {
        let info = ty.get_basic_info();
        Ok(Arc::new(match &**ty {
            Type::GroupType { fields, .. } => Type::GroupType {
                basic_info: info.clone(),
                fields: fields.iter().map(unannotated).collect::<Result<_, _>>()?,
            },
            _ if matches!(info.converted_type(), ConvertedType::UTF8 | ConvertedType::JSON) => {
                let bytes = Type::primitive_type_builder(info.name(), PhysicalType::BYTE_ARRAY);
                bytes.with_repetition(info.repetition()).with_id(info.has_id().then(|| info.id())).build()?
            }
            _ => return Ok(ty.clone()),
        }))
    }
    let file = metadata.file_metadata();
    let schema = Arc::new(SchemaDescriptor::new(unannotated(&file.schema_descr().root_schema_ptr())?));
    let file = FileMetaData::new(file.version(), file.num_rows(), None, None, schema, None);
    let mut old = metadata.into_builder();
    let new = ParquetMetaDataBuilder::new(file).set_row_groups(old.take_row_groups());
    Ok(new.set_offset_index(old.take_offset_index()).build())
}

/// Views point into the pages, so text is not copied and a dictionary's is not repeated.
fn retype(field: &FieldRef, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> FieldRef {
    let ty = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| retype(field, leaves)).collect()),
        DataType::List(element) => DataType::List(retype(element, leaves)),
        DataType::Map(entries, sorted) => DataType::Map(retype(entries, leaves), *sorted),
        leaf => match (leaf, leaves.next().map(|column| column.physical_type())) {
            (DataType::Binary, _) => DataType::BinaryView,
            // Nanoseconds overflow outside the years 1677 to 2262.
            (_, Some(PhysicalType::INT96)) => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ => leaf.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(ty))
}
