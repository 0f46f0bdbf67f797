"""Writes vectors.json, the vectors that the local embedder must reproduce, with real sentence-transformers.

pip install sentence-transformers && python generate.py
"""

import base64
import json
import tempfile
from pathlib import Path
from typing import Any

import sentence_transformers
from huggingface_hub import snapshot_download

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

DOCUMENTS = [
    "Tea",
    "The ferry leaves the harbour at dawn.",
    "A lighthouse keeper writes down each storm.",
    "Größe, naïveté und 東京の天気 🙂, Ελληνικά\tи кириллица.",
    "SELECT id FROM docs WHERE title = '[SEP]' -- 100% #1\n\nThe second paragraph.",
    # 254 tokens, which fills the window, and differs only past the 128 at which one tokenizer file cuts.
    "The river runs past the old mill. " * 17
    + "Cold stars burn far above the desert. " * 14
    + "No one is there to look",
]
QUERY = "When does the boat go?"


def modules(*kinds: str) -> list[dict[str, Any]]:
    return [
        {"idx": n, "name": str(n), "path": f"{n}_{kind}" if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(("Transformer", *kinds))
    ]


def pooling(mode: str) -> dict[str, Any]:
    return {"word_embedding_dimension": 384, "pooling_mode_mean_tokens": False, f"pooling_mode_{mode}": True}


# Other models, made by giving MiniLM's weights other files.
VARIANTS: dict[str, dict[str, Any]] = {
    "minilm": {},
    "cls_with_prompts": {
        "modules.json": modules("Pooling", "Normalize"),
        "1_Pooling/config.json": pooling("cls_token"),
        "sentence_bert_config.json": {"max_seq_length": 300},
        "config_sentence_transformers.json": {"prompts": {"document": "passage: ", "query": "query: "}},
    },
    "max_unnormalized": {"modules.json": modules("Pooling"), "1_Pooling/config.json": pooling("max_tokens")},
    "last_token": {"modules.json": modules("Pooling", "Normalize"), "1_Pooling/config.json": pooling("lasttoken")},
}


def encoded(vector: Any) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def reference(files: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        snapshot_download(MODEL, local_dir=folder, allow_patterns=["*.json", "vocab.txt", "model.safetensors"])
        for name, content in files.items():
            Path(folder, name).write_text(json.dumps(content))
        model = sentence_transformers.SentenceTransformer(folder, device="cpu")
        return {
            "files": files,
            "tokens": [len(model.tokenizer.tokenize(text)) for text in DOCUMENTS],
            "documents": [encoded(vector) for vector in model.encode_document(DOCUMENTS)],
            "query": encoded(model.encode_query(QUERY)),
        }


if __name__ == "__main__":
    vectors = {
        "made_with": f"sentence-transformers {sentence_transformers.__version__}",
        "documents": DOCUMENTS,
        "query": QUERY,
        "models": {name: reference(files) for name, files in VARIANTS.items()},
    }
    Path(__file__).with_name("vectors.json").write_text(json.dumps(vectors, indent=1, ensure_ascii=False) + "\n")
