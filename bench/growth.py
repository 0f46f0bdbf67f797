"""icesync at ten times the rows, and with a thousand collections."""

import hashlib
import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import httpx
import pyarrow as pa
from against_peers import APPENDS, ROUNDS
from corpus import articles
from demo_stack import running_stack
from embedder import vectors
from peers import upsert
from pyiceberg.table import Table
from report import Figure, typical
from rig import RawChroma, Rig, check, cpu_seconds, peak_mib, running_rig

ROWS = 200_000
COLLECTIONS = 1000
JOBS_EACH = 10
IDLE_SECONDS = 30


def small_commits(rig: Rig, table: Table, name: str, start: int) -> float:
    times = []
    for first in range(start, start + 10 * APPENDS, 10):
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


def with_bookkeeping(rows: pa.Table) -> pa.Table:
    """The rows, with metadata of the shape that icesync adds to each record."""
    columns = {
        "row": rows["id"].cast(pa.string()),
        "chunk": [0] * len(rows),
        "hash": [hashlib.sha256(body.encode()).hexdigest()[:32] for body in rows["body"].to_pylist()],
        "snapshot": [str(2**62)] * len(rows),
    }
    for name, values in columns.items():
        rows = rows.append_column(f"icesync:{name}", [values])
    return rows


def large_backfill(rig: Rig, table: Table, name: str) -> Figure:
    pids = {"icesync": rig.pid, "its Chroma": rig.stack.processes["chroma"].pid}
    before = {who: cpu_seconds(pid) for who, pid in pids.items()}
    times = {"icesync": rig.sync(table, name)[0], "chroma": 0.0, "chroma with bookkeeping": 0.0}
    spent = ", ".join(f"{who} {cpu_seconds(pid) - before[who]:.0f} s" for who, pid in pids.items())
    bare, kept = RawChroma(rig), RawChroma(rig)
    # They take turns, since the machine's speed drifts.
    for first in range(0, ROWS, 5000):
        rows = articles(first, first + 5000)
        times["chroma"] += bare.upsert(rows)
        times["chroma with bookkeeping"] += kept.upsert(with_bookkeeping(rows))
    return Figure(f"Backfill of {ROWS:,} rows", times, note=f"CPU: {spent}")


def many_rows() -> Iterator[Figure]:
    with running_rig() as rig:
        tables = {"small": rig.table("small", articles(0, 2000)), "large": rig.table("large", articles(0, ROWS))}
        for name, table in tables.items():
            rig.specify(table, name)
        rig.sync(tables["small"], "small")
        yield Figure("10 rows appended to 2,000", {"icesync": small_commits(rig, tables["small"], "small", 2000)})
        yield large_backfill(rig, tables["large"], "large")
        yield Figure(f"10 rows appended to {ROWS:,}", {"icesync": small_commits(rig, tables["large"], "large", ROWS)})
        rows = articles(0, ROWS + 10 * APPENDS)
        tables["large"].overwrite(rows)
        yield Figure(f"{ROWS:,} rows rewritten, nothing changed", {"icesync": rig.sync(tables["large"], "large")[0]})
        yield Figure(f"Peak memory with {ROWS:,} rows", {"icesync": peak_mib(rig.pid)}, unit="MiB")
        verifies = []
        for _ in range(ROUNDS):
            times = {"icesync": rig.command("verify", "large"), "chroma": read_everything(rig, "large", len(rows))}
            verifies.append(Figure(f"`verify` of {ROWS:,} rows", times))
        yield typical(verifies)
        check(rig.stack, "large", rows)


def create_collections(names: list[str]) -> float:
    """How long another Chroma takes to make these collections, eight at once, with one record in each."""
    with running_stack() as stack, ThreadPoolExecutor(8) as writers:
        chroma, rows = stack.chroma(), articles(0, 1).to_pylist()
        ready = vectors([rows[0]["body"]])

        def create(name: str) -> None:
            upsert(chroma.create_collection(name, embedding_function=None), rows, ready)

        started = time.perf_counter()
        list(writers.map(create, names))
        return time.perf_counter() - started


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
                return time.perf_counter() - started

        times = {"icesync": drain(snapshots[:1]), "chroma": create_collections(names)}
        yield Figure(f"First jobs of {COLLECTIONS:,} collections", times)
        queued = COLLECTIONS * JOBS_EACH
        yield Figure(f"{queued:,} queued empty jobs", {"icesync": queued / drain(snapshots[1:])}, unit="jobs/s")
        for name in names[::50]:
            check(rig.stack, name, articles(0, 1))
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
