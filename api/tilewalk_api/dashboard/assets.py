"""The page and its files. They hold nothing of any user's, so they need no sign-in."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from string import Template

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

_HERE = Path(__file__).parent
_PLOTLY = "plotly.min.js"

POLICY = "; ".join(
    [
        "default-src 'none'",
        "script-src 'self'",
        "style-src 'self'",
        "img-src 'self'",
        "connect-src 'self'",
        "frame-src 'self'",  # downloads are posted into a hidden frame
        "form-action 'self'",
        "base-uri 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
        "trusted-types plotly-address",
    ]
)
_HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # kept, but checked, so that an upgrade shows at once
}

router = APIRouter()


@cache
def _plotly_folder() -> Path:
    """Found without importing the package, of which only the script is used."""
    package = find_spec("plotly")
    assert package is not None
    assert package.origin is not None
    return Path(package.origin).with_name("package_data")


@cache
def _page() -> str:
    # Plotly adds inline style sheets, which the policy forbids, unless their ids are taken.
    script = (_plotly_folder() / _PLOTLY).read_bytes()
    bundled = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', script)
    placeholders = "".join(
        f'<template id="{name}" class="no-inline-styles"></template>'
        for name in ("plotly.js-style-global", *map(bytes.decode, bundled))
    )
    return Template((_HERE / "index.html").read_text("utf-8")).substitute(
        plotly_placeholders=placeholders
    )


@router.api_route("/", methods=["GET", "HEAD"])
def get_page() -> HTMLResponse:
    return HTMLResponse(_page(), headers=_HEADERS)


@router.api_route("/static/{path:path}", methods=["GET", "HEAD"])
async def get_file(path: str, request: Request) -> Response:
    folder = _plotly_folder() if path == _PLOTLY else _HERE / "static"
    response = await StaticFiles(directory=folder).get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response
