"""The gradient sampler on a device: its trajectories, its answers, and where float32 fails it."""

import numpy as np
import pytest
from scipy.stats import lognorm, norm
from tilewalk_engine.backends.accelerator import room
from tilewalk_engine.backends.accelerator.blocks import Blocks
from tilewalk_engine.backends.accelerator.trouble import Unsuitable
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.run.devices import obstacle, worthwhile
from tilewalk_engine.run.run import Run

from tests.accelerators import expressions
from tests.accelerators.comparing import (
    DATA,
    TOO_COARSE,
    TRAJECTORY_CASES,
    assert_same_trajectories,
)
from tests.engine import targets
from tests.engine.fitting import MemoryChain, assert_right, errors, finish, prepare

long = pytest.mark.long


def fit(link, text, data=None, **sampler):
    return finish(*prepare(text, data, device="torch-cpu", moves="hmc", **sampler), link=link)


def device_share(result):
    return result.report.stats["device_gradients"] / result.report.stats["gradients"]


def cases(*quick):
    return [pytest.param(name, marks=[long] * (name not in quick)) for name in TRAJECTORY_CASES]


@pytest.mark.parametrize("case", cases("groups"))
def test_trajectories_in_float64(exact_link, case):
    """Here the device also draws its own random numbers."""
    assert_same_trajectories(exact_link, 1e-8, case)


@pytest.mark.parametrize("case", cases("two modes"))
def test_trajectories_in_float32(link, case):
    assert_same_trajectories(link, 1e-3, case)


@pytest.mark.parametrize("case", cases())
def test_trajectories_through_poptorch(ipu_link, case):
    assert_same_trajectories(ipu_link, 1e-3, case)


@pytest.mark.slow
@pytest.mark.parametrize("case", cases("groups"))
def test_tempered_trajectories(link, case):
    assert_same_trajectories(link, 1e-3, case, temperatures=3)


@long
def test_tempered_trajectories_in_float64_and_through_poptorch(exact_link, ipu_link):
    for each, tolerance in ((exact_link, 1e-8), (ipu_link, 1e-3)):
        assert_same_trajectories(each, tolerance, "groups", temperatures=3)


@pytest.mark.cuda
@pytest.mark.parametrize("case", TRAJECTORY_CASES)
def test_trajectories_on_a_gpu(cuda_link, case):
    assert_same_trajectories(cuda_link, 1e-8, case)


@long
@pytest.mark.parametrize("case", ["a walk", "a recurrence"])
def test_trajectories_with_the_devices_own_loops(link, ipu_link, monkeypatch, case):
    monkeypatch.setattr(room, "_MOST_UNROLLED_STEPS", 0)
    for each in (link, ipu_link):
        assert_same_trajectories(each, 1e-3, case)


@long
@pytest.mark.parametrize("rungs", [1, 3])
def test_warm_up_tunes_as_on_the_cpu(exact_link, rungs):
    settings = {"moves": "hmc", "temperatures": rungs, "warmup": 28, "steps": 2, "walkers": 8}
    job = prepare(TRAJECTORY_CASES["groups"], DATA, **settings)
    cpu, device = (finish(*job, link=way) for way in (None, exact_link))
    np.testing.assert_allclose(device.chain.draws, cpu.chain.draws, atol=1e-4)
    assert (device_share(cpu), device_share(device) > 0.9) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize("rungs", [1, pytest.param(3, marks=long)])
def test_one_executable_serves_all_of_warm_up(ipu_link, double_folder, rungs):
    """The centre, the coordinates, the step and the metric's rank all change on the way."""
    if len(ipu_link.numbers) < 2:
        pytest.skip("it reads the double's journal")
    (journal := double_folder / "journal").write_text("")
    text = "param s ~ gamma(9, 9)\nparam x[3] ~ normal(0, s)\ntarget += -20 * sum(x) ** 2"
    result = fit(ipu_link, text, warmup=24, steps=2, walkers=8, search=False, temperatures=rungs)
    assert journal.read_text().count("compile Sequence") == 1
    assert (device_share(result) > 0.9, result.report.stats["cycles"] > 0) == (True, True)


