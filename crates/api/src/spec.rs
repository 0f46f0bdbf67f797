//! How rows become records.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{CollectionName, Fault, Interval, Model, Reason, Result, conform};

const MAX_SPEC_BYTES: usize = 128 * 1024;
const MAX_FILE_BYTES: usize = 16 * 1024 * 1024;
const SHORTEST_FOLLOW: Interval = Interval(std::time::Duration::from_millis(100));

static SCHEMA: LazyLock<Value> = LazyLock::new(conform::schema::<Spec>);

/// The value of `specs/<collection>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["table"]))]
pub struct Spec {
    /// The table, as `namespace.name`.
    pub table: String,
    /// Only the head of this branch, or an ancestor of it, is published.
    pub branch: String,
    /// The columns that identify a row. Default: the table's identifier fields, else `id`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    /// The columns whose non-empty values, joined by a blank line, are the text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub text: Vec<String>,
    /// A Jinja template for the text, instead of `text`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// The columns that are copied into each record's metadata.
    pub metadata: Vec<String>,
    /// An SQL condition. Only rows for which it is true are published.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    #[serde(skip_serializing_if = "Chunking::is_default")]
    pub chunking: Chunking,
    /// The name of an embedder in the controller's config. Default: `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub embedder: Option<String>,
    /// A column of ready vectors. `embedder` then only names their model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vector: Option<String>,
    /// Among rows with one key, the one with the greatest value in this column wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest_by: Option<String>,
    /// Metadata columns that decide who may see a row.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub access: Vec<String>,
    pub space: Space,
    /// How often the branch is polled for commits. Default: never; only jobs start work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow: Option<Interval>,
    /// How often everything is compared and repaired. 0 turns it off.
    pub verify_every: Interval,
    /// When a rebuild under a new model goes live.
    pub promote: Promote,
    /// Queries that a rebuild must answer as well as the live collection before it goes live.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canaries: Option<Canaries>,
    /// How long the collection that a rebuild replaced is kept in sync.
    pub rollback_window: Interval,
    /// Which replicas serve the collection.
    pub group: String,
    /// Holds all work on the collection.
    pub suspend: bool,
    /// Takes over a collection that icesync did not make, replacing its records.
    pub adopt: bool,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            table: String::new(),
            branch: "main".into(),
            key: Vec::new(),
            text: Vec::new(),
            template: None,
            metadata: Vec::new(),
            filter: None,
            chunking: Chunking::default(),
            embedder: None,
            vector: None,
            latest_by: None,
            access: Vec::new(),
            space: Space::default(),
            follow: None,
            verify_every: Interval::seconds(86_400),
            promote: Promote::default(),
            canaries: None,
            rollback_window: Interval::seconds(86_400),
            group: "default".into(),
            suspend: false,
            adopt: false,
        }
    }
}

/// How a long text is split. Default: at the model's window, as plain text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Chunking {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_chars: Option<usize>,
    /// How much of a chunk's end the next one repeats, in the unit of the limit.
    pub overlap: usize,
    pub format: Format,
    /// A Jinja template that is put before every chunk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
}

impl Chunking {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Text,
    Markdown,
    Html,
}

/// How Chroma measures the distance between vectors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Space {
    #[default]
    Cosine,
    L2,
    Ip,
}

