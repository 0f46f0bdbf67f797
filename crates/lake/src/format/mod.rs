//! Iceberg's metadata formats, as plain values. Nothing here reads a file.

mod avro;
pub(crate) mod literal;
pub(crate) mod manifest;
pub(crate) mod metadata;
pub(crate) mod schema;
