"""The gradient sampler, against posteriors that are known exactly."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.run.checkpoint import decode
from tilewalk_engine.run.plan import make_plan
from tilewalk_engine.run.settings import SamplerSettings
from tilewalk_engine.samplers.hmc import fisher

from tests.engine import targets
from tests.engine.cpu.instruction_sets import TARGETS
from tests.engine.fitting import assert_right, errors, finish, fit, prepare
from tests.engine.language.models import build
from tests.engine.language.references import follows


def tuning(result):
    return decode(result.run.checkpoint()).phase.sampler.rungs[0]


def gradients_per_draw(result):
    least = min(row["ess"] for row in result.report.summary["parameters"].values() if row["sd"])
    return result.report.stats["gradients"] / least


@pytest.mark.parametrize("dimensions", [1, 2, 7, 60])
def test_a_badly_scaled_gaussian_is_exact_and_cheap(dimensions):
    text, data, exact = targets.correlated(dimensions)
    result = fit(text, data, moves="hmc")
    assert_right(result, exact)
    white = (result.samples - data["centre"]) @ data["whitener"].T
    assert follows(np.sum(white**2, axis=1).reshape(-1, 32)[::6], stats.chi2(dimensions).cdf)
    assert gradients_per_draw(result) < 15


@pytest.mark.parametrize("target", TARGETS)
def test_each_instruction_set_samples_a_hierarchy(target):
    text, data, exact = targets.centred_schools()
    assert_right(finish(*prepare(text, data), target=target), exact)


def test_groups_with_much_and_little_data_need_no_rewriting():
    text, data, exact = targets.groups()
    result = fit(text, data)
    assert result.report.sampler["moves"] == "hmc"
    assert_right(result, exact)
    assert gradients_per_draw(result) < 20
    rows = np.bincount(data["group"])  # each has a precision of 1
    np.testing.assert_allclose(tuning(result).pseudo.precision[2:], rows, rtol=1e-6)


def test_a_funnel_converges_and_its_long_tail_is_named():
    text, data, exact = targets.funnel()
    result = fit(text, data)
    assert_right(result, exact)
    assert result.warnings["long_tail"].startswith("The tail of `x[0]`")
    assert result.report.stats["divergences"] == 0
    assert result.chain.draws.size < 20 * 400_000


def test_one_stiff_direction_among_hundreds_is_found():
    text = "param x[400]\ntarget += -0.5 * x**2\nsum(x) ~ normal(0, 0.02)"
    result = fit(text, target_ess=1000)
    assert result.report.converged
    assert tuning(result).metric.stretches.min() < 0.01
    assert gradients_per_draw(result) < 200  # a diagonal metric would need thousands


def test_a_metric_finds_no_direction_in_noise():
    generator = np.random.default_rng(0)
    x = generator.standard_t(8, (512, 2000))
    metric = fisher.fit_low_rank(x, -9 * x / (8 + x**2), np.ones(2000), 50_000, generator)
    assert metric.form == "diagonal"


def test_target_accept_makes_the_steps_smaller():
    text, data, _ = targets.groups(30)
    bold, careful = (fit(text, data, steps=200, target_accept=p) for p in (0.6, 0.97))
    assert tuning(careful).step < 0.7 * tuning(bold).step
    assert bold.report.stats["acceptance"] == pytest.approx(0.6, abs=0.1)
    assert careful.report.stats["acceptance"] == pytest.approx(0.97, abs=0.02)


def test_the_evidence_of_a_centred_hierarchy():
    text = "param s ~ lognormal(0, 0.7)\nparam a[3] ~ normal(0, s)\ny ~ normal(a, 0.3)"
    y, s = np.array([0.5, -1.5, 2.0]), stats.lognorm(0.7).ppf((np.arange(20_000) + 0.5) / 20_000)
    exact = np.log(stats.norm.pdf(y[:, None], 0, np.hypot(s, 0.3)).prod(axis=0).mean())
    result = fit(text, {"y": y}, temperatures="auto")
    assert result.report.sampler["moves"] == "hmc"
    evidence = result.report.summary["log_evidence"]
    assert abs(evidence["value"] - exact) < 3.5 * evidence["error"] < 0.2


def test_two_far_modes_get_their_weights():
    text, data, exact = targets.far_modes(50)
    result = fit(text, data)
    assert result.report.sampler["moves"] == "hmc"
    assert_right(result, exact)


def test_a_wall_is_no_divergence_and_a_step_is_crossed():
    wall = fit("param x[3] ~ normal(0, 1)\n0 ~ uniform(-9, x)", moves="hmc", steps=400)
    assert wall.samples.min() > 0
    assert wall.report.stats["divergences"] == 0
    text, data, exact = targets.step(3)
    assert_right(fit(text, data, moves="hmc"), exact)


def test_a_funnel_that_no_prior_reveals_is_not_converged():
    result = fit(*targets.hidden_funnel()[:2], moves="hmc", steps=1000, ensembles=4)
    assert result.report.converged is False
    assert "`v`" in result.warnings.get("divergences", "") + result.warnings.get("energy", "")


def test_both_modes_of_a_centred_hierarchy_are_found():
    y = np.random.default_rng(0).normal(3.5, 1.2, 10)
    text = """param a ~ normal(0.5, 2)
