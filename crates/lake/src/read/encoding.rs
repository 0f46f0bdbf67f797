//! Values as bytes that are equal exactly if the values are. Rows are hashed and spilled in this form, which never
//! outlives the process.

use bytes::Buf;

use crate::Value;

const NULL: u8 = 0;
const BOOL: u8 = 1;
const INT: u8 = 2;
const FLOAT: u8 = 3;
const DOUBLE: u8 = 4;
const DECIMAL: u8 = 5;
const DATE: u8 = 6;
const TIME: u8 = 7;
const TIMESTAMP: u8 = 8;
const TEXT: u8 = 9;
const UUID: u8 = 10;
const BYTES: u8 = 11;
const LIST: u8 = 12;
const MAP: u8 = 13;
const STRUCT: u8 = 14;

pub(crate) fn digest(row: &[u8]) -> u128 {
    xxhash_rust::xxh3::xxh3_128(row)
}

pub(super) fn put_text(text: &str, out: &mut Vec<u8>) {
    put_parts(TEXT, &count(text.len()), text.as_bytes(), out);
}

pub(super) fn put(value: &Value, out: &mut Vec<u8>) {
    let mut scalar = |tag, bytes: &[u8]| put_parts(tag, bytes, &[], out);
    match value {
        Value::Null => scalar(NULL, &[]),
        Value::Bool(flag) => scalar(BOOL, &[u8::from(*flag)]),
        Value::Int(number) => scalar(INT, &number.to_le_bytes()),
        // There are many NaNs, and a rewrite may turn one into another.
        Value::Float(number) => scalar(FLOAT, &if number.is_nan() { f32::NAN } else { *number }.to_le_bytes()),
        Value::Double(number) => scalar(DOUBLE, &if number.is_nan() { f64::NAN } else { *number }.to_le_bytes()),
        Value::Date(days) => scalar(DATE, &days.to_le_bytes()),
        Value::Time(micros) => scalar(TIME, &micros.to_le_bytes()),
        Value::Uuid(uuid) => scalar(UUID, uuid.as_bytes()),
        Value::Decimal { unscaled, scale } => put_parts(DECIMAL, &unscaled.to_le_bytes(), &scale.to_le_bytes(), out),
        Value::Timestamp { nanos, zoned } => put_parts(TIMESTAMP, &nanos.to_le_bytes(), &[u8::from(*zoned)], out),
        Value::Text(text) => put_text(text, out),
        Value::Bytes(bytes) => put_parts(BYTES, &count(bytes.len()), bytes, out),
        Value::List(items) | Value::Struct(items) => {
            scalar(if matches!(value, Value::List(_)) { LIST } else { STRUCT }, &count(items.len()));
            items.iter().for_each(|item| put(item, out));
        }
        Value::Map(entries) => {
            scalar(MAP, &count(entries.len()));
            entries.iter().flat_map(|(key, value)| [key, value]).for_each(|item| put(item, out));
        }
    }
}

fn put_parts(tag: u8, head: &[u8], rest: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    out.extend_from_slice(head);
    out.extend_from_slice(rest);
}

fn count(count: usize) -> [u8; 4] {
    (count as u32).to_le_bytes()
}

/// All the values that were put into `bytes`.
pub(crate) fn decode(mut bytes: &[u8]) -> Vec<Value> {
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| take(&mut bytes))).collect()
}

fn take(bytes: &mut &[u8]) -> Value {
    fn sized<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
        let length = bytes.get_u32_le() as usize;
        bytes.split_off(..length).unwrap_or_default()
    }
    match bytes.get_u8() {
        BOOL => Value::Bool(bytes.get_u8() != 0),
        INT => Value::Int(bytes.get_i64_le()),
        FLOAT => Value::Float(bytes.get_f32_le()),
        DOUBLE => Value::Double(bytes.get_f64_le()),
        DECIMAL => Value::Decimal { unscaled: bytes.get_i128_le(), scale: bytes.get_u32_le() },
        DATE => Value::Date(bytes.get_i32_le()),
        TIME => Value::Time(bytes.get_i64_le()),
        TIMESTAMP => Value::Timestamp { nanos: bytes.get_i128_le(), zoned: bytes.get_u8() != 0 },
        TEXT => Value::Text(String::from_utf8_lossy(sized(bytes)).into_owned()),
        UUID => Value::Uuid(uuid::Uuid::from_u128(bytes.get_u128())),
        BYTES => Value::Bytes(sized(bytes).to_vec()),
        LIST => Value::List((0..bytes.get_u32_le()).map(|_| take(bytes)).collect()),
        MAP => Value::Map((0..bytes.get_u32_le()).map(|_| (take(bytes), take(bytes))).collect()),
        STRUCT => Value::Struct((0..bytes.get_u32_le()).map(|_| take(bytes)).collect()),
        _ => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_value_comes_back() {
        let values = vec![
            Value::Struct(vec![Value::Null, Value::Bool(true), Value::Int(-1), Value::Float(0.5), Value::Double(-2.5)]),
            Value::List(vec![Value::Decimal { unscaled: -7, scale: 3 }, Value::Date(-9), Value::Time(8)]),
            Value::Map(vec![(Value::Text("東".into()), Value::Bytes(vec![0, 1]))]),
            Value::Timestamp { nanos: -3, zoned: true },
            Value::Uuid(uuid::Uuid::from_u128(258)),
        ];
        let mut bytes = Vec::new();
        values.iter().for_each(|value| put(value, &mut bytes));
        assert_eq!(decode(&bytes), values);
    }
}
