"""The page designs of a paper, a book, a newspaper and slides."""

from dataclasses import replace
from itertools import chain

from scripts.documents.blocks import Block, Heading, Paragraph
from scripts.documents.compositor import Compositor, Frame, Story
from scripts.documents.lines import FOOTNOTE_MARK

FOOTNOTE_HEIGHT = 50
# A newspaper's articles in reading order: the first of its four columns, the number of columns,
# and the top and bottom as fractions of the page.
NEWSPAPER_PLANS = [
    [(0, 3, 0, 0.5), (3, 1, 0, 0.5), (0, 4, 0.5, 0.74), (0, 2, 0.74, 1), (2, 2, 0.74, 1)],
    [(0, 1, 0, 1), (1, 3, 0, 0.55), (1, 3, 0.55, 1)],
    [(0, 2, 0, 0.6), (0, 2, 0.6, 1), (2, 2, 0, 0.33), (2, 2, 0.33, 1)],
]


def paper(compositor: Compositor, frame: Frame, pages: int) -> None:
    """A title and an abstract over columns, which a wide figure or table may interrupt."""
    writer, chance = compositor.writer, compositor.writer.chance
    story = Story(writer.sections(numbered=chance.random() < 0.7, floats=True))
    journal, first_number = writer.phrase("journal"), chance.randint(1, 300)
    for page in range(pages):
        compositor.furniture(journal, frame, frame.top + 24, position=page % 2)
        compositor.furniture(str(first_number + page), frame, frame.bottom - 30, position=0.5)
        rest, has_footnote = frame, page == 0 and chance.random() < 0.5
        if page == 0:
            front: list[Block] = [
                Heading(1, writer.phrase("title")),
                Paragraph(writer.phrase("byline"), "byline"),
                Paragraph(writer.phrase("abstract") + FOOTNOTE_MARK * has_footnote, "abstract"),
            ]
            rest = compositor.span(rest, front)
        if has_footnote:
            rest = replace(rest, bottom=frame.bottom + FOOTNOTE_HEIGHT)
        if chance.random() < 0.6:
            upper = replace(rest, bottom=rest.top - chance.uniform(130, 220))
            rest = rest.below(compositor.pour(upper, story))
            wide = writer.figure() if chance.random() < 0.5 else writer.table(chance.randint(4, 6))
            rest = compositor.span(rest, wide)
        compositor.pour(rest, story, run_on=page < pages - 1 and not has_footnote)
        if has_footnote:
            _footnote(compositor, frame)
        compositor.end_page()


def book(compositor: Compositor, frame: Frame, pages: int) -> None:
    """A chapter. After its first page, the running heads alternate and hold the page number."""
    writer = compositor.writer
    title, book_title = writer.phrase("heading"), writer.phrase("title")
    opening: list[Block] = [Paragraph(writer.sentences(3) + FOOTNOTE_MARK)]
    story = Story(chain([opening], writer.sections(numbered=False, floats=False)))
    first_number = 2 * writer.chance.randint(5, 150) + 1

    compositor.furniture(str(first_number), frame, frame.bottom - 26, position=0.5)
    rest = compositor.span(frame.below(frame.top - 50), [Heading(1, title)])
    compositor.pour(replace(rest, bottom=frame.bottom + FOOTNOTE_HEIGHT), story)
    _footnote(compositor, frame)
    compositor.end_page()
    for page in range(1, pages):
        is_recto = page % 2 == 0
        compositor.furniture(title if is_recto else book_title, frame, frame.top + 18, position=0.5)
        compositor.furniture(str(first_number + page), frame, frame.top + 18, position=is_recto)
        compositor.pour(frame, story, run_on=page < pages - 1)
        compositor.end_page()


def newspaper(compositor: Compositor, frame: Frame, plan: int) -> None:
    """A front page of articles, side by side and stacked, each under its own headline."""
    writer, pitch = compositor.writer, compositor.style.pitch
    compositor.furniture("1", frame, frame.bottom - 22, position=1)
    page = compositor.span(frame, [Heading(1, writer.phrase("masthead"))])
    height = page.top - page.bottom
    for first, columns, start, end in NEWSPAPER_PLANS[plan]:
        top, bottom = page.top - start * height, page.top - end * height + pitch
        article = replace(page.part(first, columns), top=top, bottom=bottom)
        compositor.rule(article.left, top + pitch / 2, across=article.width)
        if first:
            compositor.rule(article.left - page.gutter / 2, top, down=top - bottom)
        rest = compositor.span(article, [Heading(2, writer.phrase("headline"))])
        runs = writer.paragraphs()
        if columns > 1 and end - start >= 0.5:
            runs = chain([[writer.paragraph()], writer.figure()], runs)
        compositor.pour(rest.below(rest.top + pitch / 2), Story(runs))
    compositor.end_page()


def slides(compositor: Compositor, frame: Frame, pages: int) -> None:
    """A list beside a figure, then a table, then two lists side by side."""
    writer = compositor.writer
    footer = writer.phrase("journal")
    for page in range(pages):
        compositor.furniture(footer, frame, frame.bottom - 22, position=0)
        compositor.furniture(str(page + 1), frame, frame.bottom - 22, position=1)
        rest = compositor.span(frame, [Heading(1, writer.phrase("heading"))])
        left, right = rest.part(0, 1), rest.part(1, 1)
        if page == 0:
            compositor.span(left, [writer.item_list("item")])
            compositor.span(right, writer.figure())
        elif page == 1:
            compositor.span(rest, writer.table(5))
        else:
            for half in (left, right):
                compositor.span(
                    half, [Heading(2, writer.phrase("heading")), writer.item_list("item")]
                )
        compositor.end_page()


def _footnote(compositor: Compositor, frame: Frame) -> None:
    top = frame.bottom + FOOTNOTE_HEIGHT - 10
    compositor.rule(frame.left, top + 3, across=frame.width / 4)
    note = Paragraph(f"{FOOTNOTE_MARK} {compositor.writer.sentences(2)}", "footnote")
    compositor.span(replace(frame, top=top, bottom=0), [note])
