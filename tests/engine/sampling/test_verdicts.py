"""A job gives the right answer, or says that it has not converged and why."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.common import policy
from tilewalk_engine.common.chain import MemoryChain
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.run import exploration
from tilewalk_engine.run.checkpoint import decode
from tilewalk_engine.run.run import Run

from tests.engine import targets
from tests.engine.fitting import assert_right, errors, fit, prepare


def test_a_short_run_keeps_its_results_and_says_how_many_steps_it_needs():
    text, data, _ = targets.line()
    short = fit(text, data, steps=20)
    assert short.report.converged is False
    assert None not in short["m"].values()
    total = int(re.search(r"extend it to (\d+)", short.warnings["not_converged"])[1])
    needed = 4000 * fit(text, data, steps=5000)["m"]["tau"] / 64
    assert needed / 3 < total < needed * 3


@pytest.mark.parametrize("steps", [1, 2, 3, 5])
def test_a_handful_of_steps_is_no_error(steps):
    result = fit(*targets.line()[:2], steps=steps)
    assert result.report.converged is False
    assert result["m"]["mean"] == pytest.approx(result.samples[:, 0].mean())


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("param a\nparam b\nparam c ~ normal(0, 1)\ny ~ normal(a + b + c * y, 1)", "`a` and `b`"),
        ("param a\nparam b\ny ~ normal(a * b, 1)", "`a` and `b`"),
        ("param a\ny > 1.5 ~ bernoulli_logit(a * (y - 1.5))", "`a`"),
    ],
)
def test_a_free_direction_stops_the_job_and_is_named(text, named):
    result = fit(text, {"y": [1.0, 2.0]})
    assert result.report.converged is False
    assert f"free direction in {named}:" in result.warnings["free_direction"]
    assert len(result.chain) <= 48


def test_a_long_ridge_that_a_prior_holds_is_no_free_direction():
    text = "param a ~ normal(0, 1e4)\nparam b\ny ~ normal(a + b, 1e-3)"
    assert_right(fit(text, {"y": 1.0}), {"a": (0, 1e4), "b": (1, 1e4)})


@pytest.mark.parametrize("sampler", [{}, {"moves": "stretch", "temperatures": "auto"}])
def test_two_modes_get_their_weights(sampler):
    text, data, exact = targets.two_modes()
    result = fit(text, data, **sampler)
    assert_right(result, exact)
    assert np.mean(result.samples[:, 0] > 0) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    "sampler", [{}, {"init": {"x": -10}, "warmup": 0, "steps": 20_000, "thin": 10}]
)
def test_modes_that_are_never_crossed_are_not_converged(sampler):
    result = fit(*targets.two_modes()[:2], moves="stretch", **sampler)
    assert result.report.converged is False
    assert "tempering" in result.warnings["separate_modes"]


@pytest.mark.parametrize("seed", range(3))
def test_a_lower_peak_is_found_often_enough_to_be_trusted(seed):
    text = "param a ~ mixture([0.3, 0.7], [normal(-5, 1), normal(5, 1)])"
    assert_right(fit(text, prior_only=True, seed=seed), {"a": (2, 22**0.5)})


def test_a_light_mode_that_would_widen_an_sd_is_named():
    text = """param x in (-100, 100)
