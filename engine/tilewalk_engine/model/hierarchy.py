"""Finds the levels of a hierarchy: parameters whose prior has a scale that others set."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import Node, as_node, building, constant
from tilewalk_engine.model.ancestry import Generation, Share, ancestry_of
from tilewalk_engine.model.model import Model, Parameter
from tilewalk_engine.model.transforms import BOUNDS


@dataclass(frozen=True)
class Level:
    """Its prior has this location and scale in the parameter's unconstrained coordinates."""

    parameter: Parameter
    location: Node  # 0 for an element that has no such prior
    scale: Node  # and 1
    covered: AnyArray  # marks the others, flattened
    log_prior: Node  # of those coordinates


_levels: WeakKeyDictionary[Model, list[Level]] = WeakKeyDictionary()


def levels_of(model: Model) -> list[Level]:
    """Each comes after the levels that its prior uses."""
    if model not in _levels:
        with building():
            _levels[model] = [level for each in ancestry_of(model) if (level := _level(each))]
    return _levels[model]


def _is_standard(share: Share, parameter: Parameter) -> bool:
    """Whether the prior is of a location and a scale on the line on which the parameter moves."""
    standard, distribution = share.distribution.family.standard, share.distribution
    low, high = parameter.low.value, parameter.high.value
    if (
        not standard
        or distribution.family.joint
        or share.chained
        or parameter.transform is not BOUNDS
    ):
        return False
    if low is None or high is None or standard(*distribution.arguments)[1].value is not None:
        return False
    return bool(np.all(low == distribution.support.low) and np.all(high == np.inf))


def _level(generation: Generation) -> Level | None:
    parameter, terms = generation.parameter, []
    forms, covered = [as_node(0), as_node(1)], np.zeros(parameter.value.size, bool)
    for share in filter(lambda share: _is_standard(share, parameter), generation.shares):
        distribution, places = share.distribution, constant(share.places)
        assert distribution.family.standard is not None
        own = distribution.family.standard(*distribution.arguments)
        is_whole = np.array_equal(share.places, np.arange(covered.size).reshape(parameter.shape))
        value, free = (
            x if is_whole else arrays.take(x, share.places)
            for x in (parameter.value, parameter.free)
        )
        forms = [
            new
            if is_whole
            else arrays.replaced(arrays.broadcast_to(old, parameter.shape), places, new)
            for old, new in zip(forms, own, strict=True)
        ]
        terms.append(arrays.total(distribution.logpdf(value)))
        if parameter.value is not parameter.free:  # the Jacobian of an exponential
            terms.append(arrays.total(free))
        covered[share.places] = True
    return Level(parameter, forms[0], forms[1], covered, arrays.add_all(terms)) if terms else None
