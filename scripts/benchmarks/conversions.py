"""Converts the zoo's twins for MNN and ncnn, and keeps the results in the zoo.

A conversion runs this module in a process of its own, since a converter may crash or never end.
"""

import os
import shutil
import sys
import tempfile
from importlib.metadata import distribution, version
from pathlib import Path

import numpy as np

from scripts.benchmarks.processes import output_of
from scripts.common.checking import NoAnswerError
from scripts.common.interpreters import module_command
from scripts.zoo.cases import Case
from scripts.zoo.catalog import onnx_export
from scripts.zoo.stamps import Stamp, locked
from scripts.zoo.tensors import Tensors, load_tensors

LIMIT_S = 60
FIXED = "model.onnx"
# Each converter's package, its fastest settings that keep float32 weights, and what it writes.
PACKAGES = {"mnn": "MNN", "ncnn": "pnnx"}
FLAGS = {"mnn": ["--optimizeLevel=2", "--optimizePrefer=2"], "ncnn": ["optlevel=2", "fp16=0"]}
FILES = {"mnn": ["model.mnn"], "ncnn": ["model.ncnn.param", "model.ncnn.bin", "model_ncnn.py"]}


def converted_files(peer: str, model: Path) -> list[Path]:
    return [model.parent / "converted" / peer / model.name / name for name in FILES[peer]]


def convert(peer: str, model: Path) -> None:
    """Converts the twin unless that is done. A failure is kept too, and raises `NoAnswerError`."""
    files = converted_files(peer, model)
    folder = files[0].parent
    failure = folder / "failure"
    settings = [version(PACKAGES[peer]), FLAGS[peer]]
    stamp = Stamp(folder, peer, settings, onnx_export(model), Case(model, 0).inputs_file)
    with locked(folder), tempfile.TemporaryDirectory() as scratch:
        if stamp.is_stale():
            failure.unlink(missing_ok=True)
            command = module_command(sys.executable, "benchmarks.conversions")
            try:
                output_of([*command, peer, str(model), scratch], LIMIT_S)
                for file in files:
                    shutil.move(Path(scratch, file.name), file)
            except NoAnswerError as error:
                failure.write_text(str(error))
            except FileNotFoundError:  # MNN's converter exits with 0 when it gives up.
                failure.write_text("the converter wrote no model")
            stamp.write()
        if failure.exists():
            raise NoAnswerError(f"does not convert: {failure.read_text()}")


def fix_shapes(twin: Path, feed: Tensors) -> None:
    """Writes the twin with the feed's shapes and order: ncnn knows its inputs by number.

    The rest is left to each converter. ONNX Runtime's constant folding would split HardSwish in
    two, which MNN does not join again.
    """
    import onnx

    model = onnx.load(twin)
    for port in model.graph.input:
        for axis, size in zip(port.type.tensor_type.shape.dim, feed[port.name].shape, strict=True):
            axis.dim_value = size
    model.graph.input.sort(key=lambda port: list(feed).index(port.name))
    onnx.save(model, FIXED)


def run_mnnconvert() -> None:
    # The `mnnconvert` command wraps this in code that installs a package and reports each use.
    import _tools

    files = [f"--modelFile={FIXED}", f"--MNNModel={FILES['mnn'][0]}"]
    _tools.mnnconvert(["mnnconvert", "--framework=ONNX", *files, *FLAGS["mnn"]])


def run_pnnx(feed: Tensors) -> None:
    pnnx = str(distribution("pnnx").locate_file("pnnx/pnnx"))  # Its Python wrapper needs PyTorch.
    files = [f"in{number}.npy" for number in range(len(feed))]
    for file, array in zip(files, feed.values(), strict=True):
        np.save(file, array)
    # pnnx takes this process's place, so that the time limit ends it.
    os.execv(pnnx, [pnnx, FIXED, f"input={','.join(files)}", *FLAGS["ncnn"]])


def main(peer: str, model: Path, scratch: Path) -> None:
    os.chdir(scratch)
    feed = load_tensors(Case(model, 0).inputs_file)
    fix_shapes(onnx_export(model), feed)
    if peer == "mnn":
        run_mnnconvert()
    else:
        run_pnnx(feed)


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
