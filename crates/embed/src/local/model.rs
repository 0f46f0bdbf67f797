//! Texts to vectors on the calling thread: tokenize, group by length, run the graph, pool.

use std::{cmp::Reverse, sync::Arc};

use icesync_api::{Fault, Reason, Result, config::Pooling};

use super::{
    graph::{Graph, Rows},
    pooling::{normalize, pool},
};
use crate::{invalid_config, ticket::is_sound, tokens::Vocabulary};

/// Past this, activations fall out of the CPU's cache and each token costs more.
const TOKENS_A_RUN: usize = 512;

/// The fixed cost of another run, in tokens.
const PADDING_A_RUN: usize = 6;

/// A vector and the tokens that it took, or why the text is refused.
pub type Embedded = Result<(Arc<[f32]>, usize), String>;

pub struct Model {
    pub graph: Box<dyn Graph>,
    pub vocabulary: Arc<Vocabulary>,
    pub pooling: Pooling,
    pub normalize: bool,
    pub max_tokens: usize,
    pub one_at_a_time: bool,
}

impl Model {
    /// Found by a run, which also shows that the model works before any text is blamed for a bad vector.
    pub fn dimension(&self) -> Result<usize> {
        match self.embed(&["a".into()]).map_err(|fault| invalid_config(fault.to_string()))?.remove(0) {
            Ok((vector, _)) => Ok(vector.len()),
            Err(why) => Err(invalid_config(format!("the model fails on a one-letter text: {why}"))),
        }
    }

    pub fn embed(&self, inputs: &[Arc<str>]) -> Result<Vec<Embedded>> {
        let mut results: Vec<Embedded> = Vec::with_capacity(inputs.len());
        let mut encoded = Vec::with_capacity(inputs.len());
        for (at, input) in inputs.iter().enumerate() {
            // The message of a text that goes on stands only if its vector turns out unsound.
            results.push(Err(match self.encode(input) {
                Ok(ids) => {
                    encoded.push((at, ids));
                    "the model gives it a vector that is not finite, or all zeros".into()
                }
                Err(why) => why,
            }));
        }
        encoded.sort_by_key(|(_, ids)| Reverse(ids.len()));
        let mut rest = &encoded[..];
        while !rest.is_empty() {
            let count = if self.one_at_a_time { 1 } else { run_length(rest.iter().map(|(_, ids)| ids.len())) };
            let (run, later) = rest.split_at(count);
            let vectors = self.run(&Rows(run.iter().map(|(_, ids)| &ids[..]).collect()))?;
            for ((at, ids), vector) in run.iter().zip(vectors).filter(|(_, vector)| is_sound(vector)) {
                results[*at] = Ok((vector.into(), ids.len()));
            }
            rest = later;
        }
        Ok(results)
    }

    fn encode(&self, input: &str) -> Result<Vec<u32>, String> {
        match self.vocabulary.encode(input).filter(|ids| !ids.is_empty()) {
            Some(ids) if ids.len() <= self.max_tokens => Ok(ids),
            Some(ids) => Err(format!("the text has {} tokens, and the model takes {}", ids.len(), self.max_tokens)),
            None => Err("the model's tokenizer cannot read the text".into()),
        }
    }

    fn run(&self, rows: &Rows) -> Result<Vec<Vec<f32>>> {
        let failed = |why| Fault::failed(Reason::EmbedderUnavailable, format!("the model failed to run: {why}"));
        let (shape, values) = self.graph.run(rows).map_err(failed)?;
        let (width, dimension) = match shape[..] {
            [texts, width, dimension @ (1..)] if [texts, width] == rows.shape() => (width, dimension),
            _ => return Err(failed(format!("its output has the shape {shape:?}, not a vector for each token"))),
        };
        let pooled = rows.0.iter().zip(values.chunks_exact(width * dimension)).map(|(ids, tokens)| {
            let mut vector = pool(self.pooling, &tokens[..ids.len() * dimension], dimension);
            if self.normalize {
                normalize(&mut vector);
            }
            vector
        });
        Ok(pooled.collect())
    }
}

/// How many texts, of these falling lengths, share the next run.
fn run_length(mut lengths: impl Iterator<Item = usize>) -> usize {
    let width = lengths.next().unwrap_or(1);
    let mut padding = 0;
    let worth_it = |length: &usize| {
        padding += width - length;
        padding <= PADDING_A_RUN
    };
    1 + lengths.take((TOKENS_A_RUN / width).saturating_sub(1)).take_while(worth_it).count()
}
