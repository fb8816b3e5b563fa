"""Whole runs on a device: their answers, their bytes, and where float32 is too coarse."""

from contextlib import closing

import numpy as np
import pytest
from tilewalk_engine.backends.accelerator.kinds import KINDS
from tilewalk_engine.backends.accelerator.link import Link
from tilewalk_engine.backends.accelerator.trouble import Unsuitable
from tilewalk_engine.common.faults import RunFailure
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import numpy_reader
from tilewalk_engine.run.checkpoint import decode
from tilewalk_engine.run.devices import worthwhile
from tilewalk_engine.run.run import Run

from tests.accelerators import expressions
from tests.accelerators.comparing import DATA, MODEL, TOO_COARSE
from tests.accelerators.pythons import KERNEL_PYTHON
from tests.engine import targets
from tests.engine.fitting import MemoryChain, errors, finish, prepare
from tests.engine.sampling.test_checkpoints import PLAIN_JOB, RELEASED, at_moment


def fit(link, text, data=None, limits=None, **sampler):
    return finish(*prepare(text, data, limits, **sampler), link=link)


@pytest.mark.parametrize("fold", [True, False])
def test_an_exact_posterior(link, fold):
    known = targets.gaussian(1000)
    result = fit(link, known.text, known.data, fold=fold)
    mean_off, sd_off = errors(result, known.exact)
    assert (result.report.converged, mean_off < 0.06, sd_off < 0.05) == (True, True, True)


def test_scales_that_float32_cannot_hold_side_by_side(link):
    exact = {"f": (3e-17, 1e-18), "t": (2459000.5, 1e-4), "M": (2e30, 1e29)}
    text = "\n".join(f"param {name} ~ normal{moments}" for name, moments in exact.items())
    result = fit(link, text + "\nderived seconds = (t - 2459000.5) * 86400")
    assert max(errors(result, exact | {"seconds": (0, 8.64)})) < 0.06


@pytest.mark.long
def test_angles_weights_and_order(link):
    text = """param angle in circle(-pi, pi) ~ von_mises(pi, 100)
param w[2] in simplex ~ dirichlet([3, 1])
param cut[2] in ordered ~ normal(0, 1)"""
    result = fit(link, text)
    spread = np.sqrt(1 - 1 / np.pi)
    exact = {"w[0]": (0.75, np.sqrt(3 / 80)), "cut[1]": (np.pi**-0.5, spread)}
    assert (result.report.converged, max(errors(result, exact)) < 0.06) == (True, True)
    assert np.cos(result["angle"]["mean"]) < -0.9999
    assert result["angle"]["sd"] == pytest.approx(0.1, rel=0.06)


def test_tempering_gives_the_evidence(link):
    text = "param theta[2] ~ normal(0, 10)\ny ~ normal(theta, 1)"
    result = fit(link, text, {"y": [1, 1]}, temperatures="auto")
    evidence = result.report.summary["log_evidence"]
    assert abs(evidence["value"] + np.log(2 * np.pi * 101) + 1 / 101) < 4 * evidence["error"] < 0.2


def test_stored_log_prob_is_the_models(link):
    result = fit(link, MODEL, DATA, steps=20)
    draws = np.moveaxis(result.chain.draws[:, 0], 1, 0).reshape(4, -1)
    given = {result.model.position: np.stack([draws[0], draws[1], np.log(draws[2])])}
    prior, likelihood, _ = numpy_reader.evaluate([result.model.density], given)[0]
    assert 0 < np.abs(draws[3] - (prior + likelihood)).max() < 1e-3


