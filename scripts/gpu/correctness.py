"""The engine's CUDA tests, and whole models against our CPU path."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from gpu.contents import PRECISIONS, SEEDED, WITH_WEIGHTS, cuda_test_filter
from gpu.runner import FailedError, Runner


def tolerance(name: str, precision: str) -> float:
    """Relative, in the L2 norm. On the stand-ins, f16 moves the text detector's output by 3e-2."""
    if precision == "f32":
        return 1e-4
    return 1e-2 if name in SEEDED else 5e-2


def device_flags(precision: str) -> list[str]:
    return ["--device", "cuda", "--precision", precision]


def cuda_tests(binary: Path) -> list[str | Path]:
    return [binary, *cuda_test_filter(binary), "--show-output"]


def tests_passed(output: str) -> str:
    counts = re.findall(r"^test result: ok\. (\d+) passed; 0 failed; (\d+) ignored", output, re.M)
    if not counts or counts[-1][0] == "0":
        raise FailedError("no test ran")
    passed, ignored = map(int, counts[-1])
    # A test that needs the stand-ins says so and returns, which its harness counts as a pass.
    left_early = output.count("skipped:")
    return f"{passed - left_early} tests passed, {ignored + left_early} SKIPPED"


def check_tests(runner: Runner) -> None:
    def attempt(binary: Path) -> str:
        return tests_passed(runner.run(*cuda_tests(binary), limit_s=240))

    for binary in sorted(runner.contents.tests.iterdir()):
        runner.check(binary.name, partial(attempt, binary))


def cpu_outputs(runner: Runner, model: Path, inputs: Path) -> Path:
    outputs = inputs.with_suffix(".cpu.npz")
    if not outputs.exists():
        runner.run(runner.contents.sampan, "run", model, "--inputs", inputs, "--output", outputs)
    return outputs


def comparison(runner: Runner, name: str, inputs: Path, precision: str) -> list[str | Path]:
    """The command that fails unless the card agrees with the CPU."""
    model = runner.contents.model(name)
    expectation = ("--expect", cpu_outputs(runner, model, inputs))
    flags = ("--tolerance", str(tolerance(name, precision)), *device_flags(precision))
    return [runner.contents.sampan, "run", model, "--inputs", inputs, *expectation, *flags]


def check_models(runner: Runner) -> None:
    def attempt(name: str, precision: str) -> str:
        cases = runner.contents.cases(name)
        output = "".join(runner.run(*comparison(runner, name, case, precision)) for case in cases)
        errors = [float(error) for error in re.findall(r"relative error (\S+),", output)]
        if not errors:
            raise FailedError("nothing was compared")
        limit = tolerance(name, precision)
        return f"{len(cases)} cases, relative error {max(errors):.1e} of at most {limit:.0e}"

    for name in WITH_WEIGHTS + SEEDED:
        for precision in PRECISIONS:
            runner.check(f"{name} {precision}", partial(attempt, name, precision))


def shrink(case: Path) -> None:
    """Crops a case to a size that the stand-ins run in moments."""
    images, tokens = np.s_[:2, :, :64, :96], np.s_[:2, -16:]
    with np.load(case) as arrays:
        cropped = {name: x[images if x.ndim == 4 else tokens] for name, x in arrays.items()}
    np.savez(case, **cropped)
