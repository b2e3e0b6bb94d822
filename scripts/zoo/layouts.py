"""The names that Paddle's generations gave to a model's files."""

from pathlib import Path


def program_file(model: Path) -> Path:
    program = _first(model, "*.pdmodel", "__model__", "model", "*.json")
    if program is None:
        raise FileNotFoundError(f"{model} holds no program")
    return program


def parameters_file(model: Path) -> Path | None:
    """The file that combines all the parameters, if there is one."""
    return _first(model, "*.pdiparams", "__params__", "params")


def _first(folder: Path, *patterns: str) -> Path | None:
    return next((path for pattern in patterns for path in sorted(folder.glob(pattern))), None)
