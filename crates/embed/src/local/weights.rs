//! Which ONNX file to run, and what is in it.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use icesync_api::{
    Result,
    config::{EmbedderConfig, Precision},
};
use sha2::{Digest, Sha256};

use crate::{blocking, files::Files, invalid_config};

/// In order of preference. The order does not depend on the CPU, since all replicas must pick the same file.
const FP32_FILES: &[&str] = &["onnx/model.onnx", "model.onnx"];
const INT8_FILES: &[&str] =
    &["onnx/model_quantized.onnx", "onnx/model_int8.onnx", "onnx/model_quint8_avx2.onnx", "model_quantized.onnx"];

/// Where exporters put the tensors that do not fit into the ONNX file.
const DATA_SUFFIXES: [&str; 2] = ["_data", ".data"];

pub struct Weights {
    pub path: PathBuf,
    /// SHA-256, in hex.
    pub hash: String,
    /// Whether the graph quantizes activations as it runs, whatever the config calls it.
    pub is_quantized: bool,
}

impl Weights {
    pub async fn find(files: &Files, config: &EmbedderConfig) -> Result<Self> {
        let candidates = match (&config.onnx_file, config.precision) {
            (Some(file), _) => &[file.as_str()],
            (None, Precision::Fp32) => FP32_FILES,
            (None, Precision::Int8) => INT8_FILES,
        };
        for file in candidates {
            let Some(path) = files.find(file).await? else { continue };
            let mut parts = vec![path.clone()];
            for suffix in DATA_SUFFIXES {
                parts.extend(files.find(&format!("{file}{suffix}")).await?);
            }
            return blocking(move || Self::read(path, &parts)).await;
        }
        Err(invalid_config(format!(
            "`{}` has no {}; export the model to ONNX, or name its file in `onnx_file`",
            files.name(),
            candidates.join(" or ")
        )))
    }

    fn read(path: PathBuf, parts: &[PathBuf]) -> Result<Self> {
        let mut hasher = Sha256::new();
        let mut start = Vec::new();
        for part in parts {
            digest(part, &mut hasher, &mut start)
                .map_err(|error| invalid_config(format!("cannot read {}: {error}", part.display())))?;
        }
        let is_quantized = String::from_utf8_lossy(&start).contains("DynamicQuantize");
        Ok(Self { path, hash: hex::encode(hasher.finalize()), is_quantized })
    }
}

/// Also keeps the first block in `start`. An ONNX file lists its operators before its tensors.
fn digest(file: &Path, hasher: &mut Sha256, start: &mut Vec<u8>) -> std::io::Result<()> {
    let mut file = File::open(file)?;
    if start.is_empty() {
        file.by_ref().take(1 << 18).read_to_end(start)?;
        hasher.update(start);
    }
    std::io::copy(&mut std::io::BufReader::with_capacity(1 << 18, file), hasher).map(drop)
}
