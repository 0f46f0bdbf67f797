"""The image, run with the chart's own arguments, config and restrictions, and from the Compose file."""

import json
import os
import secrets
import ssl
import subprocess

import chromadb
import pytest
from chart import DEPLOY, render
from containers import Pods, address, docker, inspect
from demo import ARTICLES, COLUMNS, SPEC, ask, put, rows, sync
from demo_stack import wait_until


class Articles:
    """A table, and what its collection should hold."""

    def __init__(self, stack):
        stack.catalog().create_namespace("help")
        self.table = stack.catalog().create_table("help.articles", COLUMNS)
        self.expected = {}

    def commit(self, added=(), deleted=()):
        if deleted:
            self.table.delete(f"id in ({', '.join(map(str, deleted))})")
        self.table.append(rows(*added))
        self.expected = {key: body for key, body in self.expected.items() if int(key) not in deleted}
        self.expected |= {str(key): body for key, _, body in added}
        return f"/sync/jobs/help.articles/{self.table.metadata.current_snapshot_id}"


def documents(chroma):
    records = chroma.get_collection("articles").get()
    return dict(zip(records["ids"], records["documents"], strict=True))


def members(stack):
    """Each replica's name starts with its container's."""
    return {key.rsplit("/", 1)[1] for key in stack.etcdctl("get", "--prefix", "--keys-only", "/sync/members/").split()}


@pytest.fixture
def pods(stack, tmp_path):
    claims = {"lake": stack.folder, "models": tmp_path / "models"}
    pods = Pods(tmp_path, claims, {"catalog": {"uri": stack.catalog_properties["uri"]}})
    yield pods
    pods.remove()


def chart_values(images, lake, **config):
    repository, tag = images["icesync"].split(":")
    return {
        "image": {"repository": repository, "tag": tag},
        # Naming the runtime makes an image whose library does not load fail, where `auto` would only be slower.
        "config": {"catalog": {"type": "sql"}, "embedders": {"default": {"runtime": "onnxruntime"}}} | config,
        "secretEnv": {"ICESYNC_CATALOG_URI": {"name": "catalog", "key": "uri"}},
        "modelCache": {"existingClaim": "models"},
        "extraVolumes": [{"name": "lake", "persistentVolumeClaim": {"claimName": "lake"}}],
        "extraVolumeMounts": [{"name": "lake", "mountPath": str(lake), "readOnly": True}],
        "etcd": {"enabled": True, "image": images["etcd"], "storage": ""},
        "chroma": {"enabled": True, "image": images["chroma"], "storage": ""},
    }


def fill_model_cache(stack, cache, chroma_url):
    """As docs/deploy.md says to do for a cluster that cannot reach Hugging Face."""
    settings = {"ICESYNC_ETCD_ENDPOINTS": stack.etcd_url, "ICESYNC_CHROMA_URL": chroma_url, "HF_HOME": str(cache)}
    environment = {name: value for name, value in stack.environment.items() if name != "HF_HUB_CACHE"} | settings
    subprocess.run([stack.binary, "check", "--config", stack.config], env=environment, check=True)


def test_the_image_is_not_root_by_itself(images):
    assert inspect(images["icesync"])["Config"]["User"] == "65532:65532"
    assert docker("run", "--rm", "--network=none", images["icesync"], "--version").startswith("icesync ")


