//! Names and ids, each checked once where it is made.

use std::{borrow::Cow, fmt, str::FromStr, sync::Arc};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::Hash;

/// The longest record id that Chroma Cloud accepts.
pub const MAX_ID_BYTES: usize = 128;

/// Marks a shortened id. It cannot occur otherwise, since every `%` of a value is encoded.
const SHORTENED: &str = "%~";

/// An etcd revision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Revision(pub i64);

/// An Iceberg snapshot id. It exceeds 2^53, so it is written as a string, and read as a string or a number.
/// Ids are random: their order says nothing about history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SnapshotId(pub i64);

impl fmt::Display for SnapshotId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for SnapshotId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for SnapshotId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let id = value.as_i64().or_else(|| value.as_str()?.trim().parse().ok());
        id.map(Self).ok_or_else(|| D::Error::custom(format!("{value} is not a snapshot id")))
    }
}

impl JsonSchema for SnapshotId {
    fn schema_name() -> Cow<'static, str> {
        "SnapshotId".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "integer"]})
    }
}

/// What a job asks for: a snapshot id, or the name of a branch or tag.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SnapshotRef {
    Id(SnapshotId),
    Name(String),
}

impl From<&str> for SnapshotRef {
    fn from(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Name(text.to_owned()), |id| Self::Id(SnapshotId(id)))
    }
}

impl fmt::Display for SnapshotRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// A name that Chroma accepts for a collection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct CollectionName(String);

impl CollectionName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for CollectionName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let alphanumeric = |c: char| c.is_ascii_alphanumeric();
        let valid = (3..=512).contains(&name.len())
            && name.chars().all(|c| alphanumeric(c) || "._-".contains(c))
            && name.starts_with(alphanumeric)
            && name.ends_with(alphanumeric)
            && !name.contains("..");
        if valid {
            return Ok(Self(name));
        }
        Err(format!(
            "`{name:.80}` cannot name a Chroma collection; use 3 to 512 letters, digits, `.`, `_` or `-`, \
             with a letter or digit at both ends and no `..`"
        ))
    }
}

impl FromStr for CollectionName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for CollectionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What follows `jobs/` in a job's key: `<table>/<snapshot>`, and perhaps `/<collection>`. Anyone can write any
/// key, so the parts are checked by [`Job::read`](crate::Job::read).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct JobId(pub String);

impl JobId {
    pub fn new(table: &str, snapshot: &SnapshotRef, collection: Option<&CollectionName>) -> Self {
        // A branch name may hold a slash, which would read as the start of a collection's name.
        let snapshot = snapshot.to_string().replace('/', "%2F");
        Self(match collection {
            Some(collection) => format!("{table}/{snapshot}/{collection}"),
            None => format!("{table}/{snapshot}"),
        })
    }

    pub fn table(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    pub fn snapshot(&self) -> Option<SnapshotRef> {
        let part = self.0.split('/').nth(1).map(str::trim).filter(|part| !part.is_empty())?;
        Some(part.replace("%2F", "/").as_str().into())
    }

    pub fn collection(&self) -> Option<&str> {
        self.0.splitn(3, '/').nth(2).filter(|part| !part.is_empty())
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A row's key as text, which is also the id of its first record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct RowId(Arc<str>);

impl RowId {
    /// Stands for a key column that is NULL or empty. Like [`SHORTENED`], no real value can spell it.
    const MISSING: &str = "%null";

    /// Joins the text of a key's columns. `None` is a NULL.
    pub fn from_parts<T: AsRef<str>>(parts: impl IntoIterator<Item = Option<T>>) -> Self {
        let mut id = String::new();
        for (n, part) in parts.into_iter().enumerate() {
            if n > 0 {
                id.push('|');
            }
            let text = part.as_ref().map_or("", AsRef::as_ref);
            if text.is_empty() {
                id.push_str(Self::MISSING);
            }
            for c in text.chars() {
                match c {
                    '%' => id.push_str("%25"),
                    '|' => id.push_str("%7C"),
                    '#' => id.push_str("%23"),
                    '\0' => id.push_str("%00"),
                    _ => id.push(c),
                }
            }
        }
        Self(shorten(id).into())
    }

    /// An id that is already encoded, as Chroma and etcd hold it.
    pub fn from_stored(id: &str) -> Self {
        Self(id.into())
    }

    /// The reverse of [`Self::from_parts`], or `None` for an id that was shortened.
    pub fn parts(&self) -> Option<Vec<Option<Cow<'_, str>>>> {
        let decode =
            |part| (part != Self::MISSING).then(|| percent_encoding::percent_decode_str(part).decode_utf8_lossy());
        (!self.0.contains(SHORTENED)).then(|| self.0.split('|').map(decode).collect())
    }

    pub fn record_id(&self, chunk: usize) -> String {
        if chunk == 0 { self.0.to_string() } else { shorten(format!("{self}#{chunk}")) }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn shorten(id: String) -> String {
    if id.len() <= MAX_ID_BYTES {
        return id;
    }
    let hash = Hash::of(&id).to_string();
    let start = &id[..id.floor_char_boundary(MAX_ID_BYTES - SHORTENED.len() - hash.len())];
    format!("{start}{SHORTENED}{hash}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separators_inside_values_are_encoded_and_come_back() {
        let id = RowId::from_parts([Some("a|b"), Some("50%#1")]);
        assert_eq!(id.as_str(), "a%7Cb|50%25%231");
        assert_eq!(id.record_id(2), "a%7Cb|50%25%231#2");
        assert_eq!(id.parts().unwrap(), [Some("a|b".into()), Some("50%#1".into())]);
    }

    #[test]
    fn no_value_spells_a_null() {
        assert_ne!(RowId::from_parts([Some("%null")]), RowId::from_parts([None::<&str>]));
        assert_eq!(RowId::from_parts([Some("a"), None]).parts().unwrap(), [Some("a".into()), None]);
    }

    #[test]
    fn long_ids_fit_and_stay_distinct() {
        let id = |end: &str| RowId::from_parts([Some(format!("{}{end}", "東".repeat(60)))]);
        let ids = [id("a").record_id(0), id("b").record_id(0), id("a").record_id(1), id("a").record_id(2)];
        assert!(ids.iter().all(|id| id.len() <= 128));
        assert_eq!(ids.iter().collect::<std::collections::HashSet<_>>().len(), 4);
        assert_eq!(RowId::from_parts([Some("x".repeat(128))]).as_str(), "x".repeat(128));
    }

    #[test]
    fn snapshot_ids_past_2_to_the_53_survive_as_number_or_string() {
        for text in ["9007199254740993", "\"9007199254740993\""] {
            let id: SnapshotId = serde_json::from_str(text).unwrap();
            assert_eq!(serde_json::to_string(&id).unwrap(), "\"9007199254740993\"");
        }
    }

    #[test]
    fn a_branch_with_a_slash_is_not_read_as_a_collection() {
        let id = JobId::new("db.t", &"feature/x".into(), None);
        assert_eq!((id.snapshot(), id.collection()), (Some("feature/x".into()), None));
    }
}
