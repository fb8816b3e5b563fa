"""The state of the service itself."""

import kombu.exceptions
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from tilewalk_jobs.accounts import is_user
from tilewalk_jobs.database import OUTAGES
from tilewalk_jobs.devices import DeviceStatus, list_devices, set_drained
from tilewalk_jobs.errors import SetupError
from tilewalk_jobs.installation import VERSION, check_store, installation_id, version_problem
from tilewalk_jobs.quotas import Usage, usage_of
from tilewalk_jobs.spec import Label
from tilewalk_jobs.store import open_store

from tilewalk_api.access import CallerDependency, require_admin
from tilewalk_api.errors import http_error
from tilewalk_api.service import ServiceDependency

router = APIRouter(tags=["service"])
_FOR_ADMINS = [Depends(require_admin)]


@router.get("/v1/devices")
def get_devices(
    service: ServiceDependency, caller: CallerDependency
) -> dict[str, list[DeviceStatus]]:
    """List the devices that workers hold, with the job on each if it is yours."""
    with service.database.reading() as session:
        return {"devices": list_devices(session, caller)}


@router.post("/v1/devices/{name}/drain", dependencies=_FOR_ADMINS)
def drain_device(name: str, service: ServiceDependency) -> DeviceStatus:
    """Let a device finish its slice and take no more. For admins."""
    return set_drained(service.database, name, True)


@router.post("/v1/devices/{name}/enable", dependencies=_FOR_ADMINS)
def enable_device(name: str, service: ServiceDependency) -> DeviceStatus:
    """Let a drained device take work again. For admins."""
    status = set_drained(service.database, name, False)
    service.dispatcher.wake()
    return status


@router.get("/v1/usage", responses={404: {"description": "No such user, or not yours to see"}})
def get_usage(
    service: ServiceDependency, caller: CallerDependency, user: Label | None = None
) -> Usage:
    """Get your device time, stored bytes and queued jobs, with quotas. Admins may name a `user`."""
    with service.database.reading() as session:
        if user and not (caller.sees(user) and is_user(session, user)):
            message = "There is no such user, or it takes an admin to see them."
            raise http_error(404, "not_found", message, "query", "user")
        return usage_of(session, service.settings, user or caller.name)


@router.get("/metrics", dependencies=_FOR_ADMINS, response_class=PlainTextResponse)
def get_metrics(request: Request) -> Response:
    """Get metrics for Prometheus. For admins."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/healthz")
async def get_health() -> dict[str, str]:
    """Answer while the process lives."""
    return {"status": "ok", "version": VERSION}


@router.get("/readyz", responses={503: {"description": "Not ready, with the reason"}})
def get_readiness(service: ServiceDependency) -> dict[str, str]:
    """Check the database, the store, the broker, and this server's own worker if it has one."""
    try:
        with service.database.reading() as session:
            identity, problem = installation_id(session), version_problem(session)
    except OUTAGES:
        raise http_error(503, "database", "The database does not answer.") from None
    if problem:
        raise http_error(503, "version", problem)
    try:
        check_store(service.settings, identity)
    except (OSError, SetupError):  # their words name paths, and anyone may call this route
        raise http_error(503, "store", "The store does not answer, or is not mounted.") from None
    if open_store(service.settings).is_full():
        raise http_error(503, "store", "The disk is full.")
    try:
        service.dispatcher.check_broker()
    except kombu.exceptions.OperationalError:
        raise http_error(503, "broker", "The broker does not answer.") from None
    if not service.worker_is_ready():
        raise http_error(503, "worker", "The worker's device has not started yet.")
    return {"status": "ready"}
