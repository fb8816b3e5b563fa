"""The few calls that the command line makes to a server."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

Json = dict[str, Any]

# A private server must not join the user's own service.
_SHARED_SETTINGS = {"TILEWALK_BROKER_URL", "TILEWALK_DATABASE_URL", "TILEWALK_STORE_URL"}


class Refused(Exception):
    """The input is at fault. Each problem has the shape that the routes give."""

    def __init__(self, problems: list[Json]) -> None:
        self.problems = problems

    @classmethod
    def because(cls, message: str) -> "Refused":
        return cls([{"loc": [], "msg": message, "type": "input"}])


class ServerError(Exception):
    pass


def _json(reply: httpx.Response) -> Json:
    try:
        body: Json = reply.json()
        if reply.status_code in (413, 422):
            raise Refused(body["detail"])
        if reply.is_success:
            return body
        cause = body["detail"][0]["msg"]
    except (ValueError, LookupError, TypeError):
        cause = "Is that a Tilewalk server?" if reply.status_code < 500 else "See the server's log."
    raise ServerError(f"{reply.url.copy_with(query=None)} answered {reply.status_code}. {cause}")


class Connection:
    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    def submit(self, spec: Json) -> Json:
        # httpx's own encoder refuses NaN, which here means a missing cell.
        headers = {"Content-Type": "application/json"}
        return _json(self._client.post("v1/jobs", content=json.dumps(spec), headers=headers))

    def job(self, job_id: str, wait: float) -> Json:
        return _json(self._client.get(f"v1/jobs/{job_id}", params={"wait": wait}))

    def cancel(self, job_id: str) -> Json:
        return _json(self._client.post(f"v1/jobs/{job_id}/cancel"))

    def summary(self, job_id: str) -> Json:
        return _json(self._client.get(f"v1/jobs/{job_id}/summary"))

    def chain(self, job_id: str, form: str) -> Iterator[bytes]:
        with self._client.stream("GET", f"v1/jobs/{job_id}/chain?format={form}") as reply:
            if not reply.is_success:
                reply.read()
                _json(reply)
            yield from reply.iter_bytes()


@contextmanager
def _private_server() -> Iterator[str]:
    """Requests wait in the socket's backlog while the server loads, so nothing needs to poll."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "tilewalk", "serve", f"--private={listener.fileno()}"],
            stdin=subprocess.PIPE,  # the server stops, and removes its folder, when this closes
            pass_fds=[listener.fileno()],
            env={name: text for name, text in os.environ.items() if name not in _SHARED_SETTINGS},
            start_new_session=True,  # after Ctrl-C it must still hand over the draws so far
        )
    with server:
        yield url


@contextmanager
def connect(url: str | None) -> Iterator[Connection]:
    """Connect to that server, or else to a private one that lasts as long as the block."""
    if url is None:
        with _private_server() as private_url, _connect(private_url, "the private server") as link:
            yield link
    else:
        with _connect(url if "://" in url else f"http://{url}", url) as link:
            yield link


@contextmanager
def _connect(url: str, description: str) -> Iterator[Connection]:
    token = os.environ.get("TILEWALK_TOKEN")
    try:
        with httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=httpx.Timeout(600, connect=10),
            mounts={"all://127.0.0.1": None, "all://localhost": None},  # never through a proxy
        ) as client:
            yield Connection(client)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ServerError(f"No answer from {description}: {error}") from None
