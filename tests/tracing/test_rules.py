"""Each rule, against the library's own function."""

import math

import numpy as np
import pytest
import scipy
from scipy import special, stats
from tilewalk.tracing.rules.distributions import FAMILIES
from tilewalk.tracing.symbol import RULES

from tests.tracing.comparing import assert_same_density

START = [0.3, 0.6, 0.45]
NAMES = {"np": np, "scipy": scipy, "special": special, "stats": stats, "math": math}
NAMES |= {"x": np.linspace(0.1, 0.9, 6), "A": np.arange(1.0, 10).reshape(3, 3) + 9 * np.eye(3)}


def check(expression, points=12):
    """`t` is the parameters, and `m` a matrix of them. The weights tell the elements apart."""
    names = dict(NAMES)
    exec(
        "def log_prob(t):\n"
        "    m = t[:, None] * x[:4] + t[::-1, None]\n"
        "    C = np.outer(t, t) + np.eye(3)\n"
        f"    result = np.asarray({expression}, float)\n"
        "    weights = np.cos(np.arange(result.size) + np.sum(result.shape[:1]))\n"
        "    return np.sum(result.ravel() * weights) - t @ t",
        names,
    )
    assert_same_density(names["log_prob"], START, points=points)


def _ufuncs():
    for name in RULES:
        package, _, short = name.partition(".")
        module = {"numpy": "np", "scipy": "special"}.get(package)
        ufunc = module and getattr(NAMES[module], short, None)
        if isinstance(ufunc, np.ufunc) and not any(w in name for w in ("bitwise", "invert", "mul")):
            operands = ["t + 1" if short == "arccosh" else "t", "t[::-1] + 0.2", "0.7"]
            if short == "voigt_profile":  # the language has no negative widths
                operands[1] = "abs(t)"
            if short in ("jv", "iv", "ive"):
                operands[0] = "1"
            if "inc" in short and package == "scipy":
                operands[:2] = "abs(t)", "t[::-1] ** 2"
            yield f"{module}.{short}({', '.join(operands[: ufunc.nin])})"


