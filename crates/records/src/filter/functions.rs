//! The functions that a filter may call, under their names in Spark and Trino.

use std::{borrow::Cow, cmp::Ordering};

use icesync_lake::Value;

use super::expr::decide;
use crate::order::{NANOS_PER_DAY, compare, instant};

pub const NAMES: &str = "lower, upper, trim, length, coalesce, starts_with, ends_with, date, cardinality, \
                         array_contains and element_at";

#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    Lower,
    Upper,
    Trim,
    Length,
    Coalesce,
    StartsWith,
    EndsWith,
    Date,
    Cardinality,
    ArrayContains,
    ElementAt,
}

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "lower" => Self::Lower,
            "upper" => Self::Upper,
            "length" | "char_length" | "character_length" => Self::Length,
            "coalesce" | "ifnull" | "nvl" => Self::Coalesce,
            "starts_with" | "startswith" => Self::StartsWith,
            "ends_with" | "endswith" => Self::EndsWith,
            "date" | "to_date" => Self::Date,
            "cardinality" | "array_size" | "size" => Self::Cardinality,
            "array_contains" | "contains" => Self::ArrayContains,
            "element_at" => Self::ElementAt,
            _ => return None,
        })
    }

    pub fn usage(self) -> &'static str {
        match self {
            Self::Lower | Self::Upper | Self::Trim | Self::Length => "one string",
            Self::Coalesce => "values of one type",
            Self::StartsWith | Self::EndsWith => "two strings",
            Self::Date => "one date or timestamp",
            Self::Cardinality => "one list or map",
            Self::ArrayContains => "a list and a value",
            Self::ElementAt => "a map and a key",
        }
    }

    pub fn apply<'a>(self, mut arguments: impl Iterator<Item = Cow<'a, Value>>) -> Cow<'a, Value> {
        if self == Self::Coalesce {
            return arguments.find(|value| !matches!(**value, Value::Null)).unwrap_or(Cow::Owned(Value::Null));
        }
        let (first, second) = (arguments.next(), arguments.next());
        let count = |count: usize| Value::Int(count as i64);
        let equal = |a, b| compare(a, b).map(Ordering::is_eq);
        Cow::Owned(match (self, first.as_deref(), second.as_deref()) {
            (_, _, Some(Value::Null)) => Value::Null,
            (Self::Lower, Some(Value::Text(text)), _) => Value::Text(text.to_lowercase()),
            (Self::Upper, Some(Value::Text(text)), _) => Value::Text(text.to_uppercase()),
            (Self::Trim, Some(Value::Text(text)), _) => Value::Text(text.trim().to_owned()),
            (Self::Length, Some(Value::Text(text)), _) => count(text.chars().count()),
            (Self::StartsWith, Some(Value::Text(text)), Some(Value::Text(part))) => Value::Bool(text.starts_with(part)),
            (Self::EndsWith, Some(Value::Text(text)), Some(Value::Text(part))) => Value::Bool(text.ends_with(part)),
            (Self::Date, Some(value), _) => {
                let days = instant(value).and_then(|nanos| i32::try_from(nanos.div_euclid(NANOS_PER_DAY)).ok());
                days.map_or(Value::Null, Value::Date)
            }
            (Self::Cardinality, Some(Value::List(items)), _) => count(items.len()),
            (Self::Cardinality, Some(Value::Map(entries)), _) => count(entries.len()),
            (Self::ArrayContains, Some(Value::List(items)), Some(wanted)) => {
                decide(items.iter().map(|item| equal(item, wanted)), true).map_or(Value::Null, Value::Bool)
            }
            (Self::ElementAt, Some(Value::Map(entries)), Some(wanted)) => {
                let entry = entries.iter().find(|(key, _)| equal(key, wanted) == Some(true));
                entry.map_or(Value::Null, |(_, value)| value.clone())
            }
            _ => Value::Null,
        })
    }
}