@long
def test_the_gradient_of_every_primitive_through_poptorch(ipu_link):
    """The run tries leaps against the CPU's, and the double audits each operation."""
    texts = [t for t in expressions.EXPRESSIONS if "(gamma(" not in t and "(student_t(" not in t]
    settings = expressions.TWO_STEPS | {"warmup": 1, "steps": 1, "walkers": 8, "search": False}
    result = fit(ipu_link, expressions.sum_of(texts), expressions.DATA, **settings)
    assert (result.report.stats["acceptance"] > 0, device_share(result) > 0.5) == (True, True)


@long
def test_a_funnel_is_right_and_nearly_all_its_gradients_are_the_devices(link):
    text, data, exact = targets.centred_schools()
    assert_right(result := fit(link, text, data), exact)
    assert (result.report.sampler["walkers"], device_share(result) > 0.98) == (32, True)


@long
def test_tempering_gives_a_hierarchy_and_its_evidence(link):
    """Given `s`, each `y` is normal round the Julian date, with the variance 1 + s²."""
    y, s = np.array([-3.0, 0.5, 2, 4]), np.linspace(0, 40, 400_001)[1:]
    text = "param s ~ lognormal(0, 0.5)\nparam own[4] ~ normal(2459000, s)\ny ~ normal(own, 1)"
    result = fit(link, text, {"y": 2459000 + y}, temperatures=4, target_ess=2000)
    weights = lognorm(0.5).pdf(s) * norm.pdf(y[:, None], 0, np.hypot(1, s)).prod(axis=0)
    mean, square = (np.average(s**power, weights=weights) for power in (1, 2))
    assert_right(result, {"s": (mean, np.sqrt(square - mean**2))})
    evidence = result.report.summary["log_evidence"]
    assert abs(evidence["value"] - np.log(weights.sum() * s[0])) < 4 * evidence["error"] < 0.3
    assert device_share(result) > 0.98


@long
def test_tempering_weighs_two_modes(link):
    text = """param x ~ uniform(-10, 10)
target += logaddexp(log(0.3) + logpdf(normal(-5, 0.1), x), log(0.7) + logpdf(normal(5, 0.3), x))"""
    result = fit(link, text, temperatures="auto")
    assert (result.report.converged, device_share(result) > 0.98) == (True, True)
    assert np.mean(result.chain.draws[:, :, 0] < 0) == pytest.approx(0.3, abs=0.03)


@long
def test_scales_that_float32_cannot_hold_side_by_side(link):
    exact = {"f": (3e-17, 1e-18), "t": (2459000.5, 1e-4), "M": (2e30, 1e29)}
    text = "\n".join(f"param {name} ~ normal{moments}" for name, moments in exact.items())
    assert_right(result := fit(link, text), exact)
    assert device_share(result) > 0.98


@long
def test_a_ridge_ten_thousand_times_longer_than_wide(link):
    text = "param x[2] ~ normal(0, 1)\n0 ~ normal(x[0] - x[1], 1e-4)\nderived gap = x[0] - x[1]"
    assert_right(fit(link, text), {"x[0]": (0, 0.5**0.5), "gap": (0, 1e-4)})


@long
def test_restarts_and_extensions_do_not_change_the_bytes(link):
    text = TRAJECTORY_CASES["groups"] + "\nparam t ~ normal(2459000.5, 1e-4)"
    settings = {"ensembles": 2, "walkers": 8, "thin": 2, "warmup": 24}
    whole = fit(link, text, DATA, steps=12, **settings)
    chain, checkpoint = MemoryChain(), None
    for extension, steps in enumerate([3, 12]):
        job, run = prepare(text, DATA, steps=steps, **settings), None
        while not (run and run.finished):
            run = Run(*job, chain, checkpoint=checkpoint, extension=extension, link=link)
            run.advance(0)
            checkpoint = run.checkpoint()
    assert chain.draws.tobytes() == whole.chain.draws.tobytes()


