"""Other shapes of table and spec, each small and large, and the commands that people wait for."""

import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import median

import equality_deletes
import pyarrow as pa
from corpus import articles, text
from pyiceberg.table import Table
from report import Figure
from rig import Rig, running_rig

SIZES = [500, 5000]


def long_documents(start: int, stop: int) -> pa.Table:
    """One row for every 25, with as much text in all."""
    ids = range(start // 25, max(stop // 25, start // 25 + 1))
    bodies = ["\n\n".join(text(row * 25 + paragraph) for paragraph in range(25)) for row in ids]
    return pa.table({"id": pa.array(ids, pa.int64()), "topic": ["doc"] * len(ids), "body": bodies})


def wide(start: int, stop: int) -> pa.Table:
    rows = articles(start, stop)
    for column in range(200):
        rows = rows.append_column(f"c{column}", pa.array([f"{column}-{row}" for row in range(start, stop)]))
    return rows


def string_keys(start: int, stop: int) -> pa.Table:
    keys = [str(uuid.uuid5(uuid.NAMESPACE_URL, str(row))) for row in range(start, stop)]
    return articles(start, stop).set_column(0, "id", pa.array(keys))


@dataclass(frozen=True)
class Shape:
    rows: Callable[[int, int], pa.Table] = articles
    spec: dict[str, object] = field(default_factory=dict)
    on_s3: bool = False
    commit: Callable[[Table, pa.Table], None] = Table.append
    # Commits of 10 rows that are made before the backfill.
    history: int = 0


SHAPES = {
    "Plain": Shape(),
    "Long documents in chunks": Shape(long_documents, {"chunking": {"max_chars": 1000, "format": "markdown"}}),
    "Template and filter": Shape(spec={"template": "{{ topic | upper }}: {{ body }}", "filter": "topic NOT LIKE 'g%'"}),
    "200 further columns": Shape(wide),
    "Random string keys": Shape(string_keys),
    "Merge-on-read, after 50 upserts": Shape(commit=equality_deletes.upsert, history=50),
    "S3 with 30 ms of latency": Shape(on_s3=True),
}


def shapes() -> Iterator[Figure]:
    for name, shape in SHAPES.items():
        for size in SIZES:
            with running_rig(shape.on_s3) as rig:
                yield measure(rig, name, shape, size)


def measure(rig: Rig, name: str, shape: Shape, size: int) -> Figure:
    table = rig.table("articles", shape.rows(0, size))
    for first in range(0, 10 * shape.history, 10):
        shape.commit(table, shape.rows(first, first + 10))
    rig.specify(table, "articles", "instant", **shape.spec)
    times = {"plan": rig.command("plan", "articles")}
    times["backfill"], result = rig.sync(table, "articles")

    commits = []
    for first in range(size, size + 125, 25):
        shape.commit(table, shape.rows(first, first + 10))
        commits.append(rig.sync(table, "articles")[0])
    times["commit"] = median(commits)

    rig.stop()
    shape.commit(table, shape.rows(size + 125, size + 135))
    started = time.perf_counter()
    rig.stack.start("replica", rig.stack.binary, "controller", "--config", rig.stack.config)
    rig.sync(table, "articles")
    times["start and commit"] = time.perf_counter() - started
    times["verify"] = rig.command("verify", "articles")
    times["repair"] = rig.command("repair", "articles")
    times["explain"] = rig.command("explain", "articles", str(shape.rows(0, 1)["id"][0]))
    times["query"] = rig.command("query", "articles", "a library for reading images")

    # pyiceberg cannot rewrite a table that has equality deletes.
    if not shape.history:
        table.overwrite(table.scan().to_arrow())
        times["rewrite"] = rig.sync(table, "articles")[0]
    return Figure(f"{name}, {result['records_written']:,} records", times)
