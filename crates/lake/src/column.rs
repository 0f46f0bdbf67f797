//! Columns of a table's current schema.

/// A top-level column, or a field inside structs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    /// The dotted path, as the current schema spells it. Inside [`Kind::Struct`] it is the field's own name.
    pub name: String,
    pub field_id: i32,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Bool,
    /// `int` and `long`.
    Int,
    Float,
    Double,
    Decimal {
        scale: u32,
    },
    Date,
    Time,
    Timestamp {
        zoned: bool,
    },
    Text,
    Uuid,
    /// `binary` and `fixed`.
    Bytes,
    List(Box<Kind>),
    Map(Box<Kind>, Box<Kind>),
    Struct(Vec<Column>),
}
