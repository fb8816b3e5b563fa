"""Everything that a model can call, by name."""

import inspect
from collections.abc import Callable
from functools import cache

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph.logarithms import uncancelled
from tilewalk_engine.graph.node import Node, as_node, as_number
from tilewalk_engine.model import values
from tilewalk_engine.model.distributions import atoms, categories, hmm
from tilewalk_engine.model.distributions.composites import along_last_axis, mixture, truncated
from tilewalk_engine.model.distributions.distribution import POSITIVE, Distribution, Domain
from tilewalk_engine.model.distributions.multi_normal import VECTOR_DISTRIBUTIONS
from tilewalk_engine.model.distributions.table import FAMILIES
from tilewalk_engine.model.distributions.wishart import MATRIX_DISTRIBUTIONS
from tilewalk_engine.model.functions import FUNCTIONS
from tilewalk_engine.model.solvers import SOLVERS
from tilewalk_engine.model.transforms import TRANSFORMS
from tilewalk_engine.model.values import Items, Value, distribution


def _member_of(name: str) -> Callable[..., Distribution]:
    family = FAMILIES[name]

    def member(**given: Node) -> Distribution:
        arguments = (
            uncancelled(as_number(given[word])) if domain is POSITIVE else as_number(given[word])
            for word, domain in family.arguments.items()
        )
        return Distribution(name, family, tuple(arguments))

    return member


def _truncated(dist: Value, low: Node | None = None, high: Node | None = None) -> Distribution:
    return truncated(distribution(dist), low, high)


def _mixture(weights: Node, components: Value) -> Distribution:
    if isinstance(components, Items) and components:
        return mixture(weights, [distribution(item) for item in components])
    if not isinstance(components, Distribution) or components.family.joint or not components.shape:
        message = "Give the components as a list, such as `[normal(a, 1), normal(b, 1)]`."
        raise Fault("argument", message)
    return mixture(weights, along_last_axis(components))


def _hmm(initial: Value, transition: Node, dist: Value) -> Distribution:
    if isinstance(dist, Items) and dist:
        dist = hmm.side_by_side([distribution(item) for item in dist])
    return hmm.hmm(values.array(initial), transition, distribution(dist))


DISTRIBUTIONS: dict[str, Callable[..., Distribution]] = {
    **{name: _member_of(name) for name in FAMILIES},
    **VECTOR_DISTRIBUTIONS,
    **MATRIX_DISTRIBUTIONS,
    "truncated": _truncated,
    "mixture": _mixture,
    "std_normal": lambda: _member_of("normal")(mu=as_node(0), sigma=as_node(1)),
    **categories.DISTRIBUTIONS,
    "censored": lambda dist, low=None, high=None: atoms.censored(distribution(dist), low, high),
    "zero_inflated": lambda p_zero, dist: atoms.zero_inflated(p_zero, distribution(dist)),
    "hurdle": lambda p_zero, dist: atoms.hurdle(p_zero, distribution(dist)),
    "hmm": _hmm,
    "hidden_states": lambda dist, observed: hmm.hidden_states(
        *values.with_outcomes(dist, observed)
    ),
}
CALLABLE: dict[str, Callable[..., Value]] = {**FUNCTIONS, **SOLVERS, **DISTRIBUTIONS}
# A model whose text has none of these has no angles, which is known without compiling it.
ANGLE_WORDS = [name for name, transform in TRANSFORMS.items() if transform.periodic] + [
    name for name, row in FAMILIES.items() if isinstance(row.support, Domain) and row.support.angle
]


@cache
def signature(name: str) -> inspect.Signature:
    if name not in FAMILIES:
        return inspect.signature(CALLABLE[name])
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(word, kind) for word in FAMILIES[name].arguments])
