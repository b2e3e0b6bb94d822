"""Check that `sampan read` gives documents' text, in order.

order       32 documents are typeset from known Markdown: papers, books, newspapers and slides, in
            English and Chinese. 99% of their text must come back from the PDFs, and 97% from skewed
            and noisy scans, both with no layout model and with layout and table models. The score
            is the edit distance of the rendered Markdown's text, so spaces, hyphens and stray
            running heads count. Headings, list items, tables and figures are only counted.
searchable  pdftotext must find 98% of the recognised words in a searchable PDF.
pdfs        Each PDF under --pdfs must give 98% of the words that pdftotext finds, or a clear error
            where that fails too. This is SKIPPED without --pdfs.

The command needs `build trained`, `build env ocr`, and Debian's poppler-utils, fonts-dejavu-core
and fonts-wqy-microhei.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from scripts.common.arguments import add_trained, command_line
from scripts.common.checking import Check, NoAnswerError, Sampan, matching, parse_with_flags, report
from scripts.documents.corpus import DESIGNS, Design, find, write_digital, write_scan, write_truth
from scripts.documents.reading import RefusedError, pdftotext, read, with_layout
from scripts.documents.scoring import describe, score_folder, structure_summary
from scripts.documents.words import check_recall, words_of
from scripts.vision.client import SIZES, with_models
from scripts.vision.scoring import accuracy

# Percentages of the text in order, and of words.
LEAST_DIGITAL, LEAST_SCANNED, LEAST_WORDS = 99, 97, 98
QUICK_SCANS = [
    find("paper", "english", 2),
    find("paper", "english", 3),
    find("paper", "chinese", 2),
    find("book", "chinese", 1, pages=2),
]
SEARCHABLE = [find("paper", "english", 2), find("paper", "chinese", 3)]


def guarded(name: str, check: Callable[[str], Check]) -> Check:
    try:
        return check(name)
    except NoAnswerError as error:
        return name, [str(error)]


def emptied(folder: Path) -> Path:
    """Removes an earlier run's outputs, which `sampan read` would take for work already done."""
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def order(readers: dict[str, Sampan], folder: Path, scanned: list[Design]) -> Iterator[Check]:
    for design in DESIGNS:
        write_truth(folder / "truth", design)
    sources = {
        "digital": ([write_digital(folder / "digital", each) for each in DESIGNS], LEAST_DIGITAL),
        "scans": ([write_scan(folder / "scans", each) for each in scanned], LEAST_SCANNED),
    }
    for source, (files, least) in sources.items():
        for reader, sampan in readers.items():
            yield guarded(f"{source}-{reader}", partial(in_order, sampan, files, least, folder))


def in_order(sampan: Sampan, files: list[Path], least: float, folder: Path, name: str) -> Check:
    outputs = emptied(folder / "outputs" / name)
    read(sampan, *files, "--output", outputs)
    scores = score_folder(folder / "truth", outputs)
    if absent := [file.name for file in files if file.name not in scores]:
        return name, [f"there is no output for {', '.join(absent)}"]
    for file, score in scores.items():
        if accuracy([score.pair]) < least:
            print(f"     {describe(file, score.pair)}")
    print(f"     {structure_summary(list(scores.values()))}")
    percent = accuracy([score.pair for score in scores.values()])
    faults = [f"under {least}%"] if percent < least else []
    return f"{name}: {percent:.2f}% of the text of {len(files)} documents in order", faults


def searchable(sampan: Sampan, folder: Path) -> Iterator[Check]:
    outputs = emptied(folder / "outputs" / "searchable")
    for design in SEARCHABLE:
        file = write_scan(folder / "scans", design)
        yield guarded(f"searchable PDF of {file.name}", partial(text_layer, sampan, file, outputs))


def text_layer(sampan: Sampan, scan: Path, outputs: Path, name: str) -> Check:
    recognised = read(sampan, scan, "--format=text")
    if not words_of(recognised):
        return name, ["no word was recognised"]
    read(sampan, scan, "--format=pdf", "--output", outputs)
    found = pdftotext(outputs / f"{scan.name}.pdf")
    if found is None:
        return name, ["pdftotext cannot open it"]
    return check_recall(name, recognised, found, LEAST_WORDS)


def real_pdfs(sampan: Sampan, folder: Path | None) -> Iterator[Check]:
    if folder is None:
        print("SKIPPED real PDFs: no folder was named with --pdfs", file=sys.stderr)
        return
    files = sorted(folder.rglob("*.pdf"))
    if not files:
        yield "real PDFs", [f"there are none under {folder}"]
    for file in files:
        yield guarded(file.name, partial(beside_pdftotext, sampan, file))


def beside_pdftotext(sampan: Sampan, pdf: Path, name: str) -> Check:
    expected = pdftotext(pdf)
    if expected is not None:
        return check_recall(name, expected, read(sampan, pdf, "--format=text"), LEAST_WORDS)
    try:
        words = words_of(read(sampan, pdf, "--format=text")).total()
    except RefusedError as error:
        is_clear = pdf.name in str(error) and "panicked" not in str(error)
        message = " ".join(str(error).split())
        return f"{name}: refused with `{message}`", [] if is_clear else ["the error is unclear"]
    return f"{name}: {words} words, where pdftotext fails", [] if words else ["and no error"]


def run(args: argparse.Namespace, sampan: Sampan, folder: Path) -> int:
    readers = {"geometry": sampan, "layout": with_layout(sampan, args.trained, tables=True)}
    groups = {
        "order": order(readers, folder, QUICK_SCANS if args.quick else DESIGNS),
        "searchable": searchable(sampan, folder),
        "pdfs": real_pdfs(sampan, args.pdfs),
    }
    return report(check for group in matching(groups, args.groups).values() for check in group)


def main() -> int:
    parser = command_line(__doc__, zoo=False)
    add_trained(parser)
    parser.add_argument("groups", nargs="*", metavar="GLOB", help="of order, searchable, pdfs")
    parser.add_argument("--quick", action="store_true", help="read only a few of the scans")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for documents and outputs")
    parser.add_argument("--pdfs", type=Path, metavar="FOLDER", help="of real PDFs")
    parser.add_argument("--size", choices=SIZES, default="small", help="of PP-OCRv6")
    args, flags = parse_with_flags(parser)
    if not shutil.which("pdftotext"):
        parser.error("there is no pdftotext. Install Debian's poppler-utils.")
    sampan = with_models(Sampan(args.sampan, flags), args.trained, f"v6-{args.size}")
    with tempfile.TemporaryDirectory() as scratch:
        return run(args, sampan, args.keep or Path(scratch))


if __name__ == "__main__":
    sys.exit(main())
