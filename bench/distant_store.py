"""S3 from SeaweedFS, and a relay that makes each request to it take 30 ms longer."""

import socket
import subprocess
import threading
import time
from contextlib import suppress

from demo_stack import Stack, free_ports, is_listening, wait_until

LATENCY = 0.03
PORTS = ["s3.port", "s3.port.grpc", "s3.port.iceberg"] + [
    f"{part}.port{kind}" for part in ["master", "volume", "filer"] for kind in ["", ".grpc"]
]


def start(stack: Stack) -> tuple[dict[str, str], str]:
    """The properties that reach the bucket `lake`, and the slow endpoint."""
    ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
    options = ["-ip=127.0.0.1", "-dir=.", "-s3", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    options += ["-volume.max=64", "-volume.minFreeSpace=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    options += [f"-{name}={port}" for name, port in ports.items()]
    stack.start("s3", "weed", "server", *options, AWS_ACCESS_KEY_ID="key", AWS_SECRET_ACCESS_KEY="secret")
    wait_until("SeaweedFS", lambda: is_listening(ports["s3.port"]))
    shell = ["weed", "shell", f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"]
    subprocess.run(shell, input=b"s3.bucket.create -name lake\n", check=True, capture_output=True, cwd=stack.folder)

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=relay, args=(listener, ports["s3.port"]), daemon=True).start()
    properties = {
        "warehouse": "s3://lake",
        "s3.endpoint": f"http://127.0.0.1:{ports['s3.port']}",
        "s3.region": "us-east-1",
        "s3.access-key-id": "key",
        "s3.secret-access-key": "secret",
        "s3.disable-ec2-metadata": "true",
    }
    return properties, f"http://127.0.0.1:{listener.getsockname()[1]}"


def relay(listener: socket.socket, port: int) -> None:
    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for ends in [(client, server, LATENCY), (server, client, 0)]:
            threading.Thread(target=forward, args=ends, daemon=True).start()


def forward(source: socket.socket, sink: socket.socket, delay: float) -> None:
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while data := source.recv(1 << 20):
            time.sleep(delay)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
