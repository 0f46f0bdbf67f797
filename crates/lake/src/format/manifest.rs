//! Manifest lists and manifests.

use std::{ops::Range, sync::Arc};

use super::{
    avro::{Container, Cursor, Parsed, Type},
    literal::Literal,
};
use crate::hashing::fingerprint;

/// The reserved ids of a position delete file's columns.
pub(crate) const DELETED_PATH: i32 = 2147483546;
pub(crate) const DELETED_POSITION: i32 = 2147483545;

/// A manifest, with what its entries inherit from the list.
#[derive(Default)]
pub(crate) struct Listed {
    pub path: String,
    pub length: Option<u64>,
    pub spec_id: Option<i32>,
    pub sequence: i64,
    pub snapshot_id: Option<i64>,
    pub encrypted: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Content {
    #[default]
    Data,
    Positions,
    /// Its place in a Puffin file.
    Vector(Range<u64>),
    Equality(Vec<i32>),
}

/// A live data or delete file.
#[derive(Default)]
pub(crate) struct File {
    /// Equal for two entries if they have the same rows, and the same deletes apply to them.
    pub id: u128,
    pub path: Arc<str>,
    pub path_id: u128,
    pub content: Content,
    /// Set unless it is what this kind of content is expected in.
    pub foreign_format: Option<String>,
    pub encrypted: bool,
    pub size: u64,
    pub rows: u64,
    /// The data sequence number, which orders deletes and data.
    pub sequence: i64,
    pub snapshot_id: Option<i64>,
    pub spec_id: i32,
    pub partition: Vec<Literal>,
    pub partition_id: u128,
    /// The `path_id` of the only data file that these deletes concern.
    pub target: Option<u128>,
    pub metrics: Vec<Metrics>,
}

#[derive(Default)]
pub(crate) struct Metrics {
    pub field_id: i32,
    pub nulls: Option<i64>,
    pub nans: Option<i64>,
    pub lower: Option<Box<[u8]>>,
    pub upper: Option<Box<[u8]>>,
}

impl File {
    pub fn metrics(&self, field_id: i32) -> Option<&Metrics> {
        self.metrics.iter().find(|metrics| metrics.field_id == field_id)
    }

    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.path.len() + 64 * self.partition.len() + 128 * self.metrics.len()
    }

    fn metrics_mut(&mut self, field_id: i32) -> &mut Metrics {
        let at = self.metrics.iter().position(|metrics| metrics.field_id == field_id).unwrap_or_else(|| {
            self.metrics.reserve_exact(1);
            self.metrics.push(Metrics { field_id, ..Metrics::default() });
            self.metrics.len() - 1
        });
        &mut self.metrics[at]
    }
}

pub(crate) fn parse_list(bytes: &[u8]) -> Parsed<Vec<Listed>> {
    let mut list = Vec::new();
    Container::open(bytes)?.each(|cursor, ty| {
        let mut listed = Listed::default();
        cursor.fields(ty, |cursor, name, ty| {
            match name {
                "manifest_path" => listed.path = cursor.text(ty)?.unwrap_or_default().into(),
                "manifest_length" => listed.length = cursor.number(ty)?.map(|length| length as u64),
                "partition_spec_id" => listed.spec_id = cursor.number(ty)?.map(|id| id as i32),
                "sequence_number" => listed.sequence = cursor.number(ty)?.unwrap_or(0),
                "added_snapshot_id" => listed.snapshot_id = cursor.number(ty)?,
                "key_metadata" => listed.encrypted = cursor.bytes(ty)?.is_some_and(|key| !key.is_empty()),
                _ => cursor.skip(ty)?,
            }
            Ok(())
        })?;
        list.push(listed);
        Ok(())
    })?;
    Ok(list)
}

/// The live files of a manifest, with the metrics of the `measured` fields alone. `table` goes into their ids.
pub(crate) fn parse(bytes: &[u8], listed: &Listed, table: u128, measured: &[i32]) -> Parsed<Vec<File>> {
    const DELETED: i64 = 2;
    // Cut off between two blocks, it would still parse.
    if listed.length.is_some_and(|length| (bytes.len() as u64) < length) {
        return Err("it is shorter than its manifest list says");
    }
    let container = Container::open(bytes)?;
    let in_header = || str::from_utf8(container.header.get(b"partition-spec-id".as_slice())?).ok()?.parse().ok();
    let spec_id = listed.spec_id.or_else(in_header).unwrap_or(0);
    let mut files = Vec::new();
    container.each(|cursor, ty| {
        let mut file = File { spec_id, sequence: listed.sequence, snapshot_id: listed.snapshot_id, ..File::default() };
        let (mut status, mut offset) = (None, None);
        cursor.fields(ty, |cursor, name, ty| {
            match name {
                "status" => status = cursor.number(ty)?,
                "snapshot_id" => file.snapshot_id = cursor.number(ty)?.or(listed.snapshot_id),
                "sequence_number" => file.sequence = cursor.number(ty)?.unwrap_or(listed.sequence),
                "data_file" => offset = parse_file(cursor, ty, &mut file, measured)?,
                _ => cursor.skip(ty)?,
            }
            Ok(())
        })?;
        if status.ok_or("an entry has no status")? != DELETED {
            file.path_id = fingerprint(&*file.path);
            file.partition_id = fingerprint((spec_id, &file.partition));
            file.id = fingerprint((table, file.path_id, offset, file.size, file.sequence, file.partition_id));
            files.push(file);
        }
        Ok(())
    })?;
    files.shrink_to_fit();
    Ok(files)
}

