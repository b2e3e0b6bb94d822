"""Time Sampan beside OpenVINO, ONNX Runtime, MNN and ncnn on each model that has a twin.

The contestants take turns on each model's first case, in float32, from host tensors to host
tensors. Sampan reads the original, and the peers the ONNX twin. A figure is the best round's median
in milliseconds, and a ratio is Sampan's speed over the peer's. The last row has each ratio's
geometric mean, with the number of models behind it; under a peer is the ratio to that peer alone.

With --throughput a figure is the best round's inferences a second, with as many concurrent requests
as threads:

  OpenVINO      one stream for each thread, fed asynchronously; or its latency setting, if faster
  ONNX Runtime  one session, with one intra-op thread for each run; or its latency setting
  MNN, ncnn     one single-threaded instance for each thread, each in a process of its own

A dash stands for a runtime that does not convert the model, fails on it, or gives other outputs
than the recorded ones, and the reasons follow the table. A peer is allowed a relative error of
1e-2. The command fails if Sampan gets a dash.

MNN and ncnn get the twin from their own converters, for the exact shape, within 60 seconds. The
result, or the failure, is kept in the zoo's converted/PEER/MODEL; delete that to try again. MNN's
wheel has no AVX-512 kernels.

The command needs `scripts/run build twins`, `scripts/run build env peers` and an idle machine.
"""

import argparse
import json
import math
import os
import statistics
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from scripts.benchmarks.conversions import PACKAGES, convert
from scripts.benchmarks.processes import output_of
from scripts.benchmarks.tables import Row, print_tables
from scripts.benchmarks.twin_peer import LEAST_RUNS, PEERS
from scripts.common.arguments import command_line
from scripts.common.checking import NoAnswerError, Sampan, models_with_twins, parse_with_flags
from scripts.common.interpreters import module_command
from scripts.zoo.cases import Case

NAMES = {**PEERS, "sampan": "Sampan"}
MAIN_PEERS = ("openvino", "onnxruntime")
RATIOS = {"Ratio to OpenVINO or ONNX Runtime": MAIN_PEERS, "Ratio to the fastest": tuple(PEERS)}
DASH = "-"


@dataclass
class Race:
    """Each contestant's best speed on one model, in runs a second, or why it has none."""

    model: Path
    speeds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def fastest(self, peers: Iterable[str]) -> float:
        return max((self.speeds.get(peer, 0) for peer in peers), default=0)

    def ratio(self, peers: Iterable[str]) -> float | None:
        if "sampan" in self.speeds and (theirs := self.fastest(peers)):
            return self.speeds["sampan"] / theirs
        return None


def speed_of(command: list[str], args: argparse.Namespace) -> float:
    # MNN logs to stdout, before the report and after it.
    report = json.loads(next(x for x in output_of(command).splitlines() if x.startswith("{")))
    if args.throughput:
        return float(report["runs_per_second"])
    return 1e3 / float(statistics.median(report["runs_ms"]))


def peer_speed(peer: str, model: Path, args: argparse.Namespace) -> float:
    command = module_command(sys.executable, "benchmarks.twin_peer")
    command += [peer, str(model), f"--seconds={args.seconds}"]
    latency = [*command, f"--threads={args.threads}"]
    if not args.throughput:
        return speed_of(latency, args)
    side_by_side = speed_of([*command, f"--concurrency={args.threads}"], args)
    return max(side_by_side, speed_of(latency, args)) if peer in MAIN_PEERS else side_by_side


def sampan_speed(sampan: Sampan, race: Race, args: argparse.Namespace) -> float:
    callers = args.threads if args.throughput else 1
    # This many take about as long as the fastest peer's runs did.
    repeats = max(LEAST_RUNS, math.ceil(args.seconds * race.fastest(PEERS) / callers))
    flags = ["--json", "--warmup=2", f"--repeats={repeats}"]
    if args.throughput:
        flags.append(f"--concurrency={callers}")
    inputs = Case(race.model, 0).inputs_file
    return speed_of(sampan.command("bench", race.model, "--inputs", inputs, *flags), args)


def run_race(sampan: Sampan, model: Path, args: argparse.Namespace) -> Race:
    race = Race(model)
    for peer in PACKAGES.keys() & args.peers:
        try:
            convert(peer, model)
        except NoAnswerError as error:
            race.failures[peer] = str(error)
    if args.rounds and (faults := sampan.differences_from_paddle(Case(model, 0))):
        race.failures["sampan"] = faults[0]
    # Contestants take turns within a round, so that a slow spell does not fall on one alone.
    for who in [*args.peers, "sampan"] * args.rounds:
        if who in race.failures:
            continue
        try:
            speed = (
                peer_speed(who, model, args) if who in PEERS else sampan_speed(sampan, race, args)
            )
            race.speeds[who] = max(speed, race.speeds.get(who, 0))
        except NoAnswerError as error:
            race.failures[who] = str(error)
    return race


def figure(speed: float | None, throughput: bool) -> str:
    if speed is None:
        return DASH
    return f"{speed if throughput else 1e3 / speed:.2f}"


def mean_ratio(races: list[Race], peers: Iterable[str]) -> str:
    ratios = [ratio for race in races if (ratio := race.ratio(peers))]
    return f"{statistics.geometric_mean(ratios):.2f}x ({len(ratios)})" if ratios else DASH


def rows(sampan: Sampan, models: Iterable[Path], args: argparse.Namespace) -> Iterator[Row]:
    contestants = [*args.peers, "sampan"]
    unit = "runs/s" if args.throughput else "ms"
    yield ["Model", *(f"{NAMES[who]}, {unit}" for who in contestants), *RATIOS], True
    races = []
    for model in models:
        races.append(race := run_race(sampan, model, args))
        figures = [figure(race.speeds.get(who), args.throughput) for who in contestants]
        ratios = [f"{ratio:.2f}x" if ratio else DASH for ratio in map(race.ratio, RATIOS.values())]
        yield [f"`{model.name}`", *figures, *ratios], "sampan" not in race.failures
    alone = [mean_ratio(races, [peer]) for peer in args.peers]
    together = [mean_ratio(races, peers) for peers in RATIOS.values()]
    yield ["Geometric mean (models)", *alone, "", *together], True
    print_failures(races)


def print_failures(races: list[Race]) -> None:
    lines = [
        f"- `{race.model.name}`, {NAMES[who]}: {race.failures[who]}"
        for race in races
        for who in NAMES
        if who in race.failures
    ]
    if lines:
        print("", *lines, sep="\n")


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("models", nargs="*", metavar="GLOB", help="default: all")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--throughput", action="store_true", help="measure inferences a second")
    parser.add_argument("--threads", type=int, help="default: 2, or with --throughput every core")
    parser.add_argument("--rounds", type=int, default=1, help="0 only converts; default: 1")
    parser.add_argument("--seconds", type=float, default=0.4, help="of each timing; default: 0.4")
    args, flags = parse_with_flags(parser)
    args.threads = args.threads or (len(os.sched_getaffinity(0)) if args.throughput else 2)
    sampan = Sampan(args.sampan, [f"--threads={args.threads}", *flags])
    return print_tables([rows(sampan, models_with_twins(args.zoo, args.models), args)])


if __name__ == "__main__":
    sys.exit(main())
