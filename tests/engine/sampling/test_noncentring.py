"""Hierarchies need no rewriting: the sampler's coordinates are exact, and have no funnel."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.graph.node import as_node, building
from tilewalk_engine.model.distributions.table import FAMILIES
from tilewalk_engine.model.hierarchy import levels_of
from tilewalk_engine.samplers.noncentring import Noncentring, PseudoLikelihood

from tests.engine import targets
from tests.engine.fitting import assert_right, fit
from tests.engine.language.models import build
from tests.engine.language.references import follows
from tests.engine.sampling.test_hmc import gradients_per_draw, tuning

ELEMENTS = """param s ~ lognormal(0, 0.5)
param m ~ normal(0, 1)
param top[2] ~ student_t(4, m, s)
param rates[3] ~ lognormal(top[0], exp(top[1] / 4))
param mixed[2, 3]
mixed[0, :2] ~ laplace(top, s)
mixed[:, 2] ~ normal(0, 1)
mixed[1, :2] ~ cauchy(rates[:2], s)
"""
LEVELS = f"""{ELEMENTS}
param walk[2, 4]
walk[:, 0] ~ normal(0, s)
walk[:, 1:] ~ normal(m + tanh(top[:, None]) * (walk[:, :-1] - m), s)
param cut in (0, 9) ~ normal(m, s)
param above[2] ~ truncated(normal(m, s), -1, inf)
param balanced[3] in sum_to_zero ~ normal(0, s)
param shape[2, 2] ~ lkj_corr(2)
param pairs[2, 3]
for k in range(3):
    pairs[:, k] ~ multi_student_t(5, top, s * shape)
param long[2, 9] ~ multi_normal_prec(m, eye(9) * s + rates[0])
target += m * top[0]"""


def test_the_change_of_coordinates_has_its_inverse_and_its_jacobian():
    model, generator = build(LEVELS), np.random.default_rng(0)
    noncentring = Noncentring(model)
    assert [(level.kind, level.places.size) for level in noncentring.levels] == [
        *(("elements", size) for size in (2, 3, 2, 2, 2)),
        ("walks", 6),
        *(("elements", size) for size in (1, 2, 2)),
        *(("vectors", size) for size in (6, 18)),
    ]
    with building():
        forward, inverse = noncentring.to_model()[0], noncentring.from_model()
    pseudo = PseudoLikelihood(*generator.random((3, model.dimensions)))
    roots = generator.normal(size=(3, 2, 2))
    pseudo.blocks[str(model.parameters[-2].rows.start)] = roots @ roots.mT
    numbers = noncentring.shared(pseudo)
    couplings = [name for name in numbers if name.startswith("couplings")]
    assert len(couplings) == len(noncentring.levels)
    numbers |= {name: generator.normal(size=numbers[name].shape) for name in couplings}

    def mapped(each, points):
        outputs = [each.position, each.log_jacobian]
        return Kernel([model.position], outputs)(points, shared=numbers)

    point, steps = generator.normal(size=(model.dimensions, 1)), 1e-6 * np.eye(model.dimensions)
    position, log_jacobian = mapped(forward, point)
    back, same = mapped(inverse, position)
    np.testing.assert_allclose([*back, same], [*point, log_jacobian], rtol=1e-10)
    slopes = (mapped(forward, point + steps)[0] - mapped(forward, point - steps)[0]) / 2e-6
    assert np.linalg.slogdet(slopes).logabsdet == pytest.approx(log_jacobian[0], abs=1e-6)


def test_nested_levels_follow_their_priors():
    result = fit(ELEMENTS, steps=1500, thin=10, ensembles=4)
    s, m, top0, top1, rate = result.samples.T[:5]
    assert follows(np.log(s), stats.norm(0, 0.5).cdf)
    assert follows((top0 - m) / s, stats.t(4).cdf)
    assert follows((np.log(rate) - top0) / np.exp(top1 / 4), stats.norm.cdf)
    assert follows((result.samples[:, 10] - rate) / s, stats.cauchy.cdf)


@pytest.mark.parametrize(
    "line",
    [
        "x[2:] ~ normal(2 * x[1:-1] - x[:-2], s)",
        "x[[1, 2, 3, 4]] - x[[0, 0, 2, 2]] ~ normal(0, s)",
        "x[1:] ~ normal(sin(x[:-1]), s)",
        "x[1:] ~ normal(x[:-1], s * exp(x[:-1]))",
        "x[1:] ~ normal(x[:-1] * x[:-1], s)",
    ],
)
def test_a_chain_that_is_no_linear_walk_is_left_as_it_is(line):
    assert not levels_of(build(f"param s ~ halfnormal(1)\nparam x[5]\n{line}"))


def exact_scale(prior_cov, design, y):
    """Of `s ~ halfnormal(1)`, where `y` is `design` times the effects, with unit noise."""
    s = np.linspace(0.002, 5, 1250)
    spreads, axes = np.linalg.eigh(design @ prior_cov @ design.T)
    variances = 1 + s[:, None] ** 2 * spreads
    log_mass = -0.5 * (s**2 + np.sum((y @ axes) ** 2 / variances + np.log(variances), axis=1))
    mass = np.exp(log_mass - log_mass.max())
    mean = np.average(s, weights=mass)
    return {"s": (mean, np.average((s - mean) ** 2, weights=mass) ** 0.5)}


def varying_slopes(generator):
    group = generator.choice(20, 150, p=np.arange(1, 21) / 210)
    x, shape = generator.uniform(1, 3, 150), np.array([[1, -0.5], [-0.5, 1]])
    design = (np.eye(20)[group][..., None] * np.c_[np.ones(150), x][:, None]).reshape(150, -1)
    text = "param b[20, 2] ~ multi_normal(0, s**2 * shape)\nmu = b[group, 0] + b[group, 1] * x"
    return text, {"group": group, "x": x, "shape": shape}, np.kron(np.eye(20), shape), design


def latent_process(generator):
    t = np.sort(generator.uniform(0, 10, 30))
    kernel = np.exp(-((t - t[:, None]) ** 2) / 4) + 1e-6 * np.eye(30)
    text = "param mu[30] ~ multi_normal_cholesky(0, s * cholesky(kernel))"
    return text, {"kernel": kernel}, kernel, np.eye(30)


def random_walk(generator, steps="mu[1:] ~ normal(mu[:-1], s)"):
    text = f"param mu[200]\nmu[0] ~ normal(0, s)\n{steps}"
    return text, {}, np.minimum.outer(*[np.arange(1.0, 201)] * 2), np.eye(200)


def differences(generator):
    return random_walk(generator, "diff(mu) ~ normal(0, s)")


@pytest.mark.long
@pytest.mark.parametrize("spread", [0, 2])
@pytest.mark.parametrize("make", [varying_slopes, latent_process, random_walk, differences])
def test_correlated_effects_are_exact_and_cheap_in_a_funnel_and_out_of_one(make, spread):
    generator = np.random.default_rng(0)
    text, data, cov, design = make(generator)
    effects = spread * generator.multivariate_normal(np.zeros(len(cov)), cov)
    y = generator.normal(design @ effects)
    result = fit(f"param s ~ halfnormal(1)\n{text}\ny ~ normal(mu, 1)", data | {"y": y})
    assert_right(result, exact_scale(cov, design, y))
    assert gradients_per_draw(result) < 40


@pytest.mark.long
def test_each_group_gets_the_precision_of_its_own_rows():
    text, data, _, design = varying_slopes(np.random.default_rng(0))
    text = f"param s ~ halfnormal(1)\n{text}\ny ~ normal(mu, 1)"
    result = fit(text, data | {"y": np.zeros(150)}, warmup=24, steps=1, search=False)
    rows = design.reshape(150, 20, 2)
    (blocks,) = tuning(result).pseudo.blocks.values()
    np.testing.assert_allclose(blocks, np.einsum("ngi,ngj->gij", rows, rows), atol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize(
    "limits", ["0, inf", "-inf, 2", "0, 2", "-1, 1.5", "-1e20, 1e20", "0.5, 1e20"]
)
def test_a_truncated_level_follows_its_prior(limits):
    prior = f"truncated(normal(m, s), {limits})"
    text = f"param m ~ normal(1, 0.3)\nparam s ~ halfnormal(0.5)\nparam x[10] ~ {prior}"
    result = fit(text)
    assert_right(result, {"m": (1, 0.3), "s": stats.halfnorm(0, 0.5).stats() ** np.array([1, 0.5])})
    assert gradients_per_draw(result) < 100


@pytest.mark.long
def test_effects_that_trade_off_with_fixed_ones_are_cheap():
    generator, group = np.random.default_rng(0), np.arange(60) % 6
    x = generator.normal(size=60)
    intercepts, slopes = generator.normal(size=(2, 6))[:, group]
    y = generator.normal(intercepts + slopes * x, 0.01)
    text = """param beta[2] ~ normal(0, 5)
