"""Starts a benchmark's processes, and collects their output and peak memory."""

import signal
import subprocess
from pathlib import Path

from scripts.common.checking import TIMEOUT_S, NoAnswerError
from scripts.common.interpreters import module_command
from scripts.zoo.catalog import zoo_python


def peer_command(zoo: Path, paddle: int) -> list[str]:
    """The command that runs `peer.py` in the zoo's environment for this major version of Paddle."""
    return module_command(zoo_python(zoo, paddle), "benchmarks.peer")


def output_of(command: list[str], timeout_s: float = TIMEOUT_S) -> str:
    """What the command prints. If it fails, `NoAnswerError` says why in one line."""
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=timeout_s
        )
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"took over {timeout_s} s") from None
    if done.returncode < 0:
        raise NoAnswerError(f"died of {signal.Signals(-done.returncode).name}")
    if done.returncode != 0:
        raise NoAnswerError(done.stderr.strip().rpartition("\n")[2][:100])
    return done.stdout


def run_with_peak_mib(command: list[str]) -> tuple[subprocess.CompletedProcess[str], float]:
    done = subprocess.run(["/usr/bin/time", "-f", "%M", *command], capture_output=True, text=True)
    return done, int(done.stderr.split()[-1]) / 1024
