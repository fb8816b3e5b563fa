"""Requests to a server. Each one is safe to send twice, so each is retried."""

import json
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import IO, Any, TypeVar
from urllib.parse import quote

import httpx

from tilewalk.errors import AtQuota, Busy, Error, Json, Refused, refusal
from tilewalk.private_server import PrivateServer

ACTIVE = ("queued", "running")

_PATIENCE_SECONDS = 60.0  # long enough for a server to restart
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 5.0
_CHUNK_BYTES = 2**20
_LOST_REPLY = httpx.ReadError | httpx.WriteError | httpx.RemoteProtocolError

Answer = TypeVar("Answer")


def job_path(job_id: str, *rest: str) -> str:
    return "/".join(["v1/jobs", quote(job_id, safe="").replace(".", "%2E") or "-", *rest])


def _check(reply: httpx.Response) -> None:
    """Raise the error that a reply stands for, if any."""
    if reply.is_success:
        return
    status, kind = reply.status_code, None
    reply.read()
    try:
        problems = reply.json()["detail"]
        message, kind = problems[0]["msg"], problems[0]["type"]
    except (ValueError, LookupError, TypeError):
        cause = "Is that a Tilewalk server?" if status < 500 else "See the server's log."
        message = f"{reply.url.copy_with(query=None, userinfo=b'')} answered {status}. {cause}"
    if kind and status in (413, 422):
        raise Refused(problems)
    pause = reply.headers.get("Retry-After", "")
    seconds = int(pause) if pause.isdecimal() else 0
    if status == 429 and (kind == "queued_jobs" or (pause and seconds < _PATIENCE_SECONDS)):
        raise AtQuota(message, seconds)
    if status in (502, 503, 504) and kind != "out_of_memory":
        raise Busy(message, seconds)
    raise Error(message)


def _parsed(reply: httpx.Response) -> Any:
    try:
        return json.loads(reply.read()) if reply.status_code != 204 else None
    except ValueError:
        raise Error(f"{reply.url.host} does not answer as a Tilewalk server does.") from None


def _plain(value: Any) -> Any:
    """NumPy's arrays and numbers, for JSON."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise refusal(f"A {type(value).__name__} cannot be sent. Give numbers, text or arrays.")


class Connection:
    """To the server at `url`, or else to a private one that lasts as long as the connection."""

    def __init__(self, url: str | None, token: str | None = None, device: str = "auto") -> None:
        self.private = None if url else PrivateServer(device)
        self.url = self.private.url if self.private else str(url)
        self._has_answered = False
        token = None if self.private else (token or os.environ.get("TILEWALK_TOKEN", "")).strip()
        if token and not (token.isascii() and token.isprintable()):
            raise Error("The token holds characters that no token has. Copy it again.")
        try:
            self._http = httpx.Client(
                base_url=self.url if "://" in self.url else f"http://{self.url}",
                headers={"Authorization": f"Bearer {token}"} if token else None,
                timeout=httpx.Timeout(600, connect=10),
                mounts={"all://127.0.0.1": None, "all://localhost": None},  # never through a proxy
                trust_env=not self.private,
                verify=not self.private,  # it has no TLS, and loading the certificates is slow
            )
        except httpx.InvalidURL as error:
            raise Error(f"{self.url!r} is not a server's address: {error}") from None

    def close(self) -> None:
        self._http.close()
        if self.private:
            self.private.stop()

    def json(self, method: str, path: str, body: Json | None = None, **query: Any) -> Any:
        # httpx's own encoder refuses NaN, which here means a missing cell.
        content = None if body is None else json.dumps(body, default=_plain).encode()
        return self._send(method, path, query, _parsed, lambda: content, "application/json")

    def upload(self, file: IO[bytes], **query: Any) -> Json:
        def from_the_start() -> Iterator[bytes]:
            file.seek(0)
            return iter(partial(file.read, _CHUNK_BYTES), b"")

        size = file.seek(0, os.SEEK_END)
        kind = "application/octet-stream"
        made: Json = self._send("POST", "v1/datasets", query, _parsed, from_the_start, kind, size)
        return made

    def discard(self, dataset_id: str) -> None:
        """Remove a data set that was made for one request, whatever became of that request."""
        with suppress(Error):
            self.json("DELETE", f"v1/datasets/{dataset_id}")

    def download(self, path: str, file: IO[bytes], **query: Any) -> None:
        def save(reply: httpx.Response) -> None:
            file.seek(0)
            file.truncate()
            file.writelines(reply.iter_bytes())
            file.seek(0)

        self._send("GET", path, query, save)

    def jobs(self, **query: Any) -> Iterator[Json]:
        """Every job that matches, newest first."""
        cursor = None
        while True:
            page = self.json("GET", "v1/jobs", cursor=cursor, **query)
            yield from page["jobs"]
            if not (cursor := page["next"]):
                return

    def _send(
        self,
        method: str,
        path: str,
        query: Json,
        read: Callable[[httpx.Response], Answer],
        body: Callable[[], bytes | Iterable[bytes] | None] = lambda: None,
        content_type: str | None = None,
        size: int | None = None,
    ) -> Answer:
        if self._http.is_closed:
            raise Error("The client is closed. Fetch what you need before closing it.")
        headers = {"Content-Type": content_type} if content_type else {}
        if method == "POST":
            headers["Idempotency-Key"] = secrets.token_hex(16)
        if size is not None:
            headers["Content-Length"] = str(size)
        given = {name: value for name, value in query.items() if value is not None}
        waited, pause = 0.0, _FIRST_PAUSE_SECONDS
        while True:
            begun, wanted = time.monotonic(), 0.0
            request = self._http.build_request(
                method, path, params=given, content=body(), headers=headers
            )
            failure: Error
            try:
                with closing(self._http.send(request, stream=True)) as reply:
                    self._has_answered = True
                    _check(reply)
                    return read(reply)
            except Busy as busy:
                failure, wanted = busy, busy.seconds
            except httpx.HTTPError as error:
                server = "the private server" if self.private else self.url
                failure = Error(f"No answer from {server}: {error}")
                # A wrong address stays wrong, and a private server does not come back.
                if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and self.private:
                    raise failure from None
                if not self._has_answered and not isinstance(error, _LOST_REPLY):
                    raise failure from None
            wanted = max(wanted, pause)
            waited += wanted + (time.monotonic() - begun if waited else 0)
            if waited > _PATIENCE_SECONDS:
                raise failure
            time.sleep(wanted)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
