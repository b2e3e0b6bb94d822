"""The typefaces: two of the standard 14, which are not embedded, and three of Debian's."""

from dataclasses import dataclass
from functools import cache

from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont

from scripts.vision.pages import CHINESE_FONT, FONTS


@dataclass(frozen=True)
class Family:
    regular: str
    # A family with no bold face is emboldened by stroking its outlines, as word processors do.
    bold: str | None


TIMES = Family("Times-Roman", "Times-Bold")
HELVETICA = Family("Helvetica", "Helvetica-Bold")
DEJAVU_SERIF = Family("dejavu/DejaVuSerif.ttf", "dejavu/DejaVuSerif-Bold.ttf")
DEJAVU_SANS = Family("dejavu/DejaVuSans.ttf", "dejavu/DejaVuSans-Bold.ttf")
MICRO_HEI = Family(CHINESE_FONT, None)


@dataclass(frozen=True)
class Font:
    family: Family
    size: float
    bold: bool = False

    @property
    def name(self) -> str:
        return _registered((self.bold and self.family.bold) or self.family.regular)

    @property
    def is_stroked(self) -> bool:
        return self.bold and not self.family.bold

    def width(self, text: str) -> float:
        return float(pdfmetrics.stringWidth(text, self.name, self.size))


@cache
def _registered(name: str) -> str:
    if name not in pdfmetrics.standardFonts:
        pdfmetrics.registerFont(TTFont(name, FONTS / name))
    return name
