"""The continued fraction behind the tails of the beta and gamma distributions, and their kin.

I_x(a, b) = x^a (1 - x)^b / B(a, b) / fraction, after DiDonato and Morris (1992), ACM TOMS 18, 360.
Its arguments are 1 / a, x, b x and a - (a + b) x. These stay finite as a or b grows without end,
and there the fraction is that of the upper or the lower incomplete gamma function.
"""

from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import AnyArray

# It takes about the cube root of the lesser of a and b, times ten. Unfinished, it is NaN.
MOST_TERMS = 20_000
TOLERANCE = 1e-15


def first_term(r: Any, gap: Any) -> Any:
    return (gap + 1) / (r + 1)


def next_ratios(m: Any, c: Any, d: Any, r: Any, x: Any, bx: Any, gap: Any) -> tuple[Any, Any]:
    """Term m of Lentz's method, for numbers of any kind. It multiplies the fraction by c d."""
    shrink, rest = 1 / (1 + (2 * m - 1) * r), m * (bx - m * x)
    top = (1 + (m - 1) * r) * shrink * (x + (bx + (m - 1) * x) * r) * shrink * rest
    bottom = m + rest * r * shrink + (1 + m * r) * (gap + 1 + m * (2 - x)) / (1 + (2 * m + 1) * r)
    return bottom + top / c, 1 / (bottom + top * d)


def beta_fraction(*arguments: AnyArray) -> AnyArray:
    table = np.array(np.broadcast_arrays(*arguments))
    shape, table = table.shape[1:], table.reshape(4, -1)
    result = first_term(table[0], table[3])
    places, c, d = np.arange(result.size), result.copy(), np.zeros(result.size)
    for m in range(1, MOST_TERMS):
        c, d = next_ratios(m, c, d, *table)
        result[places] *= c * d
        if not (going := np.abs(c * d - 1) > TOLERANCE).all():
            places, c, d, table = places[going], c[going], d[going], table[:, going]
        if not places.size:
            break
    result[places] = np.nan
    return np.asarray(result.reshape(shape))
