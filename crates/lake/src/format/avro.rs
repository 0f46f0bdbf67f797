//! Walks the records of an Avro file in place.
//!
//! A commit may rewrite a manifest of thousands of files to change one. Most of each entry is statistics that nobody
//! asked for, so this skips over them where a general reader would build a tree of named values.

use std::{borrow::Cow, collections::HashMap, str::FromStr};

use apache_avro::Codec;
use serde_json::Value as Json;

use super::literal::Literal;

/// The error says what is wrong with the bytes.
pub(super) type Parsed<T> = Result<T, &'static str>;

const SHORT: &str = "it ends too early";
const BAD_SCHEMA: &str = "its Avro schema is not that of an Iceberg manifest";

#[derive(Clone)]
pub(super) enum Type {
    Null,
    Bool,
    Long,
    Float,
    Double,
    Bytes,
    Fixed(usize),
    Decimal(Box<Type>),
    Array(Box<Type>),
    Record(Vec<(String, Type)>),
    Union(Vec<Type>),
}

impl Type {
    fn parse(json: &Json, named: &mut HashMap<String, Type>) -> Option<Self> {
        let ty = match json {
            Json::Array(branches) => {
                Self::Union(branches.iter().map(|ty| Self::parse(ty, named)).collect::<Option<_>>()?)
            }
            Json::String(name) => match name.as_str() {
                "null" => Self::Null,
                "boolean" => Self::Bool,
                "int" | "long" | "enum" => Self::Long,
                "float" => Self::Float,
                "double" => Self::Double,
                "bytes" | "string" => Self::Bytes,
                name => named.get(name.rsplit('.').next()?)?.clone(),
            },
            _ => match json.get("type")?.as_str() {
                Some("fixed") => Self::Fixed(json["size"].as_u64()? as usize),
                Some("array") => Self::Array(Self::parse(&json["items"], named)?.into()),
                Some("map") => {
                    let entry =
                        vec![("key".into(), Self::Bytes), ("value".into(), Self::parse(&json["values"], named)?)];
                    Self::Array(Self::Record(entry).into())
                }
                Some("record") => {
                    let field =
                        |field: &Json| Some((field["name"].as_str()?.into(), Self::parse(&field["type"], named)?));
                    Self::Record(json["fields"].as_array()?.iter().map(field).collect::<Option<_>>()?)
                }
                _ => Self::parse(&json["type"], named)?,
            },
        };
        let ty = if json["logicalType"] == "decimal" { Self::Decimal(ty.into()) } else { ty };
        if let Some(name) = json["name"].as_str().and_then(|name| name.rsplit('.').next()) {
            named.insert(name.into(), ty.clone());
        }
        Some(ty)
    }
}

pub(super) struct Container<'a> {
    pub header: HashMap<&'a [u8], &'a [u8]>,
    sync: &'a [u8],
    blocks: &'a [u8],
}

impl<'a> Container<'a> {
    pub fn open(bytes: &'a [u8]) -> Parsed<Self> {
        let mut cursor = Cursor(bytes.strip_prefix(b"Obj\x01").ok_or("it is no Avro file")?);
        let mut header = HashMap::new();
        cursor.items(|cursor| {
            header.insert(cursor.sized()?, cursor.sized()?);
            Ok(())
        })?;
        Ok(Self { header, sync: cursor.take(16)?, blocks: cursor.0 })
    }

    /// `visit` must consume one value of the type it is given.
    pub fn each(&self, mut visit: impl FnMut(&mut Cursor, &Type) -> Parsed<()>) -> Parsed<()> {
        let schema = self.header.get(b"avro.schema".as_slice()).and_then(|json| serde_json::from_slice(json).ok());
        let ty = schema.and_then(|json| Type::parse(&json, &mut HashMap::new())).ok_or(BAD_SCHEMA)?;
        let codec =
            self.header.get(b"avro.codec".as_slice()).map_or("null".into(), |name| String::from_utf8_lossy(name));
        let codec = Codec::from_str(&codec).map_err(|_| "its Avro codec is not deflate, snappy or zstandard")?;
        let mut blocks = Cursor(self.blocks);
        while !blocks.0.is_empty() {
            let (count, mut block) = (blocks.long()?, Cow::Borrowed(blocks.sized()?));
            if blocks.take(16)? != self.sync || (codec == Codec::Snappy && block.len() < 4) {
                return Err("a block does not end where it should");
            }
            if codec != Codec::Null {
                codec.decompress(block.to_mut()).map_err(|_| "a block does not decompress")?;
            }
            let mut records = Cursor(&block);
            (0..count).try_for_each(|_| visit(&mut records, &ty))?;
            if !records.0.is_empty() {
                return Err("a block holds more than it says");
            }
        }
        Ok(())
    }
}

