"""Faults in a model that is well formed, but cannot be what its author meant."""

import re
from collections.abc import Sequence

import numpy as np

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.graph.drawing import random_among
from tilewalk_engine.graph.node import Node, as_node, broadcast_shape, in_order
from tilewalk_engine.model.data import element_name
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.model import Parameter, Term
from tilewalk_engine.model.transforms import BOUNDS, implied_by
from tilewalk_engine.model.transforms.intervals import is_finite
from tilewalk_engine.model.transforms.transform import Transform

_NEEDS_FACTOR = {"cov": False, "precision": False, "L": True}  # of the arguments that are matrices


def continuous(prior: Distribution) -> None:
    if prior.support.whole:
        raise Fault(
            "discrete_prior",
            f"`{prior.name}` is discrete, and parameters are continuous. Use a continuous prior, "
            "or sum over the discrete values with `logsumexp`.",
        )
    if prior.support.atoms:
        message = f"`{prior.name}` has mass on single points, which no parameter would ever hit."
        raise Fault(
            "discrete_prior", f"{message} Use `truncated`, or a `mixture` with a narrow part."
        )


def has_constraint_of(name: str, transform: Transform, prior: Distribution) -> None:
    """A joint prior's own constraint is one that no walker would meet by chance."""
    needed = implied_by(prior)
    if prior.family.joint and needed.name not in (transform.name, transform.within, BOUNDS.name):
        fix = f"Declare `{name}` with `in {needed.name}`."
        raise Fault("bounds", f"`{prior.name}` is of {needed.description}. {fix}")


def fits_parameter(
    name: str, shape: Shape, low: Node, high: Node, prior: Distribution | None
) -> None:
    for what, other in [("prior", prior), ("lower bound", low), ("upper bound", high)]:
        if other is not None and broadcast_shape(shape, other.shape) != shape:
            raise Fault(
                "shapes",
                f"`{name}` has the shape {shape}, but its {what} has {other.shape}. "
                f"Declare it as `{name}[{', '.join(map(str, other.shape))}]`.",
            )
    if (empty := (~(low < high)).value) is not None and empty.any():
        raise Fault(
            "bounds",
            f"No value of `{name}` is within its bounds and its prior's support. "
            "The lower bound comes first, and must be below the upper.",
        )


def not_enlarged(text: str, left: Node, distribution: Distribution) -> None:
    shape = broadcast_shape(left.shape, distribution.shape)
    if left.ndim and shape != left.shape:
        raise Fault(
            "enlarged",
            f"`{text[:60]}` has the shape {left.shape}, but the distribution has "
            f"{distribution.shape}, so each element would count several times. "
            "Make the shapes agree.",
        )


def within_support(text: str, left: Node, distribution: Distribution, first_index: int = 0) -> None:
    """Refuse data that makes the density zero, or NaN, wherever the parameters are."""
    named = zip(distribution.family.arguments.items(), distribution.arguments, strict=True)
    subjects = [
        (None, left),
        *((name, a) for (name, domain), a in named if not domain.may_be_infinite),
    ]
    found = [
        (argument, subject.value, ~np.isfinite(subject.value), "a finite number")
        for argument, subject in subjects
        if subject.value is not None
    ] + [
        (breach.argument, breach.subject.value, breach.test.value, breach.requirement)
        for breach in (*distribution.argument_breaches(), *distribution.variable_breaches(left))
        if breach.test.value is not None and breach.subject.value is not None
    ]
    if distribution.family.skips_missing and left.value is not None:
        found[0] = None, left.value, np.isinf(left.value), "a finite number, or missing"
    for pole, shape in zip(distribution.family.poles, distribution.arguments, strict=False):
        if left.value is not None:
            # A joint distribution's argument has axes that its variable lacks.
            is_pole = np.asarray(shape.value is None or shape.value != 1)
            on_pole = (left.value == pole) & (
                is_pole.any() if distribution.family.joint else is_pole
            )
            found.append((None, left.value, on_pole, f"{'below' if pole else 'above'} {pole}"))
    for argument, numbers, breached, requirement in found:
        if breached.any():
            place = int(np.argmax(breached))
            number = np.broadcast_to(numbers, breached.shape).flat[place]
            subject = text[:60] if re.fullmatch(r"\w+([(\[].*[)\]])?", text) else f"({text[:60]})"
            element = element_name(argument or subject, breached.shape, place, first_index)
            role = f"`{distribution.name}`'s `{argument}`" if argument else "an observation"
            family = "" if argument else f" of `{distribution.name}`"
            raise Fault(
                "outside_support",
                f"`{element}` is {number:g}, but {role}{family} must be {requirement}. "
                "Correct it, mask it out, or choose another distribution.",
            )


