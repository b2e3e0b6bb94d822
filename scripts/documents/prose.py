"""Generates blocks of English or Chinese from the grammar in `grammar.toml`."""

import random
import re
import tomllib
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from scripts.documents.blocks import Block, Cell, Figure, Heading, ItemList, Paragraph, Table

GRAMMARS = tomllib.loads(Path(__file__).with_name("grammar.toml").read_text("utf-8"))


class Writer:
    def __init__(self, language: str, chance: random.Random) -> None:
        self.chance = chance
        self._rules = {
            name: choices.replace("\n", "").split("|")
            for name, choices in GRAMMARS[language].items()
        }
        self._space = "" if language == "chinese" else " "
        self._figure_numbers, self._table_numbers = count(1), count(1)

    def phrase(self, rule: str) -> str:
        if rule == "number":
            return str(self.chance.randint(2, 480))
        if rule == "year":
            return str(self.chance.randint(1890, 2020))
        template = self.chance.choice(self._rules[rule])
        text = re.sub(r"{(\w+)}", lambda name: self.phrase(name[1]), template)
        starts_sentence = rule in ("sentence", "title", "heading", "headline", "item", "caption")
        return text[0].upper() + text[1:] if starts_sentence else text

    def sentences(self, number: int) -> str:
        return self._space.join(self.phrase("sentence") for _ in range(number))

    def paragraph(self) -> Paragraph:
        return Paragraph(self.sentences(self.chance.randint(2, 5)))

    def item_list(self, rule: str) -> ItemList:
        items = [self.phrase(rule) for _ in range(self.chance.randint(3, 5))]
        return ItemList(items, ordered=self.chance.random() < 0.5)

    def figure(self) -> list[Block]:
        figure = Figure(
            self.chance.choice(["photo", "bars", "curves"]), self.chance.getrandbits(16)
        )
        return [figure, Paragraph(self.phrase("figure") % next(self._figure_numbers), "caption")]

    def table(self, columns: int) -> list[Block]:
        """A caption and a table, whose header and first column may have spans."""
        labels = self.chance.sample(self._rules["label"], columns)
        rows = [[Cell(label, column) for column, label in enumerate(labels)]]
        if self.chance.random() < 0.6:
            group = Cell(self.phrase("year"), 1, colspan=columns - 1)
            rows = [[Cell(labels[0], 0, rowspan=2), group], rows[0][1:]]
        header_rows = len(rows)
        for region in self.chance.sample(self._rules["region"], self.chance.randint(3, 4)):
            rowspan = self.chance.choice([1, 1, 1, 2])
            rows.append([Cell(region, 0, rowspan=rowspan), *self._numbers(columns)])
            rows.extend(self._numbers(columns) for _ in range(rowspan - 1))
        table = Table(rows, header_rows, self.chance.choice(["grid", "horizontal", "none"]))
        return [Paragraph(self.phrase("table") % next(self._table_numbers), "caption"), table]

    def _numbers(self, columns: int) -> list[Cell]:
        return [Cell(f"{self.chance.uniform(1, 99):.1f}", column) for column in range(1, columns)]

    def sections(self, *, numbered: bool, floats: bool) -> Iterator[list[Block]]:
        """Endless sections and subsections, in runs of blocks that must not be separated."""
        for section in count(1):
            for subsection in range(self.chance.randint(1, 3)):
                number = f"{section}.{subsection} " if subsection else f"{section} "
                text = number * numbered + self.phrase("heading")
                yield [Heading(3 if subsection else 2, text), self.paragraph()]
                extra = self.chance.random()
                if extra < 0.3:
                    yield [self.item_list(self.chance.choice(["item", "sentence"]))]
                elif floats and extra < 0.45:
                    yield self.figure()
                elif floats and extra < 0.6:
                    yield self.table(3)
                yield from islice(self.paragraphs(), self.chance.randint(1, 2))

    def paragraphs(self) -> Iterator[list[Block]]:
        while True:
            yield [self.paragraph()]
