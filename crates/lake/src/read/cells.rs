//! A column of a batch, as values of its type in the current schema.

use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, Int64Array, StringViewArray,
    cast::AsArray,
    types::{Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type, Time64MicrosecondType},
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, TimeUnit};

use super::shape::Shape;
use crate::{Kind, Value, value::NANOS_A_DAY};

/// Text and integers, the usual keys and the bulk of the bytes, can be looked at without making a [`Value`].
pub(super) enum Cells {
    Text(StringViewArray),
    Int(Int64Array),
    Other(Box<dyn Fn(usize) -> Value>),
}

impl Cells {
    /// `None` if the array cannot stand for the shape's type.
    pub fn new(shape: &Shape, array: &ArrayRef) -> Option<Self> {
        Some(match shape {
            Shape::Constant(value) => {
                let value = value.clone();
                Self::Other(Box::new(move |_| value.clone()))
            }
            Shape::Primitive(kind) => Self::primitive(kind, array)?,
            Shape::Child(name, shape) => Self::new(shape, array.as_struct_opt()?.column_by_name(name)?)?,
            Shape::Within(shape) if array.null_count() == 0 => Self::new(shape, array)?,
            Shape::Within(shape) => {
                let inner = Self::new(shape, array)?;
                Self::unless_null(array, move |row| inner.value(row))
            }
            Shape::Struct(shapes) => {
                let fields = shapes.iter().map(|shape| Self::new(shape, array)).collect::<Option<Vec<_>>>()?;
                Self::unless_null(array, move |row| {
                    Value::Struct(fields.iter().map(|field| field.value(row)).collect())
                })
            }
            Shape::List(shape) => {
                let list = array.as_list_opt::<i32>()?;
                let (offsets, items) = (list.offsets().clone(), Self::new(shape, list.values())?);
                let item = move |item| items.value(item as usize);
                Self::unless_null(array, move |row| Value::List((offsets[row]..offsets[row + 1]).map(&item).collect()))
            }
            Shape::Map(key, value) => {
                let map = array.as_map_opt()?;
                let (offsets, keys, values) =
                    (map.offsets().clone(), Self::new(key, map.keys())?, Self::new(value, map.values())?);
                let entry = move |entry| (keys.value(entry as usize), values.value(entry as usize));
                Self::unless_null(array, move |row| Value::Map((offsets[row]..offsets[row + 1]).map(&entry).collect()))
            }
        })
    }

    pub fn value(&self, row: usize) -> Value {
        match self {
            Self::Text(texts) if texts.is_valid(row) => Value::Text(texts.value(row).into()),
            Self::Int(numbers) if numbers.is_valid(row) => Value::Int(numbers.value(row)),
            Self::Text(_) | Self::Int(_) => Value::Null,
            Self::Other(value) => value(row),
        }
    }

    fn primitive(kind: &Kind, array: &ArrayRef) -> Option<Self> {
        use DataType as Stored;
        Some(match (kind.clone(), array.data_type()) {
            (_, Stored::Null) => Self::Other(Box::new(|_| Value::Null)),
            (Kind::Text, Stored::BinaryView) => {
                let bytes = array.as_binary_view();
                let mended = |_| bytes.iter().map(|text| text.map(String::from_utf8_lossy)).collect();
                Self::Text(bytes.clone().to_string_view().unwrap_or_else(mended))
            }
            (Kind::Int, stored) if stored.is_integer() => {
                Self::Int(cast(array, &Stored::Int64)?.as_primitive().clone())
            }
            (Kind::Bool, Stored::Boolean) => {
                let flags = array.as_boolean().clone();
                Self::unless_null(array, move |row| Value::Bool(flags.value(row)))
            }
            (Kind::Float, stored) if stored.is_floating() => Self::of::<Float32Type>(array, Value::Float)?,
            (Kind::Double, stored) if stored.is_floating() => Self::of::<Float64Type>(array, Value::Double)?,
            (Kind::Decimal { scale }, Stored::Decimal128(..) | Stored::Decimal256(..)) => {
                let decimals =
                    cast(array, &Stored::Decimal128(38, scale as i8))?.as_primitive::<Decimal128Type>().clone();
                Self::unless_null(array, move |row| Value::Decimal { unscaled: decimals.value(row), scale })
            }
            (Kind::Date, Stored::Date32) => Self::of::<Date32Type>(array, Value::Date)?,
            (Kind::Time, Stored::Time32(_) | Stored::Time64(_)) => {
                Self::of::<Time64MicrosecondType>(array, Value::Time)?
            }
            (Kind::Timestamp { zoned }, stored) => {
                let tick = match stored {
                    Stored::Date32 => NANOS_A_DAY,
                    Stored::Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
                    Stored::Timestamp(TimeUnit::Microsecond, _) => 1000,
                    Stored::Timestamp(TimeUnit::Nanosecond, _) => 1,
                    _ => return None,
                };
                Self::of::<Int64Type>(array, move |ticks| Value::Timestamp { nanos: i128::from(ticks) * tick, zoned })?
            }
            (Kind::Uuid, Stored::FixedSizeBinary(16)) => {
                let ids = array.as_fixed_size_binary().clone();
                Self::unless_null(array, move |row| {
                    uuid::Uuid::from_slice(ids.value(row)).map_or(Value::Null, Value::Uuid)
                })
            }
            (Kind::Bytes, Stored::FixedSizeBinary(_)) => {
                let bytes = array.as_fixed_size_binary().clone();
                Self::unless_null(array, move |row| Value::Bytes(bytes.value(row).into()))
            }
            (Kind::Bytes, Stored::BinaryView) => {
                let bytes = array.as_binary_view().clone();
                Self::unless_null(array, move |row| Value::Bytes(bytes.value(row).into()))
            }
            _ => return None,
        })
    }

    fn of<T: ArrowPrimitiveType>(array: &ArrayRef, value: impl Fn(T::Native) -> Value + 'static) -> Option<Self> {
        let numbers = cast(array, &T::DATA_TYPE)?.as_primitive::<T>().clone();
        Some(Self::unless_null(array, move |row| value(numbers.value(row))))
    }

    fn unless_null(array: &ArrayRef, value: impl Fn(usize) -> Value + 'static) -> Self {
        match array.nulls().cloned() {
            Some(nulls) => Self::Other(Box::new(move |row| if nulls.is_null(row) { Value::Null } else { value(row) })),
            None => Self::Other(Box::new(value)),
        }
    }
}

/// Fails where a value does not fit, rather than making it NULL. Arrow's error would show the value.
fn cast(array: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).ok()
}
