"""The part of a chain that a download asks for, in the shapes that users get."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tilewalk_engine.common.faults import suggestion
from tilewalk_engine.graph.node import Node
from tilewalk_engine.model.model import Model
from tilewalk_jobs.chains import Draws, StoredChain

from tilewalk_api.errors import http_error

_BLOCK_NUMBERS = 2**17
_NAME = re.compile(r"(?:[^,\[]|\[[^\]]*\]?)+")  # the comma of `b[0,1]` separates nothing


def choose_values(names: list[str], asked: list[str]) -> list[int]:
    """The places of the values asked for, in that order. An array's name gives all of it."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        for key in {name, name.partition("[")[0]}:
            places.setdefault(key, []).append(place)
    wanted = dict.fromkeys(name for text in asked for name in _NAME.findall("".join(text.split())))
    for name in wanted:
        if name not in places:
            message = f"The chain holds no `{name[:100]}`.{suggestion(name, places)}"
            raise http_error(422, "unknown_name", message, "query", "names")
    chosen = dict.fromkeys(place for name in wanted for place in places[name])
    return list(chosen or range(len(names)))


@dataclass(frozen=True)
class Selection:
    chain: StoredChain
    rows: range
    values: list[int]
    names: list[str]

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
        return max(1, _BLOCK_NUMBERS // (self.walkers * numbers))

    def blocks(self, values: list[int]) -> Iterator[Draws]:
        """Yield these values a few draws at a time, in the shape (draws, walkers, values)."""
        draws = self.block_draws(len(values))
        for start in range(0, len(self.rows), draws):
            block = self.chain.read(self.rows[start : start + draws], values)
            by_walker = np.ascontiguousarray(block.transpose(0, 1, 3, 2))
            yield by_walker.reshape(len(block), self.walkers, len(values))


def select(
    names: list[str], chain: StoredChain, asked: list[str], discard: int = 0, thin: int = 1
) -> Selection:
    values = choose_values(names, asked)
    rows = range(discard + thin - 1, len(chain), thin)  # as emcee counts
    return Selection(chain, rows, values, [names[value] for value in values])


def parameter_places(model: Model) -> list[int]:
    return list(range(model.parameter_values))


def as_given(model: Model, points: Draws) -> dict[Node, Draws]:
    """Points of shape (points, parameter values), as the engine's NumPy reader takes them."""
    return {p.value: points.T[p.columns].reshape(*p.shape, len(points)) for p in model.parameters}