target += logaddexp(logpdf(normal(0, 0.1), x), log(1e-4) + logpdf(normal(50, 0.1), x))"""
    result = fit(text, moves="stretch")
    assert result.report.converged
    said = re.search(
        r"x = (\S+)\. .* (\S+) of the mass.* (\S+) times", result.warnings["side_mode"]
    )
    assert list(map(float, said.groups())) == pytest.approx([50, 1e-4, 26**0.5], rel=0.05)


def test_more_modes_than_the_search_can_find_are_not_converged():
    result = fit(
        "param x[12] ~ normal(0, 5)\ny ~ normal(x**2, 0.3)", {"y": 9}, warmup=48, steps=500
    )
    assert result.report.converged is False
    assert "tempering" in " ".join(result.warnings.values())


def test_walkers_that_hardly_move_do_not_pass_for_precise():
    text, data, exact = targets.line()
    start = {"init": {name: mean for name, (mean, _) in exact.items()}, "warmup": 0}
    result = fit(text, data, stretch_scale=1.001, steps=200, **start)
    assert result["m"]["ess"] < 200


def test_a_tail_with_no_variance_is_judged_by_quantiles():
    result = fit("param x ~ cauchy(0, 1)\nparam y ~ normal(0, 1)", prior_only=True)
    assert result.report.converged
    assert result.warnings["heavy_tail"].startswith("The tail of `x` is")
    assert stats.cauchy.cdf(result["x"]["q84"]) == pytest.approx(0.84, abs=0.025)


def test_so_is_one_that_shows_only_when_the_other_parameters_follow():
    y = np.array([0.3, -1.2, 0.8, 0.1])
    result = fit("param mu\nparam sigma in (0, inf)\ny ~ normal(mu, sigma)", {"y": y})
    assert result.report.converged
    assert result.warnings["heavy_tail"].startswith("The tail of `mu` and `sigma` is")
    exact = stats.t(2, y.mean(), y.std() / np.sqrt(2))
    assert exact.cdf(result["mu"]["q84"]) == pytest.approx(0.84, abs=0.025)


def test_a_plateau_that_walkers_never_reach_is_still_reported():
    text = "param m\nparam b\nparam logf\ny ~ normal(m * x + b, sqrt(1 + exp(2 * logf)))"
    x = np.arange(10)
    result = fit(text, {"x": x, "y": 2 * x + 3 * (-1) ** x})
    assert "falling with `logf`, so" in result.warnings["improper_posterior"]


@pytest.mark.parametrize("prior", ["beta(0.05, 0.05)", "gamma(0.001, 0.001)"])
def test_mass_that_rounds_onto_a_bound_is_not_dropped_in_silence(prior):
    result = fit(f"param t ~ {prior}", steps=5000)
    assert result.report.converged is False
    assert "`t` is closer to a bound" in result.warnings["lost_mass"]


def test_a_derived_value_that_is_sometimes_nan_is_named():
    result = fit("param m ~ normal(0.5, 1)\nderived q = log(m)")
    assert result.report.converged
    assert result.warnings["undefined_value"].startswith("`q` is NaN")


def test_modes_that_the_data_tells_apart_are_not_label_switching():
    prior = "mixture([0.5, 0.5], [normal(0, 0.001), normal(0, 2)])"
    result = fit(f"param t[2] ~ {prior}\ny ~ normal(t, 1)", {"y": [2, 1.5]}, steps=40, seed=2)
    assert "label_switching" not in result.warnings


@pytest.mark.parametrize("width", [0.05, 0.01, 0.002])
def test_a_ring_is_not_label_switching(width):
    for seed in range(3):
        result = fit(*targets.ring(width)[:2], steps=10, warmup=0, seed=seed)
        assert "label_switching" not in result.warnings


def test_a_job_with_steps_is_told_its_trouble_only_if_it_has_one():
    assert (
        "with `v`"
        in fit(*targets.funnel()[:2], moves="de", warmup=400, steps=300).warnings["funnel"]
    )
    slow = fit(*targets.correlated(12)[:2], moves="stretch", steps=300)
    assert "Leave `moves` out" in slow.warnings["slow_mixing"]
    assert set(fit(*targets.line()[:2], steps=10).warnings) == {"not_converged"}


def test_a_sound_job_that_ran_out_of_room_is_given_no_other_cause():
    result = fit(*targets.line()[:2], limits=Limits(max_stored_bytes=200_000), target_ess=100_000)
    assert list(result.warnings) == ["not_converged", "large_chain"]
    assert "filled its storage" in result.warnings["not_converged"]


def test_a_prior_that_only_moves_with_another_parameter_is_no_funnel():
    text = "param a ~ normal(0, 1)\nparam b ~ normal(a * a, 0.3)"
    found = fit(text, moves="stretch", steps=50, seed=3).warnings
    assert list(found) == ["not_converged", "slow_mixing"]


def test_a_cancelled_job_is_told_its_trouble():
    model, plan = prepare(*targets.funnel()[:2], moves="de", warmup=400, thin=10)
    run = Run(model, plan, chain := MemoryChain())
    while len(chain) < 32:
        run.advance(0)
    run.stop()
    assert [warning.code for warning in run.report().warnings] == ["not_converged", "funnel"]


@pytest.mark.parametrize(
    ("target", "moves"),
    [(targets.line(), "stretch"), (targets.skewed(3), "auto"), (targets.correlated(6), "de")],
)
def test_the_advised_length_ends_the_matter(target, moves):
    advice = fit(*target[:2], moves=moves, steps=10).warnings["not_converged"]
    steps = int(re.search(r"extend it to ([\d,]+\d)", advice)[1].replace(",", ""))
    assert fit(*target[:2], moves=moves, steps=steps).report.converged
    assert not fit(*target[:2], moves=moves, steps=steps // 10).report.converged


def test_a_start_that_no_warm_up_settled_is_named_as_the_cause():
    result = fit(*targets.line()[:2], warmup=0, init_scale=100)
    assert "`warmup`" in result.warnings["slow_mixing"]


def test_ensemble_moves_give_a_funnel_up_early_and_name_it():
    result = fit(*targets.funnel()[:2], warmup=400, thin=10, moves={"de": 1, "stretch": 1})
    assert result.report.converged is False
    assert "stopped early" in result.warnings["not_converged"]
    assert "with `v`" in result.warnings["funnel"]
    assert "heavy_tail" not in result.warnings


@pytest.mark.parametrize("make", [targets.bent_arm, targets.saturation])
@pytest.mark.slow
def test_a_run_does_not_stop_before_it_has_found_a_thin_arm(make):
    text, data, exact = make()
    results = [fit(text, data, seed=seed) for seed in range(5)]
    found = [errors(result, exact) for result in results if result.report.converged]
    assert len(found) >= 4
    assert np.max(found) < 0.1


def test_fifty_correlated_dimensions_converge():
    text, data, exact = targets.correlated(50)
    assert_right(fit(text, data), exact)


def test_target_ess_is_reached_by_every_parameter():
    result = fit(*targets.line()[:2], target_ess=50_000)
    assert result.report.converged
    assert 50_000 <= min(result[name]["ess"] for name in "mb") < 120_000


def test_prior_only_drops_the_likelihood():
    text = "param a ~ normal(1, 2)\nparam b in (0, 3)\ny ~ normal(a + b, 0.1)"
    assert_right(fit(text, {"y": [9.0]}, prior_only=True), {"a": (1, 2), "b": (1.5, 0.75**0.5)})


def test_the_summary_is_that_of_the_chain():
    text, data, _ = targets.line()
    result = fit(f"{text}\nderived root = -b / m\nderived one = 1", data, walkers=10, thin=3)
    for name, x in zip(["m", "b", "root"], result.samples.T, strict=False):
        quantiles = np.quantile(x, [0.05, 0.16, 0.5, 0.84, 0.95])
        found = [result[name][key] for key in ("mean", "sd", "q05", "q16", "q50", "q84", "q95")]
        np.testing.assert_allclose(found, [x.mean(), x.std(ddof=1), *quantiles], rtol=1e-11)
    assert (result["one"]["sd"], result["one"]["ess"], result["one"]["rhat"]) == (0, None, None)
    m, b = result.samples.T[:2, :, None]
    log_prob = stats.norm.logpdf(data["y"], m * data["x"] + b, 0.5).sum(axis=1)
    np.testing.assert_allclose(result.chain.draws[:, :, -1].ravel(), log_prob, rtol=1e-11)
    assert result.report.summary["best"]["m"] == m[log_prob.argmax(), 0]


def test_arms_are_sought_again_when_warm_up_changes_the_modes(monkeypatch):
    searches, find_arms, rescue = [], exploration.find_arms, exploration.rescue

    def counted(*arguments):
        searches.append(arguments)
        return find_arms(*arguments)

    def rescue_that_finds_the_mode_anew(posterior, ensembles, modes, *rest):
        if len(searches) == 1:
            modes.found[0].extent = replace(modes.found[0].extent)
        return rescue(posterior, ensembles, modes, *rest)

    monkeypatch.setattr(exploration, "find_arms", counted)
    monkeypatch.setattr(exploration, "rescue", rescue_that_finds_the_mode_anew)
    result = fit(*targets.banana()[:2], steps=1, warmup=2032, ensembles=4)
    assert decode(result.run.checkpoint()).phase.sampler.tunings[0].fitted.arms > 0


def test_a_spike_of_infinite_mass_ends_unconverged():
    text = "param s ~ halfnormal(2)\ntarget += -0.2 * logpdf(normal(0, s), y)"
    assert "collapsed" in fit(text, {"y": [1, 2]}).warnings["not_converged"]


@pytest.mark.parametrize(("ensembles", "walkers"), [(4, 32), (64, 8)])
def test_thinning_does_not_change_tau(ensembles, walkers):
    sampler = {"moves": "stretch", "steps": 4000, "ensembles": ensembles, "walkers": walkers}
    whole, thinned = (fit("param x[2] ~ normal(0, 1)", **sampler, thin=n) for n in (1, 20))
    assert thinned["x[0]"]["tau"] == pytest.approx(whole["x[0]"]["tau"], rel=0.25)


def test_a_long_tail_is_given_as_the_reason_for_more_steps():
    result = fit("param a ~ lognormal(0, 3)")
    assert result["a"]["ess"] > 100_000
    assert "so long that a few far draws decide the sd" in result.warnings["not_converged"]


def test_an_ample_ess_ends_the_stricter_limit_on_a_slow_long_tail(monkeypatch):
    """The kurtosis is 340, so an ESS of 400,000 leaves the sd 1.5% uncertain."""
    monkeypatch.setattr(policy, "SLOW_TAU", 0)
    job = {"text": "param a ~ lognormal(0, 1.15)", "steps": 2000, "ensembles": 4}
    assert fit(**job).report.converged
    monkeypatch.setattr(policy, "AMPLE_ESS", np.inf)
    assert "within 0.8%" in fit(**job).warnings["not_converged"]


def test_a_job_that_stores_repeats_is_told_how_to_thin():
    result = fit(*targets.line()[:2], moves="stretch", steps=800, ensembles=4, walkers=8)
    thin = int(re.search(r"`thin: (\d+)`", result.warnings["not_converged"])[1])
    assert 0.3 < thin / max(result[name]["tau"] for name in "mb") < 1
