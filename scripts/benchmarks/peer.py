"""Time one peer runtime in a process of its own, with the flags and output of `sampan bench`.

Each runtime is imported only when it is chosen, so that the others add nothing to its memory.
"""

import argparse
import json
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from scripts.benchmarks.runtimes import compile_openvino, onnxruntime_runner, openvino_runner
from scripts.zoo.catalog import onnx_export
from scripts.zoo.tensors import Tensors, load_tensors, save_tensors

Runner = Callable[[Tensors], Any]
LEAST_RUNS = 5


def load_paddle(model: Path, threads: int, _feeds: list[Tensors], *, onednn: bool) -> Runner:
    from scripts.zoo.predictor import Predictor

    return Predictor(model, threads=threads, onednn=onednn, passes=True).run


def load_openvino(model: Path, threads: int, feeds: list[Tensors]) -> Runner:
    only_feed = feeds[0] if len(feeds) == 1 else None
    return openvino_runner(compile_openvino(model / "inference.pdmodel", threads, only_feed))


def load_onnxruntime(model: Path, threads: int, _feeds: list[Tensors]) -> Runner:
    return onnxruntime_runner(onnx_export(model), threads)


LOADERS: dict[str, Callable[[Path, int, list[Tensors]], Runner]] = {
    "paddle": partial(load_paddle, onednn=True),
    "paddle-without-onednn": partial(load_paddle, onednn=False),
    "openvino": load_openvino,
    "onnxruntime": load_onnxruntime,
}


def milliseconds_since(start: float) -> float:
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=LOADERS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--inputs", nargs="+", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--warmup", type=int, required=True)
    parser.add_argument("--repeats", type=int, required=True)
    parser.add_argument("--json", action="store_true", required=True, help="the only format")
    parser.add_argument("--seconds", type=float, default=math.inf, help="then stop repeating")
    parser.add_argument("--output", type=Path, help="where to save Paddle's outputs")
    args = parser.parse_args()
    feeds = [load_tensors(path) for path in args.inputs]

    start = time.perf_counter()
    run = LOADERS[args.peer](args.model, args.threads, feeds)
    load_ms = milliseconds_since(start)
    for _ in range(args.warmup):
        run(feeds[0])
    runs_ms = []
    for feed in feeds * args.repeats:
        start = time.perf_counter()
        run(feed)
        runs_ms.append(milliseconds_since(start))
        if len(runs_ms) >= LEAST_RUNS and sum(runs_ms) > args.seconds * 1e3:
            break
    if args.output:
        save_tensors(args.output, run(feeds[0]))
    print(json.dumps({"load_ms": load_ms, "runs_ms": runs_ms}))


if __name__ == "__main__":
    main()