def can_be_met(distribution: Distribution, parameters: Sequence[Parameter]) -> None:
    """Refuse a free parameter where only exact values will do, since no walker would hit one."""
    named = zip(distribution.family.arguments.items(), distribution.arguments, strict=True)
    for (argument, domain), node in named:
        if domain.whole and (owner := _owner(node, parameters)):
            raise Fault(
                "discrete_argument",
                f"`{distribution.name}`'s `{argument}` must be a whole number, and `{owner.name}` "
                f"is continuous. Write `floor({owner.name})`, or sum over its values with "
                "`logsumexp`.",
            )
        if (
            domain.simplex
            and (owner := _owner(node, parameters))
            and not owner.transform.sums_to_one
        ):
            message = (
                f"`{distribution.name}`'s `{argument}` must sum to 1, and `{owner.name}` is free."
            )
            raise Fault("free_weights", f"{message} Declare it `in simplex`, or use `softmax`.")
        if (
            argument in _NEEDS_FACTOR
            and (owner := _owner(node, parameters))
            and node.shape[-2:] == owner.shape[-2:] != (1, 1)
        ):
            _has_form(distribution, argument, owner)
    given = zip(distribution.family.arguments, distribution.arguments, strict=True)
    weights = [_owner(node, parameters) for name, node in given if name.startswith("weights[")]
    if weights and all(owner and not owner.transform.sums_to_one for owner in weights):
        raise Fault(
            "free_weights",
            "`mixture`'s weights must sum to 1, and these are free. Declare them as "
            "`param w[K] in simplex`, or write two as `[p, 1 - p]`.",
        )


def _has_form(distribution: Distribution, argument: str, owner: Parameter) -> None:
    subject, name = f"`{distribution.name}`'s `{argument}`", owner.name
    if _NEEDS_FACTOR[argument] and owner.transform.is_symmetric:
        message = f"{subject} is a lower factor, and `{name}` is a whole matrix."
        raise Fault("argument", f"{message} Write `cholesky({name})`.")
    if not _NEEDS_FACTOR[argument] and owner.transform.is_factor:
        message = f"{subject} is a whole matrix, and `{name}` is a factor."
        raise Fault("argument", f"{message} Write `{name} @ transpose({name})`.")


def unordered_cuts(distribution: Distribution, parameters: Sequence[Parameter]) -> list[str]:
    """The parameters that are an ordinal distribution's cuts, with nothing to keep their order."""
    given = dict(zip(distribution.family.arguments, distribution.arguments, strict=True))
    if "cuts" not in given or given["cuts"].shape[-1] < 2:
        return []
    owner = _owner(given["cuts"], parameters)
    is_free = owner and owner.transform is BOUNDS and owner.low.size == owner.high.size == 1
    return [owner.name] if owner and is_free else []


def _owner(node: Node, parameters: Sequence[Parameter]) -> Parameter | None:
    """The parameter of which the node is the whole, or some elements."""
    while not (owners := [parameter for parameter in parameters if parameter.value is node]):
        if node.operation not in ("take", "reshape"):
            return None
        node = node.arguments[0]
    return owners[0]


def can_be_finite(total: Node) -> None:
    if total.value is not None and not np.isfinite(total.value):
        message = f"This adds {total.value} whatever the parameters are. Check the data it uses."
        raise Fault("not_finite", message)


def cuts_varying_prior(prior: Distribution, low: Node, high: Node) -> bool:
    if all(argument.value is not None for argument in prior.arguments):
        return False
    if (width := (high - low).value) is not None and prior.support.angle:
        return not np.allclose(width, 2 * np.pi, rtol=1e-3) and bool(np.isfinite(width).all())
    own_low, own_high = as_node(prior.support.low), as_node(prior.support.high)
    for bound, own, inside in [(low, own_low, low > own_low), (high, own_high, high < own_high)]:
        infinite = bound.value is not None and np.isinf(bound.value).all()
        if bound is not own and not infinite and (inside.value is None or inside.value.any()):
            return True
    return False


def unused_parameters(parameters: Sequence[Parameter], terms: Sequence[Term]) -> list[Fault]:
    """A flat parameter with an open end, which nothing holds, would drift for ever."""
    roots = [term.total for term in terms] + [b for p in parameters for b in (p.low, p.high)]
    used = {p.value: np.full(p.value.size, p.value in roots) for p in parameters}
    for node in in_order(roots):
        for argument in filter(used.__contains__, node.arguments):
            used[argument][node.arguments[1].value if node.operation == "take" else ...] = True
    faults = []
    for parameter in parameters:
        bounded = is_finite(parameter.low) & is_finite(parameter.high)
        bounded |= parameter.transform.is_compact
        if parameter.dimensions < parameter.value.size:  # its elements hold each other
            bounded |= used[parameter.value].any()
        drifting = ~(used[parameter.value].reshape(parameter.shape) | bounded)
        if drifting.any():
            names = np.array(parameter.element_names())[drifting.ravel()]
            message = (
                f"The density does not use {listing(f'`{name}`' for name in names)}, and with no "
                "prior or bounds there is no posterior. Use it, remove it, or give it a prior."
            )
            faults.append(Fault("unused_parameter", message, line=parameter.line, column=1))
    return faults


def drawn_in_density(parameters: Sequence[Parameter], terms: Sequence[Term]) -> list[Fault]:
    """A density that changed from one evaluation to the next would have no posterior."""
    uses = [(p.line, bound) for p in parameters for bound in (p.low, p.high)]
    uses += [(term.line, term.total) for term in terms]
    random = random_among([node for _, node in uses])
    message = (
        "This line uses a value from `draw`, which is for `derived` values only. To give the model "
        "an unknown with that distribution, write `param NAME ~ DIST(...)`."
    )
    lines = sorted({line for line, node in uses if node in random})
    return [Fault("draw", message, line=line, column=1) for line in lines[:1]]