impl Space {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cosine => "cosine",
            Self::L2 => "l2",
            Self::Ip => "ip",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Promote {
    #[default]
    Auto,
    Manual,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Canaries {
    pub queries: Vec<Canary>,
    /// How many results of each query count.
    pub top_k: usize,
    /// How far recall, from 0 to 1, may fall below that of the live collection.
    pub max_drop: f64,
}

impl Default for Canaries {
    fn default() -> Self {
        Self { queries: Vec::new(), top_k: 10, max_drop: 0.0 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Canary {
    pub query: String,
    /// The ids of the rows that the query should find.
    pub expect: Vec<String>,
}

impl Spec {
    /// Reads the value of a spec's key.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let documents = conform::text(bytes, MAX_SPEC_BYTES).and_then(conform::documents).map_err(invalid)?;
        match <[Value; 1]>::try_from(documents) {
            Ok([document]) => Self::from_value(document),
            Err(_) => Err(invalid("it must be one JSON object, such as {\"table\": \"db.t\", \"text\": [\"body\"]}")),
        }
    }

    /// The table that a spec names, even if the rest of it is refused.
    pub fn table_of(bytes: &[u8]) -> Option<String> {
        let documents = conform::text(bytes, MAX_SPEC_BYTES).and_then(conform::documents).ok()?;
        documents.first()?["table"].as_str().map(str::to_owned)
    }

    /// This spec, with the embedding space of `model` in place of its own.
    pub fn with_model(&self, model: &Model) -> Self {
        let unnamed = Self { embedder: None, vector: model.vector.clone(), space: model.space, ..self.clone() };
        if unnamed.names(model) { unnamed } else { Self { embedder: model.embedder.clone(), ..unnamed } }
    }

    pub fn names(&self, model: &Model) -> bool {
        self.embedder_name() == model.embedder.as_deref() && self.vector == model.vector && self.space == model.space
    }

    fn from_value(document: Value) -> Result<Self> {
        let spec: Self = conform::read(document, &SCHEMA).map_err(invalid)?;
        spec.check().map_err(invalid)?;
        Ok(spec)
    }

    /// The name of the embedder in use. With ready vectors there is one only if the spec names it.
    pub fn embedder_name(&self) -> Option<&str> {
        self.embedder.as_deref().or(self.vector.is_none().then_some("default"))
    }

    fn check(&self) -> Result<(), String> {
        let limit = self.chunking.max_tokens.or(self.chunking.max_chars);
        let mut copied = self.key.iter().chain(&self.metadata).chain(&self.access);
        let reserved = |name: &&String| ["chroma:", "icesync:", "#", "$"].iter().any(|start| name.starts_with(start));
        if let Some(name) = copied.find(reserved) {
            return Err(format!(
                "the metadata key `{name}` is reserved, as are all that start with `chroma:`, `icesync:`, `#` or `$`; \
                 leave the column out or rename it"
            ));
        }
        let rules = [
            (self.table.is_empty(), "`table` is missing; name the table as `namespace.name`"),
            (self.table.contains('/'), "`table` holds a `/`; name the table as `namespace.name`"),
            (self.branch.is_empty(), "`branch` is empty; name a branch, or leave the field out"),
            (
                self.template.as_ref().is_some_and(|it| it.trim().is_empty()),
                "`template` is empty; write one, or use `text`",
            ),
            (!self.text.is_empty() && self.template.is_some(), "it has both `text` and `template`; keep one"),
            (
                self.chunking.max_tokens.is_some() && self.chunking.max_chars.is_some(),
                "`chunking` has both `max_tokens` and `max_chars`; keep one",
            ),
            (limit == Some(0), "the chunk size in `chunking` is 0; raise it"),
            (
                limit.is_some_and(|limit| self.chunking.overlap >= limit),
                "`chunking.overlap` is not below the chunk size; lower it",
            ),
            (
                self.vector.is_some() && limit.is_some(),
                "a row with a ready `vector` is one record and cannot be split; remove the size from `chunking`",
            ),
            (
                self.follow.is_some_and(|every| every.if_on().is_some() && every < SHORTEST_FOLLOW),
                "`follow` is below 100ms; raise it",
            ),
            (
                self.canaries.as_ref().is_some_and(|canaries| !(1..=300).contains(&canaries.top_k)),
                "`canaries.top_k` must be from 1 to 300",
            ),
            (
                self.canaries.iter().flat_map(|canaries| &canaries.queries).any(|canary| canary.expect.is_empty()),
                "a canary query expects nothing; list the ids of the rows that it should find under `expect`",
            ),
        ];
        rules.into_iter().find(|(broken, _)| *broken).map_or(Ok(()), |(_, rule)| Err(rule.to_owned()))
    }
}

/// One document of a file for `icesync apply`: a spec and the collection that it is for.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SpecFile {
    pub collection: CollectionName,
    #[serde(flatten)]
    pub spec: Spec,
}

impl SpecFile {
    /// Reads every document of a YAML or JSON file.
    pub fn read_all(bytes: &[u8]) -> Result<Vec<Self>> {
        let documents = conform::text(bytes, MAX_FILE_BYTES).and_then(conform::documents).map_err(invalid)?;
        if documents.is_empty() {
            return Err(invalid("the file is empty; it needs at least `collection` and `table`"));
        }
        documents.into_iter().map(Self::from_value).collect()
    }

    fn from_value(mut document: Value) -> Result<Self> {
        let collection = match document.as_object_mut().and_then(|fields| fields.shift_remove("collection")) {
            Some(Value::String(name)) => name,
            Some(Value::Number(name)) => name.to_string(),
            _ => return Err(invalid("`collection` is missing; add the name of the Chroma collection")),
        };
        // An unset variable in a template leaves a field like this, and its default publishes more than was meant.
        if let Some(field) = ["filter", "access"].into_iter().find(|field| document.get(field) == Some(&Value::Null)) {
            return Err(invalid(format!("`{field}` is empty, and would restrict nothing; fill it in, or remove it")));
        }
        // Through the stored form, so that a file passes only if the controller will accept what is stored.
        let spec = Spec::read(crate::to_json(&Spec::from_value(document)?).as_bytes())?;
        Ok(Self { collection: collection.try_into().map_err(invalid)?, spec })
    }
}

fn invalid(why: impl std::fmt::Display) -> Fault {
    Fault::stalled(Reason::InvalidSpec, format!("the spec is not valid: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        Spec::read(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn a_spec_as_people_type_it_equals_the_clean_one() {
        let clean =
            r#"{"table": "a.b", "text": ["no"], "chunking": {"max_tokens": 64}, "adopt": true, "follow": "5s"}"#;
        let typed = "\u{feff}table: a.b\r\ntext: no\r\nchunking: {max_tokens: \"64\"}\r\nadopt: 'True'\r\nfollow: 5\r\nkey:\r\n";
        let spec = Spec::read(clean.as_bytes()).unwrap();
        assert_eq!((spec.chunking.max_tokens, spec.adopt), (Some(64), true));
        assert_eq!(Spec::read(typed.as_bytes()).unwrap(), spec);
        assert_eq!(Spec::read(crate::to_json(&spec).as_bytes()).unwrap(), spec);
    }

    #[test]
    fn json_with_tabs_and_escaped_emoji_is_read_as_json() {
        let spec = Spec::read(b"{\n\t\"table\":\"a.b\",\n\t\"template\":\"\\ud83d\\udeb2 \\/\"\n}").unwrap();
        assert_eq!(spec.template.as_deref(), Some("🚲 /"));
    }

    #[test]
    fn an_unknown_field_is_refused_with_the_nearest_name() {
        assert!(refusal(r#"{"table": "a.b", "fliter": "x"}"#).ends_with("`fliter`; did you mean `filter`?"));
        assert!(
            refusal("{table: a.b, chunking: {max_token: 9}}")
                .contains("`chunking.max_token`; did you mean `max_tokens`")
        );
    }

    #[test]
    fn a_field_given_twice_is_refused() {
        assert!(refusal(r#"{"table": "a.b", "filter": "x = 1", "filter": "true"}"#).contains("filter"));
    }

    #[test]
    fn reserved_metadata_keys_are_refused_wherever_they_come_from() {
        for field in ["key", "metadata", "access"] {
            for name in ["chroma:document", "icesync:row", "#id", "$and"] {
                assert!(refusal(&format!(r#"{{"table": "a.b", "{field}": ["{name}"]}}"#)).contains("reserved"));
            }
        }
    }

    #[test]
    fn size_and_nesting_have_limits() {
        assert!(refusal(&" ".repeat(MAX_SPEC_BYTES + 1)).contains("the limit is 131072"));
        assert!(refusal(&"[".repeat(50_000)).contains("not JSON or YAML"));
    }

    #[test]
    fn a_file_with_a_restriction_left_empty_is_refused() {
        for (field, value) in [("filter", ""), ("filter", "# status = 'published'"), ("access", "")] {
            let file = format!("collection: one\n{field}: {value}\ntable: a.b\n");
            let refusal = SpecFile::read_all(file.as_bytes()).unwrap_err().to_string();
            assert!(refusal.contains(&format!("`{field}` is empty")), "{refusal}");
        }
    }

    #[test]
    fn a_file_may_hold_several_specs() {
        let specs = SpecFile::read_all(b"collection: one\ntable: a.b\n---\ncollection: two\ntable: a.c\n").unwrap();
        assert_eq!(specs.iter().map(|file| file.collection.as_str()).collect::<Vec<_>>(), ["one", "two"]);
    }
}