pub(super) struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    /// `visit` must consume the field, if only with [`Self::skip`].
    pub fn fields(&mut self, ty: &Type, mut visit: impl FnMut(&mut Self, &str, &Type) -> Parsed<()>) -> Parsed<()> {
        match self.branch(ty)? {
            Type::Null => Ok(()),
            Type::Record(fields) => fields.iter().try_for_each(|(name, ty)| visit(self, name, ty)),
            _ => Err(BAD_SCHEMA),
        }
    }

    pub fn elements(&mut self, ty: &Type, mut visit: impl FnMut(&mut Self, &Type) -> Parsed<()>) -> Parsed<()> {
        match self.branch(ty)? {
            Type::Null => Ok(()),
            Type::Array(element) => self.items(|cursor| visit(cursor, element)),
            _ => Err(BAD_SCHEMA),
        }
    }

    pub fn number(&mut self, ty: &Type) -> Parsed<Option<i64>> {
        match self.branch(ty)? {
            Type::Null => Ok(None),
            Type::Long => self.long().map(Some),
            _ => Err(BAD_SCHEMA),
        }
    }

    pub fn bytes(&mut self, ty: &Type) -> Parsed<Option<&'a [u8]>> {
        match self.branch(ty)? {
            Type::Null => Ok(None),
            Type::Bytes => self.sized().map(Some),
            Type::Fixed(size) => self.take(*size).map(Some),
            _ => Err(BAD_SCHEMA),
        }
    }

    pub fn text(&mut self, ty: &Type) -> Parsed<Option<&'a str>> {
        self.bytes(ty)?.map(|bytes| str::from_utf8(bytes).map_err(|_| "a path is not UTF-8")).transpose()
    }

    pub fn literal(&mut self, ty: &Type) -> Parsed<Literal> {
        Ok(match self.branch(ty)? {
            Type::Null => Literal::Null,
            Type::Bool => Literal::Integer(self.take(1)?[0].into()),
            Type::Long => Literal::Integer(self.long()?.into()),
            Type::Float => Literal::real(self.take(4)?).ok_or(SHORT)?,
            Type::Double => Literal::real(self.take(8)?).ok_or(SHORT)?,
            Type::Decimal(stored) => self.bytes(stored)?.and_then(Literal::decimal).ok_or(BAD_SCHEMA)?,
            other => Literal::Bytes(self.bytes(other)?.unwrap_or_default().into()),
        })
    }

    pub fn skip(&mut self, ty: &Type) -> Parsed<()> {
        match self.branch(ty)? {
            Type::Null => Ok(()),
            Type::Bool => self.take(1).map(drop),
            Type::Long => self.long().map(drop),
            Type::Float => self.take(4).map(drop),
            Type::Double => self.take(8).map(drop),
            Type::Bytes => self.sized().map(drop),
            Type::Fixed(size) => self.take(*size).map(drop),
            Type::Decimal(stored) => self.skip(stored),
            Type::Array(element) => self.items(|cursor| cursor.skip(element)),
            Type::Record(fields) => fields.iter().try_for_each(|(_, ty)| self.skip(ty)),
            Type::Union(_) => Err(BAD_SCHEMA),
        }
    }

    fn branch<'t>(&mut self, ty: &'t Type) -> Parsed<&'t Type> {
        let Type::Union(branches) = ty else { return Ok(ty) };
        branches.get(self.long()? as usize).ok_or("a value fits no branch of its type")
    }

    fn items(&mut self, mut visit: impl FnMut(&mut Self) -> Parsed<()>) -> Parsed<()> {
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(()),
                // A negative count is followed by the size of its items.
                ..0 => drop(self.long()?),
                _ => {}
            }
            if count.unsigned_abs() > self.0.len() as u64 {
                return Err(SHORT);
            }
            (0..count.unsigned_abs()).try_for_each(|_| visit(self))?;
        }
    }

    fn long(&mut self) -> Parsed<i64> {
        let mut zigzag = 0u64;
        for (n, byte) in self.0.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * n);
            if byte & 0x80 == 0 {
                self.0 = &self.0[n + 1..];
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(SHORT)
    }

    fn sized(&mut self) -> Parsed<&'a [u8]> {
        let size = self.long()?;
        self.take(size as usize)
    }

    fn take(&mut self, size: usize) -> Parsed<&'a [u8]> {
        self.0.split_off(..size).ok_or(SHORT)
    }
}
