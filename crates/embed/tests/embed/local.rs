//! The real model on both runtimes, against vectors from sentence-transformers.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use icesync_api::Fault;
use icesync_embed::Embedders;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{load, vectors, wait};

const RUNTIMES: [&str; 2] = ["rten", "onnxruntime"];
const MINILM: &str = "local:all-MiniLM-L6-v2@759c3cd2b7fe7e93 384d fp32 mean";

static REFERENCE: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../reference/vectors.json")).unwrap());

#[ctor::ctor(unsafe)]
fn use_the_library_that_make_installs() {
    if std::env::var_os("ORT_DYLIB_PATH").is_none() {
        let library = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.tools/lib/libonnxruntime.so");
        // SAFETY: this runs before `main`, so no other thread reads the environment.
        unsafe { std::env::set_var("ORT_DYLIB_PATH", library) }
    }
}

fn documents() -> Vec<Arc<str>> {
    serde_json::from_value(REFERENCE["documents"].clone()).unwrap()
}

fn decode(vector: &Value) -> Vec<f32> {
    let bytes = BASE64_STANDARD.decode(vector.as_str().unwrap()).unwrap();
    bytes.as_chunks().0.iter().map(|float| f32::from_le_bytes(*float)).collect()
}

fn reference(model: &str) -> Vec<Vec<f32>> {
    REFERENCE["models"][model]["documents"].as_array().unwrap().iter().map(decode).collect()
}

#[track_caller]
fn assert_alike(got: &[Vec<f32>], expected: &[Vec<f32>], least_cosine: f64) {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum::<f64>();
    assert_eq!(got.len(), expected.len());
    for (n, (a, b)) in got.iter().zip(expected).enumerate() {
        let (length, expected_length) = (dot(a, a).sqrt(), dot(b, b).sqrt());
        let cosine = dot(a, b) / length / expected_length;
        assert!(a.len() == b.len() && cosine >= least_cosine, "text {n}: cosine {cosine}");
        assert!((length / expected_length - 1.0).abs() < 1e-3, "text {n}: length {length}, not {expected_length}");
    }
}

/// A folder with MiniLM's ONNX export, and these JSON files.
async fn folder(files: &Value) -> TempDir {
    load(json!({})).await.unwrap();
    let cached = hf_hub::resolve_cache_dir()
        .join("models--Xenova--all-MiniLM-L6-v2/snapshots/751bff37182d3f1213fa05d7196b954e230abad9");
    let folder = tempfile::tempdir().unwrap();
    let place = |name: &str| {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    };
    for name in ["onnx/model.onnx", "tokenizer.json", "config.json"] {
        std::fs::copy(cached.join(name), place(name)).unwrap();
    }
    for (name, content) in files.as_object().unwrap() {
        std::fs::write(place(name), content.to_string()).unwrap();
    }
    folder
}

/// Makes the weights another model's to anyone who goes by their hash, by adding a doc string to the file.
fn disguise(folder: &Path) {
    let mut file = std::fs::File::options().append(true).open(folder.join("onnx/model.onnx")).unwrap();
    std::io::Write::write_all(&mut file, b"\x32\x01x").unwrap();
}

#[tokio::test]
async fn both_runtimes_give_the_vectors_of_sentence_transformers() {
    let mut by_runtime = Vec::new();
    for runtime in RUNTIMES {
        let embedder = load(json!({"runtime": runtime})).await.unwrap();
        assert_eq!((embedder.identity(), embedder.dimension()), (MINILM, Some(384)));
        assert_eq!(embedder.embedding_function(), json!({"type": "known", "name": "default", "config": {}}));
        by_runtime.push(vectors(&embedder, &documents()).await);
        assert_alike(by_runtime.last().unwrap(), &reference("minilm"), 0.9999);
    }
    assert_alike(&by_runtime[0], &by_runtime[1], 0.999_999);
}

#[tokio::test]
async fn tokens_are_counted_exactly_and_a_text_past_the_window_is_refused_not_cut() {
    let embedder = load(json!({})).await.unwrap();
    let counts: Vec<_> = documents().iter().map(|text| embedder.count_tokens(text)).collect();
    assert_eq!(json!(counts), REFERENCE["models"]["minilm"]["tokens"]);
    assert_eq!((counts[5], embedder.window(), embedder.max_bytes()), (254, 254, None));

    let tickets = embedder.embed(&[documents()[5].clone(), format!("{} up", documents()[5]).into()]);
    let outcomes = wait(&tickets).await;
    assert_eq!(tickets[0].take_cost(), Some(256));
    assert_eq!(outcomes[1].clone().unwrap().unwrap_err().message, "the text has 257 tokens, and the model takes 256");
}

