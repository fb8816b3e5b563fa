"""The dashboard: its page and static files, and the routes under /ui/ that only it needs."""

from fastapi import Depends, FastAPI

from tilewalk_api.access import CallerDependency
from tilewalk_api.dashboard import assets
from tilewalk_api.dashboard.routes import comparison, downloads, drafts, lab, results


async def _signed_in(_caller: CallerDependency) -> None:
    """Asking who calls is what turns a stranger away."""


def add_dashboard(app: FastAPI) -> None:
    for group in (comparison, drafts, lab, results):
        app.include_router(
            group.router, dependencies=[Depends(_signed_in)], include_in_schema=False
        )
    for group in (assets, downloads):  # a download is signed in by the route that it calls
        app.include_router(group.router, include_in_schema=False)
