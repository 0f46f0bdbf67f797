//! Some rows of a file: their keys, their values and their bytes.

use std::ops::Range;

use arrow_array::Array;
use icesync_api::{MAX_ID_BYTES, RowId};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::{cells::Cells, encoding};
use crate::Value;

pub(crate) struct Batch {
    /// Where each row is in its file.
    pub positions: Vec<u32>,
    pub(super) columns: Vec<Cells>,
}

/// The key of one row. It is a buffer, to be filled again for the next.
#[derive(Default)]
pub(crate) struct Key {
    /// The text of its [`RowId`].
    pub id: String,
    /// No part is NULL, empty or NaN.
    pub is_valid: bool,
    /// Equal exactly for equal values. The upper half is that of [`hash_id`], and for a valid key so is the lower.
    pub hash: u128,
}

pub(crate) fn hash_id(id: &str) -> u128 {
    xxh3_128(id.as_bytes())
}

impl Batch {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    /// Fills `key` from the first `parts` columns.
    pub fn key(&self, row: usize, parts: usize, key: &mut Key) {
        key.id.clear();
        key.is_valid = true;
        if self.plain_id(row, parts, &mut key.id) {
            key.hash = hash_id(&key.id);
            return;
        }
        let values: Vec<_> = self.columns[..parts].iter().map(|column| column.value(row)).collect();
        let texts = values.iter().map(|value| value.to_text().filter(|text| !text.is_empty() && !value.is_nan()));
        let id = RowId::from_parts(texts.inspect(|text| key.is_valid &= text.is_some()));
        key.id.replace_range(.., id.as_str());
        key.hash = hash_id(&key.id);
        if !key.is_valid {
            // NULL, empty and NaN share an id, but an equality delete of one must leave the others.
            let mut bytes = Vec::new();
            self.encode(row, 0..parts, &mut bytes);
            key.hash ^= u128::from(xxh3_64(&bytes));
        }
    }

    /// The id without allocating, where it has nothing to escape or shorten.
    fn plain_id(&self, row: usize, parts: usize, id: &mut String) -> bool {
        let is_plain =
            |text: &str| !text.is_empty() && !text.bytes().any(|byte| matches!(byte, b'%' | b'|' | b'#' | 0));
        for column in &self.columns[..parts] {
            if !id.is_empty() {
                id.push('|');
            }
            match column {
                Cells::Int(numbers) if numbers.is_valid(row) => {
                    id.push_str(itoa::Buffer::new().format(numbers.value(row)))
                }
                Cells::Text(texts) if texts.is_valid(row) && is_plain(texts.value(row)) => {
                    id.push_str(texts.value(row))
                }
                _ => return false,
            }
        }
        id.len() <= MAX_ID_BYTES
    }

    pub fn value(&self, row: usize, column: usize) -> Value {
        self.columns[column].value(row)
    }

    pub fn values(&self, row: usize) -> Vec<Value> {
        self.columns.iter().map(|column| column.value(row)).collect()
    }

    /// Appends the [`encoding`] of some columns.
    pub fn encode(&self, row: usize, columns: Range<usize>, bytes: &mut Vec<u8>) {
        for column in &self.columns[columns] {
            match column {
                Cells::Text(texts) if texts.is_valid(row) => encoding::put_text(texts.value(row), bytes),
                _ => encoding::put(&column.value(row), bytes),
            }
        }
    }
}
