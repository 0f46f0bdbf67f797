"""What the chart makes of its values, with no cluster."""

import re
import tomllib

import pytest
import yaml
from chart import CHART, DEPLOY, PRODUCTION, TRIAL, Refused, helm, render


@pytest.mark.parametrize("values", [TRIAL, PRODUCTION], ids=["trial", "production"])
def test_the_chart_passes_lint(values):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=values).stdout


def test_chart_and_compose_file_name_the_crates_version():
    version = tomllib.loads((DEPLOY.parent / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    assert f"icesync:{version}" in (DEPLOY / "compose.yaml").read_text()


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicas": -1}, "replicas"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"secretEnv": {"TOKEN": "in the clear"}}, "TOKEN"),
        ({"etcd": {"enabled": True, "storage": "4 gigs"}}, "storage"),
        ({"config": {"node": "one-name-for-all"}}, "node"),
        ({"etcd": {}}, "set config.etcd.endpoints, or etcd.enabled=true"),
        ({"chroma": {}}, "set config.chroma.url, or chroma.enabled=true"),
        ({"config": {}}, "set config.catalog.uri, or secretEnv.ICESYNC_CATALOG_URI"),
        ({"config": {"chroma": {"url": "http://elsewhere"}}}, "keep one"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    with pytest.raises(Refused, match=re.escape(named)):
        render(TRIAL | values)


@pytest.mark.parametrize(
    "catalog",
    [
        {"token": "hunter2"},
        {"credential": "id:hunter2"},
        {"s3.secret-access-key": "hunter2"},
        {"s3": {"session-token": "hunter2"}},
        {"header.Authorization": "Bearer hunter2"},
        {"uri": "postgresql://reader:hunter2@db/catalog"},
        {"uri": "postgresql://db/catalog?user=reader&password=hunter2"},
    ],
)
def test_a_secret_in_the_config_is_refused_and_not_shown(catalog):
    with pytest.raises(Refused, match="secretEnv") as refusal:
        render(TRIAL | {"config": {"catalog": catalog}})
    assert "hunter2" not in str(refusal.value)


def test_the_config_reaches_the_controller_with_the_trial_addresses():
    catalog = {"uri": "postgresql://reader@db:5432/catalog", "s3.access-key-id": "007", "s3.path-style-access": True}
    embedders = {"hosted": {"api_key_env": "KEY", "tokens_per_minute": 5_000_000, "document_prefix": "passage: "}}
    config = {"catalog": catalog, "embedders": embedders, "etcd": {"lease_ttl": "5s"}}
    text = render(TRIAL | {"config": config})["ConfigMap", "icesync"]["data"]["icesync.yaml"]
    assert yaml.safe_load(text) == config | {
        "etcd": {"lease_ttl": "5s", "endpoints": ["http://icesync-etcd:2379"]},
        "chroma": {"url": "http://icesync-chroma:8000"},
        "listen": "0.0.0.0:9464",
    }


def test_the_network_policy_opens_only_what_the_values_list():
    own = {
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "icesync", "app.kubernetes.io/instance": "icesync"}}
    }
    closed = render(TRIAL | {"networkPolicy": {"enabled": True}})["NetworkPolicy", "icesync"]["spec"]
    assert closed == own | {"policyTypes": ["Ingress"], "ingress": [{"from": [own]}]}

    policy, listed = render(PRODUCTION)["NetworkPolicy", "icesync"]["spec"], PRODUCTION["networkPolicy"]
    assert policy["policyTypes"] == ["Ingress", "Egress"]
    assert policy["ingress"] == [{"from": [own]}, {"from": listed["metricsFrom"], "ports": [{"port": 9464}]}]
    assert policy["egress"][1:] == [{"to": [own]}, *listed["egress"]]
