//! Counting tokens, and how many fit a model.

use std::sync::Arc;

use icesync_api::Result;
use serde_json::Value;
use tokenizers::Tokenizer;

use crate::{blocking, files::Files, invalid_config};

/// Room for the special tokens of a tokenizer that we cannot see, and for a leading word marker.
const UNSEEN_SPECIAL_TOKENS: usize = 4;

/// Configs write a huge number where they mean that the length is not known.
const LONGEST_REAL_WINDOW: u64 = 10_000_000;

/// About what common tokenizers give: a token for four ASCII characters, and for each other character.
pub fn estimate(text: &str) -> usize {
    let ascii = text.bytes().filter(u8::is_ascii).count();
    ascii.div_ceil(4) + (text.chars().count() - ascii)
}

/// A model's own tokenizer, which neither cuts nor pads.
pub struct Vocabulary {
    tokenizer: Tokenizer,
    lower_case: bool,
    /// The length that the model is meant for.
    pub usual_length: Option<usize>,
    /// The length past which the model cannot run.
    pub greatest_length: Option<usize>,
}

impl Vocabulary {
    pub async fn load(files: &Files) -> Result<Self> {
        let path = files.require("tokenizer.json").await?;
        let tokenizer = blocking(move || {
            let unreadable = |error| invalid_config(format!("{} is not a tokenizer: {error}", path.display()));
            let mut tokenizer = Tokenizer::from_file(&path).map_err(unreadable)?;
            // Many files switch both on, often at a length below the model's.
            tokenizer.with_padding(None).with_truncation(None).map_err(unreadable)?;
            Ok(tokenizer)
        })
        .await?;
        let length = |value: &Value| value.as_u64().filter(|n| *n <= LONGEST_REAL_WINDOW).map(|n| n as usize);
        let sentence = files.json("sentence_bert_config.json").await?;
        let limits = [
            length(&files.json("tokenizer_config.json").await?["model_max_length"]),
            length(&files.json("config.json").await?["max_position_embeddings"]),
        ];
        Ok(Self {
            tokenizer,
            lower_case: sentence["do_lower_case"] == true,
            usual_length: length(&sentence["max_seq_length"]).or(limits.into_iter().flatten().min()),
            greatest_length: limits[1],
        })
    }

    /// The model's input, with its special tokens. The tokenizer's error is dropped, since it may quote the text.
    pub fn encode(&self, text: &str) -> Option<Vec<u32>> {
        let lowered = self.lower_case.then(|| text.to_lowercase());
        let encoding = self.tokenizer.encode_fast(lowered.as_deref().unwrap_or(text), true).ok()?;
        Some(encoding.get_ids().to_vec())
    }

    fn count(&self, text: &str) -> usize {
        self.encode(text).map_or_else(|| estimate(text), |ids| ids.len())
    }
}

/// The part of a model's input that is left for a document.
pub struct Window {
    vocabulary: Option<Arc<Vocabulary>>,
    prefix: String,
    /// The tokens that the input of an empty document has.
    overhead: usize,
    tokens: usize,
}

impl Window {
    pub fn new(max_tokens: usize, vocabulary: Option<Arc<Vocabulary>>, prefix: &str) -> Result<Self> {
        let overhead = vocabulary.as_ref().map_or(prefix.len() + UNSEEN_SPECIAL_TOKENS, |known| known.count(prefix));
        if max_tokens <= overhead {
            return Err(invalid_config(format!(
                "special tokens and `document_prefix` take {overhead} tokens of a window of {max_tokens}; \
                 raise `max_tokens` or shorten the prefix"
            )));
        }
        Ok(Self { vocabulary, prefix: prefix.into(), overhead, tokens: max_tokens - overhead })
    }

    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// A token covers at least one byte.
    pub fn max_bytes(&self) -> Option<usize> {
        self.vocabulary.is_none().then_some(self.tokens)
    }

    pub fn count(&self, text: &str) -> usize {
        match &self.vocabulary {
            // Counted together, since a tokenizer may split the first word differently after a prefix.
            Some(vocabulary) => vocabulary.count(&format!("{}{text}", self.prefix)).saturating_sub(self.overhead),
            None => estimate(text),
        }
    }
}
