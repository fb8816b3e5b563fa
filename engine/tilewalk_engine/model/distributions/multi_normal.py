"""The multivariate normal. A fixed covariance is factorised once, and any other by each walker."""

import math

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import isnan, log, square, where
from tilewalk_engine.graph.node import Node, as_number, broadcast_shape, constant, make, reserve
from tilewalk_engine.graph.operation import compute
from tilewalk_engine.model.distributions.distribution import (
    REAL,
    Distribution,
    Family,
    first_argument,
)

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_ASYMMETRY = 1e-5  # of a correlation


def multi_normal(mean: Node, cov: Node) -> Distribution:
    if cov.ndim < 2 or cov.shape[-1] != cov.shape[-2] or not cov.size:
        message = f"`cov` must be a square matrix, not of shape {cov.shape}. `diag(v)` makes one."
        raise Fault("shapes", message)
    centre = mean + constant(np.zeros(cov.shape[:-1]))
    if cov.value is None:
        return Distribution("multi_normal", _VARYING, (centre, as_number(cov)))
    return Distribution("multi_normal", _FIXED, (centre, *_factorise(cov.value)))


def _factorise(cov: AnyArray) -> tuple[Node, ...]:
    """Return the Cholesky factor, its inverse, and the density's peak."""
    size = cov.shape[-1]
    reserve(cov.size * (4 + size // 200))
    with np.errstate(all="ignore"):
        widths = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
        correlation = cov / widths[..., None] / widths[..., None, :]
    if not np.allclose(correlation, correlation.mT, rtol=0, atol=_ASYMMETRY):
        message = "`cov` must be symmetric, with no missing cell and a positive diagonal."
        raise Fault("covariance", message)
    try:
        lower = np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError:
        message = "`cov` is not positive definite. Check it, or add a little to its diagonal."
        raise Fault("covariance", message) from None
    factor = lower * widths[..., None]
    peak = -np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(-1) - size * _LOG_ROOT_TWO_PI
    return constant(factor), constant(np.linalg.inv(lower) / widths[..., None, :]), constant(peak)


def _residuals(x: Node, mean: Node) -> Node:
    if x.shape[-1:] != mean.shape[-1:]:
        message = f"The variable's last axis must have `cov`'s size, {mean.shape[-1]}; its shape is"
        raise Fault("shapes", f"{message} {x.shape}.")
    return x - mean


def _fixed_density(x: Node, mean: Node, _: Node, whitening: Node, peak: Node) -> Node:
    residuals = _residuals(x, mean)
    if whitening.ndim > 2:
        white = arrays.reduce(
            "add", whitening * arrays.index(residuals, ..., None, slice(None)), -1
        )
    elif residuals.ndim == 1:  # this way round, the matrix is read along its rows
        white = arrays.matmul(whitening, residuals)
    else:
        white = arrays.matmul(residuals, arrays.transpose(whitening, (1, 0)))
    return peak - 0.5 * arrays.reduce("add", square(white), -1)


def _varying_density(x: Node, mean: Node, cov: Node) -> Node:
    """Rows that are added below a matrix come out of its factorisation whitened."""
    residuals, size = _residuals(x, mean), cov.shape[-1]
    batch = broadcast_shape(residuals.shape[:-1], cov.shape[:-2])
    if cov.ndim == 2:
        parts = [cov, arrays.reshape(residuals, (math.prod(batch), size))]
    else:
        rows = arrays.index(arrays.broadcast_to(residuals, (*batch, size)), ..., None, slice(None))
        parts = [arrays.broadcast_to(cov, (*batch, size, size)), rows]
    tall = arrays.concatenate(parts, -2)
    if tall.value is not None:
        reserve(tall.size * size // 20)
    factor = make("cholesky", tall)
    log_determinant = arrays.reduce("add", log(_diagonal(factor)), -1)
    white = arrays.along(factor, factor.ndim - 2, slice(size, None))
    distance = arrays.reshape(arrays.reduce("add", square(white), -1), batch)
    density = -0.5 * distance - (log_determinant + arrays.count(size) * _LOG_ROOT_TWO_PI)
    density = where(isnan(log_determinant), -math.inf, density)  # not positive definite
    # Only one triangle is factorised. A matrix that is not symmetric is a mistake: NaN says so.
    variances = abs(_diagonal(cov))
    mirrored = arrays.transpose(cov, (*range(cov.ndim - 2), cov.ndim - 1, cov.ndim - 2))
    allowed = arrays.index(variances * _ASYMMETRY**2, ..., None) * arrays.index(
        variances, ..., None, slice(None)
    )
    excess = arrays.reduce("maximum", square(cov - mirrored) - allowed, (-2, -1))
    return where(excess <= 0, density, math.nan)


def _conditionals(residuals: Node, root: Node) -> Node:
    """Each element's density given the rest, where `root` times its transpose is the precision."""
    white = arrays.reduce("add", root * arrays.index(residuals, ..., None), -2, keepdims=True)
    pull, precision = (arrays.reduce("add", root * other, -1) for other in (white, root))
    return 0.5 * (log(precision) - square(pull) / precision) - _LOG_ROOT_TWO_PI


def _fixed_conditionals(x: Node, mean: Node, _: Node, whitening: Node, __: Node) -> Node:
    order = (*range(whitening.ndim - 2), whitening.ndim - 1, whitening.ndim - 2)
    return _conditionals(x - mean, arrays.transpose(whitening, order))


def _varying_conditionals(x: Node, mean: Node, cov: Node) -> Node:
    size, rows = cov.shape[-1], cov.ndim - 2
    identity = arrays.broadcast_to(constant(np.eye(size)), cov.shape)
    factor = make("cholesky", arrays.concatenate([cov, identity], rows))
    return _conditionals(x - mean, arrays.along(factor, rows, slice(size, None)))


def _diagonal(matrix: Node) -> Node:
    places = np.arange(matrix.shape[-1])
    return arrays.index(matrix, ..., places, places, key="diagonal")


def _draw(
    generator: np.random.Generator, shape: Shape, mean: AnyArray, factor: AnyArray, *_: AnyArray
) -> AnyArray:
    normals = generator.standard_normal(shape)
    if factor.shape[-1] == 1:
        return np.asarray(mean + factor[..., 0] @ normals)
    return np.asarray(mean + np.einsum("...ijw,...jw->...iw", factor, normals))


_FIXED = Family(
    {"mean": REAL, "cov": REAL, "whitening": REAL, "peak": REAL},
    REAL,
    _fixed_density,
    _draw,
    joint=True,
    conditionals=_fixed_conditionals,
    centre=first_argument,
    extra_axes=(0, 1, 1, -1),
)
_VARYING = Family(
    {"mean": REAL, "cov": REAL},
    REAL,
    _varying_density,
    lambda generator, shape, mean, cov: _draw(
        generator, shape, mean, compute("cholesky", None, [cov])
    ),
    joint=True,
    conditionals=_varying_conditionals,
    centre=first_argument,
    extra_axes=(0, 1),
)
