"""The hidden Markov model of a series, and what the series says of its states."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.choices import log_softmax, logsumexp, numbers, picked
from tilewalk_engine.graph.logarithms import log_of
from tilewalk_engine.graph.markov import Sweep
from tilewalk_engine.graph.maths import equal, exp, isnan, where
from tilewalk_engine.graph.node import Node, Operand, as_number, broadcast_shape, count_joined
from tilewalk_engine.model.distributions.categories import one_of
from tilewalk_engine.model.distributions.composites import (
    along_last_axis,
    depth_of,
    mixture,
    numbered,
)
from tilewalk_engine.model.distributions.distribution import (
    SHARES,
    Breach,
    Distribution,
    Domain,
    Family,
)

_LOG_WEIGHT = Domain("a number, or `-inf`", may_be_infinite=True)


@dataclass(frozen=True, kw_only=True)
class _Markov(Family):
    """Its arguments are the emission's, and then `initial` and `transition`."""

    emission: Distribution


class Weighted:
    """A Markov chain with the log density of each time's observation in each state.

    Arrays have the axes (..., times, states).
    """

    def __init__(self, log_emissions: Node, initial: Node, transition: Node) -> None:
        self.transition = transition if transition.ndim > 2 else arrays.index(transition, None)
        self.log_emissions = log_emissions
        self.log_start = where(_is_first(log_emissions.shape[-2]), log_of(initial), 0)
        self.log_weights = log_emissions + self.log_start

    def log_density(self) -> Node:
        return Sweep(self.log_weights, self.transition).log_total()

    def log_future(self) -> Node:
        return Sweep(self.log_weights, self.transition, backward=True).log_messages()

    def log_from_others(self) -> Node:
        """The states' weights at each time, given the observations at all other times."""
        past = Sweep(self.log_weights, self.transition).log_messages()
        return past + self.log_start + self.log_future()

    def conditionals(self) -> Node:
        others = self.log_from_others()
        return logsumexp(others + self.log_emissions, -1) - logsumexp(others, -1)

    def probabilities(self) -> Node:
        return exp(log_softmax(self.log_from_others() + self.log_emissions))

    def paths(self) -> Distribution:
        """Given the series, the states are a Markov chain whose weights allow for the future."""
        arguments = self.log_weights + self.log_future(), log_of(self.transition)
        return Distribution("hidden_states", _PATHS, arguments)


class _Series(Weighted):
    """An `hmm` with its observations."""

    def __init__(self, emission: Distribution, x: Node, *arguments: Node) -> None:
        if not x.ndim or not x.shape[-1]:
            message = f"`hmm` is of a series along the last axis, not of the shape {x.shape}."
            raise Fault("shapes", message)
        *own, initial, transition = arguments
        self.emission, each = emission.given(own), arrays.index(as_number(x), ..., None)
        log_emissions = self.emission.log_density_at(each)
        if each.value is not None and np.isnan(each.value).any():
            log_emissions = where(isnan(each), 0, log_emissions)
        super().__init__(log_emissions, initial, transition)


def _is_first(times: int) -> Node:
    return arrays.reshape(equal(numbers(times), 0), (times, 1))


def hmm(initial: Node, transition: Node, emission: Distribution) -> Distribution:
    emission.needs_one_variable("hmm")
    count_joined(len(emission.arguments))
    states = _states(initial, transition, emission)
    own = [  # so that each has an axis for the states
        a if a.ndim > extra else arrays.index(a, None)
        for a, extra in zip(emission.arguments, emission.extra_axes, strict=True)
    ]

    def support(*arguments: Node) -> Domain:
        each = emission.given(arguments[:-2]).support
        low, high = _of_any_state(each.low, "minimum"), _of_any_state(each.high, "maximum")
        return replace(each, low=low, high=high, angle=False)

    def rules(*arguments: Node) -> list[Breach]:
        return [replace(b, axes=b.axes + 2) for b in emission.family.rules(*arguments[:-2])]

    def draw(generator: Generator, shape: Shape, *arguments: AnyArray) -> AnyArray:
        *own, initial, transition = arguments
        log_weights = np.where(np.arange(shape[-2])[:, None, None] == 0, np.log(initial), 0)
        path = _draw_path(generator, shape, log_weights, np.log(transition))
        places = np.nan_to_num(path).astype(int)
        chosen = [
            _in_state(value, places, states, extra)
            for value, extra in zip(own, emission.extra_axes, strict=True)
        ]
        return np.where(np.isnan(path), np.nan, emission.draw(generator, shape, *chosen))

    domains = [*emission.family.arguments.items(), ("initial", SHARES), ("transition", SHARES)]
    family = _Markov(
        numbered(domains),
        support,
        lambda *given: _Series(emission, *given).log_density(),
        draw,
        poles=emission.family.poles,
        rules=rules,
        joint=True,
        conditionals=lambda *given: _Series(emission, *given).conditionals(),
        extra_axes=(*(extra + 1 for extra in emission.extra_axes), 1, 2),
        depth=depth_of([emission]),
        categories=emission.family.categories,
        skips_missing=True,
        emission=emission,
    )
    start = arrays.index(as_number(initial), ..., None, slice(None))
    return Distribution("hmm", family, (*own, start, as_number(transition)))


