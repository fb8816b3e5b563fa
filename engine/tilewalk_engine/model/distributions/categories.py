"""Outcomes that are categories, counted from 0, and the counts of such outcomes."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy import special

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.choices import log_softmax, logsumexp, picked
from tilewalk_engine.graph.logarithms import log_of
from tilewalk_engine.graph.maths import gammaln, log_rising, softplus, weighted
from tilewalk_engine.graph.node import Node, as_number
from tilewalk_engine.model.distributions import counts, families, tails
from tilewalk_engine.model.distributions.continuous import logistic_tails
from tilewalk_engine.model.distributions.discrete import summed_tails
from tilewalk_engine.model.distributions.distribution import (
    COUNT,
    POSITIVE,
    REAL,
    SHARES,
    TOTAL,
    Breach,
    Distribution,
    Domain,
    Family,
    is_left_out,
)

_LOG_ODDS = Domain("a number, or `-inf`", may_be_infinite=True)


def one_of(count: int) -> Domain:
    description = f"one of its {count} categories, which count from 0 to {count - 1}"
    return Domain(description, 0, arrays.count(count - 1), whole=True)


def _categorical(k: Node, p: Node) -> Node:
    """With the fewer logarithms."""
    return log_of(picked(p, k)) if p.size > k.size else picked(log_of(p), k)


def _draw_category(generator: Generator, weights: AnyArray) -> AnyArray:
    """From weights along the last axis."""
    ends = np.cumsum(weights, -1)
    chosen = (generator.random(ends[..., -1:].shape) * ends[..., -1:] >= ends[..., :-1]).sum(-1)
    return np.where(ends[..., -1] > 0, chosen, np.nan)


_CATEGORICAL = Family(
    {"p": SHARES},
    lambda p: one_of(p.shape[-1]),
    _categorical,
    _draw_category,
    lambda k, p: summed_tails(k, log_of(p)),
    extra_axes=(1,),
    categories="unordered",
)
_CATEGORICAL_LOGIT = replace(
    _CATEGORICAL,
    arguments={"eta": _LOG_ODDS},
    log_density=lambda k, eta: picked(eta, k) - logsumexp(eta, -1),
    draw=lambda generator, eta: _draw_category(generator, np.asarray(special.softmax(eta, -1))),
    tails=lambda k, eta: summed_tails(k, log_softmax(eta)),
)


def _padded(x: Node, first: float, last: float) -> Node:
    before, after = (arrays.filled((*x.shape[:-1], 1), end) for end in (first, last))
    return arrays.concatenate([before, x, after], -1)


def _cut(cuts: Node, k: Node) -> Node:
    """The lower end of category k."""
    return picked(_padded(cuts, -math.inf, math.inf), k)


def _steps(cuts: Node) -> Node:
    last = cuts.ndim - 1
    return arrays.along(cuts, last, slice(1, None)) - arrays.along(cuts, last, slice(-1))


def _ordered_logistic(k: Node, eta: Node, cuts: Node) -> Node:
    """The difference of two logistic tails is a product, in which nothing cancels."""
    widths = _padded(tails.complement(-_steps(cuts)), 0, 0)
    return picked(widths, k) - softplus(_cut(cuts, k) - eta) - softplus(eta - _cut(cuts, k + 1))


def _ordered_probit(k: Node, eta: Node, cuts: Node) -> Node:
    return tails.between(tails.normal(_cut(cuts, k) - eta), tails.normal(_cut(cuts, k + 1) - eta))


def _ordinal(
    log_density: Callable[..., Node],
    sides: Callable[[Node], tails.Sides],
    noisy: Callable[[Generator, AnyArray], AnyArray],
) -> Family:
    """The category is the number of cuts below `eta` with noise added."""
    return Family(
        {"eta": REAL, "cuts": REAL},
        lambda _, cuts: one_of(cuts.shape[-1] + 1),
        log_density,
        lambda generator, eta, cuts: (noisy(generator, eta)[..., None] > cuts).sum(-1),
        lambda k, eta, cuts: sides(_cut(cuts, k + 1) - eta),
        rules=lambda _, cuts: [Breach(_steps(cuts) <= 0, _steps(cuts), "diff(cuts)", "above 0", 1)],
        extra_axes=(0, 1),
        categories="ordered",
    )


_ORDERED_LOGISTIC = _ordinal(_ordered_logistic, logistic_tails, Generator.logistic)
_ORDERED_PROBIT = _ordinal(_ordered_probit, tails.normal, Generator.normal)


def _sum(x: Node) -> Node:
    return arrays.reduce("add", x, -1)


def _log_arrangements(x: Node, each: Node) -> Node:
    if x.shape[-1:] != each.shape[-1:]:
        message = f"The counts' last axis must have the {each.shape[-1]} categories; their shape is"
        raise Fault("shapes", f"{message} {x.shape}. For single outcomes, use `categorical`.")
    return gammaln(_sum(x) + 1) - _sum(gammaln(x + 1))


def _multinomial(x: Node, log_p: Node) -> Node:
    return _log_arrangements(x, log_p) + _sum(weighted(x, log_p))


def _dirichlet_multinomial(x: Node, alpha: Node, _: Node) -> Node:
    arrangements = _log_arrangements(x, alpha)
    return arrangements + _sum(log_rising(alpha, x)) - log_rising(_sum(alpha), _sum(x))


def _draw_counts(generator: Generator, shape: Shape, p: AnyArray, n: AnyArray) -> AnyArray:
    """Each category takes its share of what the earlier ones have left."""
    p = np.moveaxis(np.broadcast_to(p, shape), -2, 0)
    valid = (p >= 0).all(axis=0) & np.isfinite(p.sum(axis=0) + n) & (n >= 0)
    shares = np.clip(np.nan_to_num(p / np.cumsum(p[::-1], axis=0)[::-1]), 0, 1)
    left, drawn = np.where(valid, n, 0), []
    for share in shares:
        drawn.append(counts.draw_binomial(generator, left, share))
        left = left - drawn[-1]
    return np.moveaxis(np.where(valid, drawn, np.nan), 0, -2)


def _of_counts(
    argument: dict[str, Domain],
    log_density: Callable[..., Node],
    mean_shares: Callable[[AnyArray], AnyArray],
    draw_shares: Callable[..., AnyArray] | None = None,
) -> Family:
    def draw(generator: Generator, shape: Shape, own: AnyArray, n: AnyArray) -> AnyArray:
        p = draw_shares(generator, shape, own) if draw_shares else mean_shares(own)
        return _draw_counts(generator, shape, p, n)

    return Family(
        argument | {"n": TOTAL},
        lambda _, n: COUNT if is_left_out(n) else replace(COUNT, total=n),
        log_density,
        draw,
        joint=True,
        extra_axes=(0, -1),
        centre=lambda own, n: mean_shares(own) * n[..., None, :],
    )


_MULTINOMIAL = _of_counts({"p": SHARES}, lambda x, p, _: _multinomial(x, log_of(p)), lambda p: p)
_MULTINOMIAL_LOGIT = _of_counts(
    {"eta": _LOG_ODDS},
    lambda x, eta, _: _multinomial(x, log_softmax(eta)),
    lambda eta: np.asarray(special.softmax(eta, -2)),
)
_DIRICHLET_MULTINOMIAL = _of_counts(
    {"alpha": POSITIVE},
    _dirichlet_multinomial,
    lambda alpha: alpha / alpha.sum(-2, keepdims=True),
    families.FAMILIES["dirichlet"].draw,
)


def _made(name: str, family: Family, *given: Node | None) -> Distribution:
    arguments = tuple(as_number(argument or math.nan) for argument in given)
    for word, argument, extra in zip(family.arguments, arguments, family.extra_axes, strict=True):
        if extra + family.joint and (not argument.ndim or not argument.shape[-1]):
            each = "boundary between categories" if word == "cuts" else "category"
            message = f"`{name}`'s `{word}` needs an element for each {each} along its last axis"
            raise Fault("shapes", f"{message}, but has the shape {argument.shape}.")
    return Distribution(name, family, arguments)


DISTRIBUTIONS: dict[str, Callable[..., Distribution]] = {
    "categorical": lambda p: _made("categorical", _CATEGORICAL, p),
    "categorical_logit": lambda eta: _made("categorical_logit", _CATEGORICAL_LOGIT, eta),
    "ordered_logistic": lambda eta, cuts: _made("ordered_logistic", _ORDERED_LOGISTIC, eta, cuts),
    "ordered_probit": lambda eta, cuts: _made("ordered_probit", _ORDERED_PROBIT, eta, cuts),
    "multinomial": lambda p, n=None: _made("multinomial", _MULTINOMIAL, p, n),
    "multinomial_logit": lambda eta, n=None: _made("multinomial_logit", _MULTINOMIAL_LOGIT, eta, n),
    "dirichlet_multinomial": lambda alpha, n=None: _made(
        "dirichlet_multinomial", _DIRICHLET_MULTINOMIAL, alpha, n
    ),
}
