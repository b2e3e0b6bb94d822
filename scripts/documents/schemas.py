"""Checks the document routes' replies with the pydantic models of PaddleX's own server."""

import base64
import http.client
import io
import json
from collections.abc import Iterator
from contextlib import closing
from types import ModuleType
from typing import Any

from paddlex.inference.serving.infra.models import AIStudioResultResponse
from paddlex.inference.serving.schemas import ocr, pp_structurev3, table_recognition
from PIL import Image
from pydantic import ValidationError

from scripts.common.checking import TIMEOUT_S, Check, NoAnswerError
from scripts.documents.samples import LEAST_WORDS, Sample
from scripts.documents.scoring import Content
from scripts.documents.words import check_recall

# Each route's schemas, and the field of its result that lists the pages.
ROUTES = {
    ocr: "ocrResults",
    pp_structurev3: "layoutParsingResults",
    table_recognition: "tableRecResults",
}


def check_replies(address: str, samples: list[Sample]) -> Iterator[Check]:
    for route in ROUTES:
        for sample in samples:
            variants = {"without pictures": {}, "with pictures": {"visualize": True}}
            if sample.kind == "pdf":
                variants["as a stream"] = {"stream": True}
            for variant, options in variants.items():
                name = f"{route.INFER_ENDPOINT}, {sample.kind}, {variant}"
                try:
                    yield name, list(_faults(address, route, sample, options))
                except (NoAnswerError, ValidationError) as error:
                    yield name, [str(error)]


def _faults(
    address: str, route: ModuleType, sample: Sample, options: dict[str, bool]
) -> Iterator[str]:
    request = {
        "file": base64.b64encode(sample.content).decode(),
        "fileType": 0 if sample.kind == "pdf" else 1,
        "visualize": False,
        **options,
    }
    body = _post(address, route.INFER_ENDPOINT, request)
    schema = AIStudioResultResponse[route.InferResult]
    replies = body.splitlines() if options.get("stream") else [body]
    results = [schema.model_validate_json(reply, strict=True).result for reply in replies]
    pages = [page for result in results for page in getattr(result, ROUTES[route])]

    if len(pages) != sample.pages:
        yield f"{len(pages)} results for {sample.pages} pages"
    if options.get("stream"):
        if len(replies) != sample.pages:
            yield f"{len(replies)} lines for {sample.pages} pages"
    else:
        yield from _data_info_faults(results[0].dataInfo, sample)
    for page in pages:
        yield from _picture_faults(page, wanted=options.get("visualize", False))
    yield from _content_faults(route, pages, sample)


def _post(address: str, path: str, request: dict[str, Any]) -> bytes:
    with closing(http.client.HTTPConnection(address, timeout=TIMEOUT_S)) as connection:
        connection.request("POST", path, json.dumps(request), {"Content-Type": "application/json"})
        response = connection.getresponse()
        body = response.read()
    if response.status != http.HTTPStatus.OK:
        raise NoAnswerError(f"status {response.status}: {body.decode()}")
    return body


def _data_info_faults(info: Any, sample: Sample) -> Iterator[str]:
    if info.type != sample.kind:
        yield f"dataInfo's type is {info.type}"
    elif sample.kind != "image" and not info.numPages == len(info.pages) == sample.pages:
        yield f"dataInfo has numPages {info.numPages} and {len(info.pages)} pages"


def _picture_faults(page: Any, wanted: bool) -> Iterator[str]:
    drawn = [getattr(page, "ocrImage", None), *(getattr(page, "outputImages", None) or {}).values()]
    if any(drawn) != wanted or bool(page.inputImage) != wanted:
        yield "a picture is missing" if wanted else "a picture was not asked for"
    if not all(_is_image(each) for each in (*drawn, page.inputImage) if each):
        yield "a picture is not an image in Base64"


def _content_faults(route: ModuleType, pages: list[Any], sample: Sample) -> Iterator[str]:
    if route is table_recognition:
        tables = [table for page in pages for table in page.prunedResult["table_res_list"]]
        if not any("<td" in table["pred_html"] for table in tables):
            yield "no table was found"
        return
    if route is ocr:
        text = "\n".join(line for page in pages for line in page.prunedResult["rec_texts"])
    else:
        text = Content("\n\n".join(page.markdown.text for page in pages)).text
        for page in pages:
            yield from _markdown_image_faults(page.markdown)
    yield from check_recall("text", sample.text, text, LEAST_WORDS)[1]


def _markdown_image_faults(markdown: Any) -> Iterator[str]:
    # The schema allows null, but paddleocr-mcp does not.
    if markdown.images is None:
        yield "markdown.images is null"
    for name, image in (markdown.images or {}).items():
        if name not in markdown.text or not _is_image(image):
            yield f"{name} is not an image that the Markdown uses"


def _is_image(encoded: str) -> bool:
    try:
        Image.open(io.BytesIO(base64.b64decode(encoded, validate=True))).load()
    except (ValueError, OSError):
        return False
    return True
