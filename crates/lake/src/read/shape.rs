//! Finds the fields of the table's schema in a file, by id, and says what stands in for those it lacks.

use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, Field as Stored, FieldRef, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::cells::Cells;
use crate::{
    Kind, Value,
    error::{Error, Read},
    format::{
        literal,
        manifest::{Content, DELETED_PATH, DELETED_POSITION, File},
        metadata::Metadata,
        schema::{Field, MappedField, Type},
    },
};

/// How a value is made from an array of the file.
pub(super) enum Shape {
    Constant(Value),
    Primitive(Kind),
    /// From the child of a struct that has this name in the file. NULL where the struct is.
    Child(String, Box<Shape>),
    /// Each of these is made from the struct's own array.
    Struct(Vec<Shape>),
    List(Box<Shape>),
    Map(Box<Shape>, Box<Shape>),
    /// The inner shape, but NULL where the struct that it is made from is.
    Within(Box<Shape>),
}

pub(super) struct Plan {
    shapes: Vec<(i32, Shape)>,
    /// The Parquet columns that the shapes need.
    pub leaves: Vec<usize>,
}

impl Plan {
    pub fn new(metadata: &Metadata, file: &File, stored: &Fields, fields: &[i32]) -> Read<Self> {
        let has_ids = stored.iter().any(|field| stored_id(field).is_some());
        let mapping = metadata.name_mapping.as_deref();
        if !has_ids && mapping.is_none() && file.content != Content::Positions {
            return Err(Error::unreadable(format!(
                "{} has no field ids, and the table has no valid `schema.name-mapping.default`; set that property, or \
                 rewrite the file",
                file.path
            )));
        }
        let mut planner = Planner { metadata, file, leaves: Vec::new() };
        let root = Level { fields: stored, first_leaf: 0, mapping: mapping.unwrap_or_default() };
        let shapes = fields.iter().map(|&id| Ok((id, planner.field(root, id)?))).collect::<Read<_>>()?;
        let mut leaves = planner.leaves;
        // Rows are counted by decoding some column.
        if leaves.is_empty() {
            leaves.extend(root.cheapest_leaves());
        }
        leaves.sort_unstable();
        leaves.dedup();
        Ok(Self { shapes, leaves })
    }

    pub fn cells(&self, file: &File, rows: RecordBatch) -> Read<Vec<Cells>> {
        let rows: ArrayRef = std::sync::Arc::new(StructArray::from(rows));
        let cells = |(id, shape): &(i32, Shape)| Cells::new(shape, &rows).ok_or_else(|| mismatch(file, *id));
        self.shapes.iter().map(cells).collect()
    }
}

/// Sibling fields of the file.
#[derive(Clone, Copy)]
struct Level<'a> {
    fields: &'a [FieldRef],
    first_leaf: usize,
    mapping: &'a [MappedField],
}

/// One field of the file.
#[derive(Clone, Copy)]
struct Node<'a> {
    field: &'a Stored,
    first_leaf: usize,
    mapping: &'a [MappedField],
}

impl<'a> Level<'a> {
    /// `alias` is what a name mapping calls it: an element, key or value is known by its place, whatever its name.
    fn nth(self, n: usize, alias: Option<&str>) -> Option<(Node<'a>, Option<i32>)> {
        let field = self.fields.get(n)?;
        let name = alias.unwrap_or(field.name());
        let mapped = self.mapping.iter().find(|mapped| mapped.names.iter().any(|known| known == name));
        let first_leaf = self.first_leaf + self.fields[..n].iter().map(|field| leaf_count(field)).sum::<usize>();
        let node = Node { field, first_leaf, mapping: mapped.map_or(&[], |mapped| &mapped.fields) };
        Some((node, mapped.and_then(|mapped| mapped.field_id)))
    }

    /// The columns of some field. Half a map cannot be decoded, so the first column alone would not do.
    fn cheapest_leaves(self) -> std::ops::Range<usize> {
        let smallest = (0..self.fields.len()).min_by_key(|n| leaf_count(&self.fields[*n]));
        let node = smallest.and_then(|n| self.nth(n, None));
        node.map_or(0..0, |(node, _)| node.first_leaf..node.first_leaf + leaf_count(node.field))
    }

    fn find(self, id: i32) -> Option<Node<'a>> {
        if self.fields.iter().any(|field| stored_id(field).is_some()) {
            return Some(self.nth(self.fields.iter().position(|field| stored_id(field) == Some(id))?, None)?.0);
        }
        (0..self.fields.len())
            .filter_map(|n| self.nth(n, None))
            .find(|(_, mapped)| *mapped == Some(id))
            .map(|(node, _)| node)
    }
}

impl<'a> Node<'a> {
    fn children(self) -> Level<'a> {
        Level { fields: children(self.field), first_leaf: self.first_leaf, mapping: self.mapping }
    }
}

struct Planner<'a> {
    metadata: &'a Metadata,
    file: &'a File,
    leaves: Vec<usize>,
}

