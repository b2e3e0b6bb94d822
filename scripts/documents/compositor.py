"""Places galleys in the columns of pages, and keeps the blocks in their reading order."""

import io
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from reportlab import rl_config
from reportlab.pdfgen.canvas import Canvas

from scripts.documents.blocks import Block, Paragraph
from scripts.documents.galley import Box, Style, set_blocks
from scripts.documents.lines import draw_line
from scripts.documents.prose import Writer

# "raster" draws from the top of the page down, across the columns.
DrawingOrder = Literal["reading", "raster", "shuffled"]


@dataclass(frozen=True)
class Frame:
    """An area of a page in points, with y upwards, divided into columns."""

    left: float
    top: float
    width: float
    bottom: float
    columns: int = 1
    gutter: float = 0

    @property
    def column_width(self) -> float:
        return (self.width - self.gutter * (self.columns - 1)) / self.columns

    def below(self, top: float) -> "Frame":
        return replace(self, top=top)

    def part(self, first: int, columns: int) -> "Frame":
        pitch = self.column_width + self.gutter
        left, width = self.left + first * pitch, columns * pitch - self.gutter
        return replace(self, left=left, width=width, columns=columns)


class Placed(NamedTuple):
    box: Box
    x: float
    top: float


class Story:
    """Runs of blocks, of which the next can be looked at before it is taken."""

    def __init__(self, runs: Iterator[list[Block]]) -> None:
        self._runs = runs
        self.next = next(runs)
        # The lines of a paragraph that the last frame had no room for.
        self.overflow: list[Box] = []

    def advance(self) -> None:
        self.next = next(self._runs)


def new_canvas(file: io.BytesIO, size: tuple[float, float]) -> Canvas:
    """A canvas whose file is the same at every run, with binary streams."""
    rl_config.useA85 = 0
    return Canvas(file, size, invariant=True)


class Compositor:
    def __init__(
        self, size: tuple[float, float], style: Style, writer: Writer, order: DrawingOrder
    ) -> None:
        self.style, self.writer = style, writer
        self.blocks: list[Block] = []
        self._order = order
        self._file = io.BytesIO()
        self._canvas = new_canvas(self._file, size)
        self._page: list[Placed] = []

    def span(self, frame: Frame, blocks: list[Block]) -> Frame:
        """Sets blocks across all the columns, and gives the rest of the frame."""
        placed, overflow = _cut(
            set_blocks(blocks, self.style, frame.width), replace(frame, columns=1)
        )
        if overflow:
            raise ValueError(f"there is no room for {blocks}")
        self.blocks += blocks
        self._page += placed
        return frame.below(_foot(placed) - self.style.pitch)

    def pour(self, frame: Frame, story: Story, *, run_on: bool = False) -> float:
        """Fills the columns from the story, and gives the y of their foot.

        The text ends with a paragraph and the columns are balanced, unless it may `run_on`.
        """
        galley, story.overflow = story.overflow, []

        def take(blocks: list[Block]) -> bool:
            boxes = set_blocks(blocks, self.style, frame.column_width)
            if fits := not _cut(galley + boxes, frame)[1]:
                galley.extend(boxes)
                self.blocks += blocks
            return fits

        while take(story.next):
            story.advance()
        for sentences in (4, 4, 3, 2, 1):
            take([Paragraph(self.writer.sentences(sentences))])
        if run_on:
            last = Paragraph(self.writer.sentences(6))
            self.blocks.append(last)
            galley += set_blocks([last], self.style, frame.column_width)
        else:
            while (
                galley and not _cut(galley, shorter := replace(frame, bottom=frame.bottom + 4))[1]
            ):
                frame = shorter
        placed, story.overflow = _cut(galley, frame)
        self._page += placed
        return _foot(placed) - self.style.pitch

    def rule(self, x: float, y: float, across: float = 0, down: float = 0) -> None:
        def draw(canvas: Canvas, x: float, y: float) -> None:
            canvas.setLineWidth(0.5)
            canvas.line(x, y, x + across, y - down)

        self._page.append(Placed(Box(0, draw), x, y))

    def furniture(self, text: str, frame: Frame, baseline: float, position: float) -> None:
        """Adds a running head or a page number, from the left (0) to the right (1) of a frame."""
        font = replace(self.style.body, size=min(0.85 * self.style.body.size, 10))
        box = Box(0, lambda canvas, x, y: draw_line(canvas, x, y, text, font))
        x = frame.left + position * (frame.width - font.width(text))
        self._page.append(Placed(box, x, baseline))

    def end_page(self) -> None:
        if self._order == "shuffled":
            random.Random(len(self._page)).shuffle(self._page)
        elif self._order == "raster":
            self._page.sort(key=lambda placed: (-placed.top, placed.x))
        for box, x, top in self._page:
            box.draw(self._canvas, x, top)
        self._canvas.showPage()
        self._page = []

    def pdf(self) -> bytes:
        self._canvas.save()
        return self._file.getvalue()


def _cut(galley: list[Box], frame: Frame) -> tuple[list[Placed], list[Box]]:
    """Cuts a galley into the frame's columns. Gives the boxes that fit, and the rest."""
    placed: list[Placed] = []
    for column in range(frame.columns):
        x, y, start = frame.part(column, 1).left, frame.top, len(placed)
        for box in galley[start:]:
            if len(placed) > start:
                y -= max(placed[-1].box.below, box.above)
            if y - box.height < frame.bottom:
                while len(placed) > start and placed[-1].box.keep_with_next:
                    placed.pop()
                break
            placed.append(Placed(box, x, y))
            y -= box.height
    return placed, galley[len(placed) :]


def _foot(placed: list[Placed]) -> float:
    return min(top - box.height for box, _, top in placed)
