"""A real Kubernetes API server, controller manager and scheduler on loopback, with nodes that run nothing."""

import json
import secrets
import ssl
import subprocess

import httpx
from chart import CHART, helm
from demo_stack import free_ports, is_listening, wait_until

NODES = ["node-a", "node-b", "node-c"]


class ControlPlane:
    def __init__(self, stack):
        [port] = free_ports(1)
        folder, token, url = stack.folder, secrets.token_hex(), f"https://127.0.0.1:{port}"
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True)
        stack.start(
            "kube-apiserver",
            "kube-apiserver",
            f"--etcd-servers={stack.etcd_url}",
            *[f"--secure-port={port}", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"],
            *["--cert-dir=.", "--token-auth-file=tokens.csv", "--endpoint-reconciler-type=none"],
            *["--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"],
            *[f"--service-account-issuer={url}", "--service-cluster-ip-range=10.96.0.0/24"],
            # No kubelet would ever lift a new node's not-ready taint.
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        wait_until("the API server", lambda: is_listening(port))
        certificate = folder / "apiserver.crt"
        trust = ssl.create_default_context(cafile=certificate)
        self.api = httpx.Client(base_url=url, verify=trust, headers={"Authorization": f"Bearer {token}"}, timeout=60)
        wait_until("the API server to be ready", lambda: self.api.get("/readyz").is_success)

        kubeconfig = {
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(certificate)}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig = folder / "kubeconfig"
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(kubeconfig))
        common = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        controllers = "--controllers=deployment,replicaset,statefulset,disruption,serviceaccount"
        stack.start("kube-controller-manager", "kube-controller-manager", *common, controllers)
        stack.start("kube-scheduler", "kube-scheduler", *common)

        for name in NODES:
            # The first is far larger, so that a scheduler left to itself would favour it.
            size = {"cpu": "64", "memory": "256Gi"} if name == NODES[0] else {"cpu": "4", "memory": "8Gi"}
            metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
            self.create("/api/v1/nodes", {"metadata": metadata, "status": {"capacity": size | {"pods": "110"}}})
        for kind in ["ServiceMonitor", "PrometheusRule"]:
            self.define_operator_kind(kind)

    def create(self, path, body):
        response = self.api.post(path, json=body)
        assert response.is_success, response.text

    def get(self, path, **query):
        return self.api.get(path, params=query).raise_for_status().json()

    def define_operator_kind(self, kind):
        """Stands in for the Prometheus operator's definition, and checks no field."""
        group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {"name": "v1", "served": True, "storage": True, "schema": schema}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}
        definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        wait_until(kind, lambda: self.api.get(f"/apis/{group}/v1/{plural}").is_success)


class Namespace:
    """One that enforces the restricted pod security profile."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ["enforce", "warn"]}
        cluster.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})

    def helm(self, verb, values=None):
        chart = [] if values is None else [CHART]
        where = [f"--kubeconfig={self.cluster.kubeconfig}", f"--namespace={self.name}"]
        return helm(verb, "icesync", *chart, *where, values=values)

    def path(self, resource, group=None):
        return f"{f'/apis/{group}' if group else '/api'}/v1/namespaces/{self.name}/{resource}"

    def list(self, resource, group=None):
        return self.cluster.get(self.path(resource, group), labelSelector="app.kubernetes.io/name=icesync")["items"]

    def pods(self):
        return [pod for pod in self.list("pods") if "deletionTimestamp" not in pod["metadata"]]

    def play_kubelet(self):
        """Reports every scheduled pod ready, ends the deleted ones, and returns those that were ready already."""
        ready = []
        for pod in self.list("pods"):
            path = self.path(f"pods/{pod['metadata']['name']}")
            if "deletionTimestamp" in pod["metadata"]:
                self.cluster.api.delete(path, params={"gracePeriodSeconds": 0})
            elif pod["status"]["phase"] == "Running":
                ready.append(pod)
            elif "nodeName" in pod["spec"]:
                status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                merge = {"Content-Type": "application/merge-patch+json"}
                self.cluster.api.patch(f"{path}/status", json={"status": status}, headers=merge)
        return ready

    def roll_out(self):
        """Returns the pods once the deployment is done, and checks that it never went below its size."""
        most_ready = 0

        def is_done():
            nonlocal most_ready
            ready = len(self.play_kubelet())
            [deployment] = self.list("deployments", "apps")
            wanted, status = deployment["spec"]["replicas"], deployment["status"]
            assert ready >= min(most_ready, wanted)
            most_ready = max(most_ready, ready)
            sizes = [ready, *(status.get(each) for each in ["replicas", "updatedReplicas", "availableReplicas"])]
            return status.get("observedGeneration") == deployment["metadata"]["generation"] and set(sizes) == {wanted}

        wait_until("the rollout", is_done)
        return self.pods()

    def evict(self, pod):
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return self.cluster.api.post(self.path(f"pods/{name}/eviction"), json=eviction)