def test_slices_restarts_and_extensions_do_not_change_the_bytes(link):
    text = MODEL + "\nparam t ~ normal(2459000.5, 1e-4)"  # float64 rounds the device's offsets
    settings = {"ensembles": 2, "thin": 3, "temperatures": 2, "warmup": 16}
    whole = fit(link, text, DATA, steps=45, **settings)
    chain, checkpoint = MemoryChain(), None
    for extension, steps in enumerate([7, 20, 45]):
        model, plan = prepare(text, DATA, steps=steps, **settings)
        run = finish(model, plan, chain, checkpoint=checkpoint, extension=extension, link=link).run
        checkpoint = run.checkpoint()
    assert chain.draws.tobytes() == whole.chain.draws.tobytes()


@pytest.mark.parametrize("version", RELEASED)
def test_a_job_that_an_earlier_release_ran_on_a_device_goes_on_there(link, version):
    text, data, exact = targets.line()
    checkpoint, chain = at_moment(version, "on_a_device")
    job = prepare(text, data, **PLAIN_JOB, steps=1000)
    result = finish(*job, chain, checkpoint=checkpoint, extension=1, link=link)
    origins = [
        decode(c).device.standardisation.origin for c in (checkpoint, result.run.checkpoint())
    ]
    np.testing.assert_array_equal(*origins)
    assert max(errors(result, exact)) < 0.1


def test_nan_proposals_are_counted_as_on_the_cpu(link):
    text = "param theta\n0.3 ~ normal(sqrt(theta), 0.25)"
    cpu, device = (fit(way, text, steps=10) for way in (None, link))
    before = fit(None, text, steps=1).report.stats["nan_proposals"]
    assert device.report.stats["nan_proposals"] == cpu.report.stats["nan_proposals"] > before
    assert "line 2" in device.warnings["nan_density"]


def test_an_infinite_density_fails_the_job(link):
    text = "param x ~ normal(0, 1)\ntarget += where(abs(x - 2) < 0.002, inf, 0)"
    with pytest.raises(RunFailure, match="line 2 gives"):
        fit(link, text, steps=2000, warmup=0, init={"x": 0}, init_scale=0.1)


@pytest.mark.parametrize("text", [TOO_COARSE, TOO_COARSE.replace("1e12", "1e10")])
def test_too_coarse_a_density_is_refused_before_any_draw(link, text):
    chain = MemoryChain()
    with pytest.raises(Unsuitable, match=r"at x = .*float32 log density is off by .*`cpu`") as why:
        finish(*prepare(text), chain, link=link)
    assert (why.value.code, len(chain)) == ("float32_too_coarse", 0)


@pytest.mark.parametrize(
    "term",
    [
        "sinh(100 * (x > 1)) * 1e-60",  # +inf on the device alone
        "-sinh(100 * (x > 1)) * 1e-30 * 1e-30",  # -inf, where no walker would ever stand
        "(x > 1) * (arctan(x) * 1e7 - 1e7 * arctan2(2 * x + x, 3))",  # noise
    ],
)
def test_a_region_that_the_start_did_not_show_is_caught_and_the_cpu_goes_on(link, term):
    text = f"param x ~ normal(0, 1)\ntarget += {term}"
    start = {"warmup": 0, "init": {"x": -1}, "init_scale": 0.01}
    model, plan = prepare(text, steps=4000, **start)
    run = Run(model, plan, chain := MemoryChain(), link=link)
    with pytest.raises(Unsuitable, match="float32") as why:
        run.advance(60)
    assert run.report().stats["density_error"] < 0.05  # the start did pass
    run.leave_device(why.value)
    result = finish(model, plan, chain, checkpoint=run.checkpoint())
    assert "CPU" in result.warnings["float32_too_coarse"]
    assert max(errors(result, {"x": (0, 1)})) < 0.06


def test_a_step_too_large_for_memory_is_refused(link):
    limits = Limits(max_working_bytes=20 * 2**20)
    known = targets.gaussian()
    with pytest.raises(Unsuitable, match=r"TILEWALK_MAX_WORKING_BYTES.*fewer walkers"):
        fit(link, known.text, known.data, limits, fold=False, walkers=512, steps=1, warmup=0)


