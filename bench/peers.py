"""What users would run instead. Each peer is a process that stays up, so its start-up is never timed.

It reads one line for each sync, naming the table, the collection and the model, and answers with the seconds taken.
"""

import base64
import functools
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import chromadb
import httpx
import numpy as np
import pyarrow.parquet as pq
from pyiceberg.catalog import load_catalog
from pyiceberg.manifest import ManifestEntryStatus
from pyiceberg.table import Table
from pyiceberg.table.snapshots import ancestors_of

BATCH = 1000

Embed = Callable[[list[str]], Any]


class Peer:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.catalog = load_catalog("default", **settings["catalog"])
        self.chroma = chromadb.HttpClient("127.0.0.1", settings["chroma_port"])
        self.http = httpx.Client(base_url=settings["embedder"], timeout=60)
        self.folder = Path(settings["folder"])
        self.synced: dict[str, int | None] = {}
        self.embedder = functools.cache(self.load_embedder)
        self.collection = functools.cache(self.open_collection)
        self.langchain_index = functools.cache(self.open_langchain_index)

    def load_embedder(self, model: str) -> Embed:
        if model == "local":
            from sentence_transformers import SentenceTransformer

            encode: Embed = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode
            return encode

        def embed(texts: list[str]) -> Any:
            answer = self.http.post("/embeddings", json={"model": model, "input": texts, "encoding_format": "base64"})
            return np.stack(
                [np.frombuffer(base64.b64decode(it["embedding"]), np.float32) for it in answer.json()["data"]]
            )

        return embed

    def open_collection(self, name: str) -> Any:
        return self.chroma.create_collection(name, configuration={"hnsw": {"space": "cosine"}}, embedding_function=None)

    def script(self, table: Table, name: str, model: str) -> None:
        """Embeds and upserts the rows of the files that were added since its last run."""
        for snapshot in ancestors_of(table.current_snapshot(), table.metadata):
            if snapshot.snapshot_id == self.synced.get(name):
                break
            manifests = (it for it in snapshot.manifests(table.io) if it.added_snapshot_id == snapshot.snapshot_id)
            for entry in (entry for manifest in manifests for entry in manifest.fetch_manifest_entry(table.io)):
                if entry.status == ManifestEntryStatus.ADDED:
                    with table.io.new_input(entry.data_file.file_path).open() as file:
                        for batch in pq.ParquetFile(file).iter_batches(BATCH):
                            rows = batch.to_pylist()
                            upsert(self.collection(name), rows, self.embedder(model)([row["body"] for row in rows]))
        self.synced[name] = table.metadata.current_snapshot_id

    def open_langchain_index(self, name: str, model: str) -> tuple[Any, Any]:
        from langchain_chroma import Chroma
        from langchain_classic.indexes import SQLRecordManager
        from langchain_core.embeddings import Embeddings

        embed = self.embedder(model)

        class Model(Embeddings):
            def embed_documents(self, texts: list[str]) -> Any:
                return list(embed(texts))

            def embed_query(self, text: str) -> Any:
                return embed([text])[0]

        records = SQLRecordManager(name, db_url=f"sqlite:///{self.folder}/{name}-records.db")
        records.create_schema()
        space: Any = {"hnsw": {"space": "cosine"}}
        return records, Chroma(name, Model(), client=self.chroma, collection_configuration=space)

    def langchain(self, table: Table, name: str, model: str) -> None:
        """Scans the snapshot into LangChain's `index()`, which skips what it has seen and deletes the rest."""
        from langchain_core.documents import Document
        from langchain_core.indexing import index

        rows = (row for batch in table.scan().to_arrow_batch_reader() for row in batch.to_pylist())
        documents = (Document(row["body"], metadata={"id": row["id"], "topic": row["topic"]}) for row in rows)
        index(documents, *self.langchain_index(name, model), cleanup="full", batch_size=BATCH, key_encoder="sha256")


def upsert(collection: Any, rows: list[dict[str, Any]], vectors: Any) -> None:
    metadata = [{key: value for key, value in row.items() if key != "body"} for row in rows]
    collection.upsert([str(row["id"]) for row in rows], vectors, metadata, [row["body"] for row in rows])


def main(kind: str, settings: str) -> None:
    peer = Peer(json.loads(settings))
    for line in sys.stdin:
        table, name, model = line.split()
        # Loading libraries and the model is start-up too.
        peer.embedder(model)
        if kind == "langchain":
            peer.langchain_index(name, model)
        started = time.perf_counter()
        getattr(peer, kind)(peer.catalog.load_table(table), name, model)
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
