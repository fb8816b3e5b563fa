"""Everything that a model can call, by name."""

import inspect
from collections.abc import Callable
from functools import cache

from tilewalk_engine.graph.node import Node, as_number
from tilewalk_engine.model.distributions.composites import mixture, truncated
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.distributions.families import FAMILIES
from tilewalk_engine.model.distributions.multi_normal import multi_normal
from tilewalk_engine.model.functions import FUNCTIONS
from tilewalk_engine.model.values import Value


def _member_of(name: str) -> Callable[..., Distribution]:
    family = FAMILIES[name]

    def member(**given: Node) -> Distribution:
        return Distribution(name, family, tuple(as_number(given[w]) for w in family.arguments))

    return member


DISTRIBUTIONS: dict[str, Callable[..., Distribution]] = {
    **{name: _member_of(name) for name in FAMILIES},
    "multi_normal": multi_normal,
    "truncated": truncated,
    "mixture": mixture,
}
CALLABLE: dict[str, Callable[..., Value]] = {**FUNCTIONS, **DISTRIBUTIONS}


@cache
def signature(name: str) -> inspect.Signature:
    if name not in FAMILIES:
        return inspect.signature(CALLABLE[name])
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(word, kind) for word in FAMILIES[name].arguments])
