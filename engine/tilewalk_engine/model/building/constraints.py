"""Reads a parameter's transform and bounds from its `in` and its prior."""

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph.node import Node, as_number
from tilewalk_engine.model import values
from tilewalk_engine.model.building import checks
from tilewalk_engine.model.building.evaluator import Evaluator
from tilewalk_engine.model.building.scope import Scope
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.transforms import BOUNDS, TRANSFORMS, implied_by
from tilewalk_engine.model.transforms.transform import Transform
from tilewalk_engine.model.tree import Constraint, Declaration, Name

_RESERVED = ("simplex", "ordered")  # these have always come first


def range_of(
    statement: Declaration, shape: Shape, prior: Distribution | None, evaluator: Evaluator
) -> tuple[Transform, Node, Node]:
    written, scope = statement.constraint, evaluator.scope
    if written and isinstance(written.transform, str) and _is_own_pair(written, scope):
        written = Constraint(written.span, BOUNDS.name, Name(written.span, written.transform))
    named = written.transform if written else implied_by(prior)
    transform = TRANSFORMS[named] if isinstance(named, str) else named
    low, high = (
        _bounds(written, evaluator) if written and written.bounds else transform.default_bounds()
    )
    if prior:
        checks.continuous(prior)
        warn_if_cut(scope, statement.name, prior, transform, low, high)
        checks.has_constraint_of(statement.name, transform, prior)
    low, high = transform.checked_bounds(statement.name, shape, low, high, prior)
    scope.refuse_missing(low.missing)
    scope.refuse_missing(high.missing)
    return transform, low, high


def _is_own_pair(written: Constraint, scope: Scope) -> bool:
    """A model's name for its bounds comes first, so that a new constraint breaks no model."""
    name = str(written.transform)
    is_free = not written.bounds and name not in _RESERVED and name in scope.own
    return is_free and isinstance(pair := scope.read(name), tuple) and len(pair) == 2


def _bounds(written: Constraint, evaluator: Evaluator) -> tuple[Node, Node]:
    assert written.bounds is not None
    hints = evaluator.hints
    try:
        pair = evaluator.value(written.bounds)
    except Fault as fault:
        if written.transform == BOUNDS.name and (slip := hints.constraint(written.span.text)):
            raise written.span.fault(fault.code, hints.constraint_forms + slip) from None
        raise
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise written.span.fault("bounds", hints.constraint_forms)
    low, high = (as_number(values.array(bound)) for bound in pair)
    return low, high


def warn_if_cut(
    scope: Scope, name: str, prior: Distribution, transform: Transform, low: Node, high: Node
) -> None:
    if transform.has_fewer_dimensions and any(a.value is None for a in prior.arguments):
        scope.warn(
            "cut_prior",
            f"`in {transform.name}` cuts a prior whose arguments are parameters, and does not "
            f"renormalise it, which pulls a scale down. Give `{name}` a fixed prior, and "
            "multiply it by the scale.",
        )
    elif checks.cuts_varying_prior(prior, low, high):
        scope.warn(
            "cut_prior",
            f"the bounds of `{name}` cut a prior whose arguments are parameters, "
            "and do not renormalise it. A `truncated` prior is usually what is meant.",
        )
