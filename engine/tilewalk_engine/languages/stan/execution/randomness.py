"""Where `_rng` functions get their numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common import streams
from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.choices import log_softmax
from tilewalk_engine.graph.drawing import drawing_in, random_node
from tilewalk_engine.graph.maths import exp, expit, isnan, where
from tilewalk_engine.graph.node import Node, Operand, check_shape, constant
from tilewalk_engine.languages.stan.execution.control import Control
from tilewalk_engine.languages.stan.library import probability
from tilewalk_engine.model.distributions.distribution import Distribution


class Randomness:
    """Generated quantities get random nodes. Transformed data is drawn at once, and the same
    each time that the job is compiled, so that all its workers have one model.
    """

    def __init__(self, generator: Generator | None = None) -> None:
        self._generator = generator or streams.generator(0, streams.Purpose.DRAWS)
        self.drew_data = False

    @contextmanager
    def drawing(self, control: Control) -> Iterator[None]:
        token = probability.draw.set(partial(self._now, control) if control.on_data else _later)
        try:
            with drawing_in(control.stacking, control.loop) if control.loop else nullcontext():
                yield
        finally:
            probability.draw.reset(token)

    def _now(self, control: Control, distribution: Distribution, shape: Shape) -> Node:
        self.drew_data, loop, arguments = True, control.loop, distribution.arguments
        if loop:
            pairs = zip(arguments, distribution.extra_axes, strict=True)
            arguments = tuple(control.stacking.aligned(a, loop, len(shape) + n) for a, n in pairs)
            shape = (loop.iterations, *shape)
        check_shape(shape)
        control.spend(30)
        values = (np.asarray(argument.value)[..., None] for argument in arguments)
        drawn = np.asarray(distribution.draw(self._generator, (*shape, 1), *values), float)
        node = constant(drawn[..., 0], uses_data=True)
        return loop.row(node) if loop else node


def _category(shape: Shape, shares: Node) -> Node:
    ends = arrays.index(arrays.cumsum(shares, -1), ..., slice(-1))
    passed = arrays.reduce("add", arrays.index(_uniform(shape), ..., None) >= ends, -1)
    return passed + 0 * arrays.reduce("add", shares, -1)  # NaN stays NaN


def _uniform(shape: Shape, low: Operand = 0, high: Operand = 1) -> Node:
    return random_node(Generator.random, shape) * (high - low) + low


def _bernoulli(shape: Shape, p: Node) -> Node:
    return where(isnan(p), p, _uniform(shape) < p)


def _normal(shape: Shape, mu: Node, sigma: Node) -> Node:
    return mu + sigma * random_node(Generator.standard_normal, shape)


# As formulas of plain noise, these are compiled with all else, even within a recurrence.
_FROM_NOISE: dict[str, Callable[..., Node]] = {
    "normal": _normal,
    "lognormal": lambda *given: exp(_normal(*given)),
    "uniform": _uniform,
    "bernoulli": _bernoulli,
    "bernoulli_logit": lambda *given: _bernoulli(given[0], expit(given[1])),
    "categorical": _category,
    "categorical_logit": lambda *given: _category(given[0], exp(log_softmax(given[1]))),
}


def _later(distribution: Distribution, shape: Shape) -> Node:
    if formula := _FROM_NOISE.get(distribution.name):
        return formula(shape, *distribution.arguments)
    return random_node(distribution.draw, shape, distribution.arguments, distribution.extra_axes)
