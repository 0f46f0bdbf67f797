"""`make demo`: an Iceberg table becomes searchable in Chroma, follows its edits, and outlives a crash."""

import json
from typing import Any

import pyarrow as pa
from demo_stack import Stack, running_stack, wait_until
from pyiceberg.table import Table

COLUMNS = pa.schema([("id", pa.int64()), ("topic", pa.string()), ("body", pa.string())])
ARTICLES = [
    (1, "account", "To reset your password, open Settings and choose Security."),
    (2, "billing", "Refunds go back to the original card within five working days."),
    (3, "shipping", "Parcels leave our warehouse every weekday before noon."),
    (4, "shipping", "We do not deliver to post office boxes."),
    (5, "billing", "Invoices are sent by email on the first of each month."),
]
SPEC = {"table": "help.articles", "text": ["body"], "metadata": ["topic"]}


def rows(*articles: tuple[int, str, str]) -> pa.Table:
    return pa.Table.from_pylist([dict(zip(COLUMNS.names, row, strict=True)) for row in articles], COLUMNS)


def step(title: str) -> None:
    print(f"\n== {title}", flush=True)


def check(claim: str, found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"{claim}: expected {expected!r}, found {found!r}")
    print(f"ok: {claim}")


def put(stack: Stack, key: str, value: object) -> None:
    print(f"$ etcdctl put {key} '{json.dumps(value)}'")
    stack.etcdctl("put", key, json.dumps(value))


def sync(stack: Stack, table: Table, show: bool = False) -> dict[str, Any]:
    """All that a pipeline does after a commit is one put. This also waits for the job."""
    key = f"/sync/jobs/help.articles/{table.metadata.current_snapshot_id}"
    put(stack, key, {})
    wait_until("the job", lambda: stack.get(key).get("status") in ("COMPLETED", "FAILED"))
    job = stack.get(key)
    if show or job["status"] == "FAILED":
        print(f"$ etcdctl get {key}\n{stack.etcdctl('get', key)}", end="")
    check(f"{job['processing_node']} completed the job", job["status"], "COMPLETED")
    return job


def ask(stack: Stack, question: str) -> str:
    """The id of the best answer. Chroma's client learns the model from the collection."""
    found = stack.chroma().get_collection("articles").query(query_texts=[question], n_results=1)
    print(f"? {question}\n> {(found['documents'] or [])[0][0]}")
    return found["ids"][0][0]


def demo(stack: Stack) -> None:
    stack.start_controller("replica-1")
    stack.start_controller("replica-2")

    step("Write an Iceberg table with pyiceberg, describe its collection, and submit a job")
    catalog = stack.catalog()
    catalog.create_namespace("help")
    table = catalog.create_table("help.articles", COLUMNS)
    table.append(rows(*ARTICLES))
    put(stack, "/sync/specs/articles", SPEC)
    sync(stack, table, show=True)

    step("Search by meaning with Chroma's Python client")
    check("the article on refunds answers", ask(stack, "How do I get my money back?"), "2")

    step("Edit one row, retag another and delete a third")
    table.upsert(rows((3, "shipping", "Parcels now also leave on Saturdays."), (5, "account", ARTICLES[4][2])), ["id"])
    table.delete("id = 4")
    result = sync(stack, table)["results"]["articles"]
    articles = stack.chroma().get_collection("articles")
    check("three rows changed", result["rows_changed"], 3)
    check("only the edited text was embedded", result["texts_embedded"], 1)
    check("the retagged row has its new topic", sorted(articles.get(where={"topic": "account"})["ids"]), ["1", "5"])
    check("the deleted row is gone", sorted(articles.get()["ids"]), ["1", "2", "3", "5"])
    check("the edited article answers", ask(stack, "Do you ship at the weekend?"), "3")

    leader = wait_until("a leader", lambda: stack.get("/sync/leader"))["node"]
    step(f"Kill the leader, {leader}, and commit again")
    stack.processes[leader].kill()
    table.append(rows((6, "account", "Close your profile for good under Settings, then Privacy.")))
    survivor = sync(stack, table)["processing_node"]
    check("the new article answers", ask(stack, "How can I permanently delete my profile?"), "6")
    wait_until("a new leader", lambda: stack.get("/sync/leader").get("node") not in (None, leader))
    check(f"{survivor} now leads", stack.get("/sync/leader")["node"], survivor)


if __name__ == "__main__":
    step("Start etcd, Chroma and two controllers (the first run downloads all-MiniLM-L6-v2, 90 MB)")
    with running_stack() as running:
        demo(running)
