//! The graph on rten, which needs no native library.

use std::{path::Path, sync::Arc};

use rten::{ModelOptions, NodeId, RunOptions, ThreadPool};
use rten_tensor::{Layout, Tensor};

use super::graph::{Graph, Input, Rows, token_output};

pub struct Rten {
    model: rten::Model,
    inputs: Vec<(NodeId, Input)>,
    output: NodeId,
    /// Shared by the workers: each keeps one thread busy, and a lone run spreads over the idle ones.
    threads: Arc<ThreadPool>,
}

impl Rten {
    pub fn load(file: &Path, threads: usize) -> Result<Self, String> {
        let model = ModelOptions::with_all_ops().prepack_weights(true).load_file(file);
        let model = model.map_err(|error| error.to_string())?;
        let name = |id: &NodeId| model.node_info(*id).and_then(|node| node.name()).unwrap_or_default();
        let inputs = model.input_ids().iter().map(|id| Ok((*id, Input::named(name(id))?)));
        Ok(Self {
            inputs: inputs.collect::<Result<_, String>>()?,
            output: model.output_ids()[token_output(model.output_ids().iter().map(name))?],
            threads: Arc::new(ThreadPool::with_num_threads(threads)),
            model,
        })
    }
}

impl Graph for Rten {
    fn runtime(&self) -> &'static str {
        "rten"
    }

    fn run(&self, rows: &Rows) -> Result<(Vec<usize>, Vec<f32>), String> {
        let tensor = |input| Tensor::<i32>::from_data(&rows.shape(), rows.tensor::<i32>(input));
        let inputs = self.inputs.iter().map(|(id, input)| (*id, tensor(*input).into())).collect();
        let options = RunOptions::default().with_thread_pool(Some(self.threads.clone()));
        let [output] = self.model.run_n(inputs, [self.output], Some(options)).map_err(|error| error.to_string())?;
        let output = Tensor::<f32>::try_from(output).map_err(|error| error.to_string())?;
        Ok((output.shape().to_vec(), output.into_data()))
    }
}
