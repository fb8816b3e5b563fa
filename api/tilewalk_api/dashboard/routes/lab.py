"""Who is signed in, and what everyone has used."""

from typing import Any

from fastapi import APIRouter, Depends
from sqlalchemy import select
from tilewalk_jobs.quotas import Usage, usage_of
from tilewalk_jobs.tables import User

from tilewalk_api.access import CallerDependency, require_admin
from tilewalk_api.service import ServiceDependency

router = APIRouter(prefix="/ui")


@router.get("/session")
async def get_session(caller: CallerDependency) -> dict[str, Any]:
    return {"user": caller.name or None, "admin": caller.admin}


@router.get("/usage", dependencies=[Depends(require_admin)])
def get_all_usage(service: ServiceDependency) -> dict[str, list[Usage]]:
    with service.database.reading() as session:
        names = session.scalars(select(User.name).order_by(User.name)).all()
        return {"users": [usage_of(session, service.settings, name) for name in names]}
