"""Downloads by form.

A browser streams to disk only what it navigates to, and a navigation cannot carry a header. So the
page posts its token in a form, and the public route is called here with that token.
"""

import re
from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from tilewalk_api.bodies import bounded_chunks
from tilewalk_api.errors import http_error

_LARGEST_FORM_BYTES = 4096
_ADDRESS = re.compile(
    r"(v1/jobs/[0-9a-f]+/(?:chain|summary|spec|plots/[a-z]+\.[a-z]+))(?:\?([!-~]*))?"
)
_REPLACED_HEADERS = (b"authorization", b"content-length", b"content-type", b"if-none-match")
_CONNECTION = ("type", "asgi", "http_version", "scheme", "server", "client", "root_path", "state")

router = APIRouter()


class _Relayed(Response):
    """The reply to a GET of `path`, which passes every check that a request from outside would."""

    def __init__(self, path: str, query: str, token: str, filename: str) -> None:
        super().__init__()
        self._path, self._query, self._token, self._filename = path, query, token, filename

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [header for header in scope["headers"] if header[0] not in _REPLACED_HEADERS]
        if self._token:
            headers.append((b"authorization", f"Bearer {self._token}".encode()))
        request = {key: scope[key] for key in _CONNECTION if key in scope} | {
            "method": "GET",
            "path": f"{scope.get('root_path', '')}/{self._path}",
            "query_string": self._query.encode(),
            "headers": headers,
        }

        async def send_as_file(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] == 200:
                disposition = f"attachment; filename*=UTF-8''{quote(self._filename, safe='')}"
                MutableHeaders(scope=message)["Content-Disposition"] = disposition
            await send(message)

        await scope["app"](request, receive, send_as_file)


@router.post("/ui/download")
async def download(request: Request) -> Response:
    body = b"".join([chunk async for chunk in bounded_chunks(request, _LARGEST_FORM_BYTES)])
    form = dict(parse_qsl(body.decode("latin-1")))
    if not (address := _ADDRESS.fullmatch(form.get("address", ""))):
        raise http_error(422, "address", "This is not a download of a job.", "body", "address")
    filename = form.get("filename", "download")
    return _Relayed(address[1], address[2] or "", form.get("token", ""), filename)