def test_a_look_up_needs_no_memory_for_its_table_times_its_values(link):
    grid, limits = np.linspace(0, 1, 500), Limits(max_working_bytes=20 * 2**20)
    text = "param shift in (-0.1, 0.1)\ny ~ normal(interp(y + shift, y, y), 1)"
    assert len(fit(link, text, {"y": grid}, limits, walkers=64, steps=1, warmup=0).chain) == 1


@pytest.mark.slow
def test_narrow_modes_far_apart(link):
    text = """param x ~ uniform(-10, 10)
target += logaddexp(log(0.3) + logpdf(normal(-5, 0.01), x), log(0.7) + logpdf(normal(5, 0.1), x))"""
    result = fit(link, text, temperatures="auto")
    assert result.report.converged
    assert np.mean(result.chain.draws[:, :, 0] < 0) == pytest.approx(0.3, abs=0.03)


@pytest.mark.slow
def test_every_primitive_through_poptorch(ipu_link):
    """The run checks each density against the CPU's, and the double audits each operation."""
    text = expressions.sum_of(expressions.EXPRESSIONS)
    result = fit(ipu_link, text, expressions.DATA, **expressions.TWO_STEPS)
    assert 0 < result.report.stats["density_error"] < 1e-3


def test_ensembles_spread_over_ipus_and_new_data_compiles_nothing(ipu_link, double_folder):
    if len(ipu_link.numbers) < 2:
        pytest.skip("it reads the double's journal")
    journal = double_folder / "journal"
    journal.write_text("")
    known = targets.line()
    first = fit(ipu_link, known.text, known.data, warmup=8, steps=10, ensembles=3).report
    ipu_link.release()
    moved = known.data | {"y": known.data["y"] + 5}
    second = fit(ipu_link, known.text, moved, warmup=8, steps=10, ensembles=3).report
    events = journal.read_text().splitlines()
    assert (events.count("compile Step"), {"attach 0", "attach 1"} <= set(events)) == (2, True)
    assert (first.stats["compile_cache_hit"], second.stats["compile_cache_hit"]) == (False, True)
    assert first.stats["cycles"] == 5 * 1000  # the double's count, for calls of four steps
    assert second.summary["parameters"]["b"]["mean"] == pytest.approx(6.14, abs=0.1)


@pytest.mark.long
def test_a_cancel_ends_a_compile_and_frees_the_ipu(double):
    (double / "fail-compile").write_text("hang")
    journal = double / "journal"
    journal.touch()
    known = targets.line()
    with closing(Link(KINDS["ipu"], python=KERNEL_PYTHON)) as link:
        run = Run(*prepare(known.text, known.data), MemoryChain(), link=link)
        run.advance(600, interrupted=lambda: "hang" in journal.read_text())
        assert journal.read_text().endswith("attach 0\nhang\ndetach\n")
    run.stop()
    assert (run.report().finished, run.report().progress["steps"]) == (True, 0)


@pytest.mark.parametrize(
    ("rows", "likelihood", "sampler", "kinds"),
    [
        (5_000, "bernoulli_logit(b * x)", {}, []),
        (5_000, "bernoulli_logit(b * x)", {"steps": 10**6, "walkers": 256}, ["cuda", "ipu"]),
        (5_000, "bernoulli_logit(b * x)", {"steps": 10**6, "max_seconds": 10}, []),
        (10**6, "bernoulli_logit(b * x)", {"steps": 10**4}, ["cuda"]),  # too large for an IPU
        (10**6, "normal(b * x, 1)", {"steps": 10**4}, []),  # it folds
    ],
)
def test_auto_takes_an_accelerator_only_where_it_pays(rows, likelihood, sampler, kinds):
    data = {"x": np.linspace(-1, 1, rows), "y": np.arange(rows) % 2}
    assert worthwhile(*prepare(f"param b\ny ~ {likelihood}", data, **sampler)) == kinds
