"""Reads the range of a `param` line: its bounds or constraint, and its prior's support."""

import re
from collections.abc import Callable

from tilewalk_engine.common.faults import Fault, suggestion
from tilewalk_engine.graph.node import Node, as_number
from tilewalk_engine.languages.tw.expressions import Expression
from tilewalk_engine.languages.tw.source import Source
from tilewalk_engine.model import values
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.transforms import BOUNDS, TRANSFORMS, implied_by
from tilewalk_engine.model.transforms.transform import Transform

Range = tuple[Transform, Node, Node]

_NAMED = {name: row for name, row in TRANSFORMS.items() if row is not BOUNDS}
_ALONE = [name for name, row in _NAMED.items() if not row.takes_bounds]
_EACH = [f"`{name}`" if name in _ALONE else f"`{name}(LOW, HIGH)`" for name in _NAMED]
_FORMS = f"`(LOW, HIGH)`, where `inf` may be one, {', '.join(_EACH[:-1])} or {_EACH[-1]}"


def written_range(
    source: Source | None, prior: Distribution | None, expression: Callable[[Source], Expression]
) -> Range:
    """As the line gives it, or as its prior implies."""
    if source is None or source.text in _ALONE:
        transform = _NAMED[source.text] if source else implied_by(prior)
        return transform, *transform.default_bounds()
    word = re.match(rf"({'|'.join(_NAMED)})\s*(\(|$)", source.text)
    pair = None
    if word and _NAMED[word[1]].takes_bounds and word[2]:
        pair = expression(source[word.start(2) :]).value()
    elif not word:
        try:
            pair = expression(source).value()
        except Fault as fault:
            if not (hint := suggestion(source.text, _ALONE)):
                raise
            raise source.fault(fault.code, f"After `in`, write {_FORMS}.{hint}") from None
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise source.fault("bounds", f"After `in`, write {_FORMS}.")
    low, high = (as_number(values.array(bound)) for bound in pair)
    return _NAMED[word[1]] if word else BOUNDS, low, high
