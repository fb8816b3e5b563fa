"""The matrix exponential: Taylor's series of a matrix halved until it is small, then squarings.

A diagonal element that is near 1 is held as its difference from 1. So a slow rate keeps its digits
however many halvings a fast one needs, and so does an element that decays to nearly nothing.

The adjoint is the derivative at the transpose, in the direction of the cotangent (Higham 2008,
"Functions of Matrices", chapter 3). It takes the same steps, on a matrix with its derivative.
"""

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import matrices
from tilewalk_engine.graph.node import Node, make
from tilewalk_engine.graph.operation import STRUCTURAL, Structural
from tilewalk_engine.graph.operations.backward import Backward

SMALL_NORM, TERM_PAIRS = 0.5, 7  # the first term left out is then below the rounding error
MOST_HALVINGS = 100  # a larger matrix gives NaN
_USUAL_PRODUCTS = TERM_PAIRS + 6


def _product(left: AnyArray, right: AnyArray) -> AnyArray:
    """Along the first axis are a matrix and perhaps its derivative."""
    product = left[0] @ right
    product[1:] += left[1:] @ right[0]
    return np.asarray(product)


def _exponential(_: None, *operands: AnyArray) -> AnyArray:
    """Or with a second operand, its derivative in that direction."""
    small = np.moveaxis(np.array(np.broadcast_arrays(*operands), np.float64), -1, 1)
    norm = np.abs(small[0]).sum(axis=-1, keepdims=True).max(axis=-2, keepdims=True)
    halvings = np.maximum(0, np.ceil(np.log2(norm / SMALL_NORM)))
    halvings = np.where(halvings <= MOST_HALVINGS, halvings, np.nan)
    small = small * 0.5**halvings
    square, power = _product(small, small), np.zeros(small.shape)
    for k in range(2 * TERM_PAIRS, 0, -2):
        power = (small + (square + _product(square, power)) / k) / (k - 1)
    diagonal = np.arange(small.shape[-1])
    ones = np.ones(small.shape[1:-1])  # what the diagonal lacks
    for done in range(int(np.nan_to_num(halvings).max())):
        restored = ones * (power[0][..., diagonal, diagonal] < -0.5)
        power[0][..., diagonal, diagonal] += restored
        ones -= restored
        squared = _product(power, power) + (ones[..., None] + ones[..., None, :]) * power
        power = np.where(done < halvings, squared, power)
    power[0][..., diagonal, diagonal] += ones
    return np.asarray(np.moveaxis(power[-1], 0, -1))


def _adjoint(back: Backward) -> Node:
    return back.finite(make("expm_slope", matrices.transposed(back.node.arguments[0]), back.whole))


def _elements(node: Node) -> int:
    return node.size * (2 + node.shape[-1]) * _USUAL_PRODUCTS


STRUCTURAL["expm"] = Structural(
    _exponential,
    lambda _, square: square.shape,
    (_adjoint,),
    _elements,
    reach=STRUCTURAL["cholesky"].reach,
)
STRUCTURAL["expm_slope"] = Structural(
    _exponential, lambda _, square, __: square.shape, elements=_elements, cost=3
)
