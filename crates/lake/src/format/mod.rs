//! Iceberg's metadata formats, as plain values. Nothing here reads a file.

pub(crate) mod metadata;
pub(crate) mod schema;
