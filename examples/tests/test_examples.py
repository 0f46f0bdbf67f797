"""Runs each example as docs/examples.md says to, and looks at what Chroma then holds."""

import runpy
import subprocess
from pathlib import Path

import pytest
import trino.dbapi
from demo_stack import wait_until
from engines import running_trino, spark_submit

EXAMPLES = Path(__file__).resolve().parent.parent


def run(stack, folder, *command, **variables):
    subprocess.run(command, cwd=EXAMPLES / folder, env=stack.environment | variables, check=True)


def documents(stack, collection):
    records = stack.chroma().get_collection(collection).get()
    return dict(zip(records["ids"], records["documents"], strict=True))


def head(stack, table):
    return stack.catalog().load_table(table).metadata.current_snapshot_id


def job_for_head(stack, table):
    return stack.get(f"/sync/jobs/{table}/{head(stack, table)}")


@pytest.fixture(scope="module")
def articles(stack):
    run(stack, "pipeline", "icesync", "apply", "collection.yaml")
    run(stack, "pipeline", "python", "load_articles.py", "monday.csv")
    assert documents(stack, "articles").keys() == {"1", "2", "3", "4"}
    run(stack, "pipeline", "python", "load_articles.py", "tuesday.csv")


@pytest.fixture(scope="module")
def products(stack, postgres):
    run(stack, "spark", "icesync", "apply", "collection.yaml")
    for changes in ["monday.csv", "tuesday.csv"]:
        run(stack, "spark", *spark_submit(stack, postgres), "merge_products.py", changes)
        wait_until("the job", lambda: job_for_head(stack, "shop.products")["status"] == "COMPLETED")


def test_the_pipeline_overwrites_its_table_and_pays_for_one_edit(stack, articles):
    assert job_for_head(stack, "help.articles")["results"]["articles"]["texts_embedded"] == 1
    assert documents(stack, "articles").keys() == {"1", "2", "3"}
    assert documents(stack, "articles")["2"] == "Refunds\n\nWe pay back any order within 60 days of delivery."
    assert stack.chroma().get_collection("articles").get(where={"category": "security"})["ids"] == ["1"]


def test_the_airflow_dag_ends_once_its_snapshot_is_searchable(stack, articles):
    stack.catalog().load_table("help.articles").delete("id = 3")
    settings = {
        "AIRFLOW_HOME": str(stack.folder / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(EXAMPLES / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    }
    run(stack, "airflow", "nice", "airflow", "db", "migrate", **settings)
    run(stack, "airflow", "nice", "airflow", "dags", "test", "sync_articles", **settings)
    assert documents(stack, "articles").keys() == {"1", "2"}


def test_events_reach_a_followed_collection_and_late_ones_take_nothing_back(stack):
    leave = "Everyone has {} days of paid leave.".format
    expected_after = {
        "1-created.jsonl": {"holidays": leave(25), "parking": "The car park opens at seven."},
        "2-changed.jsonl": {"holidays": leave(30)},
        "3-late.jsonl": {"holidays": leave(30), "expenses": "Hand in receipts within a month."},
    }
    for events, expected in expected_after.items():
        run(stack, "events", "python", "land_events.py", events)
        if events == "1-created.jsonl":
            run(stack, "events", "icesync", "apply", "collection.yaml")
        snapshot = str(head(stack, "wiki.document_events"))
        wait_until(events, lambda snapshot=snapshot: stack.get("/sync/state/documents").get("snapshot") == snapshot)
        assert documents(stack, "documents") == expected


def test_the_spark_job_registers_what_it_merged(stack, products):
    assert documents(stack, "products").keys() == {"TENT-2", "LAMP-3", "BAG-7"}
    assert job_for_head(stack, "shop.products")["results"]["products"]["texts_embedded"] == 1


def test_rag_joins_in_trino_at_the_synced_snapshot_though_the_table_has_moved_on(
    stack, postgres, products, monkeypatch, capsys
):
    with running_trino(stack, postgres) as url:
        cursor = trino.dbapi.connect(url, user="test").cursor()
        assert cursor.execute("DELETE FROM lake.shop.products WHERE sku = 'TENT-2'").fetchall() == [[1]]
        monkeypatch.setenv("TRINO_URL", url)
        monkeypatch.setenv("CHROMA_URL", f"http://127.0.0.1:{stack.chroma_port}")
        monkeypatch.setattr("sys.argv", ["ask.py", "What shelter keeps two campers out of the rain?"])
        # In this process, where Chroma's client already has the model.
        runpy.run_path(str(EXAMPLES / "rag/ask.py"))
    offers = [line for line in capsys.readouterr().out.splitlines() if line.startswith("- ")]
    assert len(offers) == 2
    assert offers[0] == "- Ridge tent ($159.00): A waterproof shelter that sleeps two people."
