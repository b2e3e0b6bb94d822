"""Runs `sampan read` and `pdftotext`."""

import subprocess
from dataclasses import replace
from pathlib import Path

from scripts.common.checking import NoAnswerError, Sampan

TIMEOUT_S = 1800


class RefusedError(NoAnswerError):
    """`sampan read` exited with 1, as it does after a file that it cannot read."""


def with_layout(sampan: Sampan, trained: Path, *, tables: bool) -> Sampan:
    flags = [f"--layout={trained / 'layout-cdla'}"]
    if tables:
        flags.append(f"--table={trained / 'slanet-plus'}")
    return replace(sampan, flags=[*sampan.flags, *flags])


def read(sampan: Sampan, *arguments: str | Path) -> str:
    """The standard output of `sampan read`."""
    command = sampan.command("read", *arguments)
    try:
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"sampan read took over {TIMEOUT_S} s") from None
    if done.returncode == 1:
        raise RefusedError(done.stderr.strip())
    if done.returncode:
        raise NoAnswerError(f"sampan read exited with {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def pdftotext(pdf: Path) -> str | None:
    """The text that Poppler finds, or None if it cannot open the file."""
    done = subprocess.run(["pdftotext", "-enc", "UTF-8", pdf, "-"], capture_output=True)
    return None if done.returncode else done.stdout.decode(errors="replace")
