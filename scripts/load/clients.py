"""The clients that load the server: a bare socket, Python's own HTTP client, and wrk."""

import http.client
import json
import math
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from checking import TIMEOUT_S

JSON_LENGTH = "Inference-Header-Content-Length"
NOISE = np.random.default_rng(7).random(3 * 640 * 640, np.float32).tobytes()


@dataclass(frozen=True)
class Request:
    model: str
    body: bytes
    json_length: int

    @classmethod
    def as_json(cls, model: str, name: str, shape: Sequence[int]) -> Self:
        data = [index / 2 for index in range(math.prod(shape))]
        text = json.dumps({"inputs": [_input(name, shape) | {"data": data}]}).encode()
        return cls(model, text, len(text))

    @classmethod
    def as_binary(cls, model: str, name: str, shape: Sequence[int]) -> Self:
        size = 4 * math.prod(shape)
        tensor = _input(name, shape) | {"parameters": {"binary_data_size": size}}
        text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
        return cls(model, text + NOISE[:size], len(text))

    @property
    def path(self) -> str:
        return f"/v2/models/{self.model}/infer"


def _input(name: str, shape: Sequence[int]) -> dict[str, Any]:
    return {"name": name, "datatype": "FP32", "shape": list(shape)}


class BareSocket:
    """Sends one prepared request again and again, and does next to no work of its own."""

    def __init__(self, address: str, request: Request) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), TIMEOUT_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        head = (
            f"POST {request.path} HTTP/1.1\r\nHost: {address}\r\n"
            f"{JSON_LENGTH}: {request.json_length}\r\nContent-Length: {len(request.body)}\r\n\r\n"
        )
        self.message = head.encode() + request.body

    def infer(self) -> None:
        """Returns once the whole reply is here."""
        self.socket.sendall(self.message)
        reply = b""
        while part := self.socket.recv(1 << 16):
            reply += part
            head, ended, body = reply.partition(b"\r\n\r\n")
            if ended and not head.startswith(b"HTTP/1.1 200"):
                break
            if b"\r\ncontent-length: %d\r\n" % len(body) in head + ended:
                return
        raise SystemExit(f"the server answered {reply[:300]!r}")

    def close(self) -> None:
        self.socket.close()


class Connection(http.client.HTTPConnection):
    def __init__(self, address: str) -> None:
        super().__init__(address, timeout=TIMEOUT_S)

    def infer(self, request: Request) -> None:
        self.request("POST", request.path, request.body, {JSON_LENGTH: str(request.json_length)})
        self._reply()

    def statistics(self, model: str) -> dict[str, dict[str, int]]:
        """For `success`, `fail` and each stage, its `count` and `ns`."""
        self.request("GET", f"/v2/models/{model}/stats")
        (entry,) = json.loads(self._reply())["model_stats"]
        totals: dict[str, dict[str, int]] = entry["inference_stats"]
        return totals

    def _reply(self) -> bytes:
        response = self.getresponse()
        body = response.read()
        if response.status != http.HTTPStatus.OK:
            raise SystemExit(f"the server answered {response.status}: {body.decode()}")
        return body


@contextmanager
def wrk(address: str, request: Request, connections: int, pause_ms: int = 0) -> Iterator[None]:
    """Keeps up the load for the length of the block."""
    with tempfile.NamedTemporaryFile() as body:
        body.write(request.body)
        body.flush()
        script = Path(__file__).with_name("post.lua")
        flags = ["-t1", f"-c{connections}", "-d10m", "--timeout=2m", f"--script={script}"]
        arguments = [body.name, str(request.json_length), str(pause_ms)]
        command = ["wrk", *flags, f"http://{address}{request.path}", "--", *arguments]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                yield
                if process.poll() is not None:
                    raise SystemExit(f"wrk exited early, with {process.returncode}")
            finally:
                process.kill()
