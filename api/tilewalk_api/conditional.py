"""Gives each small JSON reply to a GET an `ETag`, so that polling costs little."""

import hashlib

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tilewalk_api.bodies import JSON

_LARGEST_BYTES = 2**22  # more would hold up the event loop while it is hashed


def _can_be_tagged(start: Message) -> bool:
    headers = Headers(scope=start)
    size = int(headers.get("content-length", _LARGEST_BYTES))  # a stream has none
    is_whole_json = headers.get("content-type") == JSON and size < _LARGEST_BYTES
    return start["status"] == 200 and is_whole_json and "etag" not in headers


class Conditional:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "GET":
            await self._app(scope, receive, send)
            return
        held: Message | None = None
        body = b""

        async def send_tagged(message: Message) -> None:
            nonlocal held, body
            if message["type"] == "http.response.start" and _can_be_tagged(message):
                held = message
            elif held is None:
                await send(message)
            else:
                body += message.get("body", b"")
                if not message.get("more_body"):
                    await _reply(held, body, Headers(scope=scope).get("if-none-match", ""), send)

        await self._app(scope, receive, send_tagged)


async def _reply(start: Message, body: bytes, known_tags: str, send: Send) -> None:
    headers = MutableHeaders(scope=start)
    headers["ETag"] = tag = f'"{hashlib.blake2b(body, digest_size=12).hexdigest()}"'
    headers["Cache-Control"] = "no-cache"
    if tag in known_tags or known_tags == "*":
        start["status"], body = 304, b""
        del headers["content-length"], headers["content-type"]
    await send(start)
    await send({"type": "http.response.body", "body": body})
