"""Finds where the draws stand on a density that rounding has spoilt.

The density can be noise, as under an ill-conditioned covariance. Or it can end in a wall, as where
a probability rounds to 1.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.faults import Fault, Notice, listing
from tilewalk_engine.diagnostics.observed import Observed
from tilewalk_engine.diagnostics.ranks import spaced_rows
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.jostling import (
    factorised,
    is_nearly_singular,
    jostled,
    past_limits,
    saturated,
)
from tilewalk_engine.graph.node import Node, as_node, building, constant, in_order
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.work import serial_steps
from tilewalk_engine.model.model import Model, Term

_SOLVERS = {"map", "while"}  # whose own tolerance is far coarser than rounding
_SAMPLES, _SAMPLED_NUMBERS = 2048, 2**20

Given = dict[Node, AnyArray]
Cause = Node | Literal["noise", "wall", "truncation"]  # a node is the matrix that is to blame


@dataclass(frozen=True)
class Spoilt:
    term: Term
    draws: Array  # the parameters' values where it is spoilt, as columns
    share: float  # of the draws that were tried
    error: float  # in the log density, typically
    cause: Cause


def spoilt_term(observed: Observed) -> Spoilt | None:
    model, generator = observed.model, np.random.default_rng(0)
    terms = [term for term in model.terms if term.is_prior or not observed.prior_only]
    draws = _telling_draws(observed)
    for term in sorted(terms, key=lambda term: term.is_prior):
        count = _affordable(observed, term, len(terms))
        if count and (found := _spoilt(model, term, draws[:, :count], generator)):
            return found
    return None


def ill_conditioned_at(model: Model, points: Array, *, prior_only: bool) -> Notice | None:
    """For a job with no draws, which noise may have held up in its search or warm-up.

    Only a matrix is blamed, since these points may lie where no draw would.
    """
    values, given = [p.value for p in model.parameters], {model.position: points.T}
    draws = np.concatenate([v.reshape(-1, len(points)) for v in evaluate(values, given)])
    for term in (term for term in model.terms if term.is_prior or not prior_only):
        if factorised([term.total], set(values)) and _jostled_nodes(model, term):
            found = _spoilt(model, term, draws, np.random.default_rng(0))
            if found and isinstance(found.cause, Node):
                return warning(model, found)
    return None


def _telling_draws(observed: Observed) -> Array:
    """As columns. Walls are at the edges, so those alternate with ordinary draws at first."""
    own = observed.model.parameter_values
    rows = spaced_rows(
        observed.stored, max(1, min(_SAMPLES, _SAMPLED_NUMBERS // own) // observed.walkers)
    )
    draws = np.moveaxis(observed.stored.read(rows, slice(0, own)), 2, 0).reshape(own, -1)
    count = draws.shape[1]
    edge = int(policy.SPOILT_SHARE * count)
    edges = np.argsort(draws[: policy.NAMED_PARAMETERS], axis=1)[:, [edge, -1 - edge]].ravel()
    others = np.random.default_rng(0).permutation(count)[: policy.JOSTLED_DRAWS[1]]
    return draws[:, np.insert(others, np.arange(len(edges)) % len(others), edges)]


def _jostled_nodes(model: Model, term: Term) -> list[Node]:
    """There are none where the check leaves the term out."""
    values = {parameter.value for parameter in model.parameters}
    nodes = [node for node in in_order([term.total], values) if node.value is None]
    operations = {node.operation for node in nodes}
    is_long = "scan" in operations and serial_steps(term.total) > policy.JOSTLED_STEPS
    return [] if is_long or operations & _SOLVERS else nodes


def _affordable(observed: Observed, term: Term, terms: int) -> int:
    """Draws, for a small share of what the job has spent on this term."""
    if not (nodes := _jostled_nodes(observed.model, term)):
        return 0
    values = {parameter.value for parameter in observed.model.parameters}
    least, most = policy.JOSTLED_DRAWS
    count = policy.JOSTLED_NUMBERS // (terms * sum(node.size for node in nodes))
    is_joint = term.distribution and term.distribution.family.joint
    if is_joint or factorised([term.total], values) or not observed.folded:
        evaluations = observed.record.steps * observed.walkers
        count = max(count, least, evaluations // policy.EVALUATIONS_PER_JOSTLE)
    return min(count, most)


def _given(model: Model, draws: Array) -> Given:
    own = (p for p in model.parameters if p.value.size)
    return {p.value: draws[p.columns].reshape(*p.shape, -1) for p in own}


def _spoilt(model: Model, term: Term, draws: Array, generator: Generator) -> Spoilt | None:
    outputs, given = [term.total], _given(model, draws)
    (plain,) = evaluate(outputs, given)

    def errors(only: Node | None = None) -> Array:
        found = np.abs(jostled(outputs, given, generator, only)[0] - plain)
        return np.where(np.isnan(found), math.inf, found)

    def verdict(errors: Array, cause: Cause = "noise") -> Spoilt | None:
        spoilt = ~(errors <= policy.ROUNDING_NOISE)
        if spoilt.mean() < policy.SPOILT_SHARE:
            return None
        return Spoilt(term, draws[:, spoilt], spoilt.mean(), np.median(errors[spoilt]), cause)

    def ended(further: AnyArray) -> Array:
        return np.where(np.isfinite(plain) & ~np.isfinite(further), math.inf, 0)

    for matrix, other in _with_other_last_digits(term, generator):
        shifts = evaluate([other], given)[0] - plain  # one that all draws share does no harm
        if found := verdict(np.abs(shifts - np.median(shifts)), matrix):
            return found
    if verdict(everywhere := errors()):
        for matrix in factorised(outputs, given):
            if found := verdict(errors(matrix), matrix):
                return found
        if found := verdict(ended(saturated(outputs, given)[0]), "wall"):
            return found
        # Two values that are equal by design may be jostled apart, to no density at all.
        if found := verdict(np.nan_to_num(everywhere, posinf=0)):
            return found
    if beyond := past_limits(outputs, given):
        return verdict(ended(beyond[0]), "truncation")
    return None


def _with_other_last_digits(term: Term, generator: Generator) -> Iterator[tuple[Node, Node]]:
    """A fixed covariance was factorised once, and is no longer in the graph. Each that is nearly
    singular comes with the term's total for a jostled copy."""
    if not (term.distribution and term.left and term.distribution.family.joint):
        return
    for matrix in term.distribution.arguments:
        if matrix.value is not None and is_nearly_singular(matrix.value):
            noise = np.finfo(float).eps * generator.uniform(-1, 1, matrix.shape)
            with building():
                copy = constant(matrix.value + matrix.value * noise)
                arguments = [copy if a is matrix else a for a in term.distribution.arguments]
                try:
                    total = arrays.total(term.distribution.given(arguments).logpdf(term.left))
                except Fault:  # it is no longer positive definite
                    total = as_node(math.nan)
            yield matrix, total