#[tokio::test]
async fn pooling_normalisation_window_and_prefixes_come_from_the_models_files() {
    for (name, window, traits) in [
        ("cls_with_prompts", 296, r#"384d fp32 cls document="passage: " query="query: ""#),
        ("max_unnormalized", 510, "384d fp32 max unnormalized"),
        ("last_token", 510, "384d fp32 last_token"),
    ] {
        let model = &REFERENCE["models"][name];
        let folder = folder(&model["files"]).await;
        disguise(folder.path());
        let embedder = load(json!({"model": folder.path()})).await.unwrap();
        assert_alike(&vectors(&embedder, &documents()).await, &reference(name), 0.9999);
        let query = embedder.embed_query(REFERENCE["query"].as_str().unwrap()).await.unwrap();
        assert_alike(&[query.to_vec()], &[decode(&model["query"])], 0.9999);
        assert_eq!(embedder.window(), window);
        assert!(embedder.identity().starts_with("local:bert@") && embedder.identity().ends_with(traits));
        assert_eq!(embedder.embedding_function()["name"], "icesync_pass_query_embeddings");
    }
}

#[tokio::test]
async fn int8_is_another_model_and_does_not_depend_on_batch_mates() {
    for runtime in RUNTIMES {
        let embedder = load(json!({"precision": "int8", "runtime": runtime})).await.unwrap();
        assert_eq!(embedder.identity(), "local:all-MiniLM-L6-v2@afdb6f1a0e45b715 384d int8 mean");
        let together = vectors(&embedder, &documents()).await;
        assert_alike(&together, &reference("minilm"), 0.97);
        for (text, vector) in documents().into_iter().zip(together) {
            assert_eq!(vectors(&embedder, &[text]).await, [vector]);
        }
    }
}

#[tokio::test]
async fn an_int8_file_is_known_as_one_whatever_the_config_says() {
    let embedder = load(json!({"model": "Xenova/all-MiniLM-L6-v2", "onnx_file": "onnx/model_quantized.onnx"})).await;
    assert!(embedder.unwrap().identity().contains("int8"));
}

#[tokio::test]
async fn a_copy_in_a_folder_is_the_same_model_and_a_failed_load_is_not_remembered() {
    let (copy, parent) = (folder(&json!({})).await, tempfile::tempdir().unwrap());
    let path = parent.path().join("model");
    let embedders = Embedders::new([("it".into(), serde_json::from_value(json!({"model": path})).unwrap())].into());
    assert!(embedders.get("it").await.unwrap_err().to_string().contains("neither a folder nor"));

    std::fs::rename(copy.path(), &path).unwrap();
    let embedder = embedders.get("it").await.unwrap();
    assert_eq!((embedder.identity(), embedder.window()), (MINILM, 254));
}

#[tokio::test]
async fn what_cannot_be_run_rightly_is_refused_by_name() {
    let folder = folder(&json!({})).await;
    disguise(folder.path());
    let refusal = async |mut settings: Value| {
        settings["model"] = json!(folder.path());
        match load(settings).await {
            Err(Fault::Stalled { message, .. }) => message,
            other => panic!("{other:?}"),
        }
    };
    let write = |name: &str, content: Value| std::fs::write(folder.path().join(name), content.to_string()).unwrap();
    let module = |kind: &str| json!([{"type": format!("sentence_transformers.models.{kind}"), "path": "pool"}]);

    assert!(refusal(json!({})).await.contains("set `pooling`"));
    assert!(refusal(json!({"pooling": "mean", "max_tokens": 513})).await.contains("at most 512"));
    assert!(refusal(json!({"precision": "int8"})).await.contains("has no onnx/model_quantized.onnx"));
    assert!(refusal(json!({"onnx_file": "../model.onnx"})).await.contains("not a path inside"));
    for runtime in RUNTIMES {
        let settings = json!({"pooling": "mean", "onnx_file": "config.json", "runtime": runtime});
        assert!(refusal(settings).await.contains("config.json"));
    }
    write("modules.json", module("Dense"));
    assert!(refusal(json!({"pooling": "mean"})).await.contains("models.Dense"));
    write("modules.json", module("Pooling"));
    std::fs::create_dir(folder.path().join("pool")).unwrap();
    write("pool/config.json", json!({"pooling_mode": "weightedmean"}));
    assert!(refusal(json!({})).await.contains("weightedmean"));
    write("pool/config.json", json!({"pooling_mode": "mean", "include_prompt": false}));
    assert!(refusal(json!({"query_prefix": "query: "})).await.contains("include_prompt"));
}
