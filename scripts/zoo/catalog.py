"""What the zoo holds, and where. It needs no package, as it is read before any is installed."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Recipe = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """One table of `models.toml`, which explains the fields."""

    paddle: int
    cases: list[dict[str, Recipe]]
    export: str | None = None
    wheel: str | None = None
    paths: list[str] = field(default_factory=list)
    onnx: bool = False
    tolerance: float = 1e-4


CATALOG = {
    name: Entry(**table)
    for name, table in tomllib.loads(Path(__file__).with_name("models.toml").read_text()).items()
}


def zoo_python(zoo: Path, paddle: int) -> Path:
    """The interpreter that has this major version of Paddle."""
    return zoo / f"py{paddle}" / "bin" / "python"


def onnx_export(model: Path) -> Path:
    return model.parent / "onnx" / f"{model.name}.onnx"


def photo_folder(zoo: Path) -> Path:
    return zoo / "photos"
