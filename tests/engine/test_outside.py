"""The run of a likelihood that is computed on the user's side."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.common import policy
from tilewalk_engine.common.faults import Refusal, RunFailure
from tilewalk_engine.run.outside import OutsideRun
from tilewalk_engine.samplers.screened import learning
from tilewalk_engine.samplers.screened.proposal import Proposal

from benchmarks import outside_problems
from tests.engine.fitting import assert_right, errors
from tests.engine.outside import evaluate, fit_outside, plan_of

PAIR = "param a ~ normal(0, 10)\nparam b ~ uniform(-20, 20)"


def tilted(x):
    return -0.5 * (x[0] - 1) ** 2 - 0.5 * (x[1] - x[0]) ** 2 / 0.01 - math.log(0.2 * math.pi)


TILTED = {"a": (1 / 1.01, 1.01**-0.5), "b": (1 / 1.01, (1 / 1.01 + 0.01) ** 0.5)}


def exact(problem):
    return {f"x[{n}]": pair for n, pair in enumerate(zip(*problem.exact, strict=True))}


@pytest.mark.parametrize("sampler", [{"temperatures": "auto"}, {"evidence": "always"}])
def test_it_gives_the_posterior_and_evidence_and_counts_its_calls(sampler):
    asked = []
    result = fit_outside(
        PAIR, lambda x: asked.append(tuple(x)) or tilted(x), target_ess=4000, **sampler
    )
    assert_right(result, TILTED)
    assert result.report.stats["evaluations"] == len(asked)
    assert "temperatures" in sampler or len(asked) < 10_000
    evidence = result.report.summary["log_evidence"]
    truth = stats.norm.logpdf(1, 0, 101**0.5) - math.log(40)
    assert abs(evidence["value"] - truth) < 4 * evidence["error"] < 0.1
    a, b, log_prob = result.chain.draws[-1, 0, :, 0]
    assert log_prob == pytest.approx(tilted([a, b]) + stats.norm.logpdf(a, 0, 10) - math.log(40))


def test_checkpoints_and_extensions_do_not_change_the_chain():
    def reloaded(run):
        return OutsideRun(run._model, run._plan, run._chain, checkpoint=run.checkpoint())

    problem = outside_problems.two_modes()
    whole = fit_outside(problem.model, problem.log_likelihood, steps=30, thin=3)
    cut = fit_outside(problem.model, problem.log_likelihood, reloaded, steps=7, thin=3)
    plan = plan_of(cut.model, steps=30, thin=3)
    run = OutsideRun(cut.model, plan, cut.chain, checkpoint=cut.run.checkpoint(), extension=1)
    calls = evaluate(run, problem.log_likelihood).report().stats["evaluations"]
    assert cut.chain.draws.tobytes() == whole.chain.draws.tobytes()
    assert calls == whole.report.stats["evaluations"]


@pytest.mark.parametrize("wrong", [[0, 3, 0, -2, 0, -1], [0, 1e300, -1e300, 0, 0, np.nan]])
def test_a_surrogate_that_is_wrong_on_purpose_leaves_the_posterior_exact(monkeypatch, wrong):
    def misled(self, generator, *sample):
        pieces = [replace(piece, coefficients=np.array(wrong, float)) for piece in self.pieces]
        own = replace(self, pieces=pieces, trust=1.0, level=pieces[0].peak + 3, bypass=0.05)
        return own, own.draw(generator, 1000)[2].mean()

    monkeypatch.setattr(Proposal, "tuned", misled)
    monkeypatch.setattr(learning.Learning, "_has_settled", lambda self: True)
    result = fit_outside(PAIR, tilted, target_ess=4000)
    assert_right(result, TILTED)
    assert result.report.stats["acceptance"] < 0.8


def test_a_fixed_share_of_the_calls_bypasses_the_surrogate():
    proposal = fit_outside(PAIR, tilted, steps=1).run._sampler.proposal
    chances = proposal.draw(np.random.default_rng(0), 20_000)[2]
    assert proposal.trust == 1
    assert chances.min() / chances.mean() == pytest.approx(policy.BYPASS_SHARE, rel=0.2)


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(n, marks=pytest.mark.long) for n in range(3, 21))]
)
def test_a_narrow_mode_with_a_small_basin_is_found(seed):
    problem = outside_problems.two_modes()
    result = fit_outside(problem.model, problem.log_likelihood, seed=seed, target_ess=4000)
    assert_right(result, exact(problem))
    assert "several_modes" in result.warnings


@pytest.mark.long
def test_a_solvers_ripple_hides_no_mode():
    def rippled(x):
        return problem.log_likelihood(x) + 0.15 * np.sin(1e7 * (x @ [1, 1.3, 1.7, 2.1, 2.3]) ** 2)

    problem = outside_problems.two_modes()
    for seed in range(1, 21):
        fit = fit_outside(problem.model, rippled, seed=seed, target_ess=4000)
        assert_right(fit, exact(problem))


@pytest.mark.long
def test_the_modes_in_hand_do_not_hide_those_with_smaller_basins():
    generator = np.random.default_rng(4)
    peaks, shares = generator.uniform(-7, 7, (5, 5)), generator.dirichlet(np.full(5, 8))
    widths = generator.uniform(0.25, 0.5, 5)

    def likelihood(x):
        each = np.log(shares / widths**5) - 0.5 * ((x - peaks) ** 2).sum(axis=1) / widths**2
        return np.logaddexp.reduce(each)

    for seed in range(1, 11):
        fit = fit_outside("param x[5] ~ uniform(-10, 10)", likelihood, seed=seed, steps=50)
        assert len(fit.run._state.search.modes.real) == 5


def test_climbs_that_share_a_hill_are_not_each_taken_to_its_top():
    problem = outside_problems.logistic()
    fit = fit_outside(problem.model, problem.log_likelihood, steps=1)
    assert fit.run._outside.calls_before_sampling < 8000  # over 10,000 if they are


@pytest.mark.parametrize("seed", [1, pytest.param(3, marks=pytest.mark.long)])
def test_a_stand_in_for_minus_infinity_is_a_wall(seed):
    def likelihood(x):
        return -0.5 * x @ x if x[0] < x[1] < x[2] < x[3] else -1e300

    result = fit_outside("param x[4] ~ uniform(-10, 10)", likelihood, seed=seed, target_ess=4000)
    ordered = np.sort(np.random.default_rng(0).standard_normal((100_000, 4)))
    assert_right(result, {f"x[{n}]": (each.mean(), each.std()) for n, each in enumerate(ordered.T)})
    assert result.run._outside.calls_before_sampling < 20_000


def on_grid(likelihood, *ends):
    """The moments of `x`, which is uniform from 0 to those ends."""
    x = np.array(np.meshgrid(*((np.arange(1000) + 0.5) * end / 1000 for end in ends)))
    weights = np.exp(likelihood(x))
    means = [np.average(each, weights=weights) for each in x]
    sds = [np.average(each**2, weights=weights) for each in x] - np.square(means)
    return {f"x[{n}]": pair for n, pair in enumerate(zip(means, np.sqrt(sds), strict=True))}


@pytest.mark.long
def test_an_arm_with_little_mass_and_much_variance_is_sampled_or_named():
    t = np.arange(1, 8.0)
    y = 2 * (1 - np.exp(-0.6 * t)) + 0.25 * np.random.default_rng(0).standard_normal(7)

    def saturating(x):
        return -8 * sum(
            (b - x[0] * (1 - np.exp(-x[1] * a))) ** 2 for a, b in zip(t, y, strict=True)
        )

    truth = on_grid(saturating, 20, 10)
    for seed in range(1, 11):
        result = fit_outside("param x[2] ~ uniform(0, [20, 10])", saturating, seed=seed)
        assert result["x[0]"]["mean"] == pytest.approx(truth["x[0]"][0], abs=0.1 * truth["x[0]"][1])
        assert errors(result, truth)[1] < 0.1 or "long_tail" in result.warnings


@pytest.mark.long
@pytest.mark.parametrize("width", [0.05, 0.015])
def test_a_thin_bent_ridge_is_followed_to_its_ends(width):
    def product(x):
        return -0.5 * ((x[0] * x[1] - 2) / width) ** 2

    along = stats.loguniform(0.2, 10)
    for seed in range(1, 17):
        fit = fit_outside("param x[2] ~ uniform(0, 10)", product, seed=seed, target_ess=4000)
        assert_right(fit, dict.fromkeys(["x[0]", "x[1]"], (along.mean(), along.std())))


def test_with_no_search_the_function_is_not_called_at_absurd_points():
    asked = []
    fit_outside(
        "param a\nparam b",
        lambda x: asked.append(x) or tilted(x),
        init={"a": 1, "b": 1},
        search=False,
        steps=10,
    )
    assert np.abs(asked).max() < 1e4


def test_a_proposal_of_vast_weight_keeps_the_job_from_converging():
    def late_spike(run):
        if run._outside.stage == "sampling" and run.report().progress["steps"] == 0:
            spike.append(max(run.batch.values, key=tilted))
        return run

    def likelihood(x):
        return tilted(x) + 10 * any((x == point).all() for point in spike)

    spike = []
    result = fit_outside(PAIR, likelihood, late_spike, steps=100)
    assert not result.report.converged
    assert "weights" in result.warnings["not_converged"]


def test_nan_is_rejected_and_reported_and_flat_priors_need_no_start():
    result = fit_outside(
        "param a\nparam b",
        lambda x: np.nan if x[0] < 300 else -0.5 * (x[0] - 300) ** 2 - 0.5 * (x[1] / 1e-4) ** 2,
        target_ess=4000,
    )
    assert_right(result, {"a": (300 + stats.halfnorm.mean(), stats.halfnorm.std()), "b": (0, 1e-4)})
    assert "for example, at a = " in result.warnings["nan_density"]


def test_angles_simplexes_and_the_models_own_likelihood():
    text = (
        "param t in circle(0, 2 * pi)\nparam w[3] ~ dirichlet([1, 1, 1])\ntarget += 4 * log(w[0])"
    )
    result = fit_outside(text, lambda x: 50 * np.cos(x[0]) + 2 * np.log(x[2]), target_ess=4000)
    shares = stats.dirichlet([5, 3, 1])
    assert_right(result, {f"w[{n}]": (shares.mean()[n], shares.var()[n] ** 0.5) for n in range(3)})
    assert result["t"]["sd"] == pytest.approx(50**-0.5, rel=0.1)


@pytest.mark.parametrize(("value", "code"), [(-np.inf, "no_start"), (np.inf, "infinite_density")])
def test_a_likelihood_with_no_posterior_fails(value, code):
    with pytest.raises(RunFailure) as failure:
        fit_outside(PAIR, lambda x: value)
    assert failure.value.code == code


@pytest.mark.parametrize("sampler", [{"moves": "hmc"}, {"warmup": 0}])
def test_settings_that_cannot_be_met_are_refused(sampler):
    with pytest.raises(Refusal, match="outside likelihood"):
        fit_outside(PAIR, tilted, **sampler)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(1, 6))
def test_a_curved_posterior(seed):
    problem = outside_problems.curved()
    result = fit_outside(problem.model, problem.log_likelihood, seed=seed, target_ess=4000)
    assert_right(result, exact(problem))


@pytest.mark.long
def test_heavy_and_endless_tails_are_named():
    cauchy = fit_outside("param a", lambda x: -np.log1p(x[0] ** 2))
    assert "heavy_tail" in cauchy.warnings
    assert cauchy["a"]["q84"] == pytest.approx(stats.cauchy.ppf(0.84), rel=0.3)
    free = fit_outside("param a\nparam b", lambda x: -0.5 * x[0] ** 2, steps=200)
    assert not free.report.converged
