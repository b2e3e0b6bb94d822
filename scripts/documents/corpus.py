"""The documents of known Markdown, which are the same at every run."""

import random
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from scripts.documents import genres
from scripts.documents.compositor import Compositor, DrawingOrder, Frame
from scripts.documents.fonts import DEJAVU_SANS, DEJAVU_SERIF, HELVETICA, MICRO_HEI, TIMES, Font
from scripts.documents.galley import Style
from scripts.documents.prose import Writer
from scripts.documents.scanner import as_pdf, as_tiff, scan

A4, A5, SLIDE = (595, 842), (420, 595), (720, 405)
DRAWING_ORDERS: list[DrawingOrder] = ["reading", "shuffled", "reading", "raster", "shuffled"]


@dataclass(frozen=True)
class Document:
    markdown: str
    pdf: bytes


@dataclass(frozen=True)
class Design:
    genre: str
    language: str
    columns: int
    pages: int
    seed: int

    @property
    def name(self) -> str:
        return f"{self.seed:02}-{self.genre}-{self.language}-{self.columns}col"

    @cached_property
    def document(self) -> Document:
        chance = random.Random(self.seed)
        style = self._style(chance)
        size, margin = {"book": (A5, 52), "slides": (SLIDE, 40)}.get(self.genre, (A4, 54))
        gutter = style.body.size * chance.choice([1.2] if self.columns > 3 else [1.1, 1.8, 3])
        frame = Frame(margin, size[1] - margin, size[0] - 2 * margin, margin, self.columns, gutter)
        order = DRAWING_ORDERS[self.seed % len(DRAWING_ORDERS)]
        compositor = Compositor(size, style, Writer(self.language, chance), order)
        if self.genre == "newspaper":
            genres.newspaper(compositor, frame, plan=self.seed % len(genres.NEWSPAPER_PLANS))
        else:
            compose = {"paper": genres.paper, "book": genres.book, "slides": genres.slides}
            compose[self.genre](compositor, frame, self.pages)
        markdown = "\n\n".join(block.markdown() for block in compositor.blocks)
        return Document(f"{markdown}\n", compositor.pdf())

    def _style(self, chance: random.Random) -> Style:
        is_chinese = self.language == "chinese"
        family = chance.choice([TIMES, TIMES, HELVETICA, DEJAVU_SERIF, DEJAVU_SANS])
        family = MICRO_HEI if is_chinese else family
        size = {1: 11, 2: 10, 3: 9.5, 4: 9}[self.columns] - (family in (DEJAVU_SERIF, DEJAVU_SANS))
        style = Style(
            body=Font(family, size),
            heading_family=family if is_chinese else chance.choice([family, HELVETICA]),
            leading=chance.uniform(1.4, 1.65) if is_chinese else chance.uniform(1.17, 1.35),
            heading_scales=(1.9, 1.3, 1.1),
            title_alignment=chance.choice(["centre", "centre", "left"]),
            alignment=chance.choice(["justify", "justify", "left"]),
            indent=size * chance.choice([0, 2] if is_chinese else [0, 1.3]),
            hyphenate=chance.random() < 0.7,
            space_glyphs=chance.random() < 0.6,
            figure_height=chance.uniform(100, 150),
        )
        if self.genre == "slides":
            style = replace(style, body=Font(family, 16), figure_height=190)
            return replace(style, alignment="left", hyphenate=False)
        if self.genre != "paper":
            indent = size * (2 if is_chinese else 1)
            style = replace(style, alignment="justify", hyphenate=True, indent=indent)
        if self.genre == "newspaper":
            style = replace(style, heading_scales=(4, 1.8), title_alignment="centre")
        return style


# A genre, a language, a number of columns, and each such document's number of pages.
_KINDS = [
    ("paper", "english", 1, [1, 1, 2]),
    ("paper", "english", 2, [1, 1, 1, 1, 2, 3]),
    ("paper", "english", 3, [1, 1, 1, 2]),
    ("paper", "chinese", 1, [1, 1]),
    ("paper", "chinese", 2, [1, 1, 1, 2]),
    ("paper", "chinese", 3, [1, 1]),
    ("newspaper", "english", 4, [1, 1, 1]),
    ("newspaper", "chinese", 4, [1, 1]),
    ("book", "english", 1, [3, 1]),
    ("book", "chinese", 1, [2]),
    ("slides", "english", 2, [3, 1]),
    ("slides", "chinese", 2, [3]),
]
DESIGNS = [
    Design(*kind, seed=seed)
    for seed, kind in enumerate(
        (genre, language, columns, pages)
        for genre, language, columns, lengths in _KINDS
        for pages in lengths
    )
]


def find(genre: str, language: str, columns: int, pages: int = 1) -> Design:
    """The first design of this kind."""
    wanted = Design(genre, language, columns, pages, seed=0)
    return next(design for design in DESIGNS if replace(design, seed=0) == wanted)


def write_truth(folder: Path, design: Design) -> Path:
    return _write(folder / f"{design.name}.md", design.document.markdown.encode())


def write_digital(folder: Path, design: Design) -> Path:
    return _write(folder / f"{design.name}.pdf", design.document.pdf)


def write_scan(folder: Path, design: Design) -> Path:
    """Writes a scan of the document: a TIFF for every third design, and otherwise a PDF."""
    suffix, wrap = ("tif", as_tiff) if design.seed % 3 == 2 else ("pdf", as_pdf)
    return _write(folder / f"{design.name}.{suffix}", wrap(scan(design.document.pdf, design.seed)))


def _write(file: Path, content: bytes) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return file
