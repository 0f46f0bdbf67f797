//! The words that some models were trained to see before each document and query.

use icesync_api::config::EmbedderConfig;

const RETRIEVAL_INSTRUCTION: &str = "Represent this sentence for searching relevant passages: ";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prefixes {
    pub document: String,
    pub query: String,
}

impl Prefixes {
    /// Each prefix comes from the config, else from the model's files, else from the model's name.
    pub fn choose(config: &EmbedderConfig, from_files: Option<Self>) -> Self {
        let default = from_files.unwrap_or_else(|| Self::by_name(config.model.as_deref().unwrap_or_default()));
        Self {
            document: config.document_prefix.clone().unwrap_or(default.document),
            query: config.query_prefix.clone().unwrap_or(default.query),
        }
    }

    /// For families that state their prefixes only in prose. A new entry changes the identity of those models.
    fn by_name(model: &str) -> Self {
        let name = model.trim_end_matches('/').rsplit('/').next().unwrap_or(model).to_lowercase();
        let words: Vec<_> = name.split(['-', '_', ':']).collect();
        let (document, query) = match words.strip_prefix(&["multilingual"]).unwrap_or(&words) {
            ["e5", "small" | "base" | "large", rest @ ..] if !rest.contains(&"instruct") => ("passage: ", "query: "),
            ["nomic", "embed", "text", ..] => ("search_document: ", "search_query: "),
            ["bge", "small" | "base" | "large", "en", ..] | ["mxbai", "embed", "large", ..] => {
                ("", RETRIEVAL_INSTRUCTION)
            }
            _ => ("", ""),
        };
        Self { document: document.into(), query: query.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn well_known_names_bring_their_prefixes_and_the_config_wins() {
        let document = |model: &str, prefix: Option<&str>| {
            let config = EmbedderConfig {
                model: Some(model.into()),
                document_prefix: prefix.map(Into::into),
                ..Default::default()
            };
            Prefixes::choose(&config, None).document
        };
        assert_eq!(document("intfloat/e5-small-v2", None), "passage: ");
        assert_eq!(document("/models/multilingual-e5-large/", None), "passage: ");
        assert_eq!(document("nomic-embed-text:latest", None), "search_document: ");
        assert_eq!(document("intfloat/multilingual-e5-large-instruct", None), "");
        assert_eq!(document("text-embedding-3-small", None), "");
        assert_eq!(document("intfloat/e5-small-v2", Some("")), "");
    }
}
