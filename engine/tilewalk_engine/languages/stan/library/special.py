"""The special functions that only Stan's library has."""

import math
from typing import Any

import numpy as np
from scipy import special

from tilewalk_engine.common import policy
from tilewalk_engine.graph import arrays, bessel
from tilewalk_engine.graph.choices import logsumexp, numbers
from tilewalk_engine.graph.maths import (
    equal,
    exp,
    expit,
    floor,
    gammaln,
    isnan,
    log,
    log1p,
    logaddexp,
    maximum,
    minimum,
    polynomial,
    power,
    sin,
    sqrt,
    square,
    stop_gradient,
    where,
)
from tilewalk_engine.graph.node import Node, as_node
from tilewalk_engine.graph.solvers.iteration import iterate
from tilewalk_engine.graph.solvers.roots import root
from tilewalk_engine.graph.solvers.solve import Settings
from tilewalk_engine.languages.stan.library.arithmetic import Formula, each, exact_on_data, on_data
from tilewalk_engine.languages.stan.library.requirements import fail_if, require
from tilewalk_engine.languages.stan.library.table import row
from tilewalk_engine.model.distributions import tails
from tilewalk_engine.model.distributions.table import FAMILIES
from tilewalk_engine.model.solvers import settings_for

_RAISED = 12  # by which `trigamma`'s argument is, before its series in Bernoulli's numbers
_BERNOULLI = (1, 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)
_TERMS, _WIDTHS = 170, 9  # of a Bessel function's sum, which so reaches this far from its peak
_MOST_LOG_ODDS = 740  # a float's range


def _trigamma(x: Node) -> Node:
    positive = where(x > 0, x, 1 - x)
    near = arrays.add_all([1 / square(positive + k) for k in range(_RAISED)])
    inverse = 1 / (positive + _RAISED)
    direct = near + inverse * (0.5 * inverse + polynomial(square(inverse), _BERNOULLI))
    return where(x > 0, direct, square(math.pi / sin(math.pi * x)) - direct)


def _lambert(x: Node, *, lower: bool) -> Node:
    """Halley's steps (Corless et al. 1996), and one of Newton's, which gives the slope."""
    name = "`lambert_wm1`" if lower else "`lambert_w0`"
    fail_if((x < -1 / math.e) | (as_node(lower) & (x > 0)), f"{name} has no real value here")
    held = stop_gradient(x)
    branch = sqrt(maximum(2 * (math.e * held + 1), 0)) * (-1 if lower else 1)
    far = log(-held) - log(-log(-held)) if lower else log1p(held)
    far = far if lower else far * (1 - log1p(far) / (2 + far))
    w = where(held < -0.25, polynomial(branch, (-1, 1, -1 / 3, 11 / 72)), far)
    for _ in range(3):
        error = w - held * exp(-w)
        w = where(equal(error, 0), w, w - error / (w + 1 - (w + 2) * error / (2 * w + 2)))
    return where(equal(w, -1), w, w - (w - x * exp(-w)) / (w + 1))


def _owens_t(h: Node, a: Node) -> Node:
    """Half of what a skew takes from the normal's tail."""
    skewed = FAMILIES["skew_normal"].tails
    assert skewed
    low = where(h < 0, h, -h)
    return 0.5 * (exp(tails.normal(low)[0]) - exp(skewed(low, as_node(0), as_node(1), a)[0]))


def _log_bessel_i(order: Node, x: Node) -> Node:
    """Its power series. A broad peak of terms is a smooth curve, so a few of them give its area."""
    require((x >= 0) & (order > -1), x, "A modified Bessel function's argument", "0 or more")
    v, z = (arrays.index(each, ..., None) for each in (order, x))
    peak = stop_gradient(0.5 * (sqrt(v * v + z * z) - v))
    width = stop_gradient(sqrt((peak + 1) * (peak + v + 1) / (2 * peak + v + 2)))
    start = maximum(floor(peak - _WIDTHS * width), 0)
    stride = where(start > 0, maximum(width * (2.2 * _WIDTHS / _TERMS), 1), 1)
    k = start + stride * numbers(_TERMS)
    powers = where(equal(2 * k + v, 0), 0, (2 * k + v) * log(0.5 * z))
    return logsumexp(powers - gammaln(k + 1) - gammaln(k + v + 1) + log(stride), -1)


def _bessel_k(order: Node, x: Node) -> Node:
    """The integral of exp(-x cosh t) cosh(vt), on which the trapezoidal rule converges at once."""
    require(x > 0, x, "A modified Bessel function's argument", "above 0")
    v, z = (arrays.index(each, ..., None) for each in (abs(order), x))
    size = sqrt(v * v + z * z)
    rise = 1 + 0.5 * _WIDTHS**2 / size  # the hyperbolic cosine of the reach past the peak
    stride = stop_gradient(log((v + size) / z * (rise + sqrt(rise * rise - 1))) / _TERMS)
    t = stride * (numbers(_TERMS) + 0.5)
    terms = logaddexp(v * t, -v * t) - 0.5 * z * (exp(t) + exp(-t))
    return exp(logsumexp(terms + log(0.5 * stride), -1))


