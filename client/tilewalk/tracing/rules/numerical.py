"""Grids, differences, integrals, polynomials and interpolation."""

from functools import reduce
from typing import Any

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.errors import TABULATE
from tilewalk.tracing.paths import refuse
from tilewalk.tracing.rules.elementwise import where
from tilewalk.tracing.rules.reductions import total
from tilewalk.tracing.rules.table import rule
from tilewalk.tracing.symbol import lift, node_of, plain, unwrap, varies, wrap

_UNITS_AT_ONCE = 64
# SciPy's names for what lies past an edge, and NumPy's.
_PADDINGS: dict[str, Any] = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}
_PADDINGS |= {"wrap": "wrap"}


@rule("linspace")
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, axis: int = 0) -> Any:
    span = plain(stop) - plain(start)
    fractions = np.linspace(0, 1, num, endpoint).reshape(-1, *[1] * span.ndim)
    return np.moveaxis(plain(start) + span * fractions, 0, axis)


rule("logspace")(lambda start, stop, num=50, base=10.0: base ** _linspace(start, stop, num))
rule("geomspace")(lambda start, stop, num=50: np.exp(_linspace(np.log(start), np.log(stop), num)))


def _neighbours(a: Any, axis: int) -> tuple[Any, Any]:
    x = plain(a)
    before = (slice(None),) * (axis % x.ndim)
    return x[(*before, slice(None, -1))], x[(*before, slice(1, None))]


@rule("diff")
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if prepend is not None or append is not None:
        a = np.hstack([part for part in (prepend, a, append) if part is not None])
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = later - earlier
    return a


def _strips(y: Any, x: Any, dx: Any, axis: int) -> Any:
    if x is not None and (x := plain(x)).ndim == 1:
        dx = _diff(x).reshape(-1, *[1] * (np.ndim(y) - 1 - axis % np.ndim(y)))
    elif x is not None:
        dx = _diff(x, axis=axis)
    earlier, later = _neighbours(y, axis)
    return 0.5 * dx * (earlier + later)


