//! One cell of a row.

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
