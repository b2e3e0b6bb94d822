"""Measure the time and memory that documents take, with PP-OCRv6 small.

layout   Scanned pages go through /ocr and /layout-parsing in turn, with no table model. The second
         may take 1.3 times as long as the first. Each page counts with its best time.
digital  `sampan read` takes a born-digital paper of 300 pages, with figures on some. It must read
         3 pages a second with a layout model, and 30 as plain text, start-up included.
memory   `sampan read` takes PDFs of 50 and 500 scanned A4 pages at 300 dpi, with a layout model.
         The resident memory of the process and its children is summed every 20 ms. Its peak must
         be under 600 MiB, and grow by no more than a tenth.

The command needs `build trained`, `build env ocr`, Debian's fonts-dejavu-core and
fonts-wqy-microhei, and an idle machine.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from scripts.benchmarks.tables import Row, print_tables
from scripts.common.arguments import add_trained, command_line
from scripts.common.checking import NoAnswerError, Sampan, matching, parse_with_flags
from scripts.documents.corpus import Design, find, write_digital
from scripts.documents.reading import read, with_layout
from scripts.documents.scanner import as_pdf, scan
from scripts.documents.scoring import Content
from scripts.documents.words import check_recall
from scripts.vision.client import Client, connect, with_models
from scripts.vision.pages import prose
from scripts.vision.sheets import A4_INCHES, PAPER, SERIF, Sheet, encode, load_font

MOST_LAYOUT_RATIO = 1.3
ROUNDS = 3
SCANNED = [
    find("paper", "english", 2),
    find("paper", "chinese", 2),
    find("newspaper", "english", 4),
    find("book", "english", 1),
]

LONG_PAPER = Design("paper", "english", columns=2, pages=300, seed=0)
# A reading with fewer of the paper's words than this percentage has no valid time.
LEAST_WORDS = 95

PAGE_COUNTS = (50, 500)
DPI = 300
# The paper's grain, in grey levels, which gives the JPEGs the size of real scans.
GRAIN = 2.5
MOST_MIB, MOST_GROWTH = 600, 1.1
SAMPLE_PERIOD_S = 0.02
MIB = 2**20


def layout(sampan: Sampan) -> Iterator[Row]:
    yield ["Scanned page", "/ocr", "/layout-parsing", "Ratio"], True
    with connect(sampan) as client:
        for design in SCANNED:
            (page,) = scan(design.document.pdf, design.seed)
            image = encode(page, "JPEG")
            rounds = [
                (seconds(client, "ocr", image), seconds(client, "layout-parsing", image))
                for _ in range(ROUNDS)
            ]
            ocr, parsing = np.min(rounds, axis=0)
            cells = [design.name, f"{ocr:.2f} s", f"{parsing:.2f} s", f"{parsing / ocr:.2f}"]
            yield cells, parsing / ocr <= MOST_LAYOUT_RATIO


def seconds(client: Client, route: str, image: bytes) -> float:
    start = time.perf_counter()
    client.post(route, image, visualize="false")
    return time.perf_counter() - start


def digital(plain: Sampan, with_model: Sampan, folder: Path) -> Iterator[Row]:
    yield [f"{LONG_PAPER.pages} born-digital pages", "Time", "Pages a second", "Goal"], True
    pdf, truth = write_digital(folder, LONG_PAPER), Content(LONG_PAPER.document.markdown).text
    for name, sampan, output_format, goal in [
        ("Markdown, with a layout model", with_model, "markdown", 3),
        ("Text, with none", plain, "text", 30),
    ]:
        start = time.perf_counter()
        text = read(sampan, pdf, f"--format={output_format}")
        elapsed = time.perf_counter() - start
        recall, faults = check_recall(name, truth, text, LEAST_WORDS)
        if faults:
            raise NoAnswerError(recall)
        rate = LONG_PAPER.pages / elapsed
        yield [name, f"{elapsed:.1f} s", f"{rate:.1f}", str(goal)], rate >= goal


def memory(sampan: Sampan, folder: Path) -> Iterator[Row]:
    yield ["Scanned pages", "File", "Time", "Peak memory"], True
    peaks = []
    for count in PAGE_COUNTS:
        pdf = folder / f"{count}.pdf"
        pdf.write_bytes(as_pdf(sparse_pages(count), DPI))
        start = time.perf_counter()
        peaks.append(peak_mib(sampan.command("read", pdf, "--format=text", "--output", folder)))
        elapsed = time.perf_counter() - start
        pages = (folder / f"{pdf.name}.txt").read_text("utf-8").split("\f")
        if (with_text := sum(bool(page.strip()) for page in pages)) != count:
            raise NoAnswerError(f"{with_text} of {count} scanned pages gave text")
        size = pdf.stat().st_size / MIB
        cells = [str(count), f"{size:.0f} MiB", f"{elapsed:.0f} s", f"{peaks[-1]:.0f} MiB"]
        yield cells, peaks[-1] < MOST_MIB and peaks[-1] <= MOST_GROWTH * peaks[0]


def sparse_pages(count: int) -> Iterator[Image.Image]:
    """Pages of three lines and a number, so that no two are alike and OCR is quick."""
    width, height = (round(DPI * inches) for inches in A4_INCHES)
    grain = np.random.default_rng(0).normal(PAPER, GRAIN, (height, width))
    paper = Image.fromarray(grain.clip(0, 255).astype(np.uint8))
    words, font = prose("english", random.Random(0)), load_font(SERIF, width / 55)
    for number in range(1, count + 1):
        sheet = Sheet(width, height)
        sheet.image.paste(paper)
        sheet.fill((DPI, DPI, width - DPI, DPI + 5 * font.size), words, font, leading=1.5)
        sheet.write(str(number), (width / 2, height - DPI), font)
        yield sheet.image


def peak_mib(command: list[str]) -> float:
    """Runs a command, and gives the peak of the resident memory of it and its descendants."""
    peak = 0
    with subprocess.Popen(command) as child:
        root = psutil.Process(child.pid)
        while child.poll() is None:
            # A process may end between the listing and the reading.
            with suppress(psutil.NoSuchProcess):
                family = [root, *root.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(SAMPLE_PERIOD_S)
    if child.returncode:
        raise NoAnswerError(f"sampan read exited with {child.returncode}")
    return peak / MIB


def main() -> int:
    parser = command_line(__doc__, zoo=False)
    add_trained(parser)
    parser.add_argument("tables", nargs="*", metavar="GLOB", help="of layout, digital, memory")
    args, flags = parse_with_flags(parser)
    plain = with_models(Sampan(args.sampan, flags), args.trained, "v6-small")
    with_model = with_layout(plain, args.trained, tables=False)
    with tempfile.TemporaryDirectory() as scratch:
        tables = {
            "layout": layout(with_model),
            "digital": digital(plain, with_model, Path(scratch)),
            "memory": memory(with_model, Path(scratch)),
        }
        try:
            return print_tables(matching(tables, args.tables).values())
        except NoAnswerError as error:
            raise SystemExit(str(error)) from None


if __name__ == "__main__":
    sys.exit(main())