@long
def test_too_coarse_a_density_warms_up_on_the_cpu_and_is_refused_before_any_draw(link):
    model, plan = prepare(TOO_COARSE, moves="hmc")
    run = Run(model, plan, chain := MemoryChain(), link=link)
    with pytest.raises(Unsuitable, match=r"at x = .*float32 .* is off by") as why:
        run.advance(60)
    assert (why.value.code, len(chain)) == ("float32_too_coarse", 0)
    run.leave_device(why.value)
    assert_right(finish(model, plan, chain, checkpoint=run.checkpoint()), {"x": (1e12, 1e6)})


@long
@pytest.mark.parametrize("rungs", [1, 2])
def test_a_wrong_gradient_is_caught_though_every_density_is_right(link, monkeypatch, rungs):
    """With tempering, only the hot rung's is wrong."""
    sound = Blocks._outputs

    def spoilt(self, stage, forward, shared, *rest):
        outputs = sound(self, stage, forward, shared, *rest)
        is_cold = any(n.detail == "inverse_temperature" and x == 1 for n, x in shared.items())
        with room.building_for(link.kind, Limits()):
            return [1.3 * outputs[0]] if forward and not is_cold else outputs

    monkeypatch.setattr(Blocks, "_outputs", spoilt)
    with pytest.raises(Unsuitable, match="energy after one leap is off"):
        fit(link, "param x[5] ~ normal(0, 1)", steps=64, temperatures=rungs)


@long
def test_a_wall_that_only_the_device_sees_is_caught(link):
    """It lies 3.5 sd out and pulls on nothing, so no sample of proposals would meet it."""
    text = "param x ~ normal(0, 1)\ntarget += -sinh(100 * (x > 3.5)) * 1e-30 * 1e-30"
    with pytest.raises(Unsuitable, match=r"at x = [34]\..*log density is off by inf"):
        fit(link, text, steps=200, warmup=24)


@long
def test_walls_and_nan_are_rejected_as_on_the_cpu(link):
    text = "param theta ~ normal(1, 1)\ntarget += log(1 - 2 * (theta > 2))"
    result = fit(link, text, steps=300)
    assert "line 2" in result.warnings["nan_density"]
    assert max(errors(result, {"theta": (1 - 0.2876, 0.7935)})) < 0.05


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("param x ~ normal(0, 1)\ntarget += logsf(student_t(3, x, 1), 2)", "no fixed length"),
        ("param s in (0, 1)\nparam x[900]\ndiff(x) ~ normal(0, s)", "with `hmc`, its loops"),
    ],
)
def test_what_only_ensemble_moves_can_do_is_known_at_submission(text, words):
    text += "\nparam scale ~ halfnormal(1)\nparam own ~ normal(0, scale)"
    assert words in obstacle(*prepare(text, device="cuda", moves="hmc"), "cuda")
    model, plan = prepare(text, device="cuda")
    assert (plan.sampler, obstacle(model, plan, "cuda")) == ("ensemble", None)


def test_tempered_trajectories_are_taken_if_asked_for():
    text = "param scale ~ halfnormal(1)\nparam own ~ normal(0, scale)"
    assert obstacle(*prepare(text, device="ipu", moves="hmc", temperatures=2), "ipu") is None
    assert prepare(text, device="ipu", temperatures=2)[1].sampler == "ensemble"


@pytest.mark.parametrize(("rows", "walkers"), [(100, 512), (30_000, 128), (10**6, 32)])
def test_a_device_gets_as_many_walkers_as_fill_it(rows, walkers):
    text, data = "param b\ny ~ student_t(4, b, 1)", {"y": np.zeros(rows)}
    plan = prepare(text, data, device="ipu", moves="hmc")[1]
    assert plan.ensembles * plan.walkers == walkers


@pytest.mark.parametrize(("rows", "kinds"), [(5_000, []), (10**6, ["cuda"])])
def test_auto_takes_an_accelerator_only_where_it_pays(rows, kinds):
    data = {"x": np.linspace(-1, 1, rows), "y": np.arange(rows) % 2}
    assert worthwhile(*prepare("param b\ny ~ bernoulli_logit(b * x)", data, moves="hmc")) == kinds
