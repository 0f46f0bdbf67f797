//! How values compare, for `filter` and `latest_by`.

use std::cmp::Ordering;

use icesync_lake::Value;

pub const NANOS_PER_DAY: i128 = 86_400 * 1_000_000_000;

/// `None` if either is NULL or NaN, or their types do not compare.
pub fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
        (Value::Int(a), Value::Int(b)) => Some(a.cmp(b)),
        (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
        (Value::Time(a), Value::Time(b)) => Some(a.cmp(b)),
        (Value::Uuid(a), Value::Uuid(b)) => Some(a.cmp(b)),
        (Value::Bytes(a), Value::Bytes(b)) => Some(a.cmp(b)),
        (Value::Date(_) | Value::Timestamp { .. }, _) => Some(instant(a)?.cmp(&instant(b)?)),
        _ => match (exact(a), exact(b)) {
            (Some(a), Some(b)) => Some(compare_exact(a, b)),
            // Past 2^53 an integer rounds as a float, so a tie is settled between integers.
            (Some((a, 0)), None) => float(b).and_then(|b| Some((a as f64).partial_cmp(&b)?.then(a.cmp(&(b as i128))))),
            (None, Some((_, 0))) => compare(b, a).map(Ordering::reverse),
            _ => float(a)?.partial_cmp(&float(b)?),
        },
    }
}

/// NULL or NaN.
pub fn is_unordered(value: &Value) -> bool {
    match value {
        Value::Float(number) => number.is_nan(),
        Value::Double(number) => number.is_nan(),
        other => matches!(other, Value::Null),
    }
}

/// Nanoseconds since 1970. A date is its midnight, and a timestamp without a zone is taken as UTC.
pub fn instant(value: &Value) -> Option<i128> {
    match value {
        Value::Date(days) => Some(i128::from(*days) * NANOS_PER_DAY),
        Value::Timestamp { nanos, .. } => Some(*nanos),
        _ => None,
    }
}

/// The double that is written with the same digits: a `float` of 0.1 gives 0.1, not 0.10000000149011612.
pub fn written_double(value: &Value) -> Option<f64> {
    match value {
        Value::Float(number) => number.to_string().parse().ok(),
        other => float(other),
    }
}

fn exact(value: &Value) -> Option<(i128, u32)> {
    match value {
        Value::Int(number) => Some((i128::from(*number), 0)),
        Value::Decimal { unscaled, scale } => Some((*unscaled, *scale)),
        _ => None,
    }
}

fn float(value: &Value) -> Option<f64> {
    match value {
        Value::Float(number) => Some(f64::from(*number)),
        Value::Double(number) => Some(*number),
        // Through text, since a division would round twice.
        Value::Decimal { unscaled, scale } => format!("{unscaled}e-{scale}").parse().ok(),
        _ => None,
    }
}

fn compare_exact(a: (i128, u32), b: (i128, u32)) -> Ordering {
    if a.1 > b.1 {
        return compare_exact(b, a).reverse();
    }
    match 10_i128.checked_pow(b.1 - a.1).and_then(|factor| a.0.checked_mul(factor)) {
        Some(scaled) => scaled.cmp(&b.0),
        // What overflows is further from zero than any `b`.
        None => a.0.cmp(&0).then(0.cmp(&b.0)),
    }
}
