"""The solvers, special functions, transforms and tuples, against answers found in other ways."""

import math

import numpy as np
import pytest
from scipy import linalg, optimize, special, stats
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.coordinates import to_points
from tilewalk_engine.run.plan import make_plan
from tilewalk_engine.run.settings import SamplerSettings

from tests.engine.fitting import assert_right, finish
from tests.engine.stan.programs import compiled, points, target, values
from tests.engine.stan.test_loops import gradient

long = pytest.mark.long

_FUNCTIONS = """vector system(vector y, real p) { return [y[1] * y[2] - p, y[1] - y[2] ^ 3]'; }
vector older(vector y, vector p, array[] real r, array[] int i) { return y + exp(y) - p; }
vector decay(real t, vector y, tuple(real, int) p) { return -p.1 * p.2 * y; }
real wave(real x, real xc, real p) { return cos(p * x); }
real series(real p) { real term = 1; real total = 0; int k = 0;
  while (term > 1e-17 * total) { total += term; k += 1; term *= p / k; } return total; }
real steps(real p) { real total = 0; for (i in 1:(1 + (p > 1))) total += p ^ i; return total; }"""
_CONTROLS = "1e-11, [1e-13]', 1e-11, [1e-13]', 1e-11, 1e-13, 9999, 9, 1, 1, 1"
_X = np.array([[1, 2], [3, 4], [0, 1]])


def _matrix(p):
    return np.where(_X == 4, p, _X)


OF_A_PARAMETER = {
    "series(p)": np.exp,
    "steps(p)": lambda p: p + (p > 1) * p**2,
    "solve_newton(system, [1, 1]', p)[2]": lambda p: p**0.25,
    "solve_powell_tol(system, [0, 1]', 1e-10, 1e-9, 99, p)[1]": lambda p: p**0.75,
    "algebra_solver(older, [0]', [p]', {0.0}, {0})[1]": lambda p: optimize.brentq(
        lambda y: y + math.exp(y) - p, -9, 9, xtol=1e-15
    ),
    f"ode_adjoint_tol_ctl(decay, [1]', 0, {{0.1}}, {_CONTROLS}, (p, 2))[1, 1]": lambda p: np.exp(
        -0.2 * p
    ),
    "integrate_1d_gauss_kronrod(wave, 0, 1, p)": lambda p: np.sin(p) / p,
    "trigamma(p) + trigamma(-p)": lambda p: special.polygamma(1, [p, -p]).sum(),
    "lambert_w0(p) + lambert_w0(-1 / (2.72 + p))": lambda p: special.lambertw(
        [p, -1 / (2.72 + p)]
    ).real.sum(),
    "lambert_wm1(-1 / (2.72 + p))": lambda p: special.lambertw(-1 / (2.72 + p), -1).real,
    "owens_t(0.7, p) - owens_t(p / 9, -2)": lambda p: special.owens_t([0.7, p / 9], [p, 2]).sum(),
    "modified_bessel_first_kind(3, -p)": lambda p: special.iv(3, -p),
    "log_modified_bessel_first_kind(p, 60 * p)": lambda p: np.log(special.ive(p, 60 * p)) + 60 * p,
    "modified_bessel_second_kind(2, p)": lambda p: special.kv(2, p),
    "inv_inc_beta(p + 0.2, 3, 1 / (1 + p))": lambda p: special.betaincinv(p + 0.2, 3, 1 / (1 + p)),
    "student_t_qf(0.1, 1 + p, 0, 2)": lambda p: stats.t.ppf(0.1, 1 + p, 0, 2),
    "hypergeometric_2F1(0.5, 2, 1.3, -p)": lambda p: special.hyp2f1(0.5, 2, 1.3, -p),
    "hypergeometric_pFq([0.5], [1.5], p)": lambda p: special.hyp1f1(0.5, 1.5, p),
    "qr_thin([[1, 2], [3, p], [0, 1]]).2[2, 2]": lambda p: abs(linalg.qr(_matrix(p))[1][1, 1]),
    "svd([[1, 3, 0], [2, p, 1]]).2[1]": lambda p: linalg.svdvals(_matrix(p))[0],
}


