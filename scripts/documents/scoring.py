"""Scores Markdown against the truth: its text in order, and its structure.

As a program, it takes two files, or a folder of truths and a folder of `sampan read --output`.
"""

import sys
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from rapidfuzz.distance import Levenshtein

from scripts.vision.scoring import Pair, accuracy

HEADINGS = {f"h{level}" for level in range(1, 7)}
INLINE_TAGS = {"a", "b", "code", "em", "i", "span", "strong", "sub", "sup"}
# How alike the texts of two headings, items or tables must be for one to count as the other.
LEAST_SIMILARITY = 0.8


@dataclass(frozen=True)
class Element:
    tag: str
    text: str


class Content(HTMLParser):
    """What a CommonMark renderer shows of Markdown. An item's number is text; a bullet is not."""

    def __init__(self, markdown: str) -> None:
        super().__init__()
        self.elements: list[Element] = []
        self._pieces: list[str] = []
        self._starts: dict[str, int] = {}
        renderer = MarkdownIt()
        renderer.add_render_rule("list_item_open", _numbered_item)
        self.feed(renderer.render(markdown))
        self.close()
        self.text = _collapsed(self._pieces)

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._starts[tag] = len(self._pieces)
        if tag not in INLINE_TAGS:
            self._pieces.append(" ")
        if tag == "img":
            self.elements.append(Element(tag, ""))

    def handle_endtag(self, tag: str) -> None:
        if tag in (*HEADINGS, "li", "table") and tag in self._starts:
            self.elements.append(Element(tag, _collapsed(self._pieces[self._starts[tag] :])))
        if tag not in INLINE_TAGS:
            self._pieces.append(" ")

    def handle_data(self, data: str) -> None:
        self._pieces.append(data)


def _numbered_item(_renderer: object, tokens: Sequence[Any], index: int, *_: object) -> str:
    item = tokens[index]
    return f"<li>{item.info}{item.markup} " if item.info else "<li>"


def _collapsed(pieces: list[str]) -> str:
    return " ".join(unicodedata.normalize("NFKC", "".join(pieces)).split())


@dataclass(frozen=True)
class Score:
    pair: Pair
    # By kind of element, how many the truth has, the reading has, and both have.
    true: Counter[str]
    read: Counter[str]
    matched: Counter[str]


def score(truth: str, reading: str) -> Score:
    """Compares two texts of Markdown. Figures have no text, so only their numbers are compared."""
    true, read = Content(truth), Content(reading)
    unmatched, matched = list(read.elements), Counter[str]()
    for element in true.elements:
        if twin := next((each for each in unmatched if _are_alike(element, each)), None):
            unmatched.remove(twin)
            matched[_kind(element)] += 1
            matched["levels"] += element.tag in HEADINGS and element.tag == twin.tag
    return Score(Pair(true.text, read.text), _census(true), _census(read), matched)


def _kind(element: Element) -> str:
    return {"li": "list items", "table": "tables", "img": "figures"}.get(element.tag, "headings")


def _are_alike(one: Element, other: Element) -> bool:
    similarity = Levenshtein.normalized_similarity(one.text, other.text)
    return _kind(one) == _kind(other) and similarity >= LEAST_SIMILARITY


def _census(content: Content) -> Counter[str]:
    return Counter(map(_kind, content.elements))


def score_folder(truths: Path, outputs: Path) -> dict[str, Score]:
    """Scores each `NAME.SUFFIX.md` of `outputs` against `NAME.md` of `truths`."""
    return {
        file.stem: _score_file(truths / Path(file.stem).with_suffix(".md"), file)
        for file in sorted(outputs.glob("*.md"))
    }


def _score_file(truth: Path, output: Path) -> Score:
    return score(truth.read_text("utf-8"), output.read_text("utf-8"))


def structure_summary(scores: list[Score]) -> str:
    def figures(kind: str) -> str:
        true = sum(each.true[kind] for each in scores)
        read = sum(each.read[kind] for each in scores)
        matched = sum(each.matched[kind] for each in scores)
        levels = sum(each.matched["levels"] for each in scores)
        detail = f"{levels} at their level, " if kind == "headings" else ""
        return f"{matched} of {true} {kind} ({detail}{read - matched} false)"

    return ", ".join(map(figures, ["headings", "list items", "tables", "figures"]))


def describe(name: str, pair: Pair) -> str:
    difference = f", {pair.first_difference()}" if pair.mistakes else ""
    return f"{accuracy([pair]):6.2f}% {name}{difference}"


def main(truth: Path, output: Path) -> None:
    is_folder = output.is_dir()
    scores = score_folder(truth, output) if is_folder else {output.name: _score_file(truth, output)}
    for name, each in scores.items():
        print(describe(name, each.pair))
    print(f"{accuracy([each.pair for each in scores.values()]):6.2f}% in all")
    print(structure_summary(list(scores.values())))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
