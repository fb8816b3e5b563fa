"""`tilewalk.EnsembleSampler`, beside emcee itself."""

import itertools
import json
import pickle
import subprocess
import sys

import emcee
import numpy as np
import pytest
import tilewalk
from tilewalk.job import Job

from benchmarks.emcee_script import agreement, script
from tests.tracing.habits import ARGS, HABITS, START
from tests.tracing.lines import BALL, X, Y, assert_line, line

pytestmark = pytest.mark.filterwarnings("error::tilewalk.TilewalkWarning")


def test_shapes_and_estimates_are_emcees(make):
    ours, theirs = make(), emcee.EnsembleSampler(16, 2, line)
    state, their_state = ours.run_mcmc(BALL, 1000), theirs.run_mcmc(BALL, 1000)
    for options in ({}, {"flat": True}, {"discard": 7, "thin": 15}, {"discard": 1000}):
        assert ours.get_chain(**options).shape == theirs.get_chain(**options).shape
        assert ours.get_log_prob(**options).shape == theirs.get_log_prob(**options).shape
    with pytest.deprecated_call():
        assert ours.chain.shape == (16, 1000, 2)
    assert (ours.iteration, len(state), ours.get_blobs()) == (1000, len(their_state), None)
    np.testing.assert_array_equal(state.coords, ours.get_last_sample().coords)
    np.testing.assert_allclose(state.log_prob, list(map(line, state[0])), rtol=1e-10)
    assert ours.acceptance_fraction.shape == (16,)
    assert abs(np.mean(ours.acceptance_fraction - theirs.acceptance_fraction)) < 0.03
    ours.run_mcmc(None, 3000)
    assert_line(ours)
    by_emcee = 3 * emcee.autocorr.integrated_time(ours.get_chain(discard=100, thin=3))
    np.testing.assert_allclose(ours.get_autocorr_time(discard=100, thin=3), by_emcee)


def test_acceptance_is_what_the_server_counted(make, client):
    sampler = make()
    sampler.run_mcmc(BALL, 50)
    counted = next(client.jobs()).info["stats"]["acceptance"]
    assert sampler.acceptance_fraction.mean() == pytest.approx(counted)


def test_runs_in_parts_give_the_bytes_of_one_run(make):
    whole, parts, stepwise = make(), make(), make()
    whole.run_mcmc(BALL, 300)
    position, _, _ = parts.run_mcmc(BALL, 100)
    parts.reset()
    assert parts.iteration == 0
    parts.run_mcmc(parts.run_mcmc(position, 50), 50)
    parts.run_mcmc(None, 100)
    np.testing.assert_array_equal(parts.get_chain(), whole.get_chain(discard=100))
    for step, state in enumerate(stepwise.sample(BALL, iterations=1000), 1):
        assert stepwise.iteration == step
        np.testing.assert_array_equal(state.coords, whole.get_chain()[step - 1])
        if step == 250:
            break
    stepwise.run_mcmc(None, 1)
    kept = (stepwise.get_chain()[-1] - whole.get_chain()[249]) ** 2 < 1e-24
    assert stepwise.iteration == 251
    assert kept.any()  # it went on from step 250, not from the end of the batch


def test_new_positions_and_changed_data_are_followed(make):
    y = Y.copy()
    sampler = make(args=[y])
    sampler.run_mcmc(BALL, 10)
    sampler.run_mcmc(BALL + np.array([0, 50]), 1)
    assert sampler.get_chain()[-1, :, 1].min() > 50
    y += 50
    sampler.run_mcmc(None, 500)
    assert sampler.get_chain(discard=200)[..., 1].mean() == pytest.approx(51.14, abs=0.1)


@pytest.mark.parametrize("raises", [False, True])
def test_a_bound_widened_between_runs_is_followed(make, raises):
    limits = {"slope": 2.1}

    def flat(theta):
        assert not raises or theta[0] < limits["slope"]
        return -(theta[1] ** 2) if 0 < theta[0] < limits["slope"] else -np.inf

    sampler = make(flat)
    sampler.run_mcmc(BALL, 10)
    limits["slope"] = 10
    sampler.run_mcmc(None, 600)
    assert sampler.get_chain(discard=200)[..., 0].mean() == pytest.approx(5, abs=1)


def test_thinning_and_not_storing(make):
    whole, thinned = make(), make()
    whole.run_mcmc(BALL, 200)
    thinned.run_mcmc(BALL, 20, thin_by=5, store=False)
    with pytest.raises(AttributeError, match="run_mcmc"):
        thinned.get_chain()
    thinned.run_mcmc(None, 20, thin_by=5)
    np.testing.assert_array_equal(thinned.get_chain(), whole.get_chain(discard=100, thin=5))
    later = np.any(np.diff(whole.get_chain(discard=99), axis=0), axis=2).mean()
    np.testing.assert_allclose(thinned.acceptance_fraction, later)


def test_emcees_moves(make, client):
    sampler = make(moves=[(emcee.moves.DEMove(), 0.8), (emcee.moves.StretchMove(a=3), 0.2)])
    sampler.run_mcmc(BALL, 2000)
    assert_line(sampler)
    settings = next(client.jobs()).info["sampler"]
    assert (settings["moves"], settings["stretch_scale"]) == ({"de": 0.8, "stretch": 0.2}, 3)


