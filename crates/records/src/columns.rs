//! From the names in a spec to the columns of a table.

use std::collections::BTreeMap;

use icesync_api::{Fault, Reason, Result, nearest};
use icesync_lake::{Column, Kind, Table};

/// How many names a message lists.
const LISTED: usize = 60;

/// All that a recipe depends on in a table.
pub struct Schema {
    pub table: String,
    pub columns: Vec<Column>,
    pub identifiers: Vec<Column>,
}

impl From<&Table> for Schema {
    fn from(table: &Table) -> Self {
        Self { table: table.name().to_owned(), columns: table.columns(), identifiers: table.identifier_columns() }
    }
}

/// Resolves names, and gathers the columns that have to be read.
pub struct Resolver<'a> {
    pub schema: &'a Schema,
    /// The top-level columns, then the fields inside structs, each under its dotted path.
    reachable: Vec<Column>,
    known: &'a BTreeMap<String, i32>,
    pub field_ids: BTreeMap<String, i32>,
    pub projected: Vec<Column>,
}

impl<'a> Resolver<'a> {
    pub fn new(schema: &'a Schema, known: &'a BTreeMap<String, i32>) -> Self {
        let mut reachable = schema.columns.clone();
        let mut next = 0;
        while let Some(parent) = reachable.get(next) {
            if let Kind::Struct(fields) = &parent.kind {
                let dotted =
                    |field: &Column| Column { name: format!("{}.{}", parent.name, field.name), ..field.clone() };
                let fields: Vec<_> = fields.iter().map(dotted).collect();
                reachable.extend(fields);
            }
            next += 1;
        }
        Self { schema, reachable, known, field_ids: BTreeMap::new(), projected: Vec::new() }
    }

    /// The column that has the name, or else the one that last had it.
    pub fn find(&self, name: &str) -> Option<&Column> {
        let by_id = || self.last_id(name).and_then(|id| self.reachable.iter().find(|column| column.field_id == id));
        self.reachable.iter().find(|column| column.name == name).or_else(by_id)
    }

    pub fn last_id(&self, name: &str) -> Option<i32> {
        self.known.get(name).copied()
    }

    /// Has the column read, and returns its place in a row. `field` is the part of the spec that names it.
    pub fn read(&mut self, name: &str, field: &str) -> Result<(usize, Kind)> {
        let column = self.find(name).cloned().ok_or_else(|| self.missing(name, field))?;
        Ok(self.read_as(name, column))
    }

    /// Like [`Self::read`], but in any letter case where that leaves one column.
    pub fn read_any_case(&mut self, name: &str, field: &str) -> Result<(usize, Kind)> {
        let mut alike = self.reachable.iter().filter(|column| column.name.eq_ignore_ascii_case(name));
        match (self.find(name), alike.next(), alike.next()) {
            (None, Some(only), None) => Ok(self.read_as(name, only.clone())),
            _ => self.read(name, field),
        }
    }

    fn read_as(&mut self, name: &str, column: Column) -> (usize, Kind) {
        self.field_ids.insert(name.to_owned(), column.field_id);
        let kind = column.kind.clone();
        let slot = self.projected.iter().position(|other| other.field_id == column.field_id).unwrap_or_else(|| {
            self.projected.push(column);
            self.projected.len() - 1
        });
        (slot, kind)
    }

    /// The names that were last chosen for a `field` that the spec leaves out.
    pub fn last_defaults(&self, field: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let mark = default_mark(field);
        self.known.keys().filter_map(move |name| name.strip_prefix(&mark))
    }

    /// Remembers a name that was chosen for a `field` that the spec leaves out, so that it outlives a rename.
    pub fn keep_default(&mut self, field: &str, name: &str) {
        if let Some(id) = self.find(name).map(|column| column.field_id) {
            self.field_ids.insert(default_mark(field) + name, id);
        }
    }

    pub fn missing(&self, name: &str, field: &str) -> Fault {
        let names = self.reachable.iter().map(|column| column.name.as_str());
        self.missing_among(name, field, names.collect())
    }

    pub fn missing_among(&self, name: &str, field: &str, names: Vec<&str>) -> Fault {
        let table = &self.schema.table;
        let cure = match nearest(name, names.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "change the spec or add the column.".into(),
        };
        let all = list(names.into_iter().map(str::to_owned));
        Fault::stalled(
            Reason::MissingColumn,
            format!("`{field}` needs the column `{name:.200}`, which {table} does not have; {cure} There are: {all}"),
        )
    }
}

fn default_mark(field: &str) -> String {
    format!("({field}) ")
}

pub fn list(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(LISTED);
    let listed = names.take(LISTED).collect::<Vec<_>>().join(", ");
    if more == 0 { listed } else { format!("{listed} and {more} more") }
}

pub fn is_primitive(kind: &Kind) -> bool {
    !matches!(kind, Kind::List(_) | Kind::Map(..) | Kind::Struct(_))
}

/// The kind of a primitive, or of the items in a list of primitives.
pub fn flat_kind(kind: &Kind) -> Option<&Kind> {
    let item = if let Kind::List(item) = kind { item } else { kind };
    is_primitive(item).then_some(item)
}

/// The type as Iceberg names it. Fingerprints hold this, so it names no field.
pub fn type_name(kind: &Kind) -> String {
    match kind {
        Kind::Bool => "boolean".into(),
        Kind::Int => "integer".into(),
        Kind::Float => "float".into(),
        Kind::Double => "double".into(),
        Kind::Decimal { .. } => "decimal".into(),
        Kind::Date => "date".into(),
        Kind::Time => "time".into(),
        Kind::Timestamp { zoned: false } => "timestamp".into(),
        Kind::Timestamp { zoned: true } => "timestamptz".into(),
        Kind::Text => "string".into(),
        Kind::Uuid => "uuid".into(),
        Kind::Bytes => "binary".into(),
        Kind::List(item) => format!("list<{}>", type_name(item)),
        Kind::Map(key, value) => format!("map<{}, {}>", type_name(key), type_name(value)),
        Kind::Struct(_) => "struct".into(),
    }
}

/// Refuses a column whose type does not suit the `field` of the spec that names it.
pub fn unsuitable(field: &str, name: &str, kind: &Kind, cure: &str) -> Fault {
    let cure = match kind {
        Kind::Struct(fields) if !fields.is_empty() => format!("name its fields, such as `{name}.{}`", fields[0].name),
        _ => cure.to_owned(),
    };
    crate::invalid(format!("`{field}` cannot use `{name}`, whose type is {}; {cure}", type_name(kind)))
}
