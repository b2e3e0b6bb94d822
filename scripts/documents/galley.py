"""Sets blocks as a galley: a strip of boxes of one width, which is later cut into columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from reportlab.pdfgen.canvas import Canvas

from scripts.documents.blocks import Block, Figure, Heading, ItemList, Paragraph, Table
from scripts.documents.figures import draw_figure
from scripts.documents.fonts import Family, Font
from scripts.documents.lines import break_lines, draw_line

Alignment = Literal["left", "centre", "justify"]


@dataclass(frozen=True)
class Style:
    body: Font
    heading_family: Family
    # Line spacing, and the sizes of headings from level 1, as multiples of the body's size.
    leading: float
    heading_scales: tuple[float, ...]
    title_alignment: Alignment
    alignment: Alignment
    # Paragraphs that are not indented are spaced.
    indent: float
    hyphenate: bool
    space_glyphs: bool
    figure_height: float

    @property
    def pitch(self) -> float:
        return self.leading * self.body.size


@dataclass(frozen=True)
class Box:
    """A line, a table or a figure. `draw` takes the canvas and the box's top left corner."""

    height: float
    draw: Callable[[Canvas, float, float], None]
    # The space above and below, which collapses with a neighbour's and at a column's ends.
    above: float = 0
    below: float = 0
    keep_with_next: bool = False


def set_blocks(blocks: list[Block], style: Style, width: float) -> list[Box]:
    galley: list[Box] = []
    for block in blocks:
        match block:
            case Heading():
                galley += _heading(block, style, width)
            case Paragraph():
                galley += _paragraph(block, style, width)
            case ItemList():
                galley += _item_list(block, style, width)
            case Table():
                # The caption above.
                galley[-1] = replace(galley[-1], keep_with_next=True, below=0.4 * style.pitch)
                galley.append(_table(block, style, width))
            case Figure():
                galley.append(_figure(block, style, width))
    return galley


def _lines(
    text: str,
    font: Font,
    style: Style,
    width: float,
    alignment: Alignment,
    *,
    margin: float = 0,
    indent: float = 0,
) -> list[Box]:
    hyphenate = style.hyphenate and alignment != "centre" and not font.bold
    lines = list(break_lines(text, font, width - margin, indent=indent, hyphenate=hyphenate))

    def draw(number: int, canvas: Canvas, x: float, top: float) -> None:
        line, start = lines[number], margin + (0 if number else indent)
        slack = width - start - font.width(line)
        x += start + (slack / 2 if alignment == "centre" else 0)
        slack *= alignment == "justify" and number < len(lines) - 1
        draw_line(
            canvas, x, top - font.size, line, font, slack=slack, space_glyphs=style.space_glyphs
        )

    return [Box(style.leading * font.size, partial(draw, number)) for number in range(len(lines))]


def _spaced(boxes: list[Box], above: float, below: float) -> list[Box]:
    boxes[0] = replace(boxes[0], above=above)
    boxes[-1] = replace(boxes[-1], below=below)
    return boxes


def _heading(heading: Heading, style: Style, width: float) -> list[Box]:
    size = style.body.size * style.heading_scales[heading.level - 1]
    alignment = style.title_alignment if heading.level == 1 else "left"
    font = Font(style.heading_family, size, bold=True)
    lines = _lines(heading.text, font, replace(style, leading=1.25), width, alignment)
    lines = [replace(line, keep_with_next=True) for line in lines]
    return _spaced(lines, 0.9 * style.pitch, 0.35 * style.pitch)


def _paragraph(paragraph: Paragraph, style: Style, width: float) -> list[Box]:
    text, body = paragraph.text, style.body
    small = replace(body, size=0.88 * body.size)
    match paragraph.role:
        case "body":
            lines = _lines(text, body, style, width, style.alignment, indent=style.indent)
            return _spaced(lines, 0, 0 if style.indent else 0.6 * style.pitch)
        case "byline":
            return _lines(text, body, style, width, style.title_alignment)
        case "abstract":
            lines = _lines(text, small, style, 0.92 * width, style.alignment, margin=0.08 * width)
            return _spaced(lines, style.pitch, style.pitch)
        case "caption":
            *first, last = _lines(text, small, style, width, "centre")
            lines = [*(replace(line, keep_with_next=True) for line in first), last]
            return _spaced(lines, 0.6 * style.pitch, style.pitch)
        case "footnote":
            return _lines(text, small, style, width, "left")


def _item_list(items: ItemList, style: Style, width: float) -> list[Box]:
    font = style.body

    def draw_first(line: Box, marker: str, canvas: Canvas, x: float, top: float) -> None:
        draw_line(canvas, x + 0.6 * font.size, top - font.size, marker, font)
        line.draw(canvas, x, top)

    boxes = []
    for number, item in enumerate(items.items, 1):
        first, *rest = _lines(item, font, style, width, style.alignment, margin=2 * font.size)
        marked = partial(draw_first, first, f"{number}." if items.ordered else "•")
        boxes += [replace(first, draw=marked, above=0.2 * style.pitch), *rest]
    return _spaced(boxes, 0.5 * style.pitch, 0.5 * style.pitch)


def _table(table: Table, style: Style, width: float) -> Box:
    size = 0.9 * style.body.size
    columns = sum(cell.colspan for cell in table.rows[0])
    cell_width, cell_height = min(width / columns, 9 * size), 1.7 * size
    table_width = columns * cell_width

    def draw(canvas: Canvas, x: float, top: float) -> None:
        x += (width - table_width) / 2
        canvas.setLineWidth(0.5)
        for row, cells in enumerate(table.rows):
            font = Font(style.body.family, size, bold=row < table.header_rows)
            for cell in cells:
                across, down = cell.colspan * cell_width, cell.rowspan * cell_height
                left, bottom = x + cell.column * cell_width, top - row * cell_height - down
                start = left + (across - font.width(cell.text)) / 2
                draw_line(canvas, start, bottom + down / 2 - 0.35 * size, cell.text, font)
                if table.rules == "grid":
                    canvas.rect(left, bottom, across, down)
        if table.rules == "horizontal":
            for row in (0, table.header_rows, len(table.rows)):
                canvas.line(x, top - row * cell_height, x + table_width, top - row * cell_height)

    return Box(len(table.rows) * cell_height, draw, below=style.pitch)


def _figure(figure: Figure, style: Style, width: float) -> Box:
    height = min(0.6 * width, style.figure_height)

    def draw(canvas: Canvas, x: float, top: float) -> None:
        draw_figure(canvas, x + 0.05 * width, top, figure, 0.9 * width, height)

    return Box(height, draw, above=style.pitch, keep_with_next=True)
