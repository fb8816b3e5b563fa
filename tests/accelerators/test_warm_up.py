"""The warm-up of ensemble moves on a device."""

import numpy as np
import pytest
from tilewalk_engine.backends.accelerator.trouble import Unsuitable
from tilewalk_engine.backends.cpu.stepper import CpuStepper
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.run.checkpoint import decode
from tilewalk_engine.run.run import Run

from tests.accelerators.comparing import DATA, MODEL
from tests.engine import targets
from tests.engine.fitting import MemoryChain, assert_right, finish, prepare
from tests.engine.sampling.test_checkpoints import PLAIN_JOB, RELEASED, at_moment

# A million sds from its mode, where float32 holds no density to within the tolerance.
FAR_START = {"search": False, "init": {"x": [1e6, 1e6]}, "init_scale": 1e5, "walkers": 16}


@pytest.fixture
def cpu_strides(monkeypatch):
    """The steps that the CPU takes from now on."""
    strides, walk = [], CpuStepper.walk

    def noted(self, proposals, assignments, purpose, steps, *rest):
        strides.append(steps)
        return walk(self, proposals, assignments, purpose, steps, *rest)

    monkeypatch.setattr(CpuStepper, "walk", noted)
    return strides


def first_window(job, link):
    run = Run(*job, MemoryChain(), link=link)
    while not getattr(phase := decode(run.checkpoint()).phase, "steps", 0):
        run.advance(0)
    return phase


def test_the_tallies_and_traces_are_the_cpus(link, cpu_strides):
    """The parameters' scales differ, and every move and rung has its own tallies."""
    job = prepare(MODEL, DATA, walkers=10, ensembles=2, temperatures=2, warmup=8)
    ours = first_window(job, link).sampler
    assert not cpu_strides
    theirs = first_window(job, None).sampler
    assert min(sum(each.steps_taken[move] for each in ours.tunings) for move in ours.moves) > 0
    for own, other in zip(ours.tunings, theirs.tunings, strict=True):
        for move, tallies in other.tallies.items():
            np.testing.assert_allclose(own.tallies[move], tallies, rtol=1e-3)
    np.testing.assert_allclose(ours.traces, theirs.traces, atol=1e-2)


def test_warm_up_tunes_as_on_the_cpu(exact_link, cpu_strides):
    job = prepare(MODEL, DATA, walkers=10, ensembles=2, temperatures=3, warmup=48, steps=2)
    device = finish(*job, link=exact_link)
    assert not cpu_strides
    cpu = finish(*job)
    np.testing.assert_allclose(device.chain.draws, cpu.chain.draws, atol=1e-6)
    assert device.report.sampler == cpu.report.sampler


@pytest.mark.slow
def test_one_executable_serves_every_window_and_the_sampling(ipu_link, double_folder, cpu_strides):
    if len(ipu_link.numbers) < 2:
        pytest.skip("it reads the double's journal")
    (journal := double_folder / "journal").write_text("")
    finish(*prepare(MODEL, DATA, walkers=14, warmup=112, steps=2), link=ipu_link)
    assert (journal.read_text().count("compile Step"), cpu_strides) == (1, [])


@pytest.mark.slow
def test_the_cpu_takes_the_strides_that_float32_cannot_and_restarts_change_nothing(
    link, cpu_strides
):
    job = prepare("param x[2] ~ normal(0, 1)", warmup=1008, **FAR_START)
    whole = finish(*job, link=link)
    assert 0 < sum(map(len, cpu_strides)) < 1008 / 2
    assert_right(whole, {"x[0]": (0, 1), "x[1]": (0, 1)})
    chain, checkpoint, run = MemoryChain(), None, None
    while not (run and run.finished):
        run = Run(*job, chain, checkpoint=checkpoint, link=link)
        run.advance(0)
        checkpoint = run.checkpoint()
    assert chain.draws.tobytes() == whole.chain.draws.tobytes()


def test_walkers_that_a_rescue_has_moved_reach_the_device(link, cpu_strides):
    text = "param x[5]\ntarget += logaddexp(-sum(x**2) / 2, -8 - sum((x - 50)**2) / 0.02)"
    walkers = np.random.default_rng(0).normal(size=(32, 5))
    walkers[:2] = 50 + 0.1 * walkers[:2]
    job = prepare(text, init_walkers={"x": walkers.tolist()}, warmup=48, steps=2)
    result = finish(*job, link=link)
    assert "moved 2 stuck walkers" in result.warnings["moved_walkers"]
    assert (np.abs(result.samples).max() < 6, cpu_strides) == (True, [])


@pytest.mark.long
def test_thin_arms_join_the_devices_proposal(link, cpu_strides):
    text, data, exact = targets.banana()
    assert_right(result := finish(*prepare(text, data), link=link), exact)
    tunings = decode(result.run.checkpoint()).phase.sampler.tunings
    assert (tunings[0].fitted.arms > 0, cpu_strides) == (True, [])


@pytest.mark.long
def test_warm_up_changes_to_hmc_on_the_device(link, cpu_strides):
    text, data, exact = targets.skewed(30)
    model, plan = prepare(text, data, device="auto")
    assert_right(result := finish(model, plan, link=link), exact)
    assert (plan.sampler, result.report.sampler["moves"], cpu_strides) == ("ensemble", "hmc", [])
    assert result.report.stats["device_gradients"] > 0.9 * result.report.stats["gradients"]


def test_a_job_that_leaves_the_device_in_warm_up_has_the_cpus_densities(link):
    known = targets.gaussian(1000)
    settings = {"fold": False, "walkers": 512, "warmup": 16, "steps": 1}
    run = Run(*prepare(known.text, known.data, **settings), MemoryChain(), link=link)
    while decode(run.checkpoint()).device.walkers is None:
        run.advance(0)
    cramped = prepare(known.text, known.data, Limits(max_working_bytes=2**22), **settings)
    run = Run(*cramped, MemoryChain(), checkpoint=run.checkpoint(), link=link)
    with pytest.raises(Unsuitable) as why:
        run.advance(60)
    run.leave_device(why.value)
    (ensemble,) = decode(run.checkpoint()).phase.ensembles
    mu, log_sigma, _, likelihood, _ = ensemble.state[0]
    squares = ((known.data["y"][:, None] - mu) / np.exp(log_sigma)) ** 2
    exact = -(squares / 2 + log_sigma + np.log(2 * np.pi) / 2).sum(axis=0)
    np.testing.assert_allclose(likelihood, exact, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("version", RELEASED)
def test_a_warm_up_that_an_earlier_release_began_goes_on_on_the_device(link, cpu_strides, version):
    text, data, exact = targets.line()
    checkpoint, chain = at_moment(version, "in_a_window")
    job = prepare(text, data, **PLAIN_JOB)
    assert_right(finish(*job, chain, checkpoint=checkpoint, link=link), exact)
    assert not cpu_strides
