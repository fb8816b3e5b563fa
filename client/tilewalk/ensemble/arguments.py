"""Reads emcee's arguments."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewalk.ensemble.errors import BadNames, invalid
from tilewalk.ensemble.proposals import DEMove, StretchMove
from tilewalk.errors import warn
from tilewalk.tracing.graph import Array

_ON_SERVERS = {"StretchMove": "stretch", "DEMove": "de"}
_SETTINGS_ON_SERVERS = {"nsplits": 2, "gamma0": None, "sigma": 1e-5}

# The posterior is the same without these.
_UNUSED = {
    "threads": "emcee 3 does not use it either; give a `pool`",
    "runtime_sortingfn": "emcee 3 does not use it either",
    "postargs": "emcee 3 does not use it either",
    "live_dangerously": "emcee 3 does not use it either; give it to the move",
    "progress_kwargs": "the progress bar is not tqdm's",
}


def review(**arguments: Any) -> None:
    for name, value in arguments.items():
        if name not in _UNUSED:
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        if value is not None and value is not False:
            warn(f"`{name}` is not used: {_UNUSED[name]}.")


def deprecate(old: str, new: str) -> None:
    warn(f"`{old}` is deprecated, as in emcee 3. Use `{new}`.", DeprecationWarning)


def count(value: Any, name: str, least: int) -> int:
    if not (least <= value < math.inf and value == int(value)):
        raise invalid(f"`{name}` must be a whole number, {least} or more.")
    return int(value)


@dataclass(frozen=True)
class Mixture:
    moves: list[Any]
    weights: list[float]
    is_default: bool  # the user has not asked for these

    @classmethod
    def read(cls, given: Any, a: float | None) -> "Mixture":
        """From a move or its name, a list of them, or pairs of them and their weights."""
        is_default = given is None and a is None
        if isinstance(given, Mapping):
            given = given.items()
        elif isinstance(given, str) or not isinstance(given, Iterable):
            given = ["stretch" if given is None else given]
        pairs = [entry if isinstance(entry, list | tuple) else (entry, 1) for entry in given]
        weights = [float(weight) for _, weight in pairs]
        if not (0 < sum(weights) < math.inf and min(weights) >= 0):
            raise invalid("`moves` needs weights of 0 or more, with at least one above 0.")
        return cls([_move(move, a) for move, _ in pairs], weights, is_default)

    def choose(self, random: np.random.RandomState) -> Any:
        if len(self.moves) == 1:
            return self.moves[0]
        shares: Array = np.cumsum(self.weights)
        return self.moves[np.searchsorted(shares / shares[-1], random.rand(), "right")]

    def obstacle(self) -> str | None:
        """Why a server cannot make these moves, if it cannot."""
        for move in self.moves:
            kind, package = type(move).__name__, type(move).__module__.partition(".")[0]
            if kind not in _ON_SERVERS or package not in ("emcee", "tilewalk"):
                return f"Only StretchMove and DEMove are compiled, and `moves` has a {kind}."
            for setting, usual in _SETTINGS_ON_SERVERS.items():
                if getattr(move, setting, usual) != usual:
                    return f"{kind} is compiled only with its default `{setting}`."
        return "Stretch moves are compiled only with one `a`." if len(self._scales()) > 1 else None

    def fields(self) -> dict[str, Any]:
        """The spec's `moves` and `stretch_scale`."""
        weights: dict[str, float] = {}
        for move, weight in zip(self.moves, self.weights, strict=True):
            name = _ON_SERVERS[type(move).__name__]
            weights[name] = weights.get(name, 0.0) + weight
        return {"moves": weights, "stretch_scale": min(self._scales(), default=None)}

    def _scales(self) -> set[float]:
        return {float(move.a) for move in self.moves if hasattr(move, "a")}


def _move(given: Any, a: float | None) -> Any:
    if isinstance(given, str):
        if (name := _ON_SERVERS.get(given, given)) == "stretch":
            return StretchMove() if a is None else StretchMove(a)
        if name == "de":
            return DEMove()
    if isinstance(given, type) or not hasattr(given, "propose"):
        raise invalid(
            f"`moves` has {given!r}, which is not a move. Give objects such as "
            "`moves.DEMove()`, or the names 'stretch' and 'de'."
        )
    return given


def parameter_keys(names: Any, dimensions: int, vectorize: bool) -> dict[str, Any] | None:
    """The places in a point of each key of the dictionary that the function takes."""
    if names is None:
        return None
    if vectorize:
        raise invalid("`parameter_names` cannot go with `vectorize`, here as in emcee.", BadNames)
    keys = dict(names) if isinstance(names, Mapping) else {n: i for i, n in enumerate(names)}
    places = [p for part in keys.values() for p in (part if isinstance(part, list) else [part])]
    if set(places) != set(range(dimensions)) or len(keys) != len(names):
        message = f"`parameter_names` must name each of the {dimensions} parameters once."
        raise invalid(message, BadNames)
    return keys
