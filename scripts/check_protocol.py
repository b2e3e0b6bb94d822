"""Check `sampan serve` against what Triton's and KServe's clients rely on, as a black box."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from checking import Sampan, report
from conformance import (
    grpc_errors,
    grpc_inference,
    grpc_management,
    http_errors,
    http_inference,
    http_management,
)
from conformance.assertions import describe
from conformance.server import Server
from serving import LOOPBACK, serve

MODELS = Path(__file__).resolve().parents[1] / "server" / "tests" / "models"
MODULES = [
    http_management,
    http_inference,
    http_errors,
    grpc_management,
    grpc_inference,
    grpc_errors,
]
CHECKS: dict[str, Callable[[Server], None]] = {
    name.removeprefix("check_"): function
    for module in MODULES
    for name, function in vars(module).items()
    if name.startswith("check_")
}


def faults_of(check: Callable[[Server], None], server: Server) -> list[str]:
    try:
        check(server)
    except Exception as error:  # A wrong answer can break a client in any way at all.
        return [describe(error)]
    return []


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sampan", help="the binary")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the checks with TEXT in their name"
    )
    args = parser.parse_args()
    chosen = {name: check for name, check in CHECKS.items() if args.only in name}
    os.environ["no_grpc_proxy"] = LOOPBACK  # noqa: SIM112 (gRPC reads it in lower case)
    sampan = Sampan(args.sampan, ["--model-control", "explicit", "--log-level", "warn"])
    with serve(sampan, [MODELS / "affine", MODELS / "echo"]) as running:
        server = Server(running.http, running.grpc)
        return report((name, faults_of(check, server)) for name, check in chosen.items())


if __name__ == "__main__":
    sys.exit(main())
