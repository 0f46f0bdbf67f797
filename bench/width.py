"""Other shapes of table and spec, each small and large, and the commands that people wait for."""

import time
import uuid
from collections.abc import Callable, Iterator

import httpx
import pyarrow as pa
from corpus import articles, text
from demo_stack import wait_until
from report import Figure
from rig import running_rig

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


SHAPES: dict[str, tuple[Callable[[int, int], pa.Table], dict[str, object]]] = {
    "Plain": (articles, {}),
    "Long documents in chunks": (long_documents, {"chunking": {"max_chars": 1000, "format": "markdown"}}),
    "Template and filter": (articles, {"template": "{{ topic | upper }}: {{ body }}", "filter": "topic NOT LIKE 'g%'"}),
    "200 further columns": (wide, {}),
    "Random string keys": (string_keys, {}),
}


def shapes() -> Iterator[Figure]:
    for shape, (rows, fields) in SHAPES.items():
        for size in SIZES:
            with running_rig() as rig:
                table = rig.table("articles", rows(0, size))
                rig.specify(table, "articles", "instant", **fields)
                plan = rig.command("plan", "articles")
                backfill, result = rig.sync(table, "articles")
                table.overwrite(rows(0, size))
                rewrite = rig.sync(table, "articles")[0]
                table.append(rows(size, size + 10))
                append = rig.sync(table, "articles")[0]

                rig.stop()
                table.append(rows(size + 25, size + 35))
                started = time.perf_counter()
                rig.stack.start("replica", rig.stack.binary, "controller", "--config", rig.stack.config)
                rig.sync(table, "articles")
                cold = time.perf_counter() - started
                wait_until("readiness", lambda: httpx.get(f"http://127.0.0.1:{rig.http_port}/readyz").is_success)
                times = {"backfill": backfill, "rewrite": rewrite, "append": append, "start and append": cold}
                times |= {"plan": plan, "verify": rig.command("verify", "articles")}
                yield Figure(f"{shape}, {result['records_written']:,} records", times)