EXPRESSIONS = """
scipy.ndimage.gaussian_filter1d(m[0], 1.5); t * bool("%.2f and %s" % (t[0], t))
scipy.interpolate.splev(t, scipy.interpolate.splrep(x, np.sin(9 * x)))
(t > 0.4) & (t < 0.5) | ~(t > 0.31) ^ (t > 0.59); (t > 0.4) + (t > 0.5); (t > 0.4) * t; -t % 0.2
np.round(t * 7, 1); (5 * t).astype(int); np.clip(t, 0.35, None); t.clip(0.35, 0.5); np.sinc(t)
np.nan_to_num(np.log(t - 0.4)); np.isclose(t, 0.3, atol=0.05)
np.select([t < 0.4, t < 0.5], [t, -t]); m.sum(0); m.mean(axis=1, keepdims=True); m.max(1)
np.prod(m, -1); m.std(ddof=1); np.var(m, axis=1); np.average(m, 0, x[:3])
np.nanmean(np.log(m - 0.5)); np.nanmax(np.sqrt(m - 0.5)); np.ptp(m, axis=0); np.any(m > 0.7, axis=0)
np.all(m > 0.4, 1); np.sum(m, where=m > 0.6); np.logaddexp.reduce(m); np.cumsum(m, 1)
np.cumprod(t - 0.4); np.linalg.norm(m, axis=0); np.linalg.norm(t, 1); special.softmax(m, axis=0)
special.logsumexp(m, b=x[:4]); special.factorial(3 * abs(t)); m[m > 0.6].sum()
x[x > t[0] - 9].std(); np.max(x[x < t[0] + 9]); x[x > t[0]] @ x[x > t[0]]; m.T; m.reshape(2, -1)[1]
m[[0, 2], [1, 3]]; m[1:, ::-2]; m[..., None]; m[:, x[:4] > 0.3]; m[-1, -1]; np.roll(m, 1, 1)
np.tile(t, 2); np.repeat(t, [1, 2, 3]); np.flip(m); np.delete(t, 1); m.flatten("F")
np.concatenate([t, x, [1]]); np.vstack([m, x[:4]]); np.column_stack([t, m]); np.append(t, t[0] ** 2)
np.r_[t, 1, t[0]]; np.insert(t, 1, 5.0); np.pad(t, 2); np.pad(t, 1, "edge"); np.diag(t); np.tril(C)
np.split(m, 2, axis=1)[1]; np.meshgrid(t, x)[0]; np.full(4, t[0]); np.full_like(x, t[1]); t.tolist()
np.atleast_2d(t); np.bincount([0, 2, 0], t); np.take(t, [2, 2]); np.broadcast_to(t, (2, 3)); m.T @ A
A @ t; np.inner(m, m); np.tensordot(m, A, (0, 1)); np.trace(C); np.linalg.multi_dot([t, A, m])
np.einsum("ij,ik->kj", m, A); np.einsum("ij,ij", m, m); np.stack([m, -m]) @ x[:4]; np.vdot(m, m)
np.linalg.solve(A, m); np.linalg.inv(C); np.linalg.det(C); scipy.linalg.cholesky(C)
np.add.outer(t, x); scipy.linalg.cho_solve(scipy.linalg.cho_factor(C), t); scipy.linalg.solve(A, t)
np.linspace(t[0], 2, 5); np.linspace(0, t, 4); np.logspace(0, t[1], 3); np.diff(m, 2)
np.gradient(t); np.trapezoid(m, t, axis=0); scipy.integrate.cumulative_trapezoid(m)
scipy.integrate.simpson(m, x=x[:4]); np.polyval([1, 2, 3], t)
np.polynomial.polynomial.polyval(x, t); np.polynomial.Polynomial(t)(x)
np.polynomial.chebyshev.chebval(x, t); np.polynomial.legendre.legval(x, t)
np.convolve(x, t, "valid"); np.interp(t, x, x**2, left=-1)
scipy.interpolate.UnivariateSpline(x, np.sin(9 * x), s=0)(t)
scipy.interpolate.interp1d(x, np.sin(9 * x), "cubic", fill_value="extrapolate")(t)
stats.multivariate_normal(t, C).logpdf(m.T); stats.multivariate_normal([0, 1, 2], A + A.T).pdf(t)
stats.dirichlet.logpdf(special.softmax(t), [1, 2, 3])
np.divide(1, t, out=np.zeros(3), where=t > 0.4); x[np.searchsorted(x, t) - 1]
np.digitize(x, np.sort(t)); A[np.argmax(t)]; m[np.argmin(t), 1]
np.searchsorted(x, np.r_[t, x], "right"); t[np.argsort(-t)]; x[int(t[0] * 9) % 6]
np.percentile(t, 30); sorted(t); np.sort(t); np.median(m[0])
np.piecewise(x, [x < t[0]], [lambda v: v * t[1], t[2]]); [t[0] ** k for k in range(9)]
[np.sum(m * v) for v in x]; [(m * v + t[0])[1] for v in x]; sum(m * v**2 + v * t[0] for v in x)
np.polyfit(x, np.sin(t[0] * x), 2); np.polyfit(x[:3], m, 1, w=x[3:])
np.linalg.lstsq(A[:, :2], t)[0]; np.linalg.lstsq(A[:, :2], m)[1]
scipy.integrate.fixed_quad(lambda z: np.exp(t[0] * z), 0, 2)[0]
scipy.integrate.fixed_quad(lambda z, k: np.cos(k * z), t[1], 2, args=(t[0],), n=8)[0]
scipy.signal.fftconvolve(t, x, "same"); scipy.signal.convolve(x * t[0], x[:4], "same")
np.gradient(np.sin(t[0] * x), x**2, edge_order=2); np.gradient(t[:2]); np.gradient(t**2, 0.5)
scipy.ndimage.gaussian_filter1d(t, 3); scipy.ndimage.gaussian_filter1d(t, 1, mode="wrap", order=1)
scipy.ndimage.gaussian_filter1d(t, 1, mode="constant", cval=2, truncate=2)
[scipy.ndimage.gaussian_filter1d(t, 1, mode=mode) for mode in ("mirror", "nearest")]
scipy.interpolate.RegularGridInterpolator((x[:3], -x[:3]), A, "linear", False, None)(t[:2])
scipy.interpolate.RegularGridInterpolator((x[::2], x[1::2]), A, "linear", False, 7)((t, t[0]))
scipy.interpolate.RegularGridInterpolator((x[::2], x[1::2]), A, "linear", False, 7)(m[:, :2])
scipy.interpolate.CubicSpline(x[::2], t, bc_type=((1, 2), (2, 0)))(x)
scipy.interpolate.CubicSpline(x[::2], t)(t)
scipy.interpolate.InterpolatedUnivariateSpline(x, np.sin(x * t[0]))(x**2)
scipy.interpolate.interp1d(x, np.sin(x * t[0]), "cubic", bounds_error=False, fill_value=3)(x**2)
scipy.interpolate.interpn((x[::2], x[1::2]), m[:, :3], t[:2], bounds_error=False, fill_value=0)
scipy.interpolate.interpn([[-99, 99]] * 7, np.sin(np.arange(128)).reshape([2] * 7), [*t, *t, 1])
scipy.linalg.expm(m[:, :3]); np.linalg.slogdet(m[:, :3] - A); np.linalg.solve(C[::-1], m); np.i0(t)
scipy.linalg.solve_triangular(C, m, "T"); np.linalg.cholesky(np.tril(C))
stats.multivariate_t.logpdf(m.T, t, C, 4); stats.multivariate_t([0, 1, 2], A @ A.T, 3).pdf(t)
stats.multinomial.logpmf([1, 0, 3], 4, special.softmax(t)); stats.poisson.logsf([0, 3], t[0] ** 2)
np.fromiter((v * t[0] for v in x), float); np.fromiter(t, float, 2)
np.array_equal(t, t[:2]); np.array_equal(t > 0.4, [False, True, True])
math.prod(t[0] + v for v in x); all([t[0] > v - 0.7 for v in x])
"""


