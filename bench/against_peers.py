"""The same commits through icesync, its peers and raw Chroma."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from corpus import articles, edited
from pyiceberg.table import Table
from report import Figure, typical
from rig import PeerProcess, RawChroma, Rig, check, peak_mib, running_rig

ROWS = 20_000
ROUNDS = 5
REWRITE_ROUNDS = 9
# A write costs Chroma more the more records have come since it saved its index, which it does after 1,000.
APPENDS = 100
LOCAL_ROWS = 600
# Each is a name, a column, every how many rows it changes, and what they gain.
REWRITES = [
    ("Rewritten, nothing changed", "topic", 1, ""),
    ("Rewritten, 10% retagged", "topic", 10, "-old"),
    ("Rewritten, 1% of texts edited", "body", 100, " Revised."),
]


class Race:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.peers = {kind: PeerProcess(rig, kind) for kind in ["script", "langchain"]}

    def run(self, work: str, table: Table, rows: pa.Table, name: str, model: str = "instant") -> Figure:
        before = self.rig.texts_embedded()
        seconds, result = self.rig.sync(table, name)
        note = f"{self.rig.texts_embedded() - before} embedded, {result['records_written']} written"
        times = {"icesync": seconds} | {kind: peer.sync(table, name, model) for kind, peer in self.peers.items()}
        self.check(name, rows)
        return Figure(work, times, note=note)

    def check(self, name: str, rows: pa.Table) -> None:
        for stack in [self.rig.stack, *(peer.stack for peer in self.peers.values())]:
            check(stack, name, rows)


def backfill() -> Iterator[Figure]:
    def once() -> Figure:
        with running_rig() as rig:
            race, raw, rows = Race(rig), RawChroma(rig), articles(0, ROWS)
            table = rig.table("articles", rows)
            rig.specify(table, "articles")
            floor = raw.upsert(rows)
            return race.run("Backfill", table, rows, "articles").with_floor(floor)

    yield typical([once() for _ in range(ROUNDS)])


def commits() -> Iterator[Figure]:
    with running_rig() as rig:
        race, raw, rows = Race(rig), RawChroma(rig), articles(0, ROWS)
        peers = dict(race.peers)
        table = rig.table("articles", rows)
        rig.specify(table, "articles")
        raw.upsert(rows)
        race.run("Backfill", table, rows, "articles")

        appends = []
        for _ in range(APPENDS):
            added = articles(len(rows), len(rows) + 10)
            table.append(added)
            rows = pa.concat_tables([rows, added])
            times = {"icesync": rig.sync(table, "articles")[0], "script": peers["script"].sync(table, "articles")}
            appends.append(Figure("10 rows appended", times).with_floor(raw.upsert(added)))
        # It scans everything however little was added, so once is enough.
        appends[-1].values["langchain"] = peers["langchain"].sync(table, "articles")
        race.check("articles", rows)
        yield typical(appends)

        for work, column, every, suffix in REWRITES:
            rounds = []
            for _ in range(REWRITE_ROUNDS):
                before, rows = rows, edited(rows, column, every, suffix)
                table.overwrite(rows)
                figure = race.run(work, table, rows, "articles")
                rounds.append(figure.with_floor(raw.change(before, rows)) if suffix else figure)
                # The script writes every row again whatever has changed, which is slow, so once is enough.
                race.peers.pop("script", None)
            yield typical(rounds)

        peaks = {kind: peak_mib(peer.process.pid) for kind, peer in peers.items()}
        yield Figure("Peak memory", {"icesync": peak_mib(rig.pid)} | peaks, unit="MiB")


def slow_embedder() -> Iterator[Figure]:
    with running_rig() as rig:
        rows = articles(0, ROWS)
        table = rig.table("articles", rows)
        rig.specify(table, "articles", "slow")
        yield Race(rig).run("Backfill, embedder taking 200 ms plus 2 ms a text", table, rows, "articles", "slow")


def local_model() -> Iterator[Figure]:
    with running_rig() as rig:
        script, warm_up = PeerProcess(rig, "script"), rig.table("warm_up", articles(ROWS, ROWS + 8))
        table = rig.table("articles", articles(0, LOCAL_ROWS))
        script.sync(warm_up, "warm-up", "local")
        peer_seconds = script.sync(table, "articles", "local")
        theirs = script.stack.chroma().get_collection("articles").get(include=["documents", "embeddings"])
        reference = dict(zip(theirs["documents"] or [], np.asarray(theirs["embeddings"]), strict=True))
        for model in ["local", "int8"]:
            for source, name in [(warm_up, f"warm-up-{model}"), (table, model)]:
                rig.specify(source, name, model)
                seconds, result = rig.sync(source, name)
            ours = rig.stack.chroma().get_collection(model).get(include=["documents", "embeddings"])
            # The script cuts a long text off where icesync chunks it, so only whole texts can be compared.
            pairs = zip(ours["documents"] or [], np.asarray(ours["embeddings"]), strict=True)
            cosine = min(float(vector @ reference[text]) for text, vector in pairs if text in reference)
            if cosine < (0.9999 if model == "local" else 0.95):
                raise AssertionError(f"the vectors of {model} are not those of sentence-transformers")
            work = f"Backfill of {LOCAL_ROWS} rows, local MiniLM" + (" in int8" if model == "int8" else "")
            note = f"{result['texts_embedded']} chunks, lowest cosine {cosine:.5f}"
            yield Figure(work, {"icesync": seconds, "script": peer_seconds}, note=note)
