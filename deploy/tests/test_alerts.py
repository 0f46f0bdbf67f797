"""The alert rules under promtool, and their runbook."""

import json
import re
import subprocess

import yaml
from chart import CHART, DEPLOY, TRIAL, render

RULES = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
CASES = DEPLOY / "tests/alerts.test.yaml"


def test_each_alert_fires_when_it_should_and_not_before():
    subprocess.run(["promtool", "test", "rules", CASES], check=True)
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    seen = {(check["alertname"], "exp_alerts" in check) for check in checks}
    assert seen == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_each_alert_has_a_runbook_entry():
    headings = re.findall(r"^## (.*)", (DEPLOY.parent / "docs/runbook.md").read_text(), re.MULTILINE)
    assert headings == [rule["alert"] for rule in RULES]
    assert all(rule["annotations"]["runbook_url"] == f"docs/runbook.md#{rule['alert'].lower()}" for rule in RULES)


def test_the_chart_fits_the_rules_to_its_release_and_values(tmp_path):
    settings = {"enabled": True, "maxCommitAgeSeconds": 60, "runbookUrl": "/wiki", "disabled": ["IcesyncDriftFound"]}
    spec = render(TRIAL | {"prometheusRule": settings})["PrometheusRule", "icesync"]["spec"]
    (tmp_path / "rules.json").write_text(json.dumps(spec))
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.json"], check=True)

    rules = {rule["alert"]: rule for rule in spec["groups"][0]["rules"]}
    assert {rule["alert"] for rule in RULES} - rules.keys() == {"IcesyncDriftFound"}
    assert "> 60\n" in rules["IcesyncCollectionStale"]["expr"]
    assert rules["IcesyncNoLeader"]["annotations"]["runbook_url"] == "/wiki#icesyncnoleader"
    selectors = [selector for rule in rules.values() for selector in re.findall(r"\{.*?\}", rule["expr"])]
    assert all(selector.startswith('{job="icesync",namespace="search"') for selector in selectors)