@pytest.mark.parametrize(
    "text",
    [text if n < 3 else pytest.param(text, marks=long) for n, text in enumerate(OF_A_PARAMETER)],
)
def test_a_function_of_a_parameter_has_its_value_and_slope(text):
    blocks = f"parameters {{ real p; }} model {{ target += {text}; }}"
    model, exact = compiled(f"functions {{ {_FUNCTIONS} }} {blocks}"), OF_A_PARAMETER[text]
    at = np.array([0.03, 0.6, 2.5, 24.5])
    assert target(model, at[None]) == pytest.approx([*map(exact, at)], rel=1e-9)
    slopes = [(exact(p * (1 + 1e-5)) - exact(p * (1 - 1e-5))) / (2e-5 * p) for p in at]
    assert gradient(model, at[None])[0] == pytest.approx(slopes, rel=1e-5)


def test_a_dynamic_linear_model_is_the_normal_that_it_implies():
    model = compiled(
        "parameters { real g; } model { [[0.3, -1, 2, 0.5]] ~ "
        "gaussian_dlm_obs([[2]], [[g]], [0.7]', [[0.4]], [1]', [[3]]); }"
    )
    lags = np.arange(1, 5)[:, None] - np.arange(5)
    weights = 2 * np.where(lags >= 0, 0.8**lags, 0)
    covariance = weights * [3, 0.4, 0.4, 0.4, 0.4] @ weights.T + 0.7 * np.eye(4)
    exact = stats.multivariate_normal(weights[:, 0], covariance).logpdf([0.3, -1, 2, 0.5])
    assert target(model, np.array([[0.8]]))[0] == pytest.approx(exact)


_VECTOR, _LOWER = "vector[6] x", np.tril_indices
# The value's declaration, the free value and further arguments, and the elements with a density.
TRANSFORMS = {
    "lower_upper_bound": (_VECTOR, "p, -1, 3", np.s_[:]),
    "simplex": ("simplex[7] x", "p", np.s_[:-1]),
    "corr_matrix": ("corr_matrix[4] x", "p, 4", _LOWER(4, -1)),
    "lower_bound": (_VECTOR, "p, 2", np.s_[:]),
    "upper_bound": (_VECTOR, "p, 2", np.s_[:]),
    "offset_multiplier": (_VECTOR, "p, 2, 3", np.s_[:]),
    "ordered": ("ordered[6] x", "p", np.s_[:]),
    "positive_ordered": ("positive_ordered[6] x", "p", np.s_[:]),
    "stochastic_row": ("row_stochastic_matrix[2, 4] x", "to_matrix(p, 2, 3)", np.s_[:, :-1]),
    "stochastic_column": ("column_stochastic_matrix[3, 3] x", "to_matrix(p, 2, 3)", np.s_[:-1]),
    "cholesky_factor_corr": ("cholesky_factor_corr[4] x", "p, 4", _LOWER(4, -1)),
    "cholesky_factor_cov": ("cholesky_factor_cov[3] x", "p, 3, 3", _LOWER(3)),
    "cov_matrix": ("cov_matrix[3] x", "p, 3", _LOWER(3)),
    "sum_to_zero": ("sum_to_zero_matrix[3, 4] x", "to_matrix(p, 2, 3)", None),
}


@pytest.mark.parametrize(
    "name", [name if n < 3 else pytest.param(name, marks=long) for n, name in enumerate(TRANSFORMS)]
)
def test_a_transform_meets_its_constraint_has_its_jacobian_and_is_undone(name):
    declared, given, elements = TRANSFORMS[name]
    bounds = given[1:] * ("bound" in name or "offset" in name)
    model = compiled(
        f"parameters {{ vector[6] p; }} transformed parameters {{ {declared} = "
        f"{name}_jacobian({given}); vector[6] back = to_vector({name}_unconstrain(x{bounds})); }} "
        "model { p ~ normal(0, 1); }"
    )
    point, steps = points(model, 1), 1e-6 * np.eye(6)
    around = np.hstack([point, point + steps, point - steps])
    outputs = [*(each.value for each in model.derived), model.totals[2]]
    x, back, jacobian = evaluate(outputs, {model.position: around})
    assert np.isfinite(target(model, point))
    assert back == pytest.approx(around)
    if elements is not None:
        up, down = np.split(x[elements].reshape(6, -1)[:, 1:], 2, axis=1)
        assert jacobian[0] == pytest.approx(np.linalg.slogdet((up - down) / 2e-6)[1], abs=1e-6)


