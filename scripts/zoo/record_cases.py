"""Record the cases of one model of the zoo, with Paddle's plain kernels as the oracle."""

import argparse
from pathlib import Path

import numpy as np

from zoo.cases import Case
from zoo.catalog import CATALOG, photo_folder
from zoo.inputs import from_recipe
from zoo.predictor import Predictor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the model's folder in the zoo")
    model = parser.parse_args().model
    entry = CATALOG[model.name]
    photos = photo_folder(model.parent)
    rng = np.random.default_rng(1)
    for number, recipes in enumerate(entry.cases):
        inputs = {name: from_recipe(rng, recipe, photos) for name, recipe in recipes.items()}
        # A predictor of its own, so that no case depends on the one before.
        outputs = Predictor(model, threads=1, onednn=False).run(inputs)
        Case(model, number).save(inputs, outputs, entry.tolerance)


if __name__ == "__main__":
    main()
