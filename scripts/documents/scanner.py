"""Turns a PDF's pages into skewed, blurred and noisy scans, and wraps those in a file."""

import io
from collections.abc import Iterable, Iterator

import numpy as np
import pypdfium2
from PIL import Image, ImageFilter
from reportlab.lib.utils import ImageReader

from scripts.documents.compositor import new_canvas
from scripts.vision.sheets import BLUR, INK, NOISE, PAPER, encode

DPI, POINTS_AN_INCH = 200, 72
MOST_SKEW_DEGREES = 1.5
JPEG_QUALITY = 75


def scan(pdf: bytes, seed: int) -> Iterator[Image.Image]:
    rng = np.random.default_rng(seed)
    with pypdfium2.PdfDocument(pdf) as document:
        for page in document:
            image = page.render(DPI / POINTS_AN_INCH, grayscale=True).to_pil()
            skew = rng.uniform(-MOST_SKEW_DEGREES, MOST_SKEW_DEGREES)
            image = image.rotate(skew, Image.Resampling.BICUBIC, fillcolor=255)
            blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(BLUR)), np.float32)
            levels = INK + blurred * (PAPER - INK) / 255
            levels += NOISE * rng.standard_normal(levels.shape, np.float32)
            yield Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def as_pdf(pages: Iterable[Image.Image], dpi: int = DPI) -> bytes:
    """A PDF whose every page is one JPEG."""
    file = io.BytesIO()
    canvas = new_canvas(file, (0, 0))
    for page in pages:
        size = [side * POINTS_AN_INCH / dpi for side in page.size]
        jpeg = io.BytesIO(encode(page, "JPEG", quality=JPEG_QUALITY))
        canvas.setPageSize(size)
        canvas.drawImage(ImageReader(jpeg), 0, 0, *size)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def as_tiff(pages: Iterable[Image.Image]) -> bytes:
    """A multi-page TIFF with JPEG compression."""
    first, *rest = pages
    options = {"compression": "jpeg", "quality": JPEG_QUALITY, "dpi": (DPI, DPI)}
    return encode(first, "TIFF", save_all=True, append_images=rest, **options)
