"""The web application, and the server that runs it."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline
from tilewalk_jobs.housekeeping import Housekeeper
from tilewalk_jobs.installation import VERSION

from tilewalk_api.access import SignIn, rows_in_path
from tilewalk_api.conditional import Conditional
from tilewalk_api.dashboard import add_dashboard
from tilewalk_api.document import complete_document
from tilewalk_api.errors import handle_errors
from tilewalk_api.monitoring import Observe, make_registry
from tilewalk_api.routes import (
    comparison,
    datasets,
    jobs,
    models,
    points,
    results,
    status,
    summaries,
)
from tilewalk_api.service import Service

_SHUTDOWN_SECONDS = 5  # for downloads under way
_KEEP_ALIVE_SECONDS = 120  # longer than clients keep theirs, or a request could meet the closing


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        watcher = asyncio.create_task(service.waiters.watch())
        service.dispatcher.start()
        housekeeper = Housekeeper(service.settings, service.database)
        housekeeper.start()
        yield
        housekeeper.stop()
        service.dispatcher.stop()
        watcher.cancel()

    app = FastAPIOffline(
        title="Tilewalk",
        summary="Post a model and its data, and get the posterior.",
        version=VERSION,
        lifespan=lifespan,
        redoc_url=None,
        dependencies=[Depends(rows_in_path)],
    )
    app.state.service = service
    add_dashboard(app)
    for group in (jobs, points, results, comparison, summaries, datasets, models, status):
        app.include_router(group.router)
    handle_errors(app)
    complete_document(app)
    app.state.registry = make_registry(service.database)
    app.add_middleware(Conditional)
    app.add_middleware(SignIn)
    app.add_middleware(Observe, registry=app.state.registry)
    return app


def _is_news(record: logging.LogRecord) -> bool:
    """`Observe` breaks off a download whose job is deleted, and has said so."""
    return record.msg != "ASGI callable returned without completing response."


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        config = uvicorn.Config(
            create_app(service),
            log_config=None,
            access_log=False,
            ws="none",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        super().__init__(config)
        logging.getLogger("uvicorn.error").addFilter(_is_news)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.waiters.close()
        await super().shutdown(sockets)
