"""What LOO leaves out of a model, one unit at a time, and each unit's log density."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.faults import Fault, Notice, listing, suggestion
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import Node, as_number, building
from tilewalk_engine.loo.dependence import Provenance
from tilewalk_engine.loo.perturbation import are_apart
from tilewalk_engine.model.model import Model, Term

_POINTWISE = "log_lik"  # Stan's custom
_INCREMENTS = "target"
_DESCRIBED = 4  # kinds of unit


@dataclass(frozen=True)
class Observed:
    """What tells an observation's units from other data."""

    rows: Array  # one for each unit
    places: AnyArray  # which rise with each one's place in the data
    measure: int  # 0 for densities, 2 for probabilities, and 1 where some values have each
    are_categories: bool  # whose numbers only name them


@dataclass(frozen=True)
class Part:
    """The units of one statement, or of one of the model's own values."""

    name: str
    unit: str  # in words
    shape: Shape
    present: AnyArray  # the flat places in that shape of the units, since some may be missing
    log_density: Node  # an element for each of those
    observed: Observed | None = None


@dataclass(frozen=True)
class Units:
    parts: list[Part]
    warnings: list[Notice]
    first_index: int  # from which the model's language counts elements

    @property
    def count(self) -> int:
        return sum(part.present.size for part in self.parts)

    @property
    def description(self) -> str:
        kinds = [*dict.fromkeys(part.unit for part in self.parts)]
        return " or ".join(kinds[:_DESCRIBED] + ["one of another line"] * (len(kinds) > _DESCRIBED))


def units_of(model: Model, names: Sequence[str], limits: Limits, by_element: bool = False) -> Units:
    """Of all observations, or of what `names` picks. `by_element` splits vectors where it can."""
    if model.program.is_outside:
        raise Fault(
            "outside_likelihood",
            "The job's likelihood is computed on your side, as one number, so no observation can "
            'be left out. Compare such jobs by their evidence, with `evidence: "always"`.',
        )
    likelihood = [t for t in model.terms if not t.is_prior and t.elements and t.elements.size]
    terms, values = _picked(model, likelihood, names) if names else _by_default(model, likelihood)
    parts: list[Part] = []
    warnings: list[Notice] = []
    with building(limits.for_passes()):
        observations = [term for term in terms if _is_observation(term)]
        if observations and not model.rerun:
            provenance = Provenance(model, observations, limits)
            warnings = provenance.check()
            parts = [_observation(t, provenance.places(t), by_element) for t in observations]
        elif observations:
            warnings = [] if are_apart(model, observations) else _on_trust(observations, names)
            parts = [_observation(t, np.zeros(()), by_element) for t in observations]
        parts += [_as_given(_name(t), t.elements) for t in terms if not _is_observation(t)]
        parts += [_as_given(name, model.named[name]) for name in values]
    if given := [f"`{part.name[:60]}`" for part in parts if not part.observed]:
        message = (
            f"The elements of {listing(dict.fromkeys(given))} are taken to be the log densities of "
            "independent observations, with their constants. That cannot be checked, and a "
            "comparison can check only their number."
        )
        warnings.append(Notice("unchecked_units", message))
    elif not names and (rest := [t.line for t in likelihood if _is_unscored(t)]):
        message = (
            f"The likelihood on line {listing(rest)} is not left out or scored, since only a `~` "
            "with data alone on its left is an observation."
        )
        warnings.append(Notice("unscored_terms", message))
    return Units(parts, warnings, model.parameters[0].first_index)


def _on_trust(observations: list[Term], names: Sequence[str]) -> list[Notice]:
    doubt = (
        "The observations may enter each other's densities, as in an autoregression or a filter, "
        "and their terms are then not leave-one-out densities."
    )
    if names:
        return [Notice("unchecked_units", doubt)]
    raise Fault(
        "dependent_observations",
        f"{doubt} If they are independent given the parameters, set `names` to "
        f"`{observations[0].text[:60]}`, or add `{_POINTWISE}` to the generated quantities.",
    )


def _is_observation(term: Term) -> bool:
    return term.left is not None and term.left.value is not None and term.left.uses_data


