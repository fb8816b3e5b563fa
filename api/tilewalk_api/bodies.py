"""JSON in and out: bodies are bounded, and parsed off the event loop."""

import math
from collections.abc import AsyncIterator
from typing import Any

import jiter
import orjson
from fastapi import Request, Response

from tilewalk_api.errors import http_error

JSON = "application/json"


def _check_size(size: int, limit: int, kind: str) -> None:
    if size > limit:
        message = f"The body is over the limit of {limit:,} bytes (TILEWALK_MAX_{kind}_BYTES)."
        raise http_error(413, "limit", f"{message} Send only the data that is used.", "body")


async def bounded_chunks(request: Request, limit: int, kind: str = "BODY") -> AsyncIterator[bytes]:
    _check_size(int(request.headers.get("content-length", 0)), limit, kind)
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        _check_size(size, limit, kind)
        yield chunk


def require_json(request: Request) -> None:
    # A web page can post other types to a local server without asking the browser.
    if request.headers.get("content-type", "").split(";")[0].strip().lower() != JSON:
        message = f"The body must be JSON, sent with the header `Content-Type: {JSON}`."
        raise http_error(422, "content_type", message, "header", "content-type")


def parse_json(body: bytes) -> Any:
    try:
        return jiter.from_json(body, catch_duplicate_keys=True)
    except ValueError as error:
        message = f"The body cannot be read as JSON: {str(error)[:300]}."
        raise http_error(422, "json_invalid", message, "body") from None


def json_response(value: Any) -> Response:
    """For large replies, made off the event loop. NaN and infinity become null."""
    return Response(orjson.dumps(value), media_type=JSON)


def exact_json(value: Any) -> Any:
    """Spell out the numbers that orjson would lose, so that a posted value reads back the same."""
    if isinstance(value, dict):
        return {key: exact_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [exact_json(item) for item in value]
    if isinstance(value, float) and math.isinf(value):
        return orjson.Fragment("1e999" if value > 0 else "-1e999")
    if isinstance(value, int) and value.bit_length() > 63:
        return orjson.Fragment(str(value))
    return value
