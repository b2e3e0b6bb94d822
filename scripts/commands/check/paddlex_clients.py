"""Check the document routes with PaddleX's schemas and with paddleocr-mcp.

/ocr, /layout-parsing and /table-recognition each get an image, a PDF and a multi-page TIFF, with
and without pictures, and the PDF as a stream too. Each reply must pass the pydantic model of
PaddleX's own server, and hold the document's text or a table. Then paddleocr-mcp, unchanged and in
its self-hosted mode, reads the image and the PDF with its OCR and PP-StructureV3 pipelines.

The command needs `build trained`, `build env paddlex-clients`, and Debian's fonts-dejavu-core,
libgl1 and libglib2.0-0.
"""

import asyncio
import sys
from collections.abc import Iterator

from scripts.common.arguments import add_trained, command_line
from scripts.common.checking import Check, Sampan, parse_with_flags, report
from scripts.documents.mcp_client import TOOLS, check_pipeline
from scripts.documents.reading import with_layout
from scripts.documents.samples import samples
from scripts.documents.schemas import check_replies
from scripts.vision.client import SIZES, connect, with_models


def checks(address: str) -> Iterator[Check]:
    image, pdf, tiff = samples()
    yield from check_replies(address, [image, pdf, tiff])
    for model in TOOLS:
        yield from asyncio.run(check_pipeline(address, model, [image, pdf]))


def main() -> int:
    parser = command_line(__doc__, zoo=False)
    add_trained(parser)
    parser.add_argument("--size", choices=SIZES, default="tiny", help="of PP-OCRv6")
    args, flags = parse_with_flags(parser)
    sampan = with_models(Sampan(args.sampan, flags), args.trained, f"v6-{args.size}")
    with connect(with_layout(sampan, args.trained, tables=True)) as client:
        return report(checks(client.server.http))


if __name__ == "__main__":
    sys.exit(main())