def warning(model: Model, found: Spoilt) -> Notice:
    line, example = found.term.line, found.draws[:, 0]
    place = listing(f"{n} = {x:.6g}" for n, x in zip(model.value_names, example, strict=False))
    where = f"in {found.share:.0%} of the points tried, such as {place}"
    if isinstance(found.cause, Node):
        return Notice("ill_conditioned", _about_matrix(model, found, found.cause, where))
    if found.cause == "wall":
        return Notice(
            "rounding",
            f"A value on line {line} all but rounds to 0 or 1 {where}. Just beyond, the density "
            "is lost, which makes a wall that walkers cannot pass. Do not trust these draws. Work "
            "in logarithms (`logcdf`, `logsf`, `log_softmax`, `logsumexp`, `binomial_logit`), "
            "look for outliers in the data, or use a firmer prior.",
        )
    if found.cause == "truncation":
        return Notice(
            "rounding",
            f"On line {line}, the limits of `truncated` hold too little of the mass for float64, "
            f"or nearly, {where}. Walkers cannot go further, so part of the posterior may be "
            "missing. Give the parameters a firmer prior.",
        )
    return Notice(
        "rounding",
        f"Rounding changes the log density of line {line} by about {found.error:.2g} {where}. Do "
        "not trust these draws. Terms that are huge, or nearly equal, cancel there. Look for wild "
        "values in the data, rescale it, work in logarithms (`logcdf`, `logsf`, `logsumexp`, "
        "`log1p`, `expm1`), or use a firmer prior.",
    )


def _about_matrix(model: Model, found: Spoilt, matrix: Node, where: str) -> str:
    size, line = matrix.shape[-1], found.term.line
    name = _name_of(model, matrix)
    subject = f"`{name}`" if name else f"The {size} by {size} matrix"
    (values,) = evaluate([matrix], _given(model, found.draws[:, :1]))
    largest = np.abs(np.diagonal(values[..., 0], 0, -2, -1)).max()
    jitter = 10.0 ** np.round(np.log10(policy.JITTER * largest))
    return (
        f"{subject} on line {line} is so ill-conditioned that the density is rounding noise "
        f"{where}. Do not trust this fit. Add jitter "
        f"to its diagonal, as in `{name or '...'} + {jitter:.0e} * eye({size})`, or a noise term."
    )


def _name_of(model: Model, matrix: Node) -> str | None:
    """It may have been checked, transposed or flipped on its way to the factorisation."""
    names = {node: name for name, node in model.named.items() if node.shape == matrix.shape}

    def sources(node: Node) -> tuple[Node, ...]:
        is_copy = node.operation in ("take", "reshape", "where") and node not in names
        return node.arguments if is_copy else ()

    return next((names[n] for n in in_order([matrix], needs=sources) if n in names), None)