def _is_unscored(term: Term) -> bool:
    return not _is_observation(term) and term.total.value is None


def _name(term: Term) -> str:
    return term.text or _INCREMENTS


def _by_default(model: Model, likelihood: list[Term]) -> tuple[list[Term], list[str]]:
    observations = [term for term in likelihood if _is_observation(term)]
    if _POINTWISE in model.named and (model.rerun or not observations):
        return [], [_POINTWISE]
    if observations:
        return observations, []
    if not likelihood:
        raise Fault("no_observations", "The model has no likelihood, so nothing can be left out.")
    raise Fault(
        "no_observations",
        f"LOO leaves out observations, and the likelihood on line "
        f"{listing(term.line for term in likelihood)} is not one: that takes a `~` with data alone "
        "on its left, under no `if` on parameters. "
        "If each element of that line is the whole log density of one independent "
        f"observation, set `names` to `{_name(likelihood[0])[:60]}`. Or give the model a value "
        f"`{_POINTWISE}` that holds those densities.",
    )


def _picked(
    model: Model, likelihood: list[Term], names: Sequence[str]
) -> tuple[list[Term], list[str]]:
    """The terms and the values that are named. `y` names `y[good]` too, if nothing else is `y`."""
    spellings: dict[str, list[Term]] = {}
    for spell in (lambda t: _name(t).partition("[")[0], lambda t: f"{t.text}(line{t.line})", _name):
        found: dict[str, list[Term]] = {}
        for term in likelihood:
            found.setdefault("".join(spell(term).split()), []).append(term)
        spellings = found | spellings
    terms, values = [], []
    for text in ("".join(name.split()) for name in names):
        for name in [text] if text in spellings else text.split(","):
            if name in spellings:
                terms += spellings[name]
            elif name in model.named:
                values.append(name)
            else:
                known = dict.fromkeys(map(_name, likelihood))
                fix = suggestion(name, [*known, *model.named])
                fix = fix or f" It has {listing(f'`{each[:40]}`' for each in known) or 'none'}."
                message = f"The model has no observation or value `{name[:60]}`.{fix}"
                raise Fault("unknown_name", message, ("names",))
    return list({term.statement: term for term in terms}.values()), list(dict.fromkeys(values))


def _observation(term: Term, places: AnyArray, by_element: bool) -> Part:
    left, distribution, density = term.left, term.distribution, term.elements
    assert left is not None
    assert distribution is not None
    assert density is not None
    name, family = f"`{term.text[:60]}`", distribution.family
    unit, each = f"one element of {name}", left.shape[density.ndim :]
    # Many short vectors are a sample's rows, and a few long ones are series.
    if family.conditionals and (by_element or density.size <= 1 or density.size < math.prod(each)):
        density, each, unit = distribution.log_conditionals(left), (), f"{unit} given the rest"
    elif family.joint and density.size == 1:
        raise Fault(
            "joint_observation",
            f"{name} on line {term.line} is one draw of `{distribution.name}`, which has no "
            "density for one element given the rest. Compare by the evidence, or pick other "
            "observations with `names`.",
        )
    elif family.joint:
        unit = f"one whole draw of {name}, of the shape {each}"
    rows, places = (
        np.broadcast_to(cells, (*density.shape, *each)).reshape(density.size, -1)
        for cells in (np.asarray(left.value, float), places if places.shape == left.shape else 0)
    )
    present = np.flatnonzero(~np.isnan(rows).all(axis=1))
    measure = 2 if distribution.support.whole else int(bool(distribution.support.atoms))
    observed = Observed(rows[present], places[present, 0], measure, bool(family.categories))
    taken = density if present.size == density.size else arrays.take(density, present)
    return Part(term.text, unit, density.shape, present, taken, observed)


def _as_given(name: str, log_density: Node | None) -> Part:
    assert log_density is not None
    if log_density.size < 2:
        message = f"`{name[:60]}` must have an element for each observation, and not their sum."
        raise Fault("no_observations", message)
    unit, shape = f"one element of `{name[:60]}`", log_density.shape
    return Part(name, unit, shape, np.arange(log_density.size), as_number(log_density))