def side_by_side(parts: list[Distribution]) -> Distribution:
    """One distribution whose last axis runs over these: a mixture that is sure of its part."""
    widened = []
    for part in parts:
        part.needs_one_variable("hmm")
        pairs = zip(part.arguments, part.extra_axes, strict=True)
        own = [arrays.index(a, ..., None, *[slice(None)] * n) if a.ndim else a for a, n in pairs]
        widened.append(part.given(own))
    states = numbers(len(parts))
    return mixture(as_number(equal(arrays.index(states, ..., None), states)), widened)


def _states(initial: Node, transition: Node, emission: Distribution) -> int:
    states = transition.shape[-1] if transition.ndim else 0
    if not states or transition.shape[-2:] != (states, states):
        message = "`transition` must be a square matrix, with a row for each state that is left"
        raise Fault("shapes", f"{message}, but has the shape {transition.shape}.")
    if initial.shape[-1:] != (states,):
        message = f"`initial` needs a probability for each of the {states} states"
        raise Fault("shapes", f"{message}, but has the shape {initial.shape}.")
    if emission.shape[-1:] != (states,):
        raise Fault(
            "shapes",
            f"The last axis of `{emission.name}(...)` must run over the {states} states, but its "
            f"shape is {emission.shape}. Give data an axis for them, as in `mu + b * x[:, None]`.",
        )
    return states


def _of_any_state(bound: Operand, operation: str) -> Operand:
    return arrays.reduce(operation, bound, -1) if isinstance(bound, Node) and bound.ndim else bound


def _in_state(value: AnyArray, path: AnyArray, states: int, extra: int) -> AnyArray:
    """An emission's argument, for the state at each time of each walker."""
    own = value.shape[-1 - extra : -1]
    spread = np.broadcast_to(value, (*path.shape[:-1], states, *own, path.shape[-1]))
    places = path.reshape(*path.shape[:-1], *[1] * (extra + 1), -1)
    return np.take_along_axis(spread, places, -2 - extra).squeeze(-2 - extra)


def _draw_path(
    generator: Generator, shape: Shape, log_weights: AnyArray, log_transition: AnyArray
) -> AnyArray:
    """Each state follows from the one before, in proportion to its transition and its weight."""
    *series, times, walkers = shape
    states = log_transition.shape[-2]
    # The largest of log weights with Gumbel noise is a draw from them.
    scores = log_weights + generator.gumbel(size=(*series, times, states, walkers))
    steps = np.broadcast_to(log_transition, (*series, times, states, states, walkers))
    path = np.empty(shape, int)
    path[..., 0, :] = scores[..., 0, :, :].argmax(-2)
    for t in range(1, times):
        before = path[..., t - 1, None, None, :]
        scores[..., t, :, :] += np.take_along_axis(steps[..., t, :, :, :], before, -3)[..., 0, :, :]
        path[..., t, :] = scores[..., t, :, :].argmax(-2)
    return np.where(scores.max(-2).min(-2, keepdims=True) > -math.inf, path, np.nan)


def _path_density(path: Node, log_weights: Node, log_transition: Node) -> Node:
    times, states = log_weights.shape[-2:]
    path = arrays.broadcast_to(path, broadcast_shape(path.shape, (times,)))
    moves = where(arrays.index(_is_first(times), ..., None), 0, log_transition)
    steps = log_softmax(arrays.index(log_weights, ..., None, slice(None)) + moves)
    before = arrays.index(path, ..., np.roll(np.arange(times), 1))
    table = arrays.reshape(steps, (*steps.shape[:-2], states * states))
    chances = picked(table, before * arrays.count(states) + path)
    # After a step that cannot happen, the next may have no distribution at all.
    impossible = arrays.reduce("add", equal(chances, -math.inf), -1) > 0
    return where(impossible, -math.inf, arrays.reduce("add", chances, -1))


_PATHS = Family(
    {"weights": _LOG_WEIGHT, "transition": _LOG_WEIGHT},
    lambda weights, _: one_of(weights.shape[-1]),
    _path_density,
    _draw_path,
    joint=True,
    extra_axes=(1, 2),
)


def is_hmm(distribution: Distribution) -> bool:
    return isinstance(distribution.family, _Markov)


def _series(user: str, distribution: Distribution, x: Node) -> _Series:
    if not isinstance(distribution.family, _Markov):
        raise Fault("argument", f"`{user}` needs an `hmm(...)`, not `{distribution.name}(...)`.")
    broadcast_shape(x.shape, distribution.shape)
    *own, initial, transition = distribution.arguments
    is_valid = arrays.index(distribution.has_valid_arguments(), ..., None, None)
    initial = where(is_valid, initial, math.nan)
    return _Series(distribution.family.emission, x, *own, initial, transition)


def state_probabilities(distribution: Distribution, x: Node) -> Node:
    return _series("state_probabilities", distribution, x).probabilities()


def hidden_states(distribution: Distribution, x: Node) -> Distribution:
    return _series("hidden_states", distribution, x).paths()


def given_others(distribution: Distribution, x: Node) -> Distribution:
    """Of the observation at each time, given those at all other times."""
    series = _series("given_others", distribution, x)
    return mixture(exp(log_softmax(series.log_from_others())), along_last_axis(series.emission))
