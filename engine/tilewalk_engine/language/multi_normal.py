"""The multivariate normal with a fixed covariance, which is factorised once."""

import math

import numpy as np

from tilewalk_engine.array_types import AnyArray
from tilewalk_engine.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import square
from tilewalk_engine.graph.node import Node, constant, reserve


def factorise(mean: Node, cov: Node) -> tuple[Node, ...]:
    """Return the mean, the Cholesky factor, its inverse transposed, and the density's peak."""
    if cov.value is None:
        message = "In this version, `multi_normal` needs a covariance made of numbers and data."
        raise Fault("unavailable", message)
    if cov.ndim < 2 or cov.shape[-1] != cov.shape[-2] or not cov.size:
        message = f"`cov` must be a square matrix, not of shape {cov.shape}. `diag(v)` makes one."
        raise Fault("shapes", message)
    size = cov.shape[-1]
    reserve(cov.size * (4 + size // 200))
    with np.errstate(all="ignore"):
        widths = np.sqrt(np.diagonal(cov.value, axis1=-2, axis2=-1))
        correlation = cov.value / widths[..., None] / widths[..., None, :]
    if not np.allclose(correlation, correlation.mT, rtol=0, atol=1e-6):
        message = "`cov` must be symmetric, with no missing cell and a positive diagonal."
        raise Fault("covariance", message)
    try:
        lower = np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError:
        message = "`cov` is not positive definite. Check it, or add a little to its diagonal."
        raise Fault("covariance", message) from None
    factor = lower * widths[..., None]
    log_determinant = np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(-1)
    peak = -log_determinant - 0.5 * size * math.log(2 * math.pi)
    whitening = np.linalg.inv(lower).mT / widths[..., None]
    centre = mean + constant(np.zeros(cov.shape[:-1]))
    return centre, constant(factor), constant(whitening), constant(peak)


def log_density(x: Node, mean: Node, _: Node, whitening: Node, peak: Node) -> Node:
    if x.shape[-1:] != mean.shape[-1:]:
        message = f"The variable's last axis must have `cov`'s size, {mean.shape[-1]}; its shape is"
        raise Fault("shapes", f"{message} {x.shape}.")
    rows = arrays.index(x - mean, ..., None, slice(None))
    return peak - 0.5 * arrays.reduce("add", square(arrays.matmul(rows, whitening)), (-2, -1))


def draw(generator: np.random.Generator, mean: AnyArray, factor: AnyArray) -> AnyArray:
    result: AnyArray = mean + factor[..., 0] @ generator.standard_normal(mean.shape)
    return result
