"""What the checks of the `sampan` binary share: their command line, `sampan run`, the verdict."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from zoo.cases import Case, recorded_cases
from zoo.catalog import CATALOG
from zoo.tensors import Tensors, load_tensors

TIMEOUT_S = 120


class NoAnswerError(Exception):
    """Sampan gave no outputs for a case."""


@dataclass(frozen=True)
class Sampan:
    binary: str
    flags: list[str]

    def command(self, subcommand: str, *arguments: str | Path) -> list[str]:
        return [self.binary, subcommand, *map(str, arguments), *self.flags]

    def run(self, case: Case) -> Tensors:
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, "out.npz")
            flags = ("--inputs", case.inputs_file, "--output", output)
            command = self.command("run", case.model, *flags)
            try:
                done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
            except subprocess.TimeoutExpired:
                raise NoAnswerError(f"sampan run took over {TIMEOUT_S} s") from None
            if done.returncode != 0 or not output.exists():
                reason = done.stderr.strip() or "no output file"
                raise NoAnswerError(f"sampan run exited with {done.returncode}: {reason}")
            return load_tensors(output)


def parse_command_line(description: str) -> tuple[Sampan, list[Case]]:
    parser = argparse.ArgumentParser(
        description=description, epilog="Flags after `--`, such as --threads 1, go to sampan."
    )
    parser.add_argument("sampan", help="the binary")
    parser.add_argument("zoo", type=Path)
    parser.add_argument("models", nargs="*", default=list(CATALOG), help="default: all")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:split])
    cases = [case for name in args.models for case in recorded_cases(args.zoo / name)]
    return Sampan(args.sampan, sys.argv[split + 1 :]), cases


def report(results: Iterable[tuple[str, list[str]]]) -> int:
    """Prints each check's name and faults as they come, and returns the exit code."""
    verdicts = []
    for name, faults in results:
        print(f"FAIL {name}: {'; '.join(faults)}" if faults else f"ok   {name}", flush=True)
        verdicts.append(not faults)
    print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed")
    return 0 if verdicts and all(verdicts) else 1
