"""icesync at ten times the rows, and with a thousand collections."""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import httpx
import pyarrow as pa
from corpus import articles
from pyiceberg.table import Table
from report import Figure
from rig import RawChroma, Rig, check, cpu_seconds, peak_mib, running_rig

ROWS = 200_000
COLLECTIONS = 1000
JOBS_EACH = 10
IDLE_SECONDS = 30


def small_commits(rig: Rig, table: Table, name: str, start: int) -> float:
    times = []
    for first in range(start, start + 150, 10):
        table.append(articles(first, first + 10))
        times.append(rig.sync(table, name)[0])
    return median(times)


def read_everything(rig: Rig, name: str, rows: int) -> float:
    """How long Chroma takes to hand every record to eight readers, with nothing done to the answers."""
    collection = rig.stack.chroma().get_collection(name).id
    root = f"http://127.0.0.1:{rig.stack.chroma_port}/api/v2/tenants/default_tenant/databases/default_database"
    with httpx.Client(timeout=60) as client, ThreadPoolExecutor(8) as readers:

        def read(first: int) -> None:
            ids = [str(row) for row in range(first, min(first + 300, rows))]
            request = {"ids": ids, "include": ["metadatas", "documents", "embeddings"]}
            client.post(f"{root}/collections/{collection}/get", json=request).raise_for_status()

        started = time.perf_counter()
        list(readers.map(read, range(0, rows, 300)))
        return time.perf_counter() - started


def many_rows() -> Iterator[Figure]:
    with running_rig() as rig:
        tables = {"small": rig.table("small", articles(0, 2000)), "large": rig.table("large", articles(0, ROWS))}
        for name, table in tables.items():
            rig.specify(table, name)
        rig.sync(tables["small"], "small")
        yield Figure("10 rows appended to 2,000", {"icesync": small_commits(rig, tables["small"], "small", 2000)})
        seconds = rig.sync(tables["large"], "large")[0]
        yield Figure(
            f"Backfill of {ROWS:,} rows", {"icesync": seconds, "chroma": RawChroma(rig).upsert(articles(0, ROWS))}
        )
        yield Figure(f"10 rows appended to {ROWS:,}", {"icesync": small_commits(rig, tables["large"], "large", ROWS)})
        rows = articles(0, ROWS + 150)
        tables["large"].overwrite(rows)
        yield Figure(f"{ROWS:,} rows rewritten, nothing changed", {"icesync": rig.sync(tables["large"], "large")[0]})
        yield Figure(f"Peak memory with {ROWS:,} rows", {"icesync": peak_mib(rig.pid)}, unit="MiB")
        times = {"icesync": rig.command("verify", "large"), "chroma": read_everything(rig, "large", len(rows))}
        yield Figure(f"`verify` of {ROWS:,} rows", times)
        check(rig.stack, "large", rows)


def many_collections() -> Iterator[Figure]:
    with running_rig() as rig:
        # Every table has the same history: one row, and then commits that add nothing.
        history = rig.table("history", articles(0, 1))
        for _ in range(JOBS_EACH):
            history.append(pa.Table.from_pylist([], articles(0, 1).schema))
        snapshots = [snapshot.snapshot_id for snapshot in history.snapshots()]
        names = [f"t{number:04}" for number in range(COLLECTIONS)]
        for name in names:
            table = rig.catalog.register_table(f"bench.{name}", history.metadata_location)
            rig.specify(table, name)

        def drain(wanted: list[int]) -> float:
            rig.stop()
            rig.put(*((f"/sync/jobs/bench.{name}/{snapshot}", {}) for snapshot in wanted for name in names))
            with rig.watching("/sync/jobs/") as jobs:
                started = time.perf_counter()
                rig.stack.start_controller("replica")
                finished = (job for job in jobs if job["status"] in ("COMPLETED", "FAILED"))
                if any(job["status"] == "FAILED" for job in itertools.islice(finished, len(wanted) * len(names))):
                    raise AssertionError("a job failed")
                return len(wanted) * len(names) / (time.perf_counter() - started)

        yield Figure(f"First jobs of {COLLECTIONS:,} collections", {"icesync": drain(snapshots[:1])}, unit="jobs/s")
        yield Figure(f"{COLLECTIONS * JOBS_EACH:,} queued empty jobs", {"icesync": drain(snapshots[1:])}, unit="jobs/s")
        starts = [rig.sync(rig.catalog.load_table(f"bench.{name}"), name, "PROCESSING")[0] for name in names[:25]]
        yield Figure(
            "From put to `PROCESSING`", {"icesync": median(starts)}, note=f"slowest {max(starts) * 1000:.0f} ms"
        )
        time.sleep(2)
        before = cpu_seconds(rig.pid)
        time.sleep(IDLE_SECONDS)
        yield Figure(
            "Idle replica", {"icesync": (cpu_seconds(rig.pid) - before) / IDLE_SECONDS * 100}, unit="% of a core"
        )
        for command in ["status", "jobs"]:
            yield Figure(f"`{command}` with {COLLECTIONS:,} collections", {"icesync": rig.command(command)})
        page = httpx.get(f"http://127.0.0.1:{rig.http_port}/").raise_for_status()
        yield Figure(f"Status page with {COLLECTIONS:,} collections", {"icesync": page.elapsed.total_seconds()})