@pytest.mark.parametrize(
    "expression", [*_ufuncs(), *EXPRESSIONS.strip().replace("\n", "; ").split("; ")]
)
def test_a_rule_means_what_the_library_does(expression):
    check(expression)


def test_smoothing_a_long_spectrum_needs_no_matrix():
    grid = np.linspace(0, 1, 3000)

    def log_prob(t):
        smooth = scipy.ndimage.gaussian_filter1d(np.sin(t[0] * grid), 3)
        return -scipy.integrate.simpson(np.gradient(smooth, grid) ** 2, x=grid)

    traced = assert_same_density(log_prob, [0.5], points=8)
    assert sum(array.size for array in traced.data.values()) < 20 * grid.size


SHAPES = {"truncnorm": "t[0] - 2, 4", "binom": "5, t[0]", "nbinom": "1 + t[1], t[0]"}
SHAPES |= dict.fromkeys(["loguniform", "reciprocal"], "t[0], 9")
SHAPES |= {"betabinom": "5, 1 + t[0], 2"}
SHAPES |= dict.fromkeys(["bernoulli", "geom"], "t[0]")


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
def test_a_distribution_is_scipys(name):
    distribution, family = getattr(stats, name), FAMILIES[name]
    shapes = SHAPES.get(name, ", ".join(["1 + t[0]", "2.5"][: distribution.numargs]))
    if hasattr(distribution, "pmf"):
        check(f"stats.{name}.logpmf([1, 1], {shapes})")
        return
    frozen = f"stats.{name}({shapes}{', ' * bool(shapes)}loc=t[2] - 0.5, scale=2 * t[1])"
    tails = [f"log{kind}(x[2:])" for kind in ("cdf", "sf") if getattr(family, kind)]
    methods = ["pdf(3 * x[2:] - 2)", "logpdf(x[2:] + 2)" if name == "pareto" else "logpdf(x[2:])"]
    check(f"(lambda d: [{', '.join(f'd.{method}' for method in methods + tails)}])({frozen})")
