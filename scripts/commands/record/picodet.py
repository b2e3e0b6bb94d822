"""Record the boxes that RapidLayout decodes from made-up raw heads of PicoDet.

PaddleX has no such step. The results go to the pipeline tests' recorded/picodet.json.
"""

import json
from typing import Any

import numpy as np
from rapid_layout.model_handler.pp.post_process import PPPostProcess

from scripts.common.arguments import command_line
from scripts.common.paths import ROOT

THRESHOLD = 0.6
STRIDES = (8, 16, 32, 64)
# The input's height and width, its levels, the classes, the bins of a side, and NMS's threshold.
# In the second, either output could be the scores by its width. In the third, they are as wide.
CASES = [((48, 40), 4, 3, 8, 0.5), ((32, 40), 2, 8, 5, 0.3), ((24, 32), 3, 8, 2, 0.5)]

random = np.random.default_rng(21)


def record(size: tuple[int, int], levels: int, classes: int, bins: int, iou: float) -> Any:
    height, width = size
    cells = [-(-height // stride) * -(-width // stride) for stride in STRIDES[:levels]]
    # No two scores are equal, and nearer bins are likelier.
    shuffled = random.permutation(1000)[: sum(cells) * classes].reshape(1, -1, classes) / 1000
    scores = np.split(shuffled, np.cumsum(cells)[:-1], axis=1)
    falling = np.tile(np.arange(bins), 4)
    logits = [random.integers(0, 5, (1, count, 4 * bins)) - falling for count in cells]
    outputs = [*scores, *logits]

    decode = PPPostProcess(list(range(classes)), THRESHOLD, iou)
    page = (2 * height, 3 * width)
    found = decode(page, np.zeros((1, 3, *size)), [each.astype("f4") for each in outputs])
    return {
        "size": size,
        "page": page,
        "classes": classes,
        "threshold": THRESHOLD,
        "iou": iou,
        "outputs": [(each.shape, each.ravel().tolist()) for each in outputs],
        "objects": [
            (class_id, round(score, 3), [round(at, 4) for at in box])
            for box, score, class_id in zip(*found, strict=True)
            # RapidLayout keeps a box that lies outside the image, cut to nothing.
            if box[0] < box[2] and box[1] < box[3]
        ],
    }


def main() -> None:
    command_line(__doc__, sampan=False, zoo=False).parse_args()
    lines = (json.dumps(record(*case), separators=(",", ":")) for case in CASES)
    text = "[\n" + ",\n".join(lines) + "\n]\n"
    (ROOT / "pipelines/tests/recorded/picodet.json").write_text(text)


if __name__ == "__main__":
    main()
