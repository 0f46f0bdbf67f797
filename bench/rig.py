"""The contenders, each with a Chroma of its own, over one catalog and one embedding server."""

import base64
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import distant_store
import httpx
import numpy as np
import pyarrow as pa
from demo_stack import Stack, free_ports, is_listening, running_stack, wait_until
from embedder import vectors
from peers import BATCH, upsert
from pyiceberg.table import Table

HERE = Path(__file__).parent
# The longest description fits, so that every contender writes one record for each row.
WINDOW = 8192


def b64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Rig:
    """icesync, and what the others share with it."""

    def __init__(self, stack: Stack, others: ExitStack, on_s3: bool) -> None:
        self.stack, self.others = stack, others
        catalog = stack.catalog_properties
        if on_s3:
            properties, slow_endpoint = distant_store.start(stack)
            stack.catalog_properties |= properties
            catalog = stack.catalog_properties | {"s3.endpoint": slow_endpoint}
        embedder_port, self.http_port = free_ports(2)
        self.embedder = f"http://127.0.0.1:{embedder_port}/v1"
        stack.start("embedder", sys.executable, HERE / "embedder.py", str(embedder_port))
        hosted = {"provider": "openai", "url": self.embedder, "max_tokens": WINDOW}
        embedders = {model: hosted | {"model": model} for model in ["instant", "slow"]}
        config = json.loads(stack.config.read_text()) | {
            "embedders": embedders | {"local": {}, "int8": {"precision": "int8"}},
            "catalog": catalog,
            "listen": f"127.0.0.1:{self.http_port}",
        }
        stack.config.write_text(json.dumps(config))
        stack.start_controller("replica")
        wait_until("the embedder", lambda: is_listening(embedder_port))
        self.etcd = httpx.Client(base_url=f"{stack.etcd_url}/v3", timeout=3600)
        self.catalog = stack.catalog()
        self.catalog.create_namespace("bench")

    @property
    def pid(self) -> int:
        return self.stack.processes["replica"].pid

    def stop(self) -> None:
        self.stack.processes["replica"].terminate()
        self.stack.processes["replica"].wait()

    def table(self, name: str, rows: pa.Table) -> Table:
        table = self.catalog.create_table(f"bench.{name}", rows.schema)
        table.append(rows)
        return table

    def texts_embedded(self) -> int:
        return int(httpx.get(self.embedder).text)

    def put(self, *pairs: tuple[str, object]) -> None:
        for start in range(0, len(pairs), 100):
            puts = [{"key": b64(key), "value": b64(json.dumps(value))} for key, value in pairs[start : start + 100]]
            self.etcd.post("/kv/txn", json={"success": [{"requestPut": put} for put in puts]}).raise_for_status()

    def specify(self, table: Table, name: str, model: str = "instant", **fields: object) -> None:
        text = {} if "template" in fields else {"text": ["body"]}
        spec = {"table": ".".join(table.name()), "metadata": ["topic"], "embedder": model} | text | fields
        self.put((f"/sync/specs/{name}", spec))

    @contextmanager
    def watching(self, prefix: str) -> Iterator[Iterator[dict[str, Any]]]:
        """The jobs that are written under a prefix from now on."""
        keys = {"key": b64(prefix), "range_end": b64(prefix + "\x7f")}
        with self.etcd.stream("POST", "/watch", json={"create_request": keys}) as response:
            lines = response.iter_lines()
            next(lines)
            events = (event for line in lines for event in json.loads(line)["result"].get("events", []))
            yield (json.loads(base64.b64decode(event["kv"]["value"])) for event in events if "value" in event["kv"])

    def sync(self, table: Table, name: str, until: str = "COMPLETED") -> tuple[float, dict[str, Any]]:
        """The seconds from a job's put until it has a status, and the job's result."""
        key = f"/sync/jobs/{'.'.join(table.name())}/{table.metadata.current_snapshot_id}/{name}"
        with self.watching(key) as jobs:
            started = time.perf_counter()
            self.put((key, {}))
            job = next(job for job in jobs if job.get("status") in (until, "FAILED") or job.get("last_error"))
            seconds = time.perf_counter() - started
        if job["status"] != until:
            raise RuntimeError(job["last_error"])
        return seconds, job.get("results", {}).get(name, {})

    def command(self, *arguments: str) -> float:
        started = time.perf_counter()
        command: list[str | Path] = [self.stack.binary, *arguments, "--config", self.stack.config]
        subprocess.run(command, env=self.stack.environment, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    def another_stack(self) -> Stack:
        return self.others.enter_context(running_stack())


@contextmanager
def running_rig(on_s3: bool = False) -> Iterator[Rig]:
    with running_stack(Path(os.environ["ICESYNC"])) as stack, ExitStack() as others:
        yield Rig(stack, others, on_s3)


class PeerProcess:
    def __init__(self, rig: Rig, kind: str) -> None:
        self.stack = rig.another_stack()
        settings = {
            "catalog": rig.stack.catalog_properties,
            "chroma_port": self.stack.chroma_port,
            "embedder": rig.embedder,
            "folder": str(self.stack.folder),
        }
        command = [sys.executable, str(HERE / "peers.py"), kind, json.dumps(settings)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.stack.processes[kind] = self.process
        (self.stack.folder / f"{kind}.log").touch()

    def sync(self, table: Table, name: str, model: str = "instant") -> float:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(f"{'.'.join(table.name())} {name} {model}\n".encode())
        self.process.stdin.flush()
        return float(self.process.stdout.readline())


class RawChroma:
    """The floor: the same records, with vectors made beforehand, through Chroma's own client."""

    def __init__(self, rig: Rig) -> None:
        chroma = rig.another_stack().chroma()
        self.collection = chroma.create_collection(
            "raw", configuration={"hnsw": {"space": "cosine"}}, embedding_function=None
        )

    def upsert(self, rows: pa.Table) -> float:
        seconds = 0.0
        for batch in rows.to_batches(BATCH):
            records = batch.to_pylist()
            ready = vectors([record["body"] for record in records])
            started = time.perf_counter()
            upsert(self.collection, records, ready)
            seconds += time.perf_counter() - started
        return seconds

    def change(self, before: pa.Table, after: pa.Table) -> float:
        """Makes only the writes that a change needs, as if it were known without looking."""
        pairs = list(zip(before.to_pylist(), after.to_pylist(), strict=True))
        if edited := [new for old, new in pairs if old["body"] != new["body"]]:
            return self.upsert(pa.Table.from_pylist(edited))
        retagged = [new for old, new in pairs if old != new]
        started = time.perf_counter()
        self.collection.update(
            [str(row["id"]) for row in retagged], metadatas=[{"topic": row["topic"]} for row in retagged]
        )
        return time.perf_counter() - started


def check(stack: Stack, name: str, rows: pa.Table) -> None:
    """Fails unless a collection holds exactly these rows, and a sample of its vectors belongs to its documents."""
    collection = stack.chroma().get_collection(name)
    found: list[tuple[Any, Any, str]] = []
    while (page := collection.get(limit=20_000, offset=len(found)))["ids"]:
        records = zip(page["metadatas"] or [], page["documents"] or [], strict=True)
        found += [(metadata["id"], metadata["topic"], document) for metadata, document in records]
    if sorted(found) != sorted((row["id"], row["topic"], row["body"]) for row in rows.to_pylist()):
        raise AssertionError(f"{name} does not equal its table")
    sample = collection.get(limit=500, include=["documents", "embeddings"])
    if not np.allclose(np.asarray(sample["embeddings"]), vectors(sample["documents"] or []), atol=1e-5):
        raise AssertionError(f"{name} has vectors of other texts")
