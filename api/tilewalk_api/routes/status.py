"""The state of the service itself."""

import kombu.exceptions
from fastapi import APIRouter
from fastapi.responses import RedirectResponse
from tilewalk_jobs.catalogue import VERSION
from tilewalk_jobs.devices import DeviceStatus, list_devices

from tilewalk_api.errors import http_error
from tilewalk_api.service import ServiceDependency

router = APIRouter(tags=["service"])


@router.get("/v1/devices")
def get_devices(service: ServiceDependency) -> dict[str, list[DeviceStatus]]:
    """List the devices that workers hold, with the job on each."""
    with service.database.reading() as session:
        return {"devices": list_devices(session)}


@router.get("/healthz")
async def get_health() -> dict[str, str]:
    """Answer while the process lives."""
    return {"status": "ok", "version": VERSION}


@router.get("/readyz", responses={503: {"description": "Not ready, with the reason"}})
def get_readiness(service: ServiceDependency) -> dict[str, str]:
    """Check the database, the broker, and this server's own worker if it has one."""
    service.catalogue.page({}, None, 1)
    try:
        service.dispatcher.check_broker()
    except kombu.exceptions.OperationalError:
        raise http_error(503, "broker", "The broker does not answer.") from None
    if not service.worker_is_ready():
        raise http_error(503, "worker", "The worker's device has not started yet.")
    return {"status": "ready"}


@router.get("/", include_in_schema=False)
async def get_home() -> RedirectResponse:
    return RedirectResponse("docs")
