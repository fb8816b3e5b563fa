"""ArviZ's groups that are computed from the model, at each draw."""

import math
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault, Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.model import Model, Term
from tilewalk_engine.model.names import Labels
from tilewalk_engine.model.prediction.prediction import Observation, Prediction, with_gaps

from tilewalk_api.exports.selection import Selection, parameter_places
from tilewalk_api.readers.reading import identifier

SAMPLE_AXES = ("chain", "draw")

Given = dict[Node, AnyArray]


class Groups(NamedTuple):
    """Those that are asked for."""

    log_likelihood: bool | Literal["joint"] = False
    log_prior: bool = False
    posterior_predictive: bool = False

    @property
    def names(self) -> list[str]:
        return [name for name, wanted in zip(self._fields, self, strict=True) if wanted]


@dataclass(frozen=True)
class Computed:
    shape: Shape
    at: Callable[[Given, int], AnyArray]  # at so many points, which are the last axis
    labels: Labels = ()
    is_count: bool = False
    width: int = 1  # the numbers that each element takes to compute


def unused(name: str, taken: Container[str]) -> str:
    return unused(f"{name}_", taken) if name in taken or name in SAMPLE_AXES else name


def _named(terms: Iterable[Term]) -> dict[str, Term]:
    """By a name that NetCDF allows: `log(weight)` is `log_weight`."""
    named: dict[str, Term] = {}
    for term in terms:
        if term.elements is not None and term.elements.size:
            name = identifier(term.text) or "target"
            named[unused(f"{name}_line_{term.line}" if name in named else name, named)] = term
    return named


def likelihood_terms(model: Model) -> dict[str, Term]:
    return _named(term for term in model.terms if not term.is_prior)


def computed_groups(
    model: Model, selection: Selection, groups: Groups, limits: Limits, seed: int
) -> dict[str, dict[str, Computed]]:
    """Each group's variables, or a `Refusal`."""
    makers = {
        "log_likelihood": partial(_log_likelihood, model, groups.log_likelihood == "joint"),
        "log_prior": partial(_log_prior, model),
        "posterior_predictive": partial(_replicates, model, limits, seed),
    }
    found, size = {}, 0
    try:
        for name in groups.names:
            if not selection.chain.holds(parameter_places(model)):
                message = (
                    f"`{name}` needs each draw of every parameter, and the job's `keep` leaves "
                    "some out. Run it again without `keep`."
                )
                raise Fault("not_kept", message, (name,))
            found[name] = makers[name]()
            numbers = sum(math.prod(variable.shape) for variable in found[name].values())
            size += 8 * selection.draws * selection.chains * numbers
            fix = f"Set `thin` {math.ceil(size / limits.max_stored_bytes)} times as high."
            what = f"Bytes of {name.replace('_', ' ')}"
            limits.check("max_stored_bytes", size, what, fix, (name,))
    except Fault as fault:
        raise Refusal(fault) from None
    return found


def _numbers(node: Node, given: Given, count: int) -> AnyArray:
    found = evaluate([node], given)[0] if node.value is None else node.value[..., None]
    return np.broadcast_to(found, (*node.shape, count))


def _log_likelihood(model: Model, joint: bool) -> dict[str, Computed]:
    if model.program.is_outside:
        message = "The job's likelihood is computed on your side, and has no pointwise values."
        raise Fault("outside_likelihood", message, ("log_likelihood",))
    nodes = {n: t.elements for n, t in likelihood_terms(model).items() if t.elements is not None}
    if not nodes:
        raise Fault("no_likelihood", "The model has a prior alone.", ("log_likelihood",))
    if not joint:
        return {name: Computed(n.shape or (1,), partial(_numbers, n)) for name, n in nodes.items()}

    def together(given: Given, count: int) -> AnyArray:
        return np.vstack([_numbers(n, given, count).reshape(-1, count) for n in nodes.values()])

    return {"joint": Computed((sum(node.size for node in nodes.values()),), together)}


def _log_prior(model: Model) -> dict[str, Computed]:
    parameters, found = {p.name: p for p in model.parameters}, {}
    for name, term in _named(term for term in model.terms if term.is_prior).items():
        node = term.elements
        assert node is not None
        own = parameters.get(term.text)
        labels = own.labels if own and own.shape == node.shape else ()
        found[name] = Computed(node.shape, partial(_numbers, node), labels)
    return found or {"flat": Computed((), lambda _, count: np.zeros(count))}


def _replicates(model: Model, limits: Limits, seed: int) -> dict[str, Computed]:
    names = {term.statement: name for name, term in likelihood_terms(model).items()}
    found = {}
    for number, item in enumerate(Prediction(model, {}, limits).observations.values()):
        if isinstance(item, Observation) and item.statement in names:
            each = item.distribution
            found[names[item.statement]] = Computed(
                item.shape or (1,),
                partial(_replicate, item, np.random.default_rng([seed, number])),
                is_count=each.support.whole,
                width=each.width if each.family.categories else 1,
            )
    if not found:
        message = "The model has no `~` with given data alone on its left: nothing to replicate."
        raise Fault("no_observation", message, ("posterior_predictive",))
    return found


def _replicate(
    item: Observation, generator: np.random.Generator, given: Given, count: int
) -> AnyArray:
    arguments = (
        with_gaps(node, evaluate([node], given)[0] if node.value is None else node.value[..., None])
        for node in item.distribution.arguments
    )
    return item.distribution.draw(generator, (*item.shape, count), *arguments)