impl Planner<'_> {
    fn field(&mut self, root: Level, id: i32) -> Read<Shape> {
        let reserved = match id {
            DELETED_PATH => Some(("file_path", Kind::Text)),
            DELETED_POSITION => Some(("pos", Kind::Int)),
            _ => None,
        };
        if let Some((name, kind)) = reserved {
            let by_name = || Some(root.nth(root.fields.iter().position(|field| field.name() == name)?, None)?.0);
            let node = root.find(id).or_else(by_name).ok_or_else(|| mismatch(self.file, id))?;
            self.leaves.push(node.first_leaf);
            return Ok(Shape::Child(node.field.name().clone(), Shape::Primitive(kind).into()));
        }
        let unknown =
            || Error::unreadable(format!("{} needs field {id}, which no schema of the table has", self.file.path));
        self.member(root, &self.metadata.path_to(id).ok_or_else(unknown)?)
    }

    /// The last field of `path`, from the struct whose fields are `level`.
    fn member(&mut self, level: Level, path: &[&Field]) -> Read<Shape> {
        let (field, rest) = (path[0], &path[1..]);
        let node = level.find(field.id).filter(|_| !field.ty.is("unknown"));
        // The specification puts a partition value before a name mapping, but after a field id.
        let trusted = |node: &Node| stored_id(node.field).is_some() || self.partition_value(field).is_none();
        let Some(node) = node.filter(trusted) else { return self.absent(path).map(Shape::Constant) };
        let shape = match rest {
            [] => self.whole(node, &field.ty, field.id)?,
            _ => Shape::Within(self.present(node, |planner| planner.member(node.children(), rest))?.into()),
        };
        Ok(Shape::Child(node.field.name().clone(), shape.into()))
    }

    fn whole(&mut self, node: Node, ty: &Type, id: i32) -> Read<Shape> {
        let file = self.file;
        let mut part = |level: Level, n, alias, ty| {
            let (node, _) = level.nth(n, Some(alias)).ok_or_else(|| mismatch(file, id))?;
            self.whole(node, ty, id).map(Box::new)
        };
        match (ty, node.field.data_type()) {
            (Type::List { element }, DataType::List(_)) => {
                Ok(Shape::List(part(node.children(), 0, "element", element)?))
            }
            (Type::Map { key, value }, DataType::Map(entries, _)) => {
                let level = Level { fields: children(entries), ..node.children() };
                Ok(Shape::Map(part(level, 0, "key", key)?, part(level, 1, "value", value)?))
            }
            (Type::Struct { fields }, DataType::Struct(_)) => self.present(node, |planner| {
                let readable = fields.iter().filter(|field| field.ty.kind().is_some());
                readable.map(|field| planner.member(node.children(), &[field])).collect::<Read<_>>().map(Shape::Struct)
            }),
            (Type::Primitive(_), stored) if !stored.is_nested() => {
                self.leaves.push(node.first_leaf);
                ty.kind().map(Shape::Primitive).ok_or_else(|| mismatch(file, id))
            }
            _ => Err(mismatch(file, id)),
        }
    }

    /// Makes sure that some column of a struct is read, since only its columns tell where it is NULL.
    fn present(&mut self, node: Node, plan: impl FnOnce(&mut Self) -> Read<Shape>) -> Read<Shape> {
        let before = self.leaves.len();
        let shape = plan(self)?;
        if self.leaves.len() == before {
            self.leaves.extend(node.children().cheapest_leaves());
        }
        Ok(shape)
    }

    /// The value of the last field of `path`, where the file lacks the first.
    fn absent(&self, path: &[&Field]) -> Read<Value> {
        let (mut default, mut field) = (&path[0].initial_default, path[0]);
        for inner in &path[1..] {
            field = inner;
            if !default.is_null() {
                default = default.get(field.id.to_string()).unwrap_or(&field.initial_default);
            }
        }
        let value = match self.partition_value(field) {
            Some(literal) => literal.value(&field.ty),
            None => literal::default(default, &field.ty),
        };
        value.ok_or_else(|| mismatch(self.file, field.id))
    }

    fn partition_value(&self, field: &Field) -> Option<&literal::Literal> {
        let mut spec = self.metadata.spec(self.file.spec_id)?.fields.iter();
        self.file.partition.get(spec.position(|part| part.source_id == Some(field.id) && part.transform == "identity")?)
    }
}

fn stored_id(field: &Stored) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

fn children(field: &Stored) -> &[FieldRef] {
    match field.data_type() {
        DataType::Struct(fields) => fields,
        DataType::List(inner) | DataType::Map(inner, _) => std::slice::from_ref(inner),
        _ => &[],
    }
}

fn leaf_count(field: &Stored) -> usize {
    if field.data_type().is_nested() { children(field).iter().map(|field| leaf_count(field)).sum() } else { 1 }
}

fn mismatch(file: &File, id: i32) -> Error {
    Error::unreadable(format!(
        "field {id} of {} does not have the type that the table's schema gives it; rewrite the file",
        file.path
    ))
}
