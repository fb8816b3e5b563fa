"""The language's `draw`."""

import math

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph.drawing import random_node
from tilewalk_engine.graph.maths import where
from tilewalk_engine.graph.node import Node, as_node, broadcast_shape, input_node
from tilewalk_engine.model import values
from tilewalk_engine.model.distributions.distribution import REAL, Distribution
from tilewalk_engine.model.values import Value


def draw(dist: Value, shape: Value = None) -> Node:
    each = values.distribution(dist)
    wanted = each.shape if shape is None else values.sizes(shape)
    if broadcast_shape(wanted, each.shape) != wanted:
        message = f"This `{each.name}` has the shape {each.shape}, so it cannot fill {wanted}."
        raise Fault("shapes", f"{message} Put further axes first, or leave out `shape`.")
    if each.lacks_totals:
        raise Fault("arguments", f"To draw from `{each.name}`, give it a total `n` as well.")
    recurs = any(argument.recurs for argument in each.arguments)
    return (recurs and _non_centred(each, wanted)) or _drawn(each, wanted)


def _drawn(distribution: Distribution, shape: Shape) -> Node:
    return random_node(distribution.draw, shape, distribution.arguments, distribution.extra_axes)


def _non_centred(distribution: Distribution, shape: Shape) -> Node | None:
    """Standard noise can be drawn before a loop, which may then be compiled: far faster."""
    family, slots = distribution.family, [input_node("", ()) for _ in distribution.arguments]
    if family.support is not REAL or family.joint or family.depth or not family.standard:
        return None
    if not set(own := family.standard(*slots)) <= {*slots}:
        return None
    given = dict(zip(slots, distribution.arguments, strict=True))
    location, scale = (given[slot] for slot in own)
    given |= {own[0]: as_node(0), own[1]: as_node(1)}
    noise = _drawn(distribution.given(list(given.values())), shape)
    is_valid = (scale > 0) & (abs(location) + scale < math.inf)
    return where(is_valid, location + scale * noise, math.nan)