param t ~ halfnormal(1)
param effect[10] ~ normal(a * a, t)
y ~ normal(effect, 1)"""
    a, t = np.ix_(np.linspace(-4, 4, 801), np.linspace(0.005, 5, 500))
    misfit = sum((each - a * a) ** 2 for each in y) / (1 + t * t) + 10 * np.log1p(t * t)
    mass = np.exp(-0.5 * (misfit + t * t + (a - 0.5) ** 2 / 4)).sum(axis=1)
    mean = np.average(a[:, 0], weights=mass)
    exact = {"a": (mean, np.average((a[:, 0] - mean) ** 2, weights=mass) ** 0.5)}
    result = fit(text, {"y": y})
    assert_right(result, exact)
    assert "several_modes" in result.warnings


def test_a_funnel_is_one_mode():
    result = fit("param t ~ halfnormal(1)\nparam u ~ normal(0, t)", {})
    assert result.report.converged
    assert "several_modes" not in result.warnings


def test_a_parameter_with_no_variance_can_converge():
    result = fit("param x ~ cauchy(0, 1)", {}, moves="hmc", target_ess=400)
    assert result.report.converged
    assert "heavy_tail" in result.warnings


def test_a_support_that_a_parameter_bounds_keeps_ensemble_moves():
    text = "param t ~ halfnormal(1)\nparam u[2] ~ lognormal(0, t)\ny ~ uniform(0, u)"
    assert prepare(text, {"y": [1, 2]})[1].sampler == "ensemble"


def test_an_improper_hierarchy_stores_draws_and_is_named():
    text = "param b\nparam t ~ halfnormal(1)\nparam a[4] ~ normal(0, t)\n"
    text += "y ~ bernoulli_logit(b * x + a)"
    result = fit(text, {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}, warmup=64, target_ess=100)
    assert result.report.sampler["thin"] <= 8
    assert result.report.converged is False
    assert {"improper_posterior", "free_direction"} & set(result.warnings)


def test_a_thin_arm_is_entered():
    text, data, exact = targets.saturation()
    assert_right(fit(text, data, moves="hmc"), exact)


def test_without_a_search_the_answer_stands_and_says_so():
    text, data, exact = targets.groups(30)
    result = fit(text, data, search=False)
    assert_right(result, exact)
    assert "no_search" in result.warnings


@pytest.mark.parametrize(
    ("target", "moves"),
    [
        (targets.line, "stretch"),
        (lambda: targets.correlated(20), "fitted"),
        (lambda: targets.skewed(24), "hmc"),
    ],
)
@pytest.mark.slow
def test_auto_keeps_ensemble_moves_only_where_they_are_cheap(target, moves):
    text, data, exact = target()
    result = fit(text, data)
    assert moves in result.report.sampler["moves"]
    assert_right(result, exact)


@pytest.mark.parametrize(
    ("text", "options", "sampler", "walkers"),
    [
        ("param x[42] ~ normal(0, 1)", {}, "ensemble", 128),
        ("param x[43] ~ normal(0, 1)", {}, "hmc", 8),
        ("param x[43] ~ normal(0, 1)", {"device": "cuda"}, "hmc", 128),
        ("param x[43] ~ normal(0, 1)", {"walkers": 192}, "hmc", 192),
        ("param x[43] ~ normal(0, 1)\ntarget += floor(x)", {}, "ensemble", 192),
        ("param x[43] ~ normal(0, 1)\nderived up = x > 0", {}, "hmc", 8),
        ("param s ~ halfnormal(1)\nparam x ~ normal(0, s)", {}, "hmc", 8),
        ("param m ~ normal(0, 1)\nparam x ~ normal(m, 2)", {}, "ensemble", 64),
    ],
)
def test_the_plan_chooses_the_sampler(text, options, sampler, walkers):
    plan = make_plan(build(text), SamplerSettings(seed=1), Limits(), **options)
    assert (plan.sampler, plan.walkers) == (sampler, walkers)


@pytest.mark.parametrize(
    ("settings", "device", "words"),
    [
        ({"moves": "hmc", "warmup": 0}, "cpu", "tuned in warm-up"),
        ({"moves": {"hmc": 1, "de": 1}}, "cpu", "alone"),
        ({"moves": "hmc", "walkers": 2}, "cpu", "at least 4"),
        ({"moves": "hcm"}, "cpu", "`hmc`"),
    ],
)
def test_what_hmc_cannot_do_is_refused(settings, device, words):
    with pytest.raises(Refusal, match=words):
        make_plan(
            build("param x in (0, 1)"), SamplerSettings(seed=1, **settings), Limits(), device=device
        )


@pytest.mark.parametrize("warmup", [1, 3, 10, 37])
def test_any_length_of_warm_up_is_kept_to(warmup):
    result = fit(*targets.groups(5)[:2], warmup=warmup, steps=5, walkers=4)
    assert result.report.sampler["warmup"] == warmup
    assert np.isfinite(result.chain.draws).all()


def test_scales_from_1e_minus_18_to_1e29():
    text = """param f ~ normal(3e-17, 1e-18)
param t ~ normal(2459000.5, 1e-4)
param M ~ normal(2e30, 1e29)"""
    exact = {"f": (3e-17, 1e-18), "t": (2459000.5, 1e-4), "M": (2e30, 1e29)}
    assert max(errors(fit(text, moves="hmc"), exact)) < 0.1


def test_the_stored_log_prob_is_the_models_own():
    text, data, _ = targets.centred_schools()
    result = fit(text, data, steps=20)
    given = {
        p.value: result.samples.T[p.columns].reshape(*p.shape, -1) for p in result.model.parameters
    }
    totals = sum(evaluate([term.total for term in result.model.terms], given))
    np.testing.assert_allclose(result.chain.draws[:, :, -1].ravel(), totals, rtol=1e-10)


def test_a_metric_that_is_exact_already_stays_as_it_is():
    generator, scales = np.random.default_rng(0), np.ones(500)
    x = generator.standard_normal((64, 500))
    with np.errstate(invalid="ignore"):
        metric = fisher.fit_low_rank(x, -x, scales, 50_000, generator)
    np.testing.assert_array_equal(metric.scales, scales)