def _signed_bessel_i(order: Node, x: Node) -> Node:
    is_odd = abs(order) - 2 * floor(0.5 * abs(order)) > 0
    return where((x < 0) & is_odd, -1, 1) * exp(_log_bessel_i(abs(order), abs(x)))


def _by_order(formulas: tuple[Formula, Formula], otherwise: Formula) -> Formula:
    """The orders 0 and 1 have formulas of their own."""

    def build(order: Node, x: Node) -> Node:
        for number, formula in enumerate(formulas):
            if order.value is not None and (order.value == number).all():
                return formula(x) + 0 * order
        return otherwise(order, x)

    return build


def _beta_log_odds(a: Node, b: Node, p: Node) -> Node:
    """Of the quantile."""
    require((p >= 0) & (p <= 1), p, "A probability", "from 0 to 1")

    def excess(log_odds: Node) -> Node:
        below, above = tails.beta(a, b, log_odds)
        return where(p < 0.5, below - log(p), log1p(-p) - above)

    end, settings = as_node(_MOST_LOG_ODDS), settings_for("root", 0, None, as_node(1e-14), None)
    found = root(excess, -end, end, settings)
    return where(equal(p, 0), -math.inf, where(equal(p, 1), math.inf, found))


def _student_quantile(p: Node, nu: Node, mu: Node, sigma: Node) -> Node:
    log_odds = _beta_log_odds(0.5 * nu, as_node(0.5), 2 * minimum(p, 1 - p))
    return mu + sigma * where(p < 0.5, -1, 1) * sqrt(nu) * exp(-0.5 * log_odds)


def _hypergeometric(above: Node, below: Node, z: Node) -> Node:
    """Its series, until the terms fall and no longer count."""

    def step(state: Node) -> Node:
        _, k, term, total = (arrays.index(state, place) for place in range(4))
        rising, falling = (arrays.reduce("multiply", each + k) for each in (above, below))
        ratio = rising / falling * z / (k + 1)
        term = term * ratio
        is_done = equal(term, 0) | ((abs(term) < 1e-17 * abs(total)) & (abs(ratio) < 1))
        return arrays.stack([where(is_done, 0, 1), k + 1, term, total + term])

    first = arrays.stack([*map(as_node, (1, 0, 1, 1))])
    settings = Settings(0, 0, policy.MOST_LOOP_STEPS, advice="Its series does not converge there")
    found = arrays.index(iterate("hypergeometric", step, first, settings), 3)
    fail_if(isnan(found), "A hypergeometric series does not converge")
    return found


def _gauss(a: Node, b: Node, c: Node, z: Node) -> Node:
    """Pfaff's transformation brings a negative z to between 0 and 1."""
    above = arrays.stack([a, where(z < 0, c - b, b)])
    series = _hypergeometric(above, arrays.flatten(c), where(z < 0, z / (z - 1), z))
    return where(z < 0, power(1 - z, -a), 1) * series


def _real(found: Any) -> Any:
    return np.where(found.imag == 0, found.real, np.nan)


_ROWS: dict[str, tuple[int, Any, Formula]] = {
    "trigamma": (1, lambda x: special.polygamma(1, x), _trigamma),
    "lambert_w0": (1, lambda x: _real(special.lambertw(x)), lambda x: _lambert(x, lower=False)),
    "lambert_wm1": (1, lambda x: _real(special.lambertw(x, -1)), lambda x: _lambert(x, lower=True)),
    "owens_t": (2, special.owens_t, _owens_t),
    "bessel_first_kind": (
        *(2, special.jv),
        _by_order((bessel.j0, bessel.j1), on_data("bessel_first_kind` of this `order", special.jv)),
    ),
    "bessel_second_kind": (2, special.yv, on_data("bessel_second_kind", special.yv)),
    "modified_bessel_first_kind": (
        *(2, special.iv),
        _by_order((bessel.i0, bessel.i1), _signed_bessel_i),
    ),
    "modified_bessel_second_kind": (2, special.kv, _bessel_k),
    "inv_inc_beta": (3, special.betaincinv, lambda *given: expit(_beta_log_odds(*given))),
    "student_t_qf": (4, lambda p, nu, mu, s: mu + s * special.stdtrit(nu, p), _student_quantile),
}
for _name, (_count, _function, _formula) in _ROWS.items():
    each(_name, exact_on_data(_name, _function, _formula), ", ".join(["any"] * _count))
each(
    "log_modified_bessel_first_kind",
    _by_order((lambda x: log(bessel.i0e(x)) + x, lambda x: log(bessel.i1e(x)) + x), _log_bessel_i),
    "any, any",
)
row("hypergeometric_1F0", "real, real -> real", lambda a, z: power(1 - z, -a))
row("hypergeometric_2F1", "real, real, real, real -> real", _gauss)
row("hypergeometric_3F2 hypergeometric_pFq", "list, list, real -> real", _hypergeometric)
