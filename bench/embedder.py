"""A `/v1/embeddings` server that costs almost nothing. The model `slow` takes 200 ms plus 2 ms a text."""

import base64
import hashlib
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

import numpy as np
import numpy.typing as npt

DIMENSION = 384


def vectors(texts: list[str]) -> npt.NDArray[np.float32]:
    noise = b"".join(hashlib.shake_128(text.encode()).digest(DIMENSION) for text in texts)
    raw = np.frombuffer(noise, np.int8).reshape(-1, DIMENSION).astype(np.float32)
    return np.asarray(raw / np.linalg.norm(raw, axis=1, keepdims=True), np.float32)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    embedded: ClassVar[list[int]] = []

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        texts = request["input"]
        self.embedded.append(len(texts))
        if request["model"] == "slow":
            time.sleep(0.2 + 0.002 * len(texts))
        packed = (base64.b64encode(vector.tobytes()).decode() for vector in vectors(texts))
        self.answer({"data": [{"index": index, "embedding": vector} for index, vector in enumerate(packed)]})

    def do_GET(self) -> None:
        """How many texts it has been sent."""
        self.answer(sum(self.embedded))

    def answer(self, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
