"""Breaks text into lines, and draws a line."""

import re
from collections.abc import Iterator

from reportlab.pdfgen.canvas import Canvas

from scripts.documents.fonts import Font

FOOTNOTE_MARK = "¹"
HAN = "\u4e00-\u9fff"
# A line may end after a space, a hyphen or a Chinese character, but never starts with punctuation.
UNBREAKABLE = re.compile(rf"(?:[{HAN}]|[^\s{HAN}-]+)[^\w\s]*{FOOTNOTE_MARK}?\s*")
# Between two consonants that have a vowel on each side: near enough to English syllables.
SYLLABLE_BREAK = re.compile(r"(?<=[a-z][aeiou][^aeiou\W])(?=[^aeiouh\W][aeiou][a-z])")


def break_lines(
    text: str, font: Font, width: float, *, indent: float = 0, hyphenate: bool = False
) -> Iterator[str]:
    line, room = "", width - indent
    for word in UNBREAKABLE.findall(text):
        if line and font.width((line + word).rstrip()) > room:
            cuts = [each.start() for each in SYLLABLE_BREAK.finditer(word)] if hyphenate else []
            cut = max((at for at in cuts if font.width(f"{line}{word[:at]}-") <= room), default=0)
            yield f"{line}{word[:cut]}-" if cut else line.rstrip()
            line, word, room = "", word[cut:], width
        line += word
    yield line.rstrip()


def draw_line(
    canvas: Canvas,
    x: float,
    baseline: float,
    text: str,
    font: Font,
    *,
    slack: float = 0,
    space_glyphs: bool = True,
) -> None:
    """Draws a line, widened by `slack`. Without `space_glyphs`, spaces are gaps, as in TeX."""
    is_chinese = re.search(f"[{HAN}]", text) is not None
    pen = canvas.beginText(x, baseline)
    pen.setFont(font.name, font.size)
    if font.is_stroked:
        pen.setTextRenderMode(2)
    stretch = 0 if is_chinese else slack / max(text.count(" "), 1)
    if is_chinese:
        pen.setCharSpace(slack / max(len(text) - 1, 1))
    pen.setWordSpace(stretch)
    for word in [text] if space_glyphs or is_chinese else text.split():
        before, mark, after = word.partition(FOOTNOTE_MARK)
        pen.setTextOrigin(x, baseline)
        pen.textOut(before)
        if mark:
            pen.setFont(font.name, 0.6 * font.size)
            pen.setRise(0.35 * font.size)
            pen.textOut("1")
            pen.setFont(font.name, font.size)
            pen.setRise(0)
            pen.textOut(after)
        x += font.width(f"{word} ") + stretch
    canvas.saveState()
    canvas.setLineWidth(font.size / 30)
    canvas.drawText(pen)
    canvas.restoreState()