def test_jobs_complete_through_a_rolling_restart_and_a_lost_node(images, stack, pods):
    manifests = render(chart_values(images, stack.folder))
    stack.etcd_url = f"http://{address(pods.start(manifests, 'StatefulSet', 'icesync-etcd'))}:2379"
    chroma_url = f"http://{address(pods.start(manifests, 'StatefulSet', 'icesync-chroma'))}:8000"
    chroma, articles = chromadb.HttpClient(chroma_url), Articles(stack)
    articles.commit(ARTICLES)
    fill_model_cache(stack, pods.claims["models"], chroma_url)

    size = manifests["Deployment", "icesync"]["spec"]["replicas"]
    old = [pods.start(manifests, "Deployment", "icesync") for _ in range(size)]
    assert len(members(stack)) == 3
    assert inspect(old[0])["HostConfig"]["ReadonlyRootfs"]
    docker("exec", old[0], "icesync", "check")
    docker(
        "exec", "--interactive", old[0], "icesync", "apply", "-", input=json.dumps(SPEC | {"collection": "articles"})
    )
    sync(stack, articles.table)

    jobs = []

    def start_long_job():
        """Adds rows enough to keep a replica busy, and deletes one. Returns that replica's name."""
        first = 1000 * (len(jobs) + 1)
        added = [
            (key, "filler", " ".join([f"Note {key} tells of parcels, refunds and invoices."] * 6))
            for key in range(first, first + 150)
        ]
        jobs.append(articles.commit(added, deleted=[len(jobs) + 1]))
        put(stack, jobs[-1], {})
        return wait_until("a claim", lambda: stack.get("/sync/claims/articles").get("node"))

    def finish_jobs():
        wait_until("the jobs", lambda: all(stack.get(job)["status"] in ("COMPLETED", "FAILED") for job in jobs), 600)
        assert [stack.get(job)["status"] for job in jobs] == ["COMPLETED"] * len(jobs)
        assert documents(chroma) == articles.expected

    # A rolling restart under a new config. An old replica that is at work goes first.
    manifests, new = render(chart_values(images, stack.folder, concurrency=2)), []
    while old:
        new.append(pods.start(manifests, "Deployment", "icesync"))
        busy = start_long_job()
        leaving = max(old, key=busy.startswith)
        old.remove(leaving)
        docker("stop", leaving)
        assert inspect(leaving)["State"]["ExitCode"] == 0
        log = docker("logs", leaving, stderr=subprocess.STDOUT).splitlines()
        assert [json.loads(line) for line in log][-1]["message"] == "stopped"
        assert not any(member.startswith(leaving) for member in members(stack))
    finish_jobs()

    # A lost node: it closes no connection and gives up no lease.
    wait_until("the claim's release", lambda: not stack.get("/sync/claims/articles"))
    busy = start_long_job()
    [lost] = filter(busy.startswith, new)
    docker("network", "disconnect", pods.network, lost)
    docker("kill", lost)
    finish_jobs()
    assert stack.get(jobs[-1])["processing_node"] in members(stack) - {busy}
    new.remove(lost)
    docker("exec", new[0], "icesync", "verify", "articles", "--deep")


def test_the_compose_file_serves_a_pipeline_on_the_host(images, stack, tmp_path):
    variables = {f"{name.upper()}_IMAGE": tag for name, tag in images.items()} | {
        "LAKE": str(stack.folder),
        "ETCD_PUBLISHED_PORT": str(stack.etcd_port),
        "CHROMA_PUBLISHED_PORT": str(stack.chroma_port),
    }
    # The replicas download the model themselves, so they must trust what this machine trusts.
    trust = f"{ssl.get_default_verify_paths().cafile}:/etc/ssl/certs/ca-certificates.crt:ro"
    (tmp_path / "trust.yaml").write_text(json.dumps({"services": {"icesync": {"volumes": [trust]}}}))
    project = [
        f"--project-name=icesync-test-{secrets.token_hex(4)}",
        f"--file={DEPLOY}/compose.yaml",
        f"--file={tmp_path}/trust.yaml",
    ]

    def compose(*arguments):
        subprocess.run(["docker-compose", *project, *arguments], env=os.environ | variables, check=True)

    try:
        compose("up", "--detach")
        wait_until("two replicas", lambda: len(members(stack)) == 2)
        articles = Articles(stack)
        articles.commit(ARTICLES)
        put(stack, "/sync/specs/articles", SPEC)
        sync(stack, articles.table)
        assert ask(stack, "How do I get my money back?") == "2"

        # The volumes keep the state and the records when the containers go.
        compose("down")
        compose("up", "--detach")
        articles.commit([(6, "account", "Close your profile under Settings.")], deleted=[4])
        assert sync(stack, articles.table)["results"]["articles"]["texts_embedded"] == 1
        assert documents(stack.chroma()) == articles.expected
    finally:
        compose("logs", "--tail=15")
        compose("down", "--volumes")
