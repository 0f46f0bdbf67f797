"""Real etcd, Chroma and icesync controllers on loopback, in a temporary folder that goes when they stop."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

# These are read when the libraries load.
os.environ |= {"ANONYMIZED_TELEMETRY": "False", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}

import chromadb
from chromadb.api import ClientAPI
from chromadb.utils.embedding_functions.onnx_mini_lm_l6_v2 import ONNXMiniLM_L6_V2
from huggingface_hub import hf_hub_download
from pyiceberg.catalog import Catalog, load_catalog

T = TypeVar("T")

DEBUG_BINARY = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parent.parent / "target")) / "debug/icesync"


def wait_until(what: str, probe: Callable[[], T | None], seconds: float = 180) -> T:
    """Polls until the probe returns something true."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)
    return found


def free_ports(count: int) -> list[int]:
    with ExitStack() as sockets:
        return [sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def share_model_with_chroma(folder: Path) -> None:
    """Gives Chroma's client the hub's all-MiniLM-L6-v2, which icesync downloads too, so it fetches no second copy."""
    files = folder / ONNXMiniLM_L6_V2.EXTRACTED_FOLDER_NAME
    files.mkdir(parents=True)
    descriptions = ["config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json", "vocab.txt"]
    for name in ["onnx/model.onnx", *descriptions]:
        (files / Path(name).name).symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))
    ONNXMiniLM_L6_V2.DOWNLOAD_PATH = folder


class Stack:
    """Use it through `running_stack`."""

    def __init__(self, folder: Path, binary: Path, catalog: Mapping[str, str] | None) -> None:
        self.folder = folder
        self.binary = binary
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.etcd_port, self.peer_port, self.chroma_port = free_ports(3)
        self.etcd_url = f"http://127.0.0.1:{self.etcd_port}"
        self.catalog_properties = dict(
            catalog or {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}/lake"}
        )
        # Settings in the caller's environment would point these programs at the caller's own servers.
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("ICESYNC_", "ETCD", "CHROMA_"))
        }
        self.config = folder / "icesync.yaml"
        settings = {
            "etcd": {"endpoints": [self.etcd_url], "lease_ttl": "5s"},
            "catalog": self.catalog_properties,
            "chroma": {"url": f"http://127.0.0.1:{self.chroma_port}"},
            "listen": "127.0.0.1:0",
        }
        self.config.write_text(json.dumps(settings))

    def start(self, name: str, *command: str | Path, **variables: str) -> None:
        """Runs a program until the stack stops. Its output goes to `<name>.log` in the folder."""
        with (self.folder / f"{name}.log").open("ab") as log:
            environment = self.environment | variables
            self.processes[name] = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)

    def start_servers(self) -> None:
        peer = f"http://127.0.0.1:{self.peer_port}"
        clients = [f"--listen-client-urls={self.etcd_url}", f"--advertise-client-urls={self.etcd_url}"]
        peers = [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        self.start("etcd", "etcd", *clients, *peers, f"--initial-cluster=default={peer}")
        self.start("chroma", "chroma", "run", "--host=127.0.0.1", f"--port={self.chroma_port}", "--path=chroma")
        share_model_with_chroma(self.folder / "model")
        wait_until("etcd and Chroma", lambda: is_listening(self.etcd_port) and is_listening(self.chroma_port))

    def start_controller(self, node: str) -> None:
        self.start(node, self.binary, "controller", "--config", self.config, ICESYNC_NODE=node)
        wait_until(node, lambda: f'"{node}"' in self.etcdctl("get", "--prefix", "/sync/members/"))

    def catalog(self) -> Catalog:
        properties = dict(self.catalog_properties)
        return load_catalog(properties.pop("name", "default"), **properties)

    def chroma(self) -> ClientAPI:
        return chromadb.HttpClient("127.0.0.1", self.chroma_port)

    def etcdctl(self, *arguments: str) -> str:
        command = ["etcdctl", f"--endpoints={self.etcd_url}", *arguments]
        return subprocess.run(command, env=self.environment, check=True, text=True, stdout=subprocess.PIPE).stdout

    def get(self, key: str) -> dict[str, Any]:
        """A key's JSON value, which is empty if the key is absent."""
        return dict(json.loads(self.etcdctl("get", "--print-value-only", key).strip() or "{}"))

    def print_logs(self) -> None:
        for name in self.processes:
            tail = (self.folder / f"{name}.log").read_text(errors="replace").splitlines()[-15:]
            print(f"--- the end of the log of {name}", *tail, sep="\n", file=sys.stderr)


@contextmanager
def running_stack(binary: Path = DEBUG_BINARY, catalog: Mapping[str, str] | None = None) -> Iterator[Stack]:
    """Starts etcd and Chroma. `catalog` has Iceberg's properties; the default is a new SQLite catalog."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    stack = Stack(Path(tempfile.mkdtemp(prefix="icesync-demo-")), binary.resolve(), catalog)
    try:
        stack.start_servers()
        yield stack
    except Exception:
        stack.print_logs()
        raise
    finally:
        for process in stack.processes.values():
            process.kill()
            process.wait()
        shutil.rmtree(stack.folder)
