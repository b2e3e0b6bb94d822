"""Compare the tables of `sampan serve` with rapid-table's, by TEDS.

FOLDER has images of tables, and their labels in truth.jsonl, in PubTabNet's format. Sampan and
rapid-table have the same SLANet_plus and PP-OCRv6 small, from `build trained`, and their own
default settings. The command fails if Sampan's mean TEDS is the lower.
"""

import html
import json
import logging
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml
from rapid_table import ModelType, RapidTable, RapidTableInput

from scripts.common.arguments import add_trained, command_line
from scripts.common.checking import Sampan, report
from scripts.vision.client import Client, connect, with_models
from scripts.vision.teds import teds

OCR, STRUCTURE = "v6-small", "slanet-plus"


def html_of(label: dict[str, Any]) -> str:
    """Puts each cell's characters into the structure. A longer token is markup, such as `<b>`."""
    texts = (
        html.escape("".join(token for token in cell["tokens"] if len(token) == 1))
        for cell in label["cells"]
    )
    tokens = label["structure"]["tokens"]
    return "".join(next(texts) + token if token == "</td>" else token for token in tokens)


def read_truth(folder: Path) -> dict[Path, str]:
    records = map(json.loads, (folder / "truth.jsonl").read_text(encoding="utf-8").splitlines())
    return {folder / record["filename"]: html_of(record["html"]) for record in records}


def read_with_sampan(client: Client, image: Path) -> str:
    page = client.post("table-recognition", image.read_bytes())["tableRecResults"][0]
    return "".join(table["pred_html"] for table in page["prunedResult"]["table_res_list"][:1])


def read_with_rapid_table(trained: Path, images: Iterable[Path]) -> list[str]:
    exported = (trained / f"{OCR}-rec" / "inference.yml").read_text(encoding="utf-8")
    characters = yaml.load(exported, yaml.BaseLoader)["PostProcess"]["character_dict"]
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as dictionary:
        print(*characters, sep="\n", file=dictionary, flush=True)
        ocr = {
            "Global.use_cls": False,
            "Det.model_path": str(trained / f"{OCR}-det" / "inference.onnx"),
            "Rec.model_path": str(trained / f"{OCR}-rec" / "inference.onnx"),
            "Rec.rec_keys_path": dictionary.name,
        }
        model = trained / STRUCTURE / "inference.onnx"
        engine = RapidTable(
            RapidTableInput(ModelType.SLANETPLUS, model_dir_or_path=model, ocr_params=ocr)
        )
        return [table or "" for table in engine(list(images)).pred_htmls]


def print_row(name: str, cells: list[str]) -> None:
    print(f"{name:28}", *(f"{cell:>12}" for cell in cells), flush=True)


def main() -> int:
    parser = command_line(__doc__, zoo=False)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    add_trained(parser)
    args = parser.parse_args()
    if not (args.folder / "truth.jsonl").is_file():
        parser.error(f"{args.folder} has no truth.jsonl")
    logging.disable(logging.INFO)
    truths = read_truth(args.folder)
    sampan = with_models(Sampan(args.sampan, []), args.trained, OCR)
    with connect(sampan, f"--table={args.trained / STRUCTURE}") as client:
        found = [read_with_sampan(client, image) for image in truths]
    found_by_peer = read_with_rapid_table(args.trained, truths)

    rows = []
    print_row("", ["TEDS", "rapid-table", "TEDS-S", "rapid-table"])
    for (image, truth), *both in zip(truths.items(), found, found_by_peer, strict=True):
        rows.append([teds(it, truth, with_text=text) for text in (True, False) for it in both])
        print_row(image.name, [f"{score:.4f}" for score in rows[-1]])
    means = [fmean(column) for column in zip(*rows, strict=True)]
    print_row("mean", [f"{score:.4f}" for score in means])
    ours, theirs = means[:2]
    verdict = f"{len(rows)} tables: TEDS {ours:.4f}, rapid-table {theirs:.4f}"
    return report([(verdict, ["lower than rapid-table's"] * (ours < theirs))])


if __name__ == "__main__":
    sys.exit(main())
