"""Reads the range of a `param` line: its bounds or constraint, and its prior's support."""

import math
import re
from collections.abc import Callable

import numpy as np

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.common.faults import Fault, suggestion
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import Node, as_node, as_number
from tilewalk_engine.languages.tw.expressions import Expression
from tilewalk_engine.languages.tw.source import Source
from tilewalk_engine.model import values
from tilewalk_engine.model.constraints import Constraint
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.transforms import is_finite, tighter

Range = tuple[Constraint, Node, Node]

_FORMS = "`(LOW, HIGH)`, where `inf` may be one, `simplex`, `ordered` or `circle(LOW, HIGH)`"


def written_range(
    source: Source | None, prior: Distribution | None, expression: Callable[[Source], Expression]
) -> Range:
    """As the line gives it, or as its prior implies."""
    endless = as_node(-math.inf), as_node(math.inf)
    if source is None:
        if prior and prior.support.angle:
            return "circle", as_node(-math.pi), as_node(math.pi)
        return "simplex" if prior and prior.support.simplex else "bounds", *endless
    if source.text == "simplex":
        return "simplex", *endless
    if source.text == "ordered":
        return "ordered", *endless
    word = re.match(r"(circle|simplex|ordered)\s*(\(|$)", source.text)
    pair = None
    if word and word[1] == "circle" and word[2]:
        pair = expression(source[word.start(2) :]).value()
    elif not word:
        try:
            pair = expression(source).value()
        except Fault as fault:
            if not (hint := suggestion(source.text, ["simplex", "ordered"])):
                raise
            raise source.fault(fault.code, f"After `in`, write {_FORMS}.{hint}") from None
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise source.fault("bounds", f"After `in`, write {_FORMS}.")
    low, high = (as_number(values.array(bound)) for bound in pair)
    return "circle" if word else "bounds", low, high


def whole_range(name: str, shape: Shape, written: Range, prior: Distribution | None) -> Range:
    """Cut to the prior's support, and checked."""
    constraint, low, high = written
    if prior and prior.support.simplex and constraint != "simplex":
        raise needs_simplex(name, prior)
    if constraint == "circle":
        _check_circle(low, high, prior)
        return written
    if constraint != "bounds" and min(shape[-1:], default=0) < 2:
        message = f"`in {constraint}` is for vectors of two or more. Declare it as `{name}[3]`."
        raise Fault("shapes", message)
    if constraint == "simplex":
        return constraint, as_node(0), as_node(1)
    if prior:
        low = tighter(low, as_node(prior.support.low), "maximum")
        high = tighter(high, as_node(prior.support.high), "minimum")
    if constraint == "ordered":  # one range for all, within which the prior rules out the rest
        low = arrays.reduce("minimum", low) if low.ndim else low
        high = arrays.reduce("maximum", high) if high.ndim else high
    return constraint, low, high


def needs_simplex(name: str, prior: Distribution) -> Fault:
    message = f"`{prior.name}` is of weights that sum to 1. Declare `{name}` with `in simplex`."
    return Fault("bounds", message)


def _check_circle(low: Node, high: Node, prior: Distribution | None) -> None:
    period = values.known(high - low, "A circle's ends")
    if not (is_finite(low) & is_finite(high)).all():
        raise Fault("bounds", "A circle's ends must be finite, as in `circle(0, 2 * pi)`.")
    if prior and prior.support.angle and not np.allclose(period, 2 * math.pi, rtol=1e-3):
        message = f"`{prior.name}` is in radians, so its circle must be 2 * pi long."
        raise Fault("bounds", f"{message} Fit radians, and convert with `derived`.")