def test_other_ways_of_calling_the_function(make):
    def of_rows(points):
        residuals = Y - points[:, :1] * X - points[:, 1:]
        log_prob = -2 * np.sum(residuals**2, axis=1)
        log_prob[(points[:, 0] < 0) | (points[:, 0] > 5)] = -np.inf
        return log_prob

    samplers = [
        make(kwargs={"y": Y}),
        make(of_rows, vectorize=True),
        make(lambda p: line([p["m"], p["b"]]), parameter_names=["m", "b"]),
        make(lambda p: line(p["both"]), parameter_names={"both": [0, 1]}),
    ]
    first, *others = (sampler.run_mcmc(BALL, 5).coords for sampler in samplers)
    np.testing.assert_allclose(others, [first] * 3, rtol=1e-9)


def test_blobs(make):
    function = HABITS["blobs_after_the_value"]
    sampler = make(function, (8, 3), args=ARGS, blobs_dtype=[("twice", float)])
    state = sampler.run_mcmc(START + 0.01 * np.random.randn(8, 3), 20)
    twice = 2 * sampler.get_chain(discard=5)[..., 0]
    np.testing.assert_array_equal(sampler.get_blobs(discard=5)["twice"], twice)
    assert len(state) == 4


def test_a_short_chain_has_no_autocorrelation_time(make):
    sampler = make()
    sampler.run_mcmc(BALL, 100)
    with pytest.raises(emcee.autocorr.AutocorrError) as caught:
        sampler.get_autocorr_time()
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), tilewalk.autocorr.AutocorrError)
    with pytest.warns(tilewalk.TilewalkWarning, match="shorter than 50 times"):
        tau = sampler.get_autocorr_time(quiet=True)
    np.testing.assert_array_equal(sampler.get_autocorr_time(tol=0), tau)


@pytest.mark.parametrize(
    ("options", "run", "words"),
    [
        ({"moves": emcee.moves.KDEMove}, {}, "`moves`"),
        ({"parameter_names": ["m"]}, {}, "`parameter_names`"),
        ({"threads": 4}, {}, "`threads`"),
        ({}, {"thin_by": 0}, "`thin_by`"),
        ({}, {"nonsense": 1}, "nonsense"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_named(make, options, run, words):
    with pytest.raises((tilewalk.Refused, tilewalk.TilewalkWarning, TypeError), match=words):
        make(**options).run_mcmc(BALL, 1, **run)


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (None, "needs the walkers' positions"),
        (BALL[:8], r"shape \(8, 2\)"),
        (np.ones((16, 2)), "could never leave"),
        (np.vstack([[[np.nan, 1]], BALL[1:]]), "finite"),
        (tilewalk.State(BALL[:, :1]), "shape"),
    ],
)
def test_bad_starts(make, start, words):
    with pytest.raises(tilewalk.Refused, match=words) as caught:
        make().run_mcmc(start, 10)
    assert isinstance(caught.value, ValueError)


def test_nan_densities_are_reported(make):
    sampler = make(lambda theta: -np.sqrt(theta[0]) - theta @ theta)
    with pytest.warns(tilewalk.TilewalkWarning, match="NaN"):
        sampler.run_mcmc(BALL, 300)


def test_ctrl_c_stops_the_job_and_keeps_the_steps_so_far(make, client, monkeypatch):
    follow = Job._follow

    def interrupted(job, *_):
        monkeypatch.setattr(Job, "_follow", follow)
        while not job.refresh().info["progress"]["steps"]:
            pass
        raise KeyboardInterrupt

    monkeypatch.setattr(Job, "_follow", interrupted)
    sampler = make()
    with pytest.raises(KeyboardInterrupt):
        sampler.run_mcmc(BALL, 10**5, thin_by=10**4)
    assert next(client.jobs()).info["status"] == "cancelled"
    assert 0 < (kept := sampler.iteration) < 10**5
    sampler.run_mcmc(None, 5)
    assert sampler.iteration == kept + 5


def test_a_sampler_can_be_pickled_and_goes_on(make):
    sampler = make()
    sampler.run_mcmc(BALL, 10)
    copy = pickle.loads(pickle.dumps(sampler))
    copy.run_mcmc(None, 5)
    np.testing.assert_array_equal(copy.get_chain()[:10], sampler.get_chain())


def report_of(package):
    ran = subprocess.run(
        [sys.executable, "-"], input=script(package), text=True, capture_output=True
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    return ran.stdout


@pytest.mark.slow
def test_a_script_with_only_its_import_changed_gives_the_exact_posterior():
    names = {}
    exec(script("emcee").partition("best = ")[0], names)
    x, y, yerr = (names[name] for name in ("x", "y", "yerr"))
    report = report_of("tilewalk")
    centre, width = (json.loads(report)[key] for key in ("mean", "sd"))
    axes = np.linspace(-7, 7, 29) * np.array(width)[:, None] + np.array(centre)[:, None]
    grid = np.array(list(itertools.product(*axes)))
    log_prob = np.array([names["log_posterior"](point, x, y, yerr) for point in grid])
    weights = np.exp(log_prob - log_prob.max())
    mean = np.average(grid, 0, weights)
    sd = np.sqrt(np.average((grid - mean) ** 2, 0, weights))
    exact = {"mean": mean.tolist(), "sd": sd.tolist(), "tau": 0, "draws": 1}
    assert agreement(report, json.dumps(exact)) < 4


@pytest.mark.long
def test_and_the_same_posterior_as_emcee():
    assert agreement(report_of("emcee"), report_of("tilewalk")) < 4