@rule("trapezoid trapz scipy.trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return total(_strips(y, x, dx, axis), axis)


@rule("scipy.cumulative_trapezoid")
def _cumulative(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    running = np.cumsum(_strips(y, x, dx, axis), axis)
    return running if initial is None else np.insert(running, 0, 0.0, axis)


@rule("scipy.simpson")
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    """The weights are what SciPy makes of each unit vector."""
    from scipy.integrate import simpson

    if varies(x) or np.ndim(x) > 1:
        refuse("`simpson` is traced on one fixed grid only.", "Give `dx`, or use np.trapezoid.")
    heights: Any = plain(y)
    last = np.moveaxis(heights, axis, -1)
    size, grid = last.shape[-1], unwrap(x)
    blocks = (np.eye(_UNITS_AT_ONCE, size, first) for first in range(0, size, _UNITS_AT_ONCE))
    area = last @ np.concatenate([simpson(units, x=grid) for units in blocks])[:size]
    return dx * area if x is None else area


@rule("scipy.fixed_quad")
def _fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: int = 5) -> Any:
    nodes, weights = np.polynomial.legendre.leggauss(n)
    half = (b - a) / 2
    return half * total(lift(weights) * func(a + half * lift(nodes + 1), *args), -1), None


@rule("gradient")
def _gradient(f: Any, *spacing: Any, **options: Any) -> Any:
    """A slope uses three neighbours. A comb with a tooth at every third place finds one weight."""
    if varies(spacing) or (values := plain(f)).ndim != 1:
        refuse("`gradient` is traced for a vector on a fixed grid.", "Use np.diff.")
    places = np.arange(len(values))
    first = np.clip(places - 1, 0, max(len(values) - 3, 0))
    return sum(
        values[first + (tooth - first) % 3]
        * np.gradient(1.0 * (places % 3 == tooth), *unwrap(spacing), **options)
        for tooth in range(min(3, len(values)))
    )


@rule("scipy.gaussian_filter1d scipy.gaussian_filter")
def _gaussian_filter(
    input: Any, sigma: Any, *, mode: str = "reflect", cval: Any = 0.0, **options: Any
) -> Any:
    from scipy.ndimage import gaussian_filter1d

    if varies(sigma) or (values := plain(input)).ndim != 1:
        refuse("A filter is traced for a vector, at a fixed width.", "Use np.convolve.")
    reach = options.get("radius") or int(options.get("truncate", 4.0) * sigma + 0.5)
    kernel = gaussian_filter1d(np.pad([1.0], reach), sigma, mode="constant", **options)
    if mode == "constant":
        padded = np.concatenate([edge := cval * np.ones(reach), values, edge])
    else:
        padded = values[np.pad(np.arange(len(values)), reach, _PADDINGS[mode])]
    return _convolve(padded, kernel, "valid")


@rule("scipy.splev")
def _splev(x: Any, tck: Any) -> Any:
    from scipy.interpolate import PPoly

    pieces = PPoly.from_spline(unwrap(tck))
    return piecewise_polynomial(pieces.x, pieces.c, lift(x))


@rule("polyval")
def polyval(p: Any, x: Any) -> Any:
    x, (first, *others) = lift(x), plain(p)
    return reduce(lambda value, term: value * x + term, others, first if others else first + 0 * x)


rule("numpy.polynomial.polyval")(lambda x, c: polyval(plain(c)[::-1], x))


def _series(x: Any, c: Any, following: Any) -> Any:
    x = lift(x)
    terms = [np.ones_like(x, float), x]
    for degree in range(1, len(c) - 1):
        terms.append(following(degree, x, terms[-1], terms[-2]))
    return sum(weight * term for weight, term in zip(c, terms, strict=False))


rule("numpy.polynomial.chebval")(lambda x, c: _series(x, c, lambda _, x, a, b: 2 * x * a - b))
rule("numpy.polynomial.legval")(
    lambda x, c: _series(x, c, lambda n, x, a, b: ((2 * n + 1) * x * a - n * b) / (n + 1))
)


@rule("interp")
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if period is not None:
        refuse("`interp` is traced without `period`.", "Wrap `x` with %, and extend the table.")
    at = lift(x)
    result = wrap(graph.call("interp", at.node, node_of(xp), node_of(fp)), at.mask)
    result = result if left is None else where(at < plain(xp)[0], left, result)
    return result if right is None else where(at > plain(xp)[-1], right, result)


def linear_interpolator(x: Any, y: Any, bounds_error: Any, fill_value: Any, at: Any) -> Any:
    """SciPy's `interp1d`. Where that raises for a point outside the table, this gives NaN."""
    x, y, at = plain(x), plain(y), lift(at)
    if x.known:
        order = np.argsort(unwrap(x), kind="stable")
        x, y = x[order], y[order]
    if isinstance(fill_value, str):
        ends = [y[i] + (at - x[i]) * ((y[j] - y[i]) / (x[j] - x[i])) for i, j in ((0, 1), (-1, -2))]
    elif bounds_error is not False:
        ends = [np.nan] * 2
    else:
        ends = list(fill_value) if isinstance(fill_value, tuple) else [fill_value] * 2
    return interp(at, x, y, *ends)


def piecewise_polynomial(knots: Any, coefficients: Any, at: Any) -> Any:
    """A fixed spline. Interpolating a table at whole numbers looks its rows up."""
    if coefficients.ndim != 2:
        refuse("Splines are traced with one value at each point.", TABULATE)
    wide = np.diff(knots) > 0
    knots, coefficients = np.append(knots[:-1][wide], knots[-1]), coefficients[:, wide]
    numbers = np.arange(len(knots), dtype=float)
    piece = np.minimum(np.floor(interp(at, knots, numbers)), len(knots) - 2)
    offset = at - interp(piece, numbers, knots)
    terms = [interp(piece, numbers[:-1], row) for row in coefficients]
    return reduce(lambda value, term: value * offset + term, terms)


@rule("convolve")
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    full = wrap(graph.call("convolve", node_of(a), node_of(v)))
    shorter, longer = sorted((len(a), len(v)))
    length = {"full": len(full), "same": longer, "valid": longer - shorter + 1}[mode]
    start = (len(full) - length) // 2
    return full[start : start + length]


@rule("scipy.convolve scipy.fftconvolve")
def _signal_convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    """SciPy's "same" has the length of the first argument, even if that is the shorter."""
    if mode != "same":
        return _convolve(in1, in2, mode)
    start = (len(in2) - 1) // 2
    return _convolve(in1, in2)[start : start + len(in1)]


@rule("polyfit")
def _polyfit(x: Any, y: Any, deg: int, *, w: Any = None) -> Any:
    if varies((x, w)):
        refuse("`polyfit` is traced for fixed `x` and `w`.", "Use np.linalg.solve.")
    weights = np.ones(len(x)) if w is None else np.asarray(unwrap(w), float)
    design = np.vander(np.asarray(unwrap(x), float), deg + 1) * weights[:, None]
    scales = np.linalg.norm(design, axis=0)
    return (np.linalg.pinv(design / scales) / scales[:, None] * weights) @ plain(y)
