"""compute-sanitizer, which sees the races and stray reads that the stand-ins cannot."""

import re
from functools import partial
from pathlib import Path

from gpu.contents import PRECISIONS, SEEDED, WITH_WEIGHTS
from gpu.correctness import comparison, cuda_tests, tests_passed
from gpu.libraries import find_tool
from gpu.runner import FailedError, Runner, SkippedError

# Some tests provoke errors from the driver, such as running out of memory.
FLAGS = ("--error-exitcode", "99", "--report-api-errors", "no", "--print-limit", "20")
# Between them, these run the kernels that use shared memory and shuffles.
COOPERATIVE = ("ppocr-cls", "minilm")


def sanitize(runner: Runner, tool: str, *command: str | Path) -> str:
    if runner.rehearsal:
        raise SkippedError("needs a real card")
    if not (sanitizer := find_tool("compute-sanitizer")):
        raise SkippedError("compute-sanitizer was not found")
    try:
        output = runner.run(sanitizer, "--tool", tool, *FLAGS, *command, limit_s=180)
    except FailedError as error:
        if "Device not supported" in error.output:
            raise SkippedError("compute-sanitizer does not support this machine") from None
        raise
    if not re.search(r"SUMMARY: 0 (errors|hazards)", output):
        raise FailedError("it printed no clean summary")
    return output


def check_with_sanitizer(runner: Runner) -> None:
    def on_model(tool: str, name: str, precision: str) -> str:
        case = runner.contents.cases(name)[-1]
        sanitize(runner, tool, *comparison(runner, name, case, precision))
        return "no errors"

    def on_tests(binary: Path) -> str:
        output = sanitize(runner, "memcheck", *cuda_tests(binary))
        return f"no errors; {tests_passed(output)}"

    runs = [("memcheck", name, each) for name in WITH_WEIGHTS + SEEDED for each in PRECISIONS]
    runs += [(tool, name, "f32") for tool in ("synccheck", "racecheck") for name in COOPERATIVE]
    for run in runs:
        runner.check(" ".join(run), partial(on_model, *run))
    for binary in sorted(runner.contents.tests.iterdir()):
        runner.check(f"memcheck {binary.name}", partial(on_tests, binary))
