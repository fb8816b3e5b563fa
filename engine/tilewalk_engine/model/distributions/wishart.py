"""Distributions of covariance and correlation matrices, and of their Cholesky factors.

All are drawn from Bartlett's decomposition: an LKJ matrix is the correlation of a Wishart one.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.maths import gammaln, log, log_rising, square
from tilewalk_engine.graph.node import Node, as_number, constant
from tilewalk_engine.graph.operation import compute
from tilewalk_engine.model.distributions.distribution import (
    POSITIVE,
    REAL,
    Breach,
    Distribution,
    Domain,
    Family,
)
from tilewalk_engine.model.distributions.matrix_forms import (
    CORRELATION,
    CORRELATION_FACTOR,
    COVARIANCE,
    FACTOR,
    Form,
)


def _bartlett(generator: Generator, nu: AnyArray, shape: Shape) -> Array:
    """Factors of Wishart matrices of unit scale, with the walkers' axis before the matrix's."""
    *batch, size, _, walkers = shape
    factor = np.tril(generator.standard_normal((*batch, walkers, size, size)))
    freedoms = np.where((nu > size - 1) & (nu < np.inf), nu, np.nan)[..., None] - np.arange(size)
    squares = 2 * generator.standard_gamma(freedoms / 2, factor.shape[:-1])
    factor[..., range(size), range(size)] = np.sqrt(squares)
    return factor


def _in_form(form: Form, factor: Array) -> Array:
    return np.moveaxis(factor if form.is_factor else factor @ factor.mT, -3, -1)


def _weighted_logs(factor: Node, powers: Node) -> Node:
    return arrays.reduce("add", powers * log(matrices.diagonal(factor)), -1)


def _support(form: Form) -> Domain:
    return Domain("a matrix", matrix=form.constraint)


def _lkj(name: str, form: Form) -> Callable[..., Distribution]:
    what = f"The variable of `{name}`"

    def log_density(x: Node, eta: Node) -> Node:
        size, eta = form.checked(x, what).shape[-1], arrays.index(eta, ..., None)
        later = constant(np.arange(size)[::-1] * 1.0)  # rows after each
        powers = 2 * (eta - 1) + later if form.is_factor else 2 * (eta - 1)
        halves = 0.5 * constant(np.arange(size) * 1.0)
        normaliser = log_rising(eta + 0.5 * later, halves) - math.log(math.pi) * halves
        density = _weighted_logs(form.factor(x), powers) + arrays.reduce("add", normaliser, -1)
        return form.guarded(density, x, what)

    def draw(generator: Generator, shape: Shape, eta: AnyArray) -> Array:
        factor = _bartlett(generator, 2 * eta + shape[-2] - 1, shape)
        return _in_form(form, factor / np.linalg.norm(factor, axis=-1, keepdims=True))

    family = Family(
        {"eta": POSITIVE},
        _support(form),
        log_density,
        draw,
        joint=True,
        extra_axes=(-2,),
        location=None,
    )
    return lambda eta: Distribution(name, family, (as_number(eta),))


def _wishart(name: str, form: Form, *, is_inverse: bool) -> Callable[..., Distribution]:
    what = f"The variable of `{name}`"

    def log_density(x: Node, nu: Node, scale: Node) -> Node:
        if form.checked(x, what).shape[-1] != (size := scale.shape[-1]):
            raise Fault("shapes", f"{what} has {x.shape[-1]} rows, but `scale` has {size}.")
        own, other = form.factor(x), form.factor(scale)
        top, bottom = (other, own) if is_inverse else (own, other)
        trace = arrays.reduce("add", square(matrices.solve(bottom, top, "lower")), (-2, -1))
        rows = constant(np.arange(size) * 1.0)
        gammas = gammaln(0.5 * (arrays.index(nu, ..., None) - rows))
        doubling = arrays.count(size) * math.log(2)
        density = (
            nu * (matrices.log_diagonal(top) - matrices.log_diagonal(bottom) - 0.5 * doubling)
            - _weighted_logs(own, rows + 1 if form.is_factor else arrays.count(size + 1))
            - 0.5 * trace
            - arrays.reduce("add", gammas + 0.5 * math.log(math.pi) * rows, -1)
        )
        density = density + doubling if form.is_factor else density
        return form.guarded(form.guarded(density, x, what), scale, "`scale`")

    def draw(generator: Generator, shape: Shape, nu: AnyArray, scale: AnyArray) -> Array:
        factor = _bartlett(generator, nu, shape)
        if is_inverse:
            turned = factor[..., ::-1, ::-1].mT[..., None]
            eye = np.broadcast_to(np.eye(shape[-2])[..., None], turned.shape)
            factor = compute("solve", "lower", [turned, eye])[..., 0]
        return _in_form(form, form.drawn_factor(scale) @ factor)

    def rules(nu: Node, scale: Node) -> list[Breach]:
        least = scale.shape[-1] - 1
        return [Breach(nu <= arrays.count(least), nu, "nu", f"above {least}, the rows less one")]

    family = Family(
        {"nu": POSITIVE, "scale": REAL},
        _support(form),
        log_density,
        draw,
        rules=rules,
        joint=True,
        extra_axes=(-2, 0),
        location=1,
    )
    return lambda nu, scale: Distribution(
        name, family, (as_number(nu), form.checked(scale, "`scale`"))
    )


MATRIX_DISTRIBUTIONS: dict[str, Callable[..., Distribution]] = {
    "lkj_corr": _lkj("lkj_corr", CORRELATION),
    "lkj_corr_cholesky": _lkj("lkj_corr_cholesky", CORRELATION_FACTOR),
    **{
        name: _wishart(name, form, is_inverse=name.startswith("inv"))
        for suffix, form in [("", COVARIANCE), ("_cholesky", FACTOR)]
        for name in (f"wishart{suffix}", f"inv_wishart{suffix}")
    },
}