/// Returns the offset of a deletion vector: one Puffin file holds several.
fn parse_file(cursor: &mut Cursor, ty: &Type, file: &mut File, measured: &[i32]) -> Parsed<Option<i64>> {
    let (mut content, mut format, mut offset, mut length, mut equality_ids) = (None, "", None, None, Vec::new());
    cursor.fields(ty, |cursor, name, ty| {
        match name {
            "content" => content = cursor.number(ty)?,
            "file_path" => file.path = cursor.text(ty)?.unwrap_or_default().into(),
            "file_format" => format = cursor.text(ty)?.unwrap_or_default(),
            "record_count" => file.rows = cursor.number(ty)?.unwrap_or(0) as u64,
            "file_size_in_bytes" => file.size = cursor.number(ty)?.unwrap_or(0) as u64,
            "key_metadata" => file.encrypted = cursor.bytes(ty)?.is_some_and(|key| !key.is_empty()),
            "referenced_data_file" => file.target = cursor.text(ty)?.map(fingerprint),
            "content_offset" => offset = cursor.number(ty)?,
            "content_size_in_bytes" => length = cursor.number(ty)?,
            "partition" => {
                cursor.fields(ty, |cursor, _, ty| cursor.literal(ty).map(|value| file.partition.push(value)))?
            }
            "equality_ids" => cursor
                .elements(ty, |cursor, ty| cursor.number(ty).map(|id| equality_ids.extend(id.map(|id| id as i32))))?,
            "null_value_counts" | "nan_value_counts" | "lower_bounds" | "upper_bounds" => {
                cursor.elements(ty, |cursor, ty| parse_metric(cursor, ty, name, file, measured))?
            }
            _ => cursor.skip(ty)?,
        }
        Ok(())
    })?;
    let is_puffin = format.eq_ignore_ascii_case("puffin");
    file.content = match (content.unwrap_or(0), offset.zip(length)) {
        (0, _) => Content::Data,
        (1, Some((offset, length))) if is_puffin && file.target.is_some() && offset >= 0 && length >= 0 => {
            Content::Vector(offset as u64..offset as u64 + length as u64)
        }
        (1, _) if !is_puffin => Content::Positions,
        (2, _) if !equality_ids.is_empty() => Content::Equality(equality_ids),
        _ => return Err("an entry does not say what its file deletes"),
    };
    if !is_puffin && !format.eq_ignore_ascii_case("parquet") {
        file.foreign_format = Some(format.to_uppercase());
    }
    let paths = file.metrics(DELETED_PATH).filter(|paths| paths.lower == paths.upper);
    file.target = file.target.or(paths.and_then(|paths| str::from_utf8(paths.lower.as_ref()?).ok()).map(fingerprint));
    file.metrics.retain(|metrics| metrics.field_id != DELETED_PATH);
    Ok(offset)
}

fn parse_metric(cursor: &mut Cursor, ty: &Type, metric: &str, file: &mut File, measured: &[i32]) -> Parsed<()> {
    let mut wanted = None;
    cursor.fields(ty, |cursor, name, ty| {
        match (name, wanted, metric) {
            ("key", ..) => {
                wanted =
                    cursor.number(ty)?.map(|id| id as i32).filter(|id| *id == DELETED_PATH || measured.contains(id))
            }
            (_, None, _) => cursor.skip(ty)?,
            (_, Some(id), "null_value_counts") => file.metrics_mut(id).nulls = cursor.number(ty)?,
            (_, Some(id), "nan_value_counts") => file.metrics_mut(id).nans = cursor.number(ty)?,
            (_, Some(id), "lower_bounds") => file.metrics_mut(id).lower = cursor.bytes(ty)?.map(Box::from),
            (_, Some(id), _) => file.metrics_mut(id).upper = cursor.bytes(ty)?.map(Box::from),
        }
        Ok(())
    })
}
