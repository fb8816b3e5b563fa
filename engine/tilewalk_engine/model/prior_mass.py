"""The prior's mass within its bounds, by which the evidence is normalised.

Each parameter is drawn within its bounds, given its parents, and the draw is weighted by the mass
that those bounds leave (the GHK simulator). For most priors all weights are equal, and it is exact.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.estimate import Estimate
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import isnan, log, sqrt, square, where
from tilewalk_engine.graph.node import Node, as_node, building, in_order
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.ancestry import Generation, Share, ancestry_of
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.distributions.window import Window
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import draw_positions
from tilewalk_engine.model.transforms import TRANSFORMS


@dataclass(frozen=True)
class PriorMass:
    logarithm: Estimate | None  # None where it cannot be worked out
    beyond_float64: bool  # a notable part of it is, as with `gamma(0.001, 0.001)`


def prior_mass(model: Model, generator: Generator, count: int) -> PriorMass:
    """Of a proper prior, from `count` draws."""
    generations = ancestry_of(model)
    fallback = np.full((model.dimensions, count), np.nan)
    undrawn = [g for g in generations if any(share.chained for share in g.shares)]
    for generation in undrawn:
        fallback[generation.parameter.rows] = 0
    log_weights, lost, known = _weighed(model, draw_positions(model, generator, count, fallback))
    log_weights, beyond = log_weights[~lost], bool(lost.mean() > policy.NEGLIGIBLE_SHARE)
    if not known or not np.isfinite(log_weights).any():
        return PriorMass(None, beyond)
    if np.ptp(log_weights) < policy.EXACT_LOG_MASS:
        return PriorMass(Estimate(float(log_weights[0]), 0), beyond)
    squares = float(np.sum(softmax(log_weights) ** 2))
    if beyond or undrawn or squares * policy.LEAST_WEIGHTS > 1:
        return PriorMass(None, beyond)
    mean = float(np.logaddexp.reduce(log_weights)) - math.log(len(log_weights))
    return PriorMass(Estimate(mean, math.sqrt(max(0, squares - 1 / len(log_weights)))), beyond)


def _weighed(model: Model, positions: Array) -> tuple[Array, AnyArray, bool]:
    """The draws' log weights, which of them a float64 cannot hold, and whether all is known.

    The first parameter that fails decides a draw's fate, since its children fail with it. A random
    walk is not drawn, so no mass is known that varies with it or with its descendants.
    """
    given, count = {model.position: positions}, positions.shape[1]
    log_weights, lost, known, drawn = np.zeros(count), np.zeros(count, bool), True, set()
    stand_ins: set[Node] = set()
    for generation in ancestry_of(model):
        parameter = generation.parameter
        distributions = [share.distribution for share in generation.shares]
        drawn |= set(map(id, distributions))
        varying = [a for each in distributions for a in each.arguments if a.value is None]
        with building():
            node = _log_mass(generation)
            valid = _where_valid(distributions, node or as_node(0))
            mass, *arguments = evaluate([valid, *varying], given)
        is_chained = any(share.chained for share in generation.shares)
        if is_chained or stand_ins.intersection(
            in_order([parameter.low, parameter.high, *varying])
        ):
            stand_ins.add(parameter.value)
        known &= node is not None and stand_ins.isdisjoint(in_order([node]))
        is_valid, overflowed = mass > -np.inf, np.zeros(count, bool)
        for argument in arguments:
            overflowed |= (np.isinf(argument) | (argument == 0)).reshape(-1, count).any(axis=0)
        unheld = np.isnan(positions[parameter.rows]).any(axis=0)
        lost |= (log_weights > -np.inf) & np.where(is_valid, unheld, overflowed)
        log_weights += np.where(is_valid, mass, -np.inf)
    further = [t.total for t in model.terms if t.is_prior and id(t.distribution) not in drawn]
    known &= stand_ins.isdisjoint(in_order(further))
    log_weights += sum(evaluate(further, given))
    return np.where(np.isnan(log_weights), -np.inf, log_weights), lost, known


def _log_mass(generation: Generation) -> Node | None:
    parameter, shares = generation.parameter, generation.shares
    transform, shape = parameter.transform, parameter.shape
    low, high = (arrays.broadcast_to(end, shape) for end in (parameter.low, parameter.high))
    parts: list[Node | None] = []
    if len(generation.flat) and not transform.is_compact:
        widths = arrays.take(0.5 * high - 0.5 * low, generation.flat)
        parts.append(arrays.total(log(widths) + math.log(2)))
    for share in shares:
        parts.append(_share_mass(share, *(arrays.take(end, share.places) for end in (low, high))))
    if not shares:
        kept = transform.log_share(shape, is_flat=True)
    elif all(transform.is_implied_by(share.distribution.support) for share in shares):
        kept = 0.0
    elif transform is TRANSFORMS["sum_to_zero"]:
        return _density_of_sums(generation)
    else:
        kept = transform.log_share(shape, is_flat=False, is_alike=_is_alike(generation))
    if kept is None or not all(parts):
        return None
    return arrays.add_all([as_node(kept), *filter(None, parts)])


def _density_of_sums(generation: Generation) -> Node | None:
    """At 0. That is the mass of independent normals that must sum to 0."""
    distribution, shape = generation.shares[0].distribution, generation.parameter.shape
    if distribution.name != "normal" or not _is_alike(generation):
        return None
    mu, sigma = (arrays.broadcast_to(argument, shape) for argument in distribution.arguments)
    sums = arrays.reduce("add", mu, -1), sqrt(arrays.reduce("add", square(sigma), -1))
    return arrays.total(distribution.given(sums).logpdf(as_node(0)))


def _is_alike(generation: Generation) -> bool:
    """Whether the elements along the last axis are independent, with one distribution."""
    share, *others = generation.shares
    distribution = share.distribution
    if others or len(generation.flat) or share.chained or distribution.family.joint:
        return False
    return all(
        argument.shape[-1:] in ((), (1,))
        or (argument.value is not None and not np.ptp(argument.value, axis=-1).any())
        for argument in distribution.arguments
    )


def _share_mass(share: Share, low: Node, high: Node) -> Node | None:
    distribution, support = share.distribution, share.distribution.support
    if support.angle:
        turns = (high - low).value
        if turns is None or not np.allclose(turns, 2 * math.pi, rtol=policy.NEGLIGIBLE_SHARE):
            return None
    elif not all(
        any(test.value is not None and test.value.all() for test in tests)
        for tests in [
            (low <= support.low, low <= -math.inf),
            (high >= support.high, high >= math.inf),
        ]
    ):
        if distribution.family.joint or not distribution.family.tails:
            return None
        return arrays.total(Window(distribution, low, high).log_mass)
    return as_node(0)


def _where_valid(distributions: list[Distribution], mass: Node) -> Node:
    for distribution in distributions:
        tests = [breach.test for breach in distribution.argument_breaches()]
        for test in [*tests, *map(isnan, distribution.arguments)]:
            mass = where(arrays.reduce("add", test) > 0, -math.inf, mass)
    return mass
