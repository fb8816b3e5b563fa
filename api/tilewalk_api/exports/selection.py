"""The part of a chain that a download asks for, in the shapes that users get."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from tilewalk_engine.graph.node import Node
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.names import UnknownName, foremost, places_of
from tilewalk_jobs.chains import Draws, JobDraws, StoredChain

from tilewalk_api.errors import http_error

_BLOCK_NUMBERS = 2**17


def choose_values(names: list[str], asked: list[str]) -> list[int]:
    """The places of the values asked for, in that order. An array's name gives all of it."""
    try:
        return places_of(names, asked)
    except UnknownName as unknown:
        message = f"The chain holds no `{unknown.name}`.{unknown.hint}"
        raise http_error(422, "unknown_name", message, "query", "names") from None


def worth_plotting(names: Iterable[str], summary: Mapping[str, Any]) -> set[str]:
    """All but an array's elements that are constant, or repeat another, as in a correlation."""
    worthwhile, seen = set(), set()
    for name in names:
        mean, sd = (summary.get(name, {}).get(column) for column in ("mean", "sd"))
        key = name.partition("[")[0], mean, sd
        is_judged = "[" in name and mean is not None and sd is not None
        if not is_judged or (sd > 0 and key not in seen):
            worthwhile.add(name)
        seen.add(key)
    return worthwhile


def default_values(
    names: list[str], draws: JobDraws, summary: Mapping[str, Any], count: int
) -> list[int]:
    """The places of so many values to plot, from among those kept if there are any."""
    offered = draws.kept or range(len(names))
    worthwhile = worth_plotting((names[place] for place in offered), summary)
    places = [place for place in offered if names[place] in worthwhile] or offered
    return [places[index] for index in foremost([names[place] for place in places], count)]


@dataclass(frozen=True)
class Selection:
    chain: StoredChain
    rows: range
    values: list[int]
    names: list[str]
    first_index: int = 0  # from which the names count elements

    @property
    def walkers(self) -> int:
        """Of all ensembles."""
        ensembles, _, walkers = self.chain.draw_shape
        return ensembles * walkers

    @property
    def log_prob(self) -> int:
        """Its place among the stored values."""
        return self.chain.draw_shape[1] - 1

    def block_draws(self, numbers: int) -> int:
        """The draws in one block, if each walker has so many numbers."""
        return max(1, _BLOCK_NUMBERS // (self.walkers * max(1, numbers)))

    def blocks(self, values: list[int]) -> Iterator[Draws]:
        """Yield these values a few draws at a time, in the shape (draws, walkers, values)."""
        draws = self.block_draws(len(values))
        is_run = values and values == list(range(values[0], values[0] + len(values)))
        columns = slice(values[0], values[-1] + 1) if is_run else values  # which saves a copy
        for start in range(0, len(self.rows), draws):
            block = self.chain.read(self.rows[start : start + draws], columns)
            by_walker = np.ascontiguousarray(block.transpose(0, 1, 3, 2))
            yield by_walker.reshape(len(block), self.walkers, len(values))


def select(
    names: list[str], draws: JobDraws, asked: list[str], discard: int = 0, thin: int = 1
) -> Selection:
    values, chain = choose_values(names, asked) or draws.kept, draws.chain
    if not chain.holds(values):
        name = names[min(set(values).difference(draws.kept))]
        message = (
            f"The draws of `{name}` were not stored, since the job's `keep` leaves it out. Run the "
            "job again with it in `keep`. The summary covers it, and `predictive` gives a sample."
        )
        raise http_error(422, "not_kept", message, "query", "names")
    rows = range(discard + thin - 1, len(chain), thin)  # as emcee counts
    first = next((int(name.partition("[")[2][0]) for name in names if "[" in name), 0)
    return Selection(chain, rows, values, [names[value] for value in values], first)


def parameter_places(model: Model) -> list[int]:
    return list(range(model.parameter_values))


def as_given(model: Model, points: Draws) -> dict[Node, Draws]:
    """Points of shape (points, parameter values), as the engine's NumPy reader takes them."""
    return {p.value: points.T[p.columns].reshape(*p.shape, len(points)) for p in model.parameters}
