//! Values written in a filter. Each takes its type from what it is compared with.

use icesync_api::Result;
use icesync_lake::{Kind, Value};
use jiff::{
    Timestamp, civil,
    fmt::temporal::Pieces,
    tz::{Offset, TimeZone},
};

use super::refused;
use crate::columns::type_name;

/// The most digits that an Iceberg decimal has.
const MAX_SCALE: i64 = 38;

#[derive(Clone)]
pub enum Literal {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    Hex(String),
}

impl Literal {
    /// The type that it has where nothing else decides.
    pub fn own_kind(&self) -> Option<Kind> {
        match self {
            Self::Null => None,
            Self::Bool(_) => Some(Kind::Bool),
            Self::Number(_) => Some(Kind::Decimal { scale: 0 }),
            Self::Text(_) => Some(Kind::Text),
            Self::Hex(_) => Some(Kind::Bytes),
        }
    }

    pub fn to_value(&self, kind: &Kind) -> Result<Value> {
        let value = match (self, kind) {
            (Self::Null, _) => Some(Value::Null),
            (Self::Bool(truth), Kind::Bool) => Some(Value::Bool(*truth)),
            (Self::Text(text), Kind::Text) => Some(Value::Text(text.clone())),
            (Self::Text(text), Kind::Date | Kind::Timestamp { .. }) => instant(text.trim()),
            (Self::Text(text), Kind::Time) => time(text.trim()),
            (Self::Text(text), Kind::Uuid) => text.trim().parse().ok().map(Value::Uuid),
            (Self::Hex(digits), Kind::Bytes) => hex::decode(digits).ok().map(Value::Bytes),
            (Self::Text(text) | Self::Number(text), _) => number(&text.trim().to_ascii_lowercase(), kind),
            _ => None,
        };
        value.ok_or_else(|| {
            refused(format!("has {self} where it needs a value of type {}; write {}", type_name(kind), example(kind)))
        })
    }
}

impl std::fmt::Display for Literal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(truth) => truth.fmt(f),
            Self::Number(digits) => write!(f, "{digits:.60}"),
            Self::Text(text) => write!(f, "'{text:.60}'"),
            Self::Hex(digits) => write!(f, "X'{digits:.60}'"),
        }
    }
}

fn example(kind: &Kind) -> &'static str {
    match kind {
        Kind::Bool => "TRUE or FALSE",
        Kind::Int | Kind::Decimal { .. } | Kind::Float | Kind::Double => "a number of at most 38 digits",
        Kind::Date => "it as '2024-03-23'",
        Kind::Time => "it as '14:30:00'",
        Kind::Timestamp { .. } => "it as '2024-03-23 14:30:00', with an offset such as +01:00 if it is not in UTC",
        Kind::Uuid => "it as '123e4567-e89b-12d3-a456-426614174000'",
        Kind::Bytes => "it as X'00ff'",
        _ => "it in single quotes",
    }
}

fn number(text: &str, kind: &Kind) -> Option<Value> {
    match (kind, text) {
        (Kind::Bool, "1" | "true") => Some(Value::Bool(true)),
        (Kind::Bool, "0" | "false") => Some(Value::Bool(false)),
        (_, "nan" | "+nan" | "-nan") => None,
        (Kind::Int | Kind::Decimal { .. }, _) => text.parse().ok().map(Value::Int).or_else(|| decimal(text)),
        // Rounded as the column's values were, so that `score = 0.1` finds them.
        (Kind::Float, _) => text.parse().ok().map(Value::Float),
        (Kind::Double, _) => text.parse().ok().map(Value::Double),
        _ => None,
    }
}

fn decimal(text: &str) -> Option<Value> {
    let (digits, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let unscaled: i128 = [whole, fraction].concat().parse().ok()?;
    let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().ok()?);
    if scale.abs() > MAX_SCALE {
        return None;
    }
    let unscaled = unscaled.checked_mul(10_i128.pow((-scale).max(0) as u32))?;
    Some(Value::Decimal { unscaled, scale: scale.max(0) as u32 })
}

/// A date or a timestamp, in UTC unless it has an offset.
fn instant(text: &str) -> Option<Value> {
    // Trino and Spark print a space before the zone, which ISO 8601 does not allow.
    let text = text.strip_suffix("UTC").unwrap_or(text).trim_end().replace(" +", "+").replace(" -", "-");
    let pieces = Pieces::parse(&text).ok().filter(|pieces| pieces.time_zone_annotation().is_none())?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
    // Not through `Timestamp`, whose range ends before the 9999-12-31 that tables use for "never".
    let since_epoch = local.duration_since(TimeZone::UTC.to_datetime(Timestamp::UNIX_EPOCH));
    Some(Value::Timestamp { nanos: since_epoch.as_nanos() - i128::from(offset.seconds()) * 1_000_000_000, zoned: true })
}

fn time(text: &str) -> Option<Value> {
    let is_plain = text.bytes().all(|c| c.is_ascii_digit() || c == b':' || c == b'.');
    let time: civil::Time = text.parse().ok().filter(|_| is_plain)?;
    i64::try_from(time.duration_since(civil::Time::midnight()).as_micros()).ok().map(Value::Time)
}
