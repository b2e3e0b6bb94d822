"""Drives paddleocr-mcp over stdio, in its self-hosted mode."""

import select
import socket
import sys
import tempfile
from pathlib import Path

from fastmcp import Client
from fastmcp.client.transports import StdioTransport

from scripts.common.checking import TIMEOUT_S, Check
from scripts.common.serving import LOOPBACK
from scripts.documents.samples import LEAST_WORDS, Sample
from scripts.documents.words import check_recall

# Each pipeline's `--model`, and the tool that it offers.
TOOLS = {"PP-OCRv6": "ocr", "PP-StructureV3": "pp_structurev3"}


async def check_pipeline(address: str, model: str, samples: list[Sample]) -> list[Check]:
    # The client's proxy is a socket that never answers, so a request for any other host stays here.
    with socket.create_server((LOOPBACK, 0)) as proxy, tempfile.TemporaryDirectory() as scratch:
        proxy_url = f"http://{LOOPBACK}:{proxy.getsockname()[1]}"
        environment = {
            "PADDLEOCR_MCP_MODEL": model,
            "PADDLEOCR_MCP_PPOCR_SOURCE": "self_hosted",
            "PADDLEOCR_MCP_SELF_HOSTED_BASE_URL": f"http://{address}",
            "PADDLE_PDX_CACHE_HOME": scratch,
            "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True",
            "FASTMCP_CHECK_FOR_UPDATES": "off",
            "FASTMCP_SHOW_SERVER_BANNER": "false",
            "PYTHONWARNINGS": "ignore",
            "http_proxy": proxy_url,
            "https_proxy": proxy_url,
            "no_proxy": LOOPBACK,
        }
        transport = StdioTransport(
            sys.executable, ["-m", "paddleocr_mcp"], environment, cwd=scratch, keep_alive=False
        )
        async with Client(transport, timeout=TIMEOUT_S, log_handler=_discard) as client:
            checks = [await _read(client, model, sample, Path(scratch)) for sample in samples]
        strays = ["it connected to its proxy"] if select.select([proxy], [], [], 0)[0] else []
    return [*checks, (f"paddleocr-mcp, {model}, asks no other host", strays)]


async def _discard(_message: object) -> None:
    """paddleocr-mcp logs only the input of each call. Its errors go to standard error."""


async def _read(client: Client, model: str, sample: Sample, folder: Path) -> Check:
    name = f"paddleocr-mcp, {model}, {sample.kind}"
    # paddleocr-mcp takes a path with no dot in it for Base64.
    file = folder / f"sample.{sample.kind}"
    file.write_bytes(sample.content)
    # With no `file_type`, as an agent usually calls it, the server must tell the format itself.
    result = await client.call_tool(TOOLS[model], {"input_data": str(file)}, raise_on_error=False)
    text = "\n".join(part.text for part in result.content if part.type == "text")
    if result.is_error:
        return name, [text]
    name, faults = check_recall(name, sample.text, text, LEAST_WORDS)
    # The layout model misses some figures of noisy scans, which `check documents` counts.
    expects_figure = model == "PP-StructureV3" and sample.kind == "pdf"
    if expects_figure and not any(part.type == "image" for part in result.content):
        faults.append("no figure came back as an image")
    return name, faults
