"""The part of a chain that a download asks for, in the shapes that users get."""

import math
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
_HELD_NUMBERS = 2**23  # the chain is read again for each group of walkers that has so many


def choose_values(names: list[str], asked: list[str]) -> list[int]:
    """The places of the values asked for, in that order. An array's name gives all of it."""
    try:
        return places_of(names, asked)
    except UnknownName as unknown:
        message = f"The chain holds no `{unknown.name}`.{unknown.hint}"
        raise http_error(422, "unknown_name", message, "query", "names") from None


def counted_from(names: Iterable[str]) -> int | None:
    """The index of an array's first element, which is 1 in Stan. None if there is no array."""
    return next((int(name.partition("[")[2][0]) for name in names if "[" in name), None)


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
    by_ensemble: bool = False  # a chain is an ensemble's walkers end to end, and not one walker

    @property
    def chains(self) -> int:
        return self.chain.draw_shape[0] if self.by_ensemble else self.walkers

    @property
    def draws(self) -> int:
        """In each chain."""
        return len(self.rows) * (self.walkers // self.chains)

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
        """The draws in one block, if each chain has so many numbers."""
        return max(1, _BLOCK_NUMBERS // (self.chains * max(1, numbers)))

    def blocks(self, values: list[int]) -> Iterator[Draws]:
        """Yield these values a few draws at a time, in the shape (draws, chains, values)."""
        if self.by_ensemble:
            return self.end_to_end(values, range(self.chains))
        return self._side_by_side(values)

    def end_to_end(self, values: list[int], ensembles: range) -> Iterator[Draws]:
        """Blocks of shape (draws, ensembles, values), with each walker's draws after the last's.

        Time order keeps the autocorrelation, and a stuck walker shows as a flat stretch.
        """
        count, _, walkers = self.chain.draw_shape
        shape, draws = (len(ensembles), len(values)), self.block_draws(len(values))
        together = max(1, _HELD_NUMBERS // max(1, len(self.rows) * math.prod(shape)))
        for first in range(0, walkers, together) if self.rows else ():
            some = np.s_[:, ensembles.start : ensembles.stop, first : first + together]
            blocks = (
                block.reshape(len(block), count, walkers, len(values))[some].copy()
                for block in self._side_by_side(values)
            )
            for block in blocks if together == 1 else [np.concatenate(list(blocks))]:
                table = block.transpose(2, 0, 1, 3).reshape(len(block) * block.shape[2], *shape)
                for start in range(0, len(table), draws):
                    yield np.ascontiguousarray(table[start : start + draws])

    def _side_by_side(self, values: list[int]) -> Iterator[Draws]:
        draws = max(1, _BLOCK_NUMBERS // (self.walkers * max(1, len(values))))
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
    return Selection(
        chain, rows, values, [names[value] for value in values], counted_from(names) or 0
    )


def parameter_places(model: Model) -> list[int]:
    return list(range(model.parameter_values))


def as_given(model: Model, points: Draws) -> dict[Node, Draws]:
    """Points of shape (points, parameter values), as the engine's NumPy reader takes them."""
    return {p.value: points.T[p.columns].reshape(*p.shape, len(points)) for p in model.parameters}
