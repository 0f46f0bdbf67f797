"""The dashboard and the alerts, against what a real Prometheus scrapes from the binary."""

import json
import os
import re
from pathlib import Path

import httpx
import pytest
import yaml
from chart import CHART
from containers import answers
from demo import ARTICLES, COLUMNS, SPEC, put, rows, sync
from demo_stack import free_ports, running_stack, wait_until

ALERTS = CHART / "files/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
QUERIES = [(panel["title"], target["expr"]) for panel in DASHBOARD["panels"] for target in panel["targets"]]


@pytest.fixture(scope="module")
def urls():
    """Of a replica and of Prometheus, once one collection has synced with a bad row, and another has stalled."""
    with running_stack(Path(os.environ["ICESYNC"])) as stack:
        replica, prometheus = (f"127.0.0.1:{port}" for port in free_ports(2))
        stack.environment["ICESYNC_LISTEN"] = replica
        stack.start_controller("replica")
        scrape = {"job_name": "icesync", "static_configs": [{"targets": [replica]}]}
        every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = {"global": every, "rule_files": [str(ALERTS)], "scrape_configs": [scrape]}
        (stack.folder / "prometheus.yml").write_text(json.dumps(config))
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", f"--web.listen-address={prometheus}"]
        stack.start("prometheus", "prometheus", *options)
        wait_until("Prometheus", lambda: answers(f"http://{prometheus}/-/ready"))
        wait_until("a scrape", lambda: query(f"http://{prometheus}", "icesync_leader == 1"))

        stack.catalog().create_namespace("help")
        table = stack.catalog().create_table("help.articles", COLUMNS)
        table.append(rows(*ARTICLES, (None, "keyless", "A row with no key is set aside.")))
        put(stack, "/sync/specs/articles", SPEC)
        sync(stack, table)
        put(stack, "/sync/requests/articles/1", {"action": "repair"})
        put(stack, "/sync/specs/broken", SPEC | {"text": ["no_such_column"]})
        put(stack, "/sync/jobs/help.articles/main/broken", {})
        yield f"http://{replica}", f"http://{prometheus}"


def query(prometheus, expression):
    return (
        httpx.get(f"{prometheus}/api/v1/query", params={"query": expression})
        .raise_for_status()
        .json()["data"]["result"]
    )


def test_dashboard_and_alerts_use_only_metrics_that_the_binary_exports(urls):
    suffixes = {"counter": ["_total"], "gauge": [""], "histogram": ["_bucket", "_count", "_sum"]}
    families = re.findall(r"^# TYPE (\w+) (\w+)", httpx.get(f"{urls[0]}/metrics").text, re.MULTILINE)
    exported = {name.removesuffix("_total") + suffix for name, kind in families for suffix in suffixes.get(kind, [])}
    used = set(re.findall(r"\bicesync_\w+", json.dumps([DASHBOARD, RULES])))
    assert len(used) > 10
    assert used - exported == set()


def test_every_panel_has_data(urls):
    for title, expression in QUERIES:
        filled = expression.replace("$job", ".*").replace("$collection", ".*").replace("$__rate_interval", "1m")
        if title == "Rebuild progress":
            assert query(urls[1], filled) == []
        else:
            wait_until(f"data for {title}", lambda filled=filled: query(urls[1], filled), 60)


def test_real_faults_raise_their_alerts_and_no_others(urls):
    def raised():
        found = {(each["metric"]["alertname"], each["metric"].get("collection")) for each in query(urls[1], "ALERTS")}
        return found if len(found) >= len(expected) else None

    expected = {
        ("IcesyncCollectionStalled", "broken"),
        ("IcesyncRowsSetAside", "articles"),
        ("IcesyncJobsFailed", None),
    }
    assert wait_until("the alerts", raised, 60) == expected
