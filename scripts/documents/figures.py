"""Draws figures: a raster landscape, and two kinds of vector chart."""

import io
from itertools import pairwise

import numpy as np
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from scripts.documents.blocks import Figure
from scripts.vision.sheets import encode

COLOURS = [(0.15, 0.35, 0.6), (0.8, 0.4, 0.1), (0.25, 0.55, 0.3)]
PIXELS_A_POINT = 2


def draw_figure(
    canvas: Canvas, x: float, top: float, figure: Figure, width: float, height: float
) -> None:
    rng = np.random.default_rng(figure.seed)
    canvas.saveState()
    canvas.translate(x, top - height)
    if figure.kind == "photo":
        photo = _landscape(rng, round(PIXELS_A_POINT * width), round(PIXELS_A_POINT * height))
        canvas.drawImage(ImageReader(io.BytesIO(encode(photo, "JPEG"))), 0, 0, width, height)
    else:
        canvas.setLineWidth(0.6)
        canvas.rect(0, 0, width, height)
        canvas.lines([(0, y, 3, y) for y in np.linspace(0, height, 6)])
        (_bars if figure.kind == "bars" else _curves)(canvas, rng, width, height)
    canvas.restoreState()


def _landscape(rng: np.random.Generator, width: int, height: int) -> Image.Image:
    """Ridges of hills under a sky, each darker than the one behind."""
    depth = np.linspace(0, 1, height)[:, None]
    pixels = np.full((height, width, 3), (120.0, 165.0, 220.0)) + 90 * depth[..., None]
    for ridge in range(4):
        skyline = 0.3 + 0.16 * ridge + np.cumsum(rng.normal(0, 0.006, width))
        pixels[depth > skyline] = np.array([125, 150, 120]) - 25 * ridge
    pixels += rng.normal(0, 7, (height, width, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _bars(canvas: Canvas, rng: np.random.Generator, width: float, height: float) -> None:
    groups = 5
    bar = width / (groups * (len(COLOURS) + 1) + 1)
    for series, colour in enumerate(COLOURS):
        canvas.setFillColorRGB(*colour)
        for group in range(groups):
            left = bar * (1 + series + group * (len(COLOURS) + 1))
            canvas.rect(left, 0, bar, height * rng.uniform(0.15, 0.9), stroke=0, fill=1)


def _curves(canvas: Canvas, rng: np.random.Generator, width: float, height: float) -> None:
    canvas.setLineWidth(1.2)
    for colour in COLOURS:
        canvas.setStrokeColorRGB(*colour)
        levels = np.cumsum(rng.uniform(-0.4, 1, 24))
        heights = np.interp(levels, (levels.min(), levels.max()), (0.1, rng.uniform(0.4, 0.9)))
        points = zip(np.linspace(0, width, len(levels)), height * heights, strict=True)
        canvas.lines([(*start, *end) for start, end in pairwise(points)])
