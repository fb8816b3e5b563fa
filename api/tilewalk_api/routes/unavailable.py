"""Routes that the contract names and this version lacks. Each says what to use for now."""

from fastapi import APIRouter

from tilewalk_api.errors import http_error

_INSTEAD = {
    "/v1/datasets": "Put the values in the job's `data`.",
    "/v1/datasets/{rest:path}": "Put the values in the job's `data`.",
    "/v1/jobs/{job_id}/plots/{figure}": "Download the chain and plot that.",
    "/v1/summaries": "List the group's jobs, and get each one's summary.",
}

router = APIRouter(include_in_schema=False)


def _add(path: str, instead: str) -> None:
    @router.api_route(path, methods=["GET", "POST", "DELETE"])
    async def refuse() -> None:
        message = f"This route is not available in this version. {instead}"
        raise http_error(422, "unavailable", message, "path")


for _path, _instead in _INSTEAD.items():
    _add(_path, _instead)
