"""The files that clients send: an image, a PDF and a TIFF, each with a figure and a table."""

from dataclasses import dataclass

from scripts.documents.corpus import find
from scripts.documents.scanner import as_tiff, scan
from scripts.documents.scoring import Content
from scripts.vision.sheets import encode

# These checks are of the protocol: the share of words need only show that every page was read.
LEAST_WORDS = 85


@dataclass(frozen=True)
class Sample:
    # The `type` of the reply's `dataInfo`.
    kind: str
    content: bytes
    pages: int
    text: str


def samples() -> list[Sample]:
    short, long = (find("paper", "english", 2, pages).document for pages in (1, 2))
    short_text, long_text = Content(short.markdown).text, Content(long.markdown).text
    (page,) = scan(short.pdf, seed=0)
    return [
        Sample("image", encode(page, "JPEG"), 1, short_text),
        Sample("pdf", long.pdf, 2, long_text),
        Sample("tiff", as_tiff(scan(long.pdf, seed=0)), 2, long_text),
    ]
