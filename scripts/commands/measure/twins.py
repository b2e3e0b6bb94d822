"""Time each ONNX twin beside its Paddle original, and compare their optimised graphs.

The two take turns in `sampan bench`, on the original's first case. A figure is the best round's
median, and the ratio is the twin's time over the original's. The last column lists the ops that
the two graphs have different numbers of, as `op original/twin`; `conv+` is a convolution with
something fused into it. The command fails if the ratios' geometric mean is over 1.05, or if a twin
runs only in ONNX Runtime. It needs `scripts/run build twins` and an idle machine.
"""

import argparse
import json
import re
import statistics
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmarks.processes import output_of
from scripts.benchmarks.tables import Row, print_tables
from scripts.common.arguments import command_line
from scripts.common.checking import NoAnswerError, Sampan, models_with_twins, parse_with_flags
from scripts.onnx.oracles import ONNX_RUNTIME_ERRORS, onnx_runtime
from scripts.zoo.cases import Case
from scripts.zoo.catalog import onnx_export
from scripts.zoo.tensors import load_tensors

MOST_RATIO = 1.05
MOST_REPEATS = 2000
NODE = re.compile(r"^ *%[%\d, ]+ = (?!input )(\w+)(.*)$", re.MULTILINE)


def op_counts(binary: str, model: Path) -> Counter[str]:
    graph = output_of([binary, "inspect", str(model), "--graph"])
    if not (nodes := NODE.findall(graph)):
        raise SystemExit(f"found no op in the graph of {model}")
    return Counter(name + "+" * (" then " in rest) for name, rest in nodes)


def graph_differences(binary: str, original: Path) -> str:
    paddle, twin = (op_counts(binary, model) for model in (original, onnx_export(original)))
    differing = sorted(name for name in paddle | twin if paddle[name] != twin[name])
    return ", ".join(f"{name} {paddle[name]}/{twin[name]}" for name in differing) or "same"


def race(sampan: Sampan, original: Path, rounds: int, seconds: float) -> list[float]:
    """The milliseconds of the original and of its twin."""

    def bench(model: Path, warmup: int, repeats: int) -> float:
        flags = f"--warmup {warmup} --repeats {repeats} --json".split()
        command = sampan.command("bench", model, "--inputs", Case(original, 0).inputs_file, *flags)
        return float(statistics.median(json.loads(output_of(command))["runs_ms"]))

    repeats = max(1, min(MOST_REPEATS, int(1000 * seconds / bench(original, 1, 1))))
    times: dict[Path, list[float]] = {original: [], onnx_export(original): []}
    for number in range(rounds):
        for model in reversed(times) if number % 2 else times:
            times[model].append(bench(model, 1 + repeats // 10, repeats))
    return [min(each) for each in times.values()]


def is_sound(original: Path) -> bool:
    """Whether ONNX Runtime runs the twin."""
    try:
        onnx_runtime(onnx_export(original))(load_tensors(Case(original, 0).inputs_file))
    except ONNX_RUNTIME_ERRORS:
        return False
    return True


def rows(sampan: Sampan, originals: list[Path], args: argparse.Namespace) -> Iterator[Row]:
    yield ["Model", "Paddle, ms", "ONNX, ms", "Ratio", "Ops that differ"], True
    ratios = []
    for original in originals:
        name, figures = f"`{original.name}`", ["", "", ""]
        try:
            differences = graph_differences(sampan.binary, original)
            if args.rounds:
                paddle, twin = race(sampan, original, args.rounds, args.seconds)
                ratios.append(twin / paddle)
                figures = [f"{paddle:.2f}", f"{twin:.2f}", f"{ratios[-1]:.3f}"]
        except NoAnswerError as error:
            if is_sound(original):
                yield [name, *figures, f"fails: {error}"], False
            else:
                yield [name, *figures, "ONNX Runtime cannot run it either"], True
        else:
            yield [name, *figures, differences], True
    if ratios:
        mean = statistics.geometric_mean(ratios)
        yield ["Geometric mean", "", "", f"{mean:.3f}", ""], mean <= MOST_RATIO


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("models", nargs="*", metavar="GLOB", help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="0 compares only the graphs")
    parser.add_argument("--seconds", type=float, default=0.35, help="of each model in a round")
    args, flags = parse_with_flags(parser)
    originals = models_with_twins(args.zoo, args.models)
    return print_tables([rows(Sampan(args.sampan, flags), originals, args)])


if __name__ == "__main__":
    sys.exit(main())
