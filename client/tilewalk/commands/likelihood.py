"""The flags of an outside likelihood, and its loading from the user's file."""

import importlib.util
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from tilewalk.connection import Connection
from tilewalk.errors import Error, refusal
from tilewalk.evaluation.evaluator import Evaluator
from tilewalk.evaluation.function import Likelihood
from tilewalk.evaluation.pools import workers_for

Command = TypeVar("Command", bound=Callable[..., Any])


def evaluation_flags(command: Command) -> Command:
    processes = click.option(
        "--processes", type=click.IntRange(1), metavar="N", help="That compute the likelihood."
    )
    vectorize = click.option(
        "--vectorize", is_flag=True, help="The likelihood takes many points at once."
    )
    return processes(vectorize(command))


def _load(reference: str) -> Likelihood:
    """The file runs as a module, beside which its own imports are found."""
    file, _, name = reference.rpartition(":")
    path = Path(file).expanduser()
    if not name.isidentifier() or path.suffix != ".py":
        raise refusal(f"Name the likelihood as FILE.py:NAME, and not as {reference!r}.")
    if not path.is_file():
        raise refusal(f"There is no file {path}.")
    sys.path.insert(0, str(path.absolute().parent))
    module_name = "tilewalk_likelihood" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec
    assert spec.loader
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception:
        traceback.print_exc()
        raise refusal(f"{path} raised the error above as it was loaded.") from None
    function: Likelihood | None = getattr(module, name, None)
    if not callable(function):
        raise refusal(f"{path} has no function `{name}`.")
    return function


@dataclass(frozen=True)
class Evaluation:
    likelihood: Likelihood
    processes: int | None
    vectorize: bool

    @staticmethod
    def taken_from(flags: dict[str, Any]) -> "Evaluation | None":
        reference, processes, vectorize = map(flags.pop, ("likelihood", "processes", "vectorize"))
        if reference is not None:
            return Evaluation(_load(reference), processes, vectorize)
        if processes or vectorize:
            raise refusal("--processes and --vectorize need --likelihood.")
        return None

    def run(self, connection: Connection, job_id: str) -> None:
        try:
            hire = partial(workers_for, self.likelihood, self.vectorize, self.processes, None)
            Evaluator(connection, job_id, hire).run()
        except Error:
            raise
        except Exception:
            traceback.print_exc()
            raise Error("The likelihood raised the error above.") from None
