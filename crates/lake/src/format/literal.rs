//! Single values in metadata: partition values, bounds and defaults.

use jiff::{Timestamp, civil, tz::Offset};
use serde_json::Value as Json;

use super::schema::Type;
use crate::{Kind, Value, value::NANOS_A_DAY};

/// A value in its widest type, so that promoting its column does not change it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Literal {
    Null,
    /// Also a boolean, a date, a time or an unscaled decimal.
    Integer(i128),
    /// The bits of a double.
    Real(u64),
    Bytes(Box<[u8]>),
}

impl Literal {
    pub(super) fn real(little_endian: &[u8]) -> Option<Self> {
        let real = match little_endian.try_into() {
            Ok(float) => f32::from_le_bytes(float).into(),
            Err(_) => f64::from_le_bytes(little_endian.try_into().ok()?),
        };
        Some(Self::Real(if real.is_nan() { f64::NAN } else { real }.to_bits()))
    }

    pub(super) fn decimal(big_endian: &[u8]) -> Option<Self> {
        let sign = i128::from(*big_endian.first()? as i8 >> 7);
        Some(Self::Integer(big_endian.iter().fold(sign, |number, byte| number << 8 | i128::from(*byte))))
    }

    pub fn value(&self, ty: &Type) -> Option<Value> {
        Some(match (self, ty.kind()?) {
            (Self::Null, _) => Value::Null,
            (Self::Integer(number), Kind::Bool) => Value::Bool(*number != 0),
            (Self::Integer(number), Kind::Int) => Value::Int(*number as i64),
            (Self::Integer(number), Kind::Date) => Value::Date(*number as i32),
            (Self::Integer(number), Kind::Time) => Value::Time(*number as i64),
            (Self::Integer(unscaled), Kind::Decimal { scale }) => Value::Decimal { unscaled: *unscaled, scale },
            (Self::Integer(ticks), Kind::Timestamp { zoned }) => Value::Timestamp { nanos: ticks * ty.tick(), zoned },
            (Self::Real(bits), Kind::Float) => Value::Float(f64::from_bits(*bits) as f32),
            (Self::Real(bits), Kind::Double) => Value::Double(f64::from_bits(*bits)),
            (Self::Bytes(bytes), Kind::Text) => Value::Text(str::from_utf8(bytes).ok()?.into()),
            (Self::Bytes(bytes), Kind::Bytes) => Value::Bytes(bytes.to_vec()),
            (Self::Bytes(bytes), Kind::Decimal { .. }) => Self::decimal(bytes)?.value(ty)?,
            (Self::Bytes(bytes), Kind::Uuid) => {
                Value::Uuid(uuid::Uuid::from_slice(bytes).or_else(|_| uuid::Uuid::try_parse_ascii(bytes)).ok()?)
            }
            _ => return None,
        })
    }
}

/// An `int` or a `long`.
pub(crate) fn integer(little_endian: &[u8]) -> Option<i64> {
    let narrow = little_endian.try_into().map(|int| i32::from_le_bytes(int).into());
    narrow.or_else(|_| little_endian.try_into().map(i64::from_le_bytes)).ok()
}

/// A lower or upper bound, if it can be trusted. It has the width that its column had when it was written.
pub(crate) fn bound(bytes: &[u8], ty: &Type) -> Option<Value> {
    let literal = match ty.kind()? {
        Kind::Timestamp { zoned } if bytes.len() == 4 => {
            return Some(Value::Timestamp { nanos: i128::from(integer(bytes)?) * NANOS_A_DAY, zoned });
        }
        Kind::Bool => Literal::Integer((*bytes.first()?).into()),
        Kind::Int | Kind::Date | Kind::Time | Kind::Timestamp { .. } => Literal::Integer(integer(bytes)?.into()),
        Kind::Float | Kind::Double => Literal::real(bytes)?,
        Kind::Text | Kind::Decimal { .. } => Literal::Bytes(bytes.into()),
        // Writers disagree on the order of UUIDs, and the bounds of a geometry are points.
        _ => return None,
    };
    literal.value(ty).filter(|value| !value.is_nan())
}

