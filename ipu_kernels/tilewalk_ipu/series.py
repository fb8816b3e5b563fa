"""Functions that PopTorch lacks or computes too coarsely, from operations that it has.

The series are as long as float32 needs. Float64 never runs on an IPU, and takes torch's own.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680)
_STIRLING_FROM = 4
_ERFC_TAIL_FROM = 1.5
_ERFC_TERMS = 12
# The most terms, and the change below which a fraction has converged.
_FRACTION = {torch.float32: (48, 1e-6), torch.float64: (20_000, 1e-15)}


def gammaln(x: Tensor) -> Tensor:
    if x.dtype == torch.float64:
        return torch.lgamma(x)
    negative = x < 0
    direct = _positive_gammaln(torch.where(negative, 1 - x, x))
    sine = torch.sin(math.pi * (x - torch.round(x)))  # exactly 0 at the poles
    return torch.where(negative, math.log(math.pi) - torch.log(torch.abs(sine)) - direct, direct)


def _positive_gammaln(x: Tensor) -> Tensor:
    """Stirling's series, after a small argument is raised by gamma(x + 1) = x gamma(x)."""
    small = x < _STIRLING_FROM
    z = torch.where(small, x + _STIRLING_FROM, x)
    inverse = torch.reciprocal(z)
    square = inverse * inverse
    series = square * _STIRLING[-1]
    for coefficient in _STIRLING[-2:0:-1]:
        series = (series + coefficient) * square
    series = (series + _STIRLING[0]) * inverse
    raised = (z - 0.5) * (torch.log(z) - 1) + (series + 0.5 * (math.log(2 * math.pi) - 1))
    product = x
    for shift in range(1, _STIRLING_FROM):
        product = product * (x + shift)
    return torch.where(small, raised - torch.log(product), raised)


def beta_fraction(r: Tensor, x: Tensor, bx: Tensor, gap: Tensor) -> Tensor:
    """As the engine's `graph/fraction.py`. An IPU cannot stop early, so float32 takes all terms."""
    terms, tolerance = _FRACTION[x.dtype]
    result = c = (gap + 1) / (r + 1)
    d, going = torch.zeros_like(c), torch.logical_not(torch.isnan(c))
    for m in range(1, terms):
        shrink, rest = torch.reciprocal(r * (2 * m - 1) + 1), (bx - x * m) * m
        top = (r * (m - 1) + 1) * shrink * (x + (bx + x * (m - 1)) * r) * shrink * rest
        bottom = (r * m + 1) * (gap + (2 * m + 1) - x * m) / (r * (2 * m + 1) + 1)
        bottom = bottom + rest * r * shrink + m
        c, d = bottom + top / c, torch.reciprocal(bottom + top * d)
        result = torch.where(going, result * c * d, result)
        going = torch.logical_and(going, torch.abs(c * d - 1) > tolerance)
        if x.dtype == torch.float64 and not going.any():
            break
    return torch.where(going, torch.full_like(result, math.nan), result)


def erfc(x: Tensor) -> Tensor:
    """PopTorch's is 1 - erf, which is 0 from x = 4. The tail here is Laplace's fraction."""
    if x.dtype == torch.float64:
        return torch.erfc(x)
    far = torch.clamp(x, _ERFC_TAIL_FROM, 30.0)
    square = far * far
    fraction = square + (2 * _ERFC_TERMS + 0.5)
    for term in range(_ERFC_TERMS, 0, -1):
        fraction = square + (2 * term - 1.5) - torch.reciprocal(fraction) * (term * (term - 0.5))
    tail = torch.exp(-square) * far / (fraction * math.sqrt(math.pi))
    return torch.where(x > _ERFC_TAIL_FROM, tail, 1 - torch.erf(x))
