import os
import shutil
import subprocess
import sys
from pathlib import Path

import chromadb_rust_bindings
import pytest
from chart import DEPLOY
from containers import docker
from demo_stack import Stack, share_model_with_chroma

SUITE = "trixie"
DEBIAN = f"icesync-test-debian:{SUITE}"


def bootstrap_debian(root):
    packages = "--include=ca-certificates,etcd-server,python3"
    # A copy that scripts/tool has unpacked must be told where its scripts are.
    unpacked = DEPLOY.parent / ".tools/debian/debootstrap/usr/share/debootstrap"
    environment = os.environ | ({"DEBOOTSTRAP_DIR": str(unpacked)} if unpacked.exists() else {})
    subprocess.run(["debootstrap", "--variant=minbase", packages, SUITE, root], env=environment, check=True)
    with subprocess.Popen(["tar", "-c", "--exclude=*.deb", "-C", root, "."], stdout=subprocess.PIPE) as tar:
        docker("import", "--change=ENV PATH=/usr/sbin:/usr/bin", "-", DEBIAN, stdin=tar.stdout)
    shutil.rmtree(root)


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """The image of icesync, and stand-ins for those of etcd and Chroma. Debian's is kept for the next run."""
    folder = tmp_path_factory.mktemp("images")
    if not docker("images", "--quiet", DEBIAN):
        bootstrap_debian(folder / "debian")
    tags = {name: f"icesync-test-{name}:{os.getpid()}" for name in ["base", "etcd", "chroma", "icesync"]}
    for name in ["base", "etcd", "chroma"]:
        options = [f"--file={DEPLOY}/tests/images.Dockerfile", f"--build-arg=DEBIAN={DEBIAN}", f"--target={name}"]
        docker("build", *options, f"--tag={tags[name]}", Path(chromadb_rust_bindings.__file__).parent)
    subprocess.run([sys.executable, DEPLOY / "package.py", os.environ["ICESYNC"], folder / "release"], check=True)
    options = [f"--file={DEPLOY}/Dockerfile", f"--build-arg=BASE={tags['base']}", f"--tag={tags['icesync']}"]
    docker("build", *options, folder / "release")
    yield tags
    docker("rmi", *reversed(tags.values()))


@pytest.fixture
def stack(tmp_path):
    """The demo's catalog and clients, for servers that run in containers."""
    folder = tmp_path / "shared"
    folder.mkdir()
    share_model_with_chroma(tmp_path / "model")
    stack = Stack(folder, Path(os.environ["ICESYNC"]), None)
    yield stack
    for process in stack.processes.values():
        process.kill()
        process.wait()
