"""What the commands that talk to a server share: flags, error reports and exit codes."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from tilewalk import display
from tilewalk.connection import Connection
from tilewalk.errors import Error, Json, Refused

FAILED, REFUSED, UNCONVERGED = 1, 2, 3

Input = click.Path(exists=True, dir_okay=False, path_type=Path)

server_option = click.option(
    "--server",
    envvar="TILEWALK_SERVER",
    default="http://127.0.0.1:8000",
    metavar="URL",
    help="[default: TILEWALK_SERVER, or http://127.0.0.1:8000]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


@dataclass
class ModelFile:
    """Where a model's faults point."""

    path: Path | None = None
    text: str = ""


@contextmanager
def reporting(as_json: bool = False) -> Iterator[ModelFile]:
    """Turn an error into a message and an exit status."""
    model = ModelFile()
    try:
        yield model
    except Refused as refused:
        if as_json:
            display.show_json({"detail": refused.problems})
        display.show_problems(refused.problems, model.path, model.text)
        sys.exit(REFUSED)
    except BrokenPipeError:
        raise  # as after `| head`; click ends quietly
    except (Error, OSError) as error:
        if as_json:
            display.show_json({"detail": [{"loc": [], "msg": str(error), "type": "error"}]})
        display.say_error(str(error))
        sys.exit(FAILED)


@contextmanager
def connected(server: str, as_json: bool = False) -> Iterator[Connection]:
    with reporting(as_json), closing(Connection(server)) as connection:
        yield connection


def exit_status(job: Json) -> int:
    if job["status"] != "succeeded":
        return FAILED
    return UNCONVERGED if job["sampler"]["steps"] is None and not job["converged"] else 0
