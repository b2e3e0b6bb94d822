"""Simulate how each model's latency would scale on 8, 16 and 64 cores.

`sampan bench --simulate` plans for that many threads, runs and times every kernel task on one core,
and schedules the tasks as the thread pool would. A figure is the time on one thread over the
simulated time, each the best round's median. The simulation sets no limit on memory bandwidth, so
it shows what serial steps and coarse tasks allow. The first two columns check it against the real
cores of this machine.

With no arguments it takes ResNet-50 and PP-OCRv6 medium from the zoo, on their first cases. The
command needs `scripts/run build zoo` and an idle machine.
"""

import json
import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmarks.processes import output_of
from scripts.benchmarks.tables import Row, print_tables
from scripts.common.arguments import command_line
from scripts.common.checking import Sampan, parse_with_flags
from scripts.zoo.cases import Case

MODELS = ["resnet50", "ppocr_v6_medium_det_pir", "ppocr_v6_medium_rec_pir"]
SIMULATED = (8, 16, 64)


def median_ms(sampan: Sampan, model: Path, flags: list[str]) -> float:
    inputs = Case(model, 0).inputs_file
    command = sampan.command("bench", model, "--inputs", inputs, "--json", "--repeats=5", *flags)
    return float(statistics.median(json.loads(output_of(command))["runs_ms"]))


def rows(sampan: Sampan, models: list[Path], rounds: int) -> Iterator[Row]:
    cores = len(os.sched_getaffinity(0))
    settings = {"1 thread, ms": ["--threads=1"], f"{cores}, real": [f"--threads={cores}"]}
    for threads in (cores, *SIMULATED):
        settings[f"{threads}, simulated"] = [f"--threads={threads}", "--simulate"]
    yield ["Model", *settings], True
    for model in models:
        times = [[median_ms(sampan, model, x) for x in settings.values()] for _ in range(rounds)]
        alone, *shared = (min(column) for column in zip(*times, strict=True))
        yield [f"`{model.name}`", f"{alone:.1f}", *(f"{alone / ms:.1f}x" for ms in shared)], True


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("models", nargs="*", metavar="NAME", default=MODELS, help="of the zoo")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    args, flags = parse_with_flags(parser)
    models = [args.zoo / name for name in args.models]
    return print_tables([rows(Sampan(args.sampan, flags), models, args.rounds)])


if __name__ == "__main__":
    sys.exit(main())
