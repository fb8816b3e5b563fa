"""Expressions that between them reach every primitive. A new primitive adds one here."""

import numpy as np

from tests.engine.language.models import build

# `v` has the shape (4,), `m` (3, 4) and `s` (). The data are `x` (4,), `table` (4, 3) and `picks`.
EXPRESSIONS = [
    *("v + x", "x - s", "-v * m", "m / (3 + s)", "x / (3 + v)", "(7 * v) % 1.3", "x % (3 + s)"),
    *("(3 + v) ** s", "(3 + v) ** 1.7", "minimum(v, x)", "maximum(m, s)", "abs(v)", "floor(3 * v)"),
    *(f"{name}(3 + m)" for name in ["sqrt", "log", "log1p"]),
    *(f"{name}(2 * m)" for name in ["exp", "expm1", "sin", "cos", "arctan", "sinh", "cosh", "erf"]),
    *("arcsin(v / 3)", "arccos(v / 3)", "arctan2(v, x)", "erfc(3 * m)", "gammaln(5 + 2 * m)"),
    *("logaddexp(v, x)", "(v < x) + (v <= s)", "(v == s) + 2 * (v != x) + isnan(log(v))"),
    *("where((v > 0) & (x > 0) | (s > 0), v, x)", "where(v > 0, x > 0, v > s) + 0"),
    *("logpdf(uniform(s - 3, s + 1), v)", "where(~(v > 0), v, x)"),
    *("where(v > 0, log(v), x)", "minimum(sqrt(v), x)", "max(sqrt(v))", "minimum(v, inf)"),
    *("reshape(m, (2, 6))", "m[1:]", "m[:, 1]", "v[picks]", "transpose(m)", "(x + s)[picks]"),
    *(f"{name}(m, axis={axis})" for name in ["sum", "prod", "min", "max"] for axis in (0, 1)),
    *("sum(x + s)", "prod(m)", "cumsum(m, axis=1)", "concatenate([v, x, [s]])", "stack([s, 1])"),
    *("v @ table", "table @ m", "m @ v", "m @ transpose(m)", "m @ table"),
    *(
        "logsf(gamma(3 + s, 2), 3 + v)",
        "logcdf(student_t(4, s, 1), 3 * v)",
        "logsf(normal(s, 1), 9)",
    ),
    *("interp(x, cumsum(3 + v) - 4, m[0])", "interp(m, [-1, 0, 1, 3], x)"),
    *(
        "interpn([[-3, 0, 1, 3]], table, [v])",
        "interpn([[-1, 0, 1], 2 * arange(4) - 3], m, [s, v])",
    ),
    *(
        "interpn([[-3, 0, 3]], m, [v])",
        "j0(9 * v) + j1(9 * v) + i0e(9 * v) + i1(v) + digamma(3 + v)",
    ),
    *("kepler(v, (s + 2) / 5)", "voigt(x, 3 + s, 2.1 + v)", "convolve(x, v)"),
    "logpdf(multi_normal(s, transpose(m) @ m + 3 * eye(4)), transpose(table))",
    *(
        "solve(m[:, 1:] + 7 * eye(3)[::-1], m)",
        "det(stack([m[:, 1:], m[:, :3]]) / 4 + 2 * eye(3)[::-1])",
    ),
    *("solve_triangular(m[:, 1:] + 5 * eye(3), v[1:], lower=False)", "inv(diag(3 + v))"),
]
DATA = {
    "x": [0.3, -1.2, 2.5, 0.9],
    "table": np.linspace(-1, 2, 12).reshape(4, 3).tolist(),
    "picks": [3, 0, 0, 2, 1],
}
_START = {"v": [0.5] * 4, "m": [[0.5] * 4] * 3, "s": 0.5}
TWO_STEPS = {"steps": 2, "warmup": 0, "fold": False, "init": _START, "init_scale": 0.1}


def sum_of(texts):
    """A model whose density depends on each of these expressions."""
    lines = [f"param {name} ~ normal(0.5, 0.1)" for name in ["v[4]", "m[3, 4]", "s"]]
    for place, text in enumerate(texts):
        lines += [f"r{place} = {text}", f"target += where(isnan(r{place}), 0, r{place}) / 100"]
    return "\n".join(lines)


def model_of_all():
    """Return the model, and the node of each expression."""
    lines = [f"param {name} ~ normal(0, 1)" for name in ["v[4]", "m[3, 4]", "s"]]
    lines += [f"result{place} = {text}" for place, text in enumerate(EXPRESSIONS)]
    model = build("\n".join(lines), **DATA)
    return model, [model.named[f"result{place}"] for place in range(len(EXPRESSIONS))]


def positions(model, walkers=24):
    return np.random.default_rng(1).uniform(-2, 2, (model.dimensions, walkers))
