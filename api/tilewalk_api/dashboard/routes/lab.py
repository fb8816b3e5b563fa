"""Who is signed in, what the devices are doing, the queue, and what everyone has used."""

from typing import Any

from fastapi import APIRouter, Depends
from sqlalchemy import func, select
from tilewalk_jobs import shares
from tilewalk_jobs.devices import list_devices
from tilewalk_jobs.quotas import Usage, usage_of
from tilewalk_jobs.tables import ACTIVE, Job, Status, User

from tilewalk_api.access import CallerDependency, require_admin
from tilewalk_api.service import ServiceDependency
from tilewalk_api.views import views

_LISTED_JOBS = 25

router = APIRouter(prefix="/ui")


@router.get("/session")
async def get_session(caller: CallerDependency) -> dict[str, Any]:
    return {"user": caller.name or None, "admin": caller.admin}


@router.get("/devices")
def get_devices(service: ServiceDependency, caller: CallerDependency) -> dict[str, Any]:
    with service.database.reading() as session:
        devices = list_devices(session, caller)
        held = Job.id.in_([device.job for device in devices if device.job])
        jobs = list(session.scalars(select(Job).where(held)))
    shown = {job.id: job for job in views(service.catalogue, jobs)}
    return {"devices": [{"device": each, "job": shown.get(each.job or "")} for each in devices]}


@router.get("/queue")
def get_queue(service: ServiceDependency, caller: CallerDependency) -> dict[str, Any]:
    """The running jobs, the front of the queue, and how many there are of each."""
    visible = caller.visible(Job)
    running = select(Job).where(visible, Job.status == Status.RUNNING).order_by(Job.number)
    tally = select(Job.status, func.count()).where(visible, Job.status.in_(ACTIVE))
    with service.database.reading() as session:
        jobs = [
            *session.scalars(running.limit(_LISTED_JOBS)),
            *shares.front(session, visible, _LISTED_JOBS),
        ]
        counts = dict(session.execute(tally.group_by(Job.status)).tuples().all())
    totals = {status: counts.get(status, 0) for status in ACTIVE}
    return {"jobs": views(service.catalogue, jobs), "totals": totals}


@router.get("/usage", dependencies=[Depends(require_admin)])
def get_all_usage(service: ServiceDependency) -> dict[str, list[Usage]]:
    with service.database.reading() as session:
        names = session.scalars(select(User.name).order_by(User.name)).all()
        return {"users": [usage_of(session, service.settings, name) for name in names]}
