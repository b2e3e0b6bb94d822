"""Runs the checks' commands within one deadline, and keeps their logs and verdicts."""

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from gpu.contents import Contents


class FailedError(Exception):
    """A check ran and found a fault."""

    verdict = "FAILED"

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output


class SkippedError(Exception):
    """A check could not run."""

    verdict = "SKIPPED"


class MissedError(Exception):
    """A speed was measured, and is short of its target. That is published, and is no failure."""

    verdict = "MISSED"


@dataclass
class Runner:
    contents: Contents
    logs: Path
    deadline: float
    rehearsal: bool
    part: str = "setup"
    rows: list[tuple[str, str, str, str]] = field(default_factory=list)

    def check(self, name: str, attempt: Callable[[], str]) -> bool:
        """Records the verdict on `attempt`, which returns its findings or raises an error above."""
        try:
            verdict, findings = "passed", attempt()
        except (FailedError, SkippedError, MissedError) as error:
            verdict, findings = error.verdict, str(error)
        if self.rehearsal and verdict != SkippedError.verdict:
            findings = f"emulated: {findings}"
        self._record(name, verdict, findings)
        return verdict == "passed"

    def skip(self, name: str, reason: str) -> None:
        self._record(name, SkippedError.verdict, reason)

    def _record(self, name: str, verdict: str, findings: str) -> None:
        self.rows.append((self.part, name, verdict, findings))
        print(f"{verdict:8}{self.part}: {name}: {findings}", flush=True)

    def run(self, *command: str | Path, limit_s: float = 120) -> str:
        """Gives what the command printed on either stream. It runs where the tests expect to."""
        started = time.monotonic()
        if started >= self.deadline:
            raise SkippedError("no time was left")
        words = [str(word) for word in command]
        left_s = self.deadline - started
        output, status = _output_and_status(words, self.contents.engine, min(limit_s, left_s))
        ending = "ran out of time" if status is None else f"exited with {status}"
        ending += f" after {time.monotonic() - started:.1f} s"
        with (self.logs / f"{self.part}.log").open("a") as log:
            log.write(f"$ {shlex.join(words)}\n{output}[{ending}]\n\n")
        # Only a command that had the whole of its own limit is to blame for running out.
        if status is None and left_s < limit_s:
            raise SkippedError("no time was left")
        if status != 0:
            last_lines = " ".join(output.strip().splitlines()[-2:])
            raise FailedError(f"{ending}: {last_lines[-300:]}", output)
        return output

    def count(self, verdict: str) -> int:
        return sum(row[2] == verdict for row in self.rows)

    def table(self) -> str:
        rows = [("Part", "Check", "Verdict", "Findings"), ("---",) * 4, *self.rows]
        cells = ([" ".join(cell.replace("|", "/").split()) for cell in row] for row in rows)
        return "".join(f"| {' | '.join(row)} |\n" for row in cells)


def _output_and_status(command: list[str], folder: Path, limit_s: float) -> tuple[str, int | None]:
    # A group of its own, so that a child which holds the pipe open ends with it.
    with subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,
    ) as process:
        try:
            return process.communicate(timeout=limit_s)[0], process.returncode
        except subprocess.TimeoutExpired:
            return _kill(process), None
        except KeyboardInterrupt:
            _kill(process)
            raise


def _kill(process: subprocess.Popen[str]) -> str:
    os.killpg(process.pid, signal.SIGKILL)
    return process.communicate()[0]
