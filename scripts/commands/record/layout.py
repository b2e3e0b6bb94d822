"""Record how PaddleX tidies the boxes of a layout model, on made-up boxes.

Each case has the keys of a YAML file. The results go to the pipeline tests' recorded/layout.json.
"""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray
from paddlex.inference.models.object_detection.processors import DetPostProcess

from scripts.common.arguments import command_line
from scripts.common.paths import ROOT

LABELS = ["text", "image", "formula", "table"]
PORTRAIT, LANDSCAPE = (100, 120), (120, 100)
THRESHOLD = 0.2
NMS, UNCLIP, MERGE = "layout_nms", "layout_unclip_ratio", "layout_merge_bboxes_mode"
# The page's width and height, the columns of a row, and the steps.
CASES: list[tuple[tuple[int, int], int, dict[str, Any]]] = [
    (PORTRAIT, 6, {NMS: True}),
    (LANDSCAPE, 6, {NMS: True}),
    (PORTRAIT, 6, {UNCLIP: 1.25}),
    (PORTRAIT, 6, {UNCLIP: [0.5, 2.0]}),
    (PORTRAIT, 6, {UNCLIP: {0: [1.5, 1.0], 3: [1.0, 3.0]}}),
    (PORTRAIT, 6, {MERGE: "union"}),
    (LANDSCAPE, 6, {MERGE: "large"}),
    (LANDSCAPE, 6, {MERGE: "small"}),
    (LANDSCAPE, 6, {MERGE: {0: "large", 1: "union"}}),
    (LANDSCAPE, 6, {MERGE: {0: "small", 2: "small"}}),
    (LANDSCAPE, 6, {MERGE: dict.fromkeys(range(len(LABELS)), "small")}),
    (PORTRAIT, 7, {NMS: True, UNCLIP: 1.1, MERGE: {0: "small", 3: "large"}}),
    (PORTRAIT, 8, {NMS: True}),
]


def made_up_rows() -> NDArray[np.float32]:
    """Boxes with near and exact duplicates, nests three deep, and pictures that fill a page."""
    random = np.random.default_rng(21)
    boxes = [[-4, -4, 130, 130], [0, 0, 108, 99], [150, 10, 170, 30]]
    for _ in range(8):
        corner, sides = random.integers(-5, 80, 2), random.integers(16, 40, 2)
        box, inwards = np.r_[corner, corner + sides], np.r_[sides, -sides]
        boxes += [box, box, box + random.integers(-3, 4, 4), box + inwards / 4, box + inwards * 0.4]
    count = len(boxes)
    classes = np.r_[1, 1, random.integers(0, len(LABELS), count - 2)]
    scores = np.r_[0.995, 0.99, (random.permutation(count - 2) + 5) / 50]
    # The first column of the order has ties only in rows of eight.
    order = random.permutation(count), random.integers(0, 9, count), random.permutation(count)
    return np.column_stack([classes, scores, boxes, *order]).astype(np.float32)


def shortest(values: Any) -> list[float]:
    return [float(str(np.float32(value))) for value in values]


def main() -> None:
    command_line(__doc__, sampan=False, zoo=False).parse_args()
    rows, cases = made_up_rows(), []
    for page, width, steps in CASES:
        columns = {6: [*range(6)], 7: [*range(7)], 8: [*range(6), 7, 8]}[width]
        options = (steps.get(key) for key in (NMS, UNCLIP, MERGE))
        found = DetPostProcess(LABELS).apply(rows[:, columns], page, THRESHOLD, *options)
        objects = [shortest([it["cls_id"], it["score"], *it["coordinate"]]) for it in found]
        # Keys that are numbers stay so, as in a real YAML file.
        yaml = "\n".join(f"{key}: {value}" for key, value in steps.items())
        cases.append({"page": page, "columns": columns, "yaml": yaml, "objects": objects})
    head = f"label_list: {LABELS}\ndraw_threshold: {THRESHOLD}"
    recording = {"yaml": head, "rows": [shortest(row) for row in rows], "cases": cases}
    text = json.dumps(recording, separators=(",", ":")).replace('{"page"', '\n{"page"')
    (ROOT / "pipelines/tests/recorded/layout.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
