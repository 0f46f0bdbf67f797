//! The graph on ONNX Runtime, whose library is loaded at run time if it is there.

use std::{
    env::consts::{DLL_PREFIX, DLL_SUFFIX},
    path::Path,
    sync::{Mutex, OnceLock},
};

use ort::{environment::Environment, session::Session, value::Tensor};

use super::graph::{Graph, Input, Rows, token_output};
use crate::ticket::lock;

/// The library starts its telemetry client before its API can switch events off, unless this variable is set. Setting
/// one is sound only while there is one thread, so it is done as the program is loaded.
#[ctor::ctor(unsafe)]
fn switch_telemetry_off() {
    // SAFETY: this runs before `main`, so no other thread reads the environment.
    unsafe { std::env::set_var("ORT_DISABLE_TELEMETRY", "1") }
}

/// A process can have only one.
pub fn environment() -> Result<&'static Environment, &'static str> {
    static ENVIRONMENT: OnceLock<Result<Environment, String>> = OnceLock::new();
    let load = || {
        let named = std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty());
        // A bare name is looked for beside the binary, then on the loader's path.
        let library = named.clone().unwrap_or_else(|| format!("{DLL_PREFIX}onnxruntime{DLL_SUFFIX}").into());
        let builder = ort::init_from(library).map_err(|error| error.to_string());
        let environment = builder.and_then(|it| it.with_telemetry(false).build().map_err(|error| error.to_string()));
        if let (Some(_), Err(why)) = (named, &environment) {
            tracing::warn!("ORT_DYLIB_PATH is set, but ONNX Runtime cannot be used: {why}");
        }
        environment
    };
    ENVIRONMENT.get_or_init(load).as_ref().map_err(String::as_str)
}

/// One session for each worker, since a run needs its session to itself.
pub struct Sessions {
    sessions: Vec<Mutex<Session>>,
    inputs: Vec<(String, Input)>,
    output: usize,
}

impl Sessions {
    pub fn load(environment: &Environment, file: &Path, workers: usize, threads: usize) -> Result<Self, String> {
        let open = || -> ort::Result<Session> {
            // Spinning threads would take the cores from the rest of the sync.
            Session::builder(environment)?
                .with_intra_threads(threads)?
                .with_intra_op_spinning(false)?
                .commit_from_file(file)
        };
        let sessions: Vec<_> = std::thread::scope(|scope| {
            let opening: Vec<_> = (0..workers).map(|_| scope.spawn(|| open().map_err(|e| e.to_string()))).collect();
            let join = |thread: std::thread::ScopedJoinHandle<_>| thread.join().unwrap_or(Err("it panicked".into()));
            opening.into_iter().map(join).collect::<Result<_, String>>()
        })?;
        let inputs = sessions[0].inputs().iter().map(|input| Ok((input.name().into(), Input::named(input.name())?)));
        Ok(Self {
            inputs: inputs.collect::<Result<_, String>>()?,
            output: token_output(sessions[0].outputs().iter().map(|output| output.name()))?,
            sessions: sessions.into_iter().map(Mutex::new).collect(),
        })
    }

    fn try_run(&self, rows: &Rows) -> ort::Result<(Vec<usize>, Vec<f32>)> {
        let tensor = |input| Tensor::from_array((rows.shape(), rows.tensor::<i64>(input)));
        let inputs = self.inputs.iter().map(|(name, input)| Ok((name.as_str(), tensor(*input)?)));
        let inputs = inputs.collect::<ort::Result<Vec<_>>>()?;
        let free = self.sessions.iter().find_map(|session| session.try_lock().ok());
        let mut session = free.unwrap_or_else(|| lock(&self.sessions[0]));
        let outputs = session.run(inputs)?;
        let (shape, values) = outputs[self.output].try_extract_tensor::<f32>()?;
        Ok((shape.iter().map(|size| *size as usize).collect(), values.to_vec()))
    }
}

impl Graph for Sessions {
    fn runtime(&self) -> &'static str {
        "onnxruntime"
    }

    fn run(&self, rows: &Rows) -> Result<(Vec<usize>, Vec<f32>), String> {
        self.try_run(rows).map_err(|error| error.to_string())
    }
}
