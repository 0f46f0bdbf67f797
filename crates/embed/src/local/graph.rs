//! The one step that differs between runtimes: token ids in, a vector for each token out.

use std::path::Path;

use icesync_api::{Result, config::Runtime};

use super::{onnxruntime, rten};
use crate::invalid_config;

pub trait Graph: Send + Sync {
    fn runtime(&self) -> &'static str;

    /// The output's shape and values. Blocks, and may be called by every worker at once.
    fn run(&self, rows: &Rows) -> Result<(Vec<usize>, Vec<f32>), String>;
}

pub fn load(file: &Path, runtime: Runtime, workers: usize, threads: usize) -> Result<Box<dyn Graph>> {
    let environment = (runtime != Runtime::Rten).then(onnxruntime::environment);
    let graph: Result<Box<dyn Graph>, String> = match environment {
        Some(Ok(environment)) => {
            onnxruntime::Sessions::load(environment, file, workers, threads).map(|graph| Box::new(graph) as _)
        }
        Some(Err(why)) if runtime == Runtime::Onnxruntime => {
            return Err(invalid_config(format!(
                "ONNX Runtime is not available ({why}); set ORT_DYLIB_PATH to its library, or `runtime: auto`"
            )));
        }
        Some(Err(_)) | None => rten::Rten::load(file, workers * threads).map(|graph| Box::new(graph) as _),
    };
    graph.map_err(|why| invalid_config(format!("cannot load {}: {why}", file.display())))
}

/// Texts as token ids, each padded at its end to the longest.
pub struct Rows<'a>(pub Vec<&'a [u32]>);

impl Rows<'_> {
    pub fn shape(&self) -> [usize; 2] {
        [self.0.len(), self.0.iter().map(|ids| ids.len()).max().unwrap_or(0)]
    }

    /// Padding is masked and follows the text, so its id makes no difference.
    pub fn tensor<T: From<i32>>(&self, input: Input) -> Vec<T> {
        let [_, width] = self.shape();
        let value = |ids: &[u32], at: usize| match input {
            Input::Ids => ids.get(at).map_or(0, |id| *id as i32),
            Input::Mask => i32::from(at < ids.len()),
            Input::Types => 0,
            Input::Positions => at as i32,
        };
        self.0.iter().flat_map(|ids| (0..width).map(move |at| value(ids, at).into())).collect()
    }
}

#[derive(Clone, Copy)]
pub enum Input {
    Ids,
    Mask,
    Types,
    Positions,
}

impl Input {
    pub fn named(name: &str) -> Result<Self, String> {
        match name {
            "input_ids" => Ok(Self::Ids),
            "attention_mask" => Ok(Self::Mask),
            "token_type_ids" => Ok(Self::Types),
            "position_ids" => Ok(Self::Positions),
            _ => Err(format!("it needs the input `{name}`; export it for the task `feature-extraction`")),
        }
    }
}

/// Which of a graph's outputs holds the token vectors.
pub fn token_output<'a>(names: impl Iterator<Item = &'a str>) -> Result<usize, String> {
    let names: Vec<_> = names.collect();
    let usual = names.iter().position(|name| ["last_hidden_state", "token_embeddings"].contains(name));
    usual.or((names.len() == 1 && names[0] != "logits").then_some(0)).ok_or_else(|| {
        format!("it gives {}, but no `last_hidden_state`; export it for `feature-extraction`", names.join(", "))
    })
}
