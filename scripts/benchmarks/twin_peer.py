"""Check and time one peer runtime on a twin's first case, with the output of `sampan bench --json`.

With --concurrency N the peer runs N requests side by side, each on one thread.
"""

import argparse
import json
import math
import multiprocessing
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from scripts.benchmarks import runtimes
from scripts.benchmarks.conversions import converted_files
from scripts.benchmarks.runtimes import Runner
from scripts.zoo.cases import Case
from scripts.zoo.catalog import onnx_export
from scripts.zoo.tensors import Tensors, beyond_tolerance, load_tensors

PEERS = {"openvino": "OpenVINO", "onnxruntime": "ONNX Runtime", "mnn": "MNN", "ncnn": "ncnn"}
# Wider than Sampan's own, so that a peer is not left out for approximating exp or erf.
TOLERANCE = 1e-2
LEAST_RUNS = 3
# How long an instance waits for the others to load, in case one has failed.
LOAD_LIMIT_S = 30


def load(peer: str, case: Case, feed: Tensors, threads: int) -> Runner:
    twin = onnx_export(case.model)
    match peer:
        case "openvino":
            return runtimes.openvino_runner(runtimes.compile_openvino(twin, threads, feed))
        case "onnxruntime":
            return runtimes.onnxruntime_runner(twin, threads)
        case "mnn":
            [file] = converted_files(peer, case.model)
            outputs = list(load_tensors(case.outputs_file))
            return runtimes.MnnRunner(file, threads, list(feed), outputs)
        case _:
            graph, weights, example = converted_files(peer, case.model)
            return runtimes.ncnn_runner(graph, weights, example, threads)


def checked(run: Runner, case: Case, feed: Tensors) -> Runner:
    """Gives `run` back, warmed up, if its outputs are the recorded ones."""
    expected = load_tensors(case.outputs_file)
    # Only values count: peers differ in their integer types, and in the axes of size 1 they keep.
    outputs = {
        name: array.astype(like.dtype).reshape(like.shape) if array.size == like.size else array
        for (name, like), array in zip(expected.items(), run(feed), strict=True)
    }
    if faults := beyond_tolerance(outputs, expected, TOLERANCE):
        raise SystemExit(f"wrong {faults[0]}")
    return run


def times_ms(run: Runner, feed: Tensors, seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < LEAST_RUNS:
        run(feed)
        times.append((time.perf_counter() - start) * 1e3)
    return times


def caller_rate(run: Runner, feed: Tensors, seconds: float, start: Callable[[], object]) -> float:
    """One caller's runs a second. `start` waits for the other callers."""
    start()
    run(feed)  # The first runs side by side may allocate.
    times = times_ms(run, feed, seconds)
    return 1e3 * len(times) / sum(times)


def rate_of_streams(case: Case, feed: Tensors, streams: int, seconds: float) -> float:
    import openvino

    compiled = runtimes.compile_openvino(onnx_export(case.model), streams, feed, streams)
    checked(runtimes.openvino_runner(compiled), case, feed)
    # Each stream has a second request waiting, so that it never waits for Python.
    queue = openvino.AsyncInferQueue(compiled, 2 * streams)

    def rate(runs_per_stream: int) -> float:
        start = time.perf_counter()
        for _ in range(streams * runs_per_stream):
            queue.start_async(feed, share_inputs=True)
        queue.wait_all()
        return streams * runs_per_stream / (time.perf_counter() - start)

    return rate(max(LEAST_RUNS, math.ceil(seconds * rate(2) / streams)))


def rate_of_threads(run: Runner, feed: Tensors, callers: int, seconds: float) -> float:
    start = threading.Barrier(callers).wait
    with ThreadPoolExecutor(callers) as pool:
        rates = [pool.submit(caller_rate, run, feed, seconds, start) for _ in range(callers)]
        return sum(rate.result() for rate in rates)


def instance_rate(peer: str, case: Case, seconds: float, barrier: threading.Barrier) -> float:
    feed = load_tensors(case.inputs_file)
    return caller_rate(checked(load(peer, case, feed, 1), case, feed), feed, seconds, barrier.wait)


def rate_of_processes(peer: str, case: Case, callers: int, seconds: float) -> float:
    """One instance in each process, where Python's lock cannot make them take turns."""
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(callers) as pool:
        barrier = manager.Barrier(callers, timeout=LOAD_LIMIT_S)
        rates = [pool.submit(instance_rate, peer, case, seconds, barrier) for _ in range(callers)]
        return sum(rate.result() for rate in rates)


def runs_per_second(peer: str, case: Case, feed: Tensors, callers: int, seconds: float) -> float:
    match peer:
        case "openvino":
            return rate_of_streams(case, feed, callers, seconds)
        case "onnxruntime":
            session = checked(load(peer, case, feed, 1), case, feed)
            return rate_of_threads(session, feed, callers, seconds)
        case _:
            return rate_of_processes(peer, case, callers, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--seconds", type=float, required=True)
    setting = parser.add_mutually_exclusive_group(required=True)
    setting.add_argument("--threads", type=int)
    setting.add_argument("--concurrency", type=int)
    args = parser.parse_args()
    case = Case(args.model, 0)
    feed = load_tensors(case.inputs_file)
    if args.concurrency:
        rate = runs_per_second(args.peer, case, feed, args.concurrency, args.seconds)
        print(json.dumps({"runs_per_second": rate}))
    else:
        run = checked(load(args.peer, case, feed, args.threads), case, feed)
        times = times_ms(run, feed, args.seconds)
        print(json.dumps({"runs_ms": times, "runs_per_second": 1e3 * len(times) / sum(times)}))


if __name__ == "__main__":
    main()
