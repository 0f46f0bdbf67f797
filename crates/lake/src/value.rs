//! One cell of a row.

use std::borrow::Cow;

use jiff::{SignedDuration, civil};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    Decimal {
        unscaled: i128,
        scale: u32,
    },
    /// Days since 1970-01-01.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Nanoseconds since 1970-01-01T00:00:00, in UTC if `zoned`.
    Timestamp {
        nanos: i128,
        zoned: bool,
    },
    Text(String),
    Uuid(uuid::Uuid),
    Bytes(Vec<u8>),
    List(Vec<Value>),
    Map(Vec<(Value, Value)>),
    /// In the order of the fields of its [`Kind::Struct`](crate::Kind::Struct).
    Struct(Vec<Value>),
}

pub(crate) const NANOS_A_DAY: i128 = 86_400_000_000_000;

impl Value {
    /// The canonical text of a primitive, which ids and documents are made of. `None` for NULL and nested values.
    pub fn to_text(&self) -> Option<Cow<'_, str>> {
        Some(Cow::Owned(match self {
            Self::Null | Self::List(_) | Self::Map(_) | Self::Struct(_) => return None,
            Self::Text(text) => return Some(Cow::Borrowed(text)),
            Self::Bool(value) => value.to_string(),
            Self::Int(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Double(value) => format!("{value:?}"),
            Self::Decimal { unscaled, scale } => decimal(*unscaled, *scale as usize),
            Self::Date(days) => date(i128::from(*days)),
            Self::Time(micros) => time(i128::from(*micros) * 1000),
            Self::Timestamp { nanos, zoned } => {
                let (day, time) = (date(nanos.div_euclid(NANOS_A_DAY)), time(nanos.rem_euclid(NANOS_A_DAY)));
                format!("{day}T{time}{}", if *zoned { "+00:00" } else { "" })
            }
            Self::Uuid(uuid) => uuid.to_string(),
            Self::Bytes(bytes) => hex::encode(bytes),
        }))
    }

    /// About how much memory it takes.
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                Self::List(items) | Self::Struct(items) => items.iter().map(Self::weight).sum(),
                Self::Map(entries) => entries.iter().map(|(key, value)| key.weight() + value.weight()).sum(),
                _ => 0,
            }
    }

    pub(crate) fn is_nan(&self) -> bool {
        matches!(self, Self::Float(value) if value.is_nan()) || matches!(self, Self::Double(value) if value.is_nan())
    }
}

fn decimal(unscaled: i128, scale: usize) -> String {
    let digits = format!("{:0width$}", unscaled.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!("{}{whole}{}{fraction}", if unscaled < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

fn date(days: i128) -> String {
    // The calendar repeats every 400 years, which reaches the years that `civil::Date` cannot hold.
    const DAYS_A_CYCLE: i128 = 146_097;
    let day = civil::date(1970, 1, 1) + SignedDuration::from_hours(days.rem_euclid(DAYS_A_CYCLE) as i64 * 24);
    let year = i128::from(day.year()) + 400 * days.div_euclid(DAYS_A_CYCLE);
    format!("{year:04}-{:02}-{:02}", day.month(), day.day())
}

fn time(nanos: i128) -> String {
    let seconds = nanos / 1_000_000_000;
    let clock = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    match nanos % 1_000_000_000 {
        0 => clock,
        fraction if fraction % 1000 == 0 => format!("{clock}.{:06}", fraction / 1000),
        fraction => format!("{clock}.{fraction:09}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn primitives_print_as_python_prints_them() {
        for (value, text) in [
            (Value::Decimal { unscaled: -5, scale: 2 }, "-0.05"),
            (Value::Decimal { unscaled: 1200, scale: 0 }, "1200"),
            (Value::Double(2.0), "2.0"),
            (Value::Float(0.1), "0.1"),
            (Value::Date(19805), "2024-03-23"),
            (Value::Date(-719_162), "0001-01-01"),
            (Value::Date(2_932_897), "10000-01-01"),
            (Value::Time(12_397_684_283), "03:26:37.684283"),
            (Value::Timestamp { nanos: -1000, zoned: false }, "1969-12-31T23:59:59.999999"),
            (Value::Timestamp { nanos: 0, zoned: true }, "1970-01-01T00:00:00+00:00"),
            (Value::Timestamp { nanos: 1, zoned: false }, "1970-01-01T00:00:00.000000001"),
            (Value::Bytes(vec![0, 0xab]), "00ab"),
        ] {
            assert_eq!(value.to_text().unwrap(), text);
        }
    }
}