param tau[2] ~ halfnormal(1)
param shape[2, 2] ~ lkj_corr(2)
param b[6, 2] ~ multi_normal(0, shape * outer(tau, tau))
y ~ normal(beta[0] + b[group, 0] + (beta[1] + b[group, 1]) * x, 0.01)"""
    result = fit(text, {"x": x, "y": y, "group": group}, target_ess=1000)
    assert result.report.converged
    assert gradients_per_draw(result) < 40


@pytest.mark.long
@pytest.mark.parametrize(
    "prior",
    ["gamma(c, c / 3)", "inv_gamma(c, c)", "weibull(c, 2)", "beta_proportion(0.3, 2 * c)"],
)
def test_a_concentration_makes_no_funnel(prior):
    result = fit(f"param log_c ~ normal(4, 1)\nc = exp(log_c)\nparam x[20] ~ {prior}")
    assert_right(result, {"log_c": (4, 1)})
    assert gradients_per_draw(result) < 40


@pytest.mark.parametrize("name", [name for name, row in FAMILIES.items() if row.standard])
def test_each_familys_location_and_scale_are_those_of_its_draws(name):
    family, generator = FAMILIES[name], np.random.default_rng(0)
    arguments = [0.3 if domain.high == 1 else 9.0 for domain in family.arguments.values()]
    with building():
        location, scale = (as_node(x).value for x in family.standard(*map(as_node, arguments)))
    draws = family.draw(generator, *(np.full(999, argument) for argument in arguments))
    if family.support.low == 0:
        draws = np.log(draws / (1 - draws) if family.support.high == 1 else draws)
    low, median, high = np.quantile((draws - location) / scale, [0.25, 0.5, 0.75])
    assert abs(median) < 1
    assert 0.7 < high - low < 3


@pytest.mark.long
def test_a_partial_start_is_not_completed_in_a_funnels_neck():
    text, data, exact = targets.groups(30)
    result = fit(f"{text}\nparam other ~ normal(0, 1)", data, init={"other": 0})
    assert_right(result, exact)
    assert gradients_per_draw(result) < 40
