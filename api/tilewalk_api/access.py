"""Who is calling, and what they may see. Every /v1 route is covered without asking for it."""

import ipaddress
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Receive, Scope, Send
from tilewalk_jobs.accounts import ANYONE, Caller, find, has_users, token_owner
from tilewalk_jobs.database import OUTAGES
from tilewalk_jobs.quotas import with_defaults
from tilewalk_jobs.tables import Job, Owned, owned_tables

from tilewalk_api.errors import http_error, reply_to
from tilewalk_api.service import Service, ServiceDependency, current_user

_ADD_A_USER = "Run `tilewalk users add NAME --admin` on the server, and send the token it prints."


def is_guarded(path: str) -> bool:
    return path.startswith(("/v1", "/metrics"))


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_is_local(request: Request, service: Service) -> None:
    """With no users there is no secret, so only programs on this machine may call."""
    headers = request.headers
    is_relayed = any(name in headers for name in ("forwarded", "x-forwarded-for", "x-real-ip"))
    if not service.listens_on_loopback or is_relayed:
        message = f"This server can be reached from other machines, and has no users. {_ADD_A_USER}"
        raise http_error(403, "no_users", message)
    host = headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name):  # a page can point its own name at 127.0.0.1
        message = f"With no users, this server answers only as localhost. {_ADD_A_USER}"
        raise http_error(403, "host", message, "header", "host")
    is_embedded = (  # as an image or a script, for which browsers send no Origin
        headers.get("sec-fetch-site") in ("cross-site", "same-site")
        and headers.get("sec-fetch-dest") != "document"
    )
    if is_embedded or headers.get("origin", f"http://{host}") != f"http://{host}":
        message = "With no users, this server takes no requests from the pages of other sites."
        raise http_error(403, "origin", message, "header", "origin")


def _identify(request: Request, service: Service) -> Caller:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    token = token.strip() if scheme.lower() == "bearer" else ""
    if token and (caller := token_owner(service.database, token)):
        rate = with_defaults(service.settings, caller.quotas).requests_per_second
        request.scope["caller"] = caller  # for the log, even of a refusal
        service.rates.check(caller.name, rate)
        return caller
    if not has_users(service.database):
        _check_is_local(request, service)
        return ANYONE
    message = (
        "This token is unknown or revoked. An admin makes a new one with `tilewalk users token`."
        if token
        else "Send your token as `Authorization: Bearer TOKEN`, or set TILEWALK_TOKEN."
    )
    headers = {"WWW-Authenticate": "Bearer"}
    raise http_error(401, "token", message, "header", "authorization", headers=headers)


async def _caller(request: Request) -> Caller:
    if "caller" not in request.scope:
        service: Service = request.app.state.service
        found = request.scope["caller"] = await run_in_threadpool(_identify, request, service)
        current_user.set(found.name)
    caller: Caller = request.scope["caller"]
    return caller


CallerDependency = Annotated[Caller, Depends(_caller)]


class SignIn:
    """Turns strangers away before their request is routed, or its body read."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond = self._app
        if scope["type"] == "http" and is_guarded(scope["path"]):
            request = Request(scope)
            try:
                await _caller(request)
            except (HTTPException, *OUTAGES) as error:
                respond = await reply_to(request, error)
        await respond(scope, receive, send)


async def require_admin(caller: CallerDependency) -> None:
    if not caller.admin:
        raise http_error(403, "admin", "This needs an admin's token.", "header", "authorization")


async def rows_in_path(request: Request, service: ServiceDependency) -> dict[str, Owned]:
    """Runs for every route: whatever its path names must be the caller's to see."""
    ids = request.path_params
    if not (tables := [table for table in owned_tables() if f"{table.noun}_id" in ids]):
        return {}
    caller = await _caller(request)

    def load() -> dict[str, Owned]:
        with service.database.reading() as session:
            return {t.noun: find(session, t, ids[f"{t.noun}_id"], caller) for t in tables}

    rows = await run_in_threadpool(load)
    request.scope.update({noun: row.id for noun, row in rows.items()})  # for the log
    return rows


async def _job(job_id: str, rows: Annotated[dict[str, Job], Depends(rows_in_path)]) -> Job:
    return rows[Job.noun]


JobDependency = Annotated[Job, Depends(_job)]