@pytest.mark.parametrize(
    "kind",
    ["column_stochastic_matrix[3, 4]", "sum_to_zero_matrix[3, 4]", "cholesky_factor_cov[4, 2]"],
)
def test_a_parameter_of_each_rectangular_kind(kind):
    model = compiled(
        f"parameters {{ array[2] {kind} x; }} transformed parameters {{ array[2] {kind} y = x; }}"
        "model { for (each in x) to_vector(each) ~ normal(0, 1); }"
    )
    point, steps = points(model, 1), 1e-6 * np.eye(model.dimensions)
    around = np.hstack([point, point + steps, point - steps])
    found, density = evaluate([model.values, model.density], {model.position: around})
    assert np.isfinite(density).all()
    assert pytest.approx(around) == to_points(model, found[model.columns].T).T
    up, down = np.split(found[model.columns, 1:], 2, axis=1)
    assert density[2, 0] == pytest.approx(np.linalg.slogdet((up - down) / 2e-6)[1], abs=1e-6)


def test_tuples_as_data_parameters_and_results():
    text = """functions { tuple(real, vector) split(vector v) { return (v[1], v[2:]); } }
    data { array[2] tuple(int<lower=1>, tuple(real, vector[2])) d; }
    parameters { tuple(real, real<lower=0>) p; } model { p.1 ~ normal(d[2].2.1, p.2); }
    generated quantities { tuple(real, real) swapped = p; real first; vector[1] rest;
      swapped = (swapped.2, swapped.1); (first, rest) = split(d[d[1].1].2.2 * p.1); }"""
    rows = [{"1": 2, "2": {"1": 0.5, "2": [1, 2]}}, {"1": 1, "2": {"1": 4, "2": [5, 7]}}]
    model, point = compiled(text, {"d": rows}), np.array([[3.0], [0]])
    assert target(model, point) == pytest.approx(stats.norm.logpdf(3, 4))
    wanted = {"p.1": 3, "p.2": 1, "swapped.1": 1, "swapped.2": 3, "first": 15, "rest[1]": 21}
    assert {name: value[0] for name, value in values(model, point).items()} == wanted
    with pytest.raises(Refusal, match=r"`d\.1` must be at least 1"):
        compiled(text, {"d": [rows[0], rows[1] | {"1": 0}]})
    with pytest.raises(Refusal, match=r"`d\.2` may hold only"):
        compiled(text, {"d": [{"1": 1, "2": 3}, {"1": 1}]})


def test_a_jacobian_within_a_bound_counts_once():
    model = compiled(
        "parameters { real a; real b; } transformed parameters { real x = "
        "lower_bound_jacobian(a, lower_bound_jacobian(b, 0)); } model { x ~ exponential(1); }"
    )
    assert evaluate([model.totals[2]], {model.position: np.array([[1.0], [2]])})[0] == 3


def test_target_is_the_sum_so_far():
    model = compiled(
        "parameters { real<lower=0> s; } model { target += -s; for (i in 1:9) if (i % 4 == 0) "
        "target += target(); }"
    )
    assert target(model, np.array([[1.0]])) == pytest.approx(4 * (1 - math.e) - 1)
    assert [warning.code for warning in model.warnings] == ["target_differs"]


def fitted(text):
    model = compiled(text)
    return finish(model, make_plan(model, SamplerSettings(seed=1), Limits()))


@long
def test_a_program_with_no_parameters_is_a_simulation():
    result = fitted(
        "generated quantities { real m = normal_rng(1, 3); real y = normal_rng(m, 4); }"
    )
    assert_right(result, {"m": (1, 3), "y": (1, 5)})
    assert "no_parameters" in result.warnings


@long
@pytest.mark.parametrize("size", [2, 50], ids=["by ensemble moves", "by gradients"])
def test_a_fit_through_a_loop_that_parameters_end(size):
    result = fitted(
        f"functions {{ {_FUNCTIONS} }} parameters {{ vector<lower=0>[{size}] p; }} "
        "model { for (each in p) target += 3 * log(each) - 2 * log(series(each)); }"
    )
    assert_right(result, {"p[1]": (2, 1), "p[2]": (2, 1)})


@long
def test_a_loop_that_does_not_end_within_the_posterior_withholds_convergence():
    result = fitted(
        "parameters { real a; } model { real x = a; a ~ normal(0, 1); while (x > 1) x *= 1.001; }"
    )
    assert not result.report.converged
    assert "`while` on line 1 fails" in result.warnings["cut_posterior"]
