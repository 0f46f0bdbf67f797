"""The chart, installed and upgraded on a real control plane."""

import json
import secrets

import pytest
from chart import CHART, PRODUCTION, TRIAL
from control_plane import NODES, ControlPlane, Namespace
from demo_stack import running_stack, wait_until

# No storage provisioner runs here, and the scheduler does not place a pod whose claim is unbound.
WITHOUT_CLAIM = PRODUCTION | {"modelCache": {}}


@pytest.fixture(scope="module")
def cluster():
    with running_stack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECACHEDIR", str(stack.folder / "cache"))
        yield ControlPlane(stack)


@pytest.fixture
def namespace(cluster):
    namespace = Namespace(cluster, f"test-{secrets.token_hex(4)}")
    yield namespace
    namespace.helm("uninstall")
    cluster.api.delete(namespace.path("replicasets", "apps"))
    cluster.api.delete(namespace.path("pods"), params={"gracePeriodSeconds": 0})


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


def nodes(pods):
    return sorted(pod["spec"]["nodeName"] for pod in pods)


def test_a_restricted_namespace_admits_every_pod_of_a_trial(namespace):
    assert "PodSecurity" not in namespace.helm("install", TRIAL).stderr
    wait_until("five pods", lambda: len(namespace.pods()) == 5)
    assert {"icesync-etcd-0", "icesync-chroma-0"} < names(namespace.pods())

    for service in namespace.list("services"):
        selected = [
            pod for pod in namespace.pods() if service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        ]
        ports = {
            (port["name"], port["containerPort"]) for pod in selected for port in pod["spec"]["containers"][0]["ports"]
        }
        assert ports == {(port["targetPort"], port["port"]) for port in service["spec"]["ports"]}

    # A StatefulSet refuses most changes, so its labels and claims must survive an upgrade.
    namespace.helm("upgrade", TRIAL | {"etcd": {"enabled": True, "compactAfter": "30m"}})
    [etcd] = [each for each in namespace.list("statefulsets", "apps") if each["metadata"]["name"] == "icesync-etcd"]
    assert "--auto-compaction-retention=30m" in etcd["spec"]["template"]["spec"]["containers"][0]["args"]


def test_that_namespace_refuses_the_pods_once_the_profile_is_loosened(namespace):
    namespace.helm("install", PRODUCTION | {"containerSecurityContext": {"allowPrivilegeEscalation": True}})
    wait_until("the refusal", lambda: "violates PodSecurity" in json.dumps(namespace.list("replicasets", "apps")))
    assert namespace.pods() == []


def test_replicas_spread_over_nodes_and_only_a_changed_config_rolls_them(namespace):
    namespace.helm("install", WITHOUT_CLAIM)
    first = namespace.roll_out()
    assert nodes(first) == NODES

    namespace.helm("upgrade", WITHOUT_CLAIM | {"serviceMonitor": {"enabled": True, "interval": "15s"}})
    assert names(namespace.roll_out()) == names(first)

    namespace.helm("upgrade", WITHOUT_CLAIM | {"config": PRODUCTION["config"] | {"concurrency": 2}})
    second = namespace.roll_out()
    assert names(second).isdisjoint(names(first))
    assert nodes(second) == NODES


def test_a_drain_takes_one_replica_at_a_time(namespace):
    namespace.helm("install", WITHOUT_CLAIM)
    first, second, _ = namespace.roll_out()
    wait_until(
        "the budget", lambda: namespace.list("poddisruptionbudgets", "policy")[0]["status"]["disruptionsAllowed"]
    )
    assert namespace.evict(first).is_success
    assert "disruption budget" in namespace.evict(second).text


def test_the_production_values_install_monitoring_and_refer_to_secrets(namespace):
    namespace.helm("install", PRODUCTION)
    pod = wait_until("a pod", namespace.pods)[0]["spec"]
    variables = {each["name"]: each for each in pod["containers"][0]["env"]}
    assert variables["CHROMA_TOKEN"]["valueFrom"] == {"secretKeyRef": {"name": "chroma", "key": "token"}}
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in pod["containers"][0]["volumeMounts"]}
    assert mounts["/var/run/icesync/etcd-client"]["secret"]["secretName"] == "etcd-client"
    assert mounts[variables["HF_HOME"]["value"]]["persistentVolumeClaim"]["claimName"] == "icesync-models"
    assert namespace.list("secrets") == []

    [service], [monitor] = namespace.list("services"), namespace.list("servicemonitors", "monitoring.coreos.com")
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert names(namespace.list("prometheusrules", "monitoring.coreos.com")) == {"icesync"}
    assert names(namespace.list("networkpolicies", "networking.k8s.io")) == {"icesync"}
    dashboard = namespace.cluster.get(namespace.path("configmaps/icesync-dashboard"))["data"]["icesync.json"]
    assert json.loads(dashboard) == json.loads((CHART / "files/dashboard.json").read_text())