/// A default, in the specification's JSON form.
pub(crate) fn default(json: &Json, ty: &Type) -> Option<Value> {
    let all = |json: &Json, ty| json.as_array()?.iter().map(|item| default(item, ty)).collect::<Option<Vec<_>>>();
    match ty {
        _ if json.is_null() => Some(Value::Null),
        Type::Primitive(_) => primitive(json, ty.kind()?),
        Type::List { element } => all(json, element).map(Value::List),
        Type::Map { key, value } => {
            Some(Value::Map(all(&json["keys"], key)?.into_iter().zip(all(&json["values"], value)?).collect()))
        }
        Type::Struct { fields } => {
            let readable = fields.iter().filter(|field| field.ty.kind().is_some());
            let values = readable
                .map(|field| default(json.get(field.id.to_string()).unwrap_or(&field.initial_default), &field.ty));
            values.collect::<Option<_>>().map(Value::Struct)
        }
    }
}

fn primitive(json: &Json, kind: Kind) -> Option<Value> {
    let nanos = |time: civil::DateTime| time.duration_since(Offset::UTC.to_datetime(Timestamp::UNIX_EPOCH)).as_nanos();
    let text = json.as_str();
    Some(match kind {
        Kind::Bool => Value::Bool(json.as_bool()?),
        Kind::Int => Value::Int(json.as_i64()?),
        Kind::Float => Value::Float(json.as_f64().or_else(|| text?.parse().ok())? as f32),
        Kind::Double => Value::Double(json.as_f64().or_else(|| text?.parse().ok())?),
        Kind::Decimal { scale } => {
            // Python writes a small decimal with an exponent, and even zero as `0E-10`.
            let (number, exponent) = text?.split_once(['E', 'e']).unwrap_or((text?, "0"));
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let zeros = i64::from(scale) + i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
            let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
            Value::Decimal { unscaled: digits.checked_mul(10i128.checked_pow(zeros.try_into().ok()?)?)?, scale }
        }
        Kind::Date => Value::Date((nanos(text?.parse().ok()?) / NANOS_A_DAY) as i32),
        Kind::Time => {
            Value::Time(text?.parse::<civil::Time>().ok()?.duration_since(civil::Time::midnight()).as_micros() as i64)
        }
        Kind::Timestamp { zoned: false } => Value::Timestamp { nanos: nanos(text?.parse().ok()?), zoned: false },
        Kind::Timestamp { zoned } => {
            Value::Timestamp { nanos: text?.parse::<Timestamp>().ok()?.as_nanosecond(), zoned }
        }
        Kind::Text => Value::Text(text?.into()),
        Kind::Uuid => Value::Uuid(text?.parse().ok()?),
        Kind::Bytes => Value::Bytes(hex::decode(text?).ok()?),
        Kind::List(_) | Kind::Map(..) | Kind::Struct(_) => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ty(name: &str) -> Type {
        Type::Primitive(name.into())
    }

    #[test]
    fn bounds_from_before_a_promotion_keep_their_value() {
        assert_eq!(bound(&(-7i32).to_le_bytes(), &ty("long")), Some(Value::Int(-7)));
        assert_eq!(bound(&1.5f32.to_le_bytes(), &ty("double")), Some(Value::Double(1.5)));
        assert_eq!(bound(&[0xff, 0x38], &ty("decimal(20, 2)")), Some(Value::Decimal { unscaled: -200, scale: 2 }));
        let day = bound(&19805i32.to_le_bytes(), &ty("timestamp")).unwrap();
        assert_eq!(day.to_text().unwrap(), "2024-03-23T00:00:00");
    }

    #[test]
    fn a_nan_or_half_a_character_is_no_bound() {
        assert_eq!(bound(&f64::NAN.to_le_bytes(), &ty("double")), None);
        assert_eq!(bound(&"東".as_bytes()[..2], &ty("string")), None);
    }

    #[test]
    fn defaults_of_every_primitive_read_back_as_written() {
        for (name, text) in [
            ("decimal(9,2)", "-0.20"),
            ("date", "1917-11-16"),
            ("time", "22:31:08.123456"),
            ("timestamp", "2017-11-16T22:31:08.123456"),
            ("timestamptz_ns", "2017-11-16T22:31:08.123456789+00:00"),
            ("uuid", "f79c3e09-677c-4bbd-a479-3f349cb785e7"),
            ("fixed[2]", "00ff"),
        ] {
            assert_eq!(default(&json!(text), &ty(name)).unwrap().to_text().unwrap(), text);
        }
    }
}
