"""The parts that the checks of the binary share: their arguments, `sampan run`, the verdict."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from scripts.common.arguments import command_line
from scripts.zoo.cases import Case, recorded_cases
from scripts.zoo.catalog import CATALOG, skip_for_want_of_archives
from scripts.zoo.tensors import Tensors, load_tensors

TIMEOUT_S = 120

T = TypeVar("T")

# A check's name, and the faults that it found.
Check = tuple[str, list[str]]


class NoAnswerError(Exception):
    """Sampan gave no outputs for a case."""


@dataclass(frozen=True)
class Sampan:
    binary: str
    flags: list[str]
    timeout_s: float = field(default=TIMEOUT_S, kw_only=True)

    def command(self, subcommand: str, *arguments: str | Path) -> list[str]:
        return [self.binary, subcommand, *map(str, arguments), *self.flags]

    def differences_from_paddle(self, case: Case) -> list[str]:
        try:
            return case.differences_from_paddle(self.run(case))
        except NoAnswerError as error:
            return [str(error)]

    def run(self, case: Case) -> Tensors:
        return self.run_with(case.model, "--inputs", case.inputs_file)

    def run_with(self, model: Path, *input_flags: str | Path) -> Tensors:
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, "out.npz")
            command = self.command("run", model, *input_flags, "--output", output)
            try:
                done = subprocess.run(
                    command, capture_output=True, text=True, timeout=self.timeout_s
                )
            except subprocess.TimeoutExpired:
                raise NoAnswerError(f"sampan run took over {self.timeout_s} s") from None
            if done.returncode != 0 or not output.exists():
                reason = done.stderr.strip() or "no output file"
                raise NoAnswerError(f"sampan run exited with {done.returncode}: {reason}")
            return load_tensors(output)


def built_models(zoo: Path, names: Iterable[str]) -> list[Path]:
    """The folders of these models, less those that the zoo had no archive for."""
    archived = {name for name, entry in CATALOG.items() if entry.archived}
    models = [zoo / name for name in names]
    absent = [model for model in models if model.name in archived and not model.exists()]
    skip_for_want_of_archives([model.name for model in absent])
    return [model for model in models if model not in absent]


def models_with_twins(zoo: Path, globs: list[str]) -> list[Path]:
    """The folders of the models that have an ONNX twin, chosen as by `matching`."""
    models = {file.stem: zoo / file.stem for file in sorted(zoo.glob("onnx/*.onnx"))}
    if not models:
        raise SystemExit(f"{zoo} has no twins. Build them with `scripts/run build twins`.")
    return list(matching(models, globs).values())


def parse_command_line(description: str) -> tuple[Sampan, list[Case]]:
    sampan, zoo, names = parse_names(description)
    models = built_models(zoo, names or CATALOG)
    return sampan, [case for model in models for case in recorded_cases(model)]


def parse_names(description: str) -> tuple[Sampan, Path, list[str]]:
    """The binary with its flags, the zoo, and the models that are named."""
    parser = command_line(description)
    parser.add_argument("models", nargs="*", help="default: all")
    args, flags = parse_with_flags(parser)
    return Sampan(args.sampan, flags), args.zoo, args.models


def parse_with_flags(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[str]]:
    """The command's own arguments, and the flags after `--`."""
    parser.epilog = "Flags after `--`, such as --threads 1, go to sampan."
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    return parser.parse_intermixed_args(sys.argv[1:split]), sys.argv[split + 1 :]


def matching(named: dict[str, T], globs: list[str]) -> dict[str, T]:
    """The entries whose names match any of the globs, or all of them if there is no glob."""
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in named):
            raise SystemExit(f"nothing is named {glob}")
    return {
        name: value
        for name, value in named.items()
        if any(fnmatchcase(name, glob) for glob in globs or ["*"])
    }


def checks_of(module: ModuleType, *arguments: object) -> dict[str, Callable[[], None]]:
    """The module's functions `check_NAME`, by NAME, each bound to `arguments`."""
    return {
        name.removeprefix("check_"): partial(function, *arguments)
        for name, function in vars(module).items()
        if name.startswith("check_")
    }


def report(results: Iterable[Check]) -> int:
    """Prints each check's name and faults as they come, and returns the exit code."""
    verdicts = []
    for name, faults in results:
        print(f"FAIL {name}: {'; '.join(faults)}" if faults else f"ok   {name}", flush=True)
        verdicts.append(not faults)
    print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed")
    return 0 if verdicts and all(verdicts) else 1
