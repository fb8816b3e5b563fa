"""Takes the same steps, from the same checkpoint, on the CPU and on a device."""

import numpy as np
from tilewalk_engine.run.checkpoint import decode
from tilewalk_engine.run.run import Run

from tests.engine.fitting import MemoryChain, finish, prepare

MODEL = """param b[2] ~ normal(0, 5)
param scale ~ halfnormal(2)
y ~ student_t(4, b[0] + b[1] * x, scale)"""
DATA = {"x": 100 + np.arange(20.0), "y": 0.1 * np.arange(20) + np.sin(np.arange(20) ** 2)}
TWO_MODES = "param x[2] ~ normal(0, 5)\ntarget += logaddexp(-sum((x - 4)**2), -sum((x + 4)**2))"
# Even the changes of the density's two terms are millions, and cancel to a few.
TOO_COARSE = "param x in (0, inf)\n1e12 ~ poisson(x)"

STEP_CASES = {
    "stretch": {"moves": "stretch"},
    "de": {"moves": "de"},
    "fitted": {"moves": "fitted"},
    "tempered mixture": {"moves": {"stretch": 1, "de": 1, "fitted": 1}, "temperatures": 5},
    "two modes": {"moves": "fitted", "text": TWO_MODES, "temperatures": 2},
}

TRAJECTORY_CASES = {
    "groups": """param s ~ halfnormal(1)
param level ~ normal(0, 3)
param own[4] ~ normal(0, s)
y ~ normal(level + own[arange(20) % 4], 0.7)""",
    "a ridge": MODEL,
    "two modes": TWO_MODES,
    "vectors": """param s[3] ~ lognormal(0, 0.3)
param shape[3, 3] ~ lkj_corr(4)
param own[4, 3] ~ multi_normal(0, s[:, None] * shape * s)
reshape(y[:12], (4, 3)) ~ normal(own, 1)""",
    "a walk": """param s ~ lognormal(-1, 0.3)
param path[6]
diff(path) ~ normal(0, s)
y[:6] ~ normal(path, 1)""",
    "a recurrence": """param a in (0, 1)
param b ~ lognormal(0, 0.5)
variance = ones(7)
for i in range(1, 7):
    variance[i] = b + a * (y[i - 1]**2 + variance[i - 1]) / 2
y[:7] ~ normal(0, sqrt(variance))""",
    "a table": """param v[3] ~ normal(0, 1)
param t in (0, 2)
y ~ normal(interp(t, [0, 1, 2], v), 1)""",
}


def warmed_up(model, plan):
    run = Run(model, plan, MemoryChain())
    while run.report().progress["phase"] != "sampling":
        run.advance(0)
    return run.checkpoint()


def assert_same_steps(link, tolerance, text=MODEL, steps=2, **sampler):
    """Two steps, since even and odd pairs of rungs swap in turn. Every rung is compared."""
    sampler = {"walkers": 22, "ensembles": 3, "warmup": 48, "steps": steps} | sampler
    model, plan = prepare(text, DATA, **sampler)
    checkpoint = warmed_up(model, plan)
    cpu, device = (finish(model, plan, checkpoint=checkpoint, link=way) for way in (None, link))
    start, theirs, ours = (
        np.array([ensemble.state for ensemble in decode(saved).phase.ensembles])
        for saved in (checkpoint, cpu.run.checkpoint(), device.run.checkpoint())
    )
    assert np.mean(theirs != start) > 0.2
    assert device.report.stats["density_error"] is not None
    spread = theirs.std(axis=-1, keepdims=True)
    assert np.all(np.abs(ours - theirs) <= tolerance * spread)
    np.testing.assert_allclose(device.chain.draws, cpu.chain.draws, rtol=tolerance, atol=tolerance)
    assert device.report.stats["acceptance"] == cpu.report.stats["acceptance"]
    return device


def assert_same_trajectories(link, tolerance, case, **changes):
    """Few and short, since a trajectory magnifies any difference."""
    sampler = {"moves": "hmc", "walkers": 10, "warmup": 40, "steps": 2} | changes
    device = assert_same_steps(link, tolerance, TRAJECTORY_CASES[case], **sampler)
    assert device.report.stats["device_gradients"] > 0
