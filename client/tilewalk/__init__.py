"""Tilewalk's Python client. Only the names in `__all__` are public."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from tilewalk import autocorr, backends, moves
    from tilewalk.client import Client
    from tilewalk.ensemble.sampler import EnsembleSampler
    from tilewalk.ensemble.state import State, walkers_independent
    from tilewalk.errors import Error, Refused, TilewalkWarning
    from tilewalk.job import Job, JobFailed
    from tilewalk.result import Result, compare
    from tilewalk.tracing.tracer import trace

__version__ = "0.2.0"

__all__ = [
    "Client",
    "EnsembleSampler",
    "Error",
    "Job",
    "JobFailed",
    "Refused",
    "Result",
    "State",
    "TilewalkWarning",
    "autocorr",
    "backends",
    "compare",
    "moves",
    "trace",
    "walkers_independent",
]

# Loaded on first use, so that the command line and the server start without what they do not need.
_MODULES = {
    "Client": "client",
    "EnsembleSampler": "ensemble.sampler",
    "Error": "errors",
    "Job": "job",
    "JobFailed": "job",
    "Refused": "errors",
    "Result": "result",
    "State": "ensemble.state",
    "TilewalkWarning": "errors",
    "compare": "result",
    "trace": "tracing.tracer",
    "walkers_independent": "ensemble.state",
}

if not _typing.TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'tilewalk' has no attribute {name!r}")
        if name not in _MODULES:
            return _importlib.import_module(f"tilewalk.{name}")
        return getattr(_importlib.import_module(f"tilewalk.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
