"""The blocks of a document, and their Markdown."""

from dataclasses import dataclass
from html import escape
from typing import Literal


@dataclass(frozen=True)
class Heading:
    level: int
    text: str

    def markdown(self) -> str:
        return f"{'#' * self.level} {self.text}"


@dataclass(frozen=True)
class Paragraph:
    text: str
    role: Literal["body", "byline", "abstract", "caption", "footnote"] = "body"

    def markdown(self) -> str:
        return self.text


@dataclass(frozen=True)
class ItemList:
    items: list[str]
    ordered: bool

    def markdown(self) -> str:
        return "\n".join(
            f"{number}. {item}" if self.ordered else f"- {item}"
            for number, item in enumerate(self.items, 1)
        )


@dataclass(frozen=True)
class Cell:
    text: str
    column: int
    colspan: int = 1
    rowspan: int = 1

    def html(self) -> str:
        spans = {"colspan": self.colspan, "rowspan": self.rowspan}
        attributes = "".join(f' {name}="{span}"' for name, span in spans.items() if span > 1)
        return f"<td{attributes}>{escape(self.text)}</td>"


@dataclass(frozen=True)
class Table:
    rows: list[list[Cell]]
    header_rows: int
    rules: Literal["grid", "horizontal", "none"]

    def markdown(self) -> str:
        rows = (f"<tr>{''.join(cell.html() for cell in row)}</tr>" for row in self.rows)
        return f"<table>{''.join(rows)}</table>"


@dataclass(frozen=True)
class Figure:
    """A picture with no text in it, since a reader may rightly keep such text or leave it out."""

    kind: Literal["photo", "bars", "curves"]
    seed: int

    def markdown(self) -> str:
        return f"![]({self.kind}-{self.seed})"


Block = Heading | Paragraph | ItemList | Table | Figure
