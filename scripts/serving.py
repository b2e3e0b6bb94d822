"""A `sampan serve` process on free loopback ports, for the length of a `with` block."""

import http.client
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from checking import TIMEOUT_S, Sampan

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Addresses:
    http: str
    grpc: str


@contextmanager
def serve(sampan: Sampan, models: Collection[Path]) -> Iterator[Addresses]:
    """Serves a repository of copies of these model folders, and yields once all are ready."""
    with tempfile.TemporaryDirectory() as repository:
        for model in models:
            folder = Path(repository, model.name)
            shutil.copytree(model, folder, ignore=shutil.ignore_patterns("cases"))
        addresses = _free_addresses()
        flags = ("--http", addresses.http, "--grpc", addresses.grpc)
        with subprocess.Popen(sampan.command("serve", repository, *flags)) as server:
            try:
                for model in models:
                    _wait_until_ready(server, addresses.http, model.name)
                yield addresses
            finally:
                server.kill()


def _free_addresses() -> Addresses:
    # Both are held at once, so that they differ.
    with socket.create_server((LOOPBACK, 0)) as one, socket.create_server((LOOPBACK, 0)) as other:
        return Addresses(*(f"{LOOPBACK}:{held.getsockname()[1]}" for held in (one, other)))


def _wait_until_ready(server: subprocess.Popen[bytes], address: str, model: str) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not _is_ready(address, model):
        if server.poll() is not None:
            raise SystemExit(f"sampan serve exited with {server.returncode} before it was ready")
        if time.monotonic() > deadline:
            raise SystemExit(f"{model} was not ready in {TIMEOUT_S} s")
        time.sleep(0.1)


def _is_ready(address: str, model: str) -> bool:
    try:
        with closing(http.client.HTTPConnection(address, timeout=5)) as connection:
            connection.request("GET", f"/v2/models/{model}/ready")
            return connection.getresponse().status == http.HTTPStatus.OK
    except OSError:
        return False
