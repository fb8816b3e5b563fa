"""Divergences and poor energy mixing warn, or withhold `converged`, and name their parameters."""

from dataclasses import replace

import arviz
import numpy as np
import pytest
from tilewalk_engine.backends.ensemble import EnergySums, Walk
from tilewalk_engine.backends.state_rows import POSITION
from tilewalk_engine.common import policy
from tilewalk_engine.diagnostics.trajectories import Trajectories
from tilewalk_engine.run.checkpoint import decode, encode

from tests.engine import targets
from tests.engine.diagnostics.synthetic import synthetic_fit
from tests.engine.diagnostics.test_estimators import autoregressive
from tests.engine.fitting import fit

MODEL = "param w[3] in simplex\nparam x[200] ~ normal(0, 1)\nparam s ~ lognormal(0, 0.3)"
X_5, S = 7, 202  # coordinates


def diverging(where):
    def spoil(number, walk):
        points = walk.trace[:, 0, POSITION].swapaxes(1, 2)
        begun = points[where(points)]
        return replace(walk, divergences=len(begun), divergent_points=begun)

    return spoil


def test_ensemble_moves_have_neither_gradients_nor_divergences():
    stats = fit(*targets.line()[:2], steps=5).report.stats
    assert (stats["gradients"], stats["divergences"]) == (0, 0)


@pytest.mark.parametrize(
    ("where", "named"),
    [(lambda x: x[..., S] < -2, "`s`"), (lambda x: abs(x[..., X_5]) > 2.3, "`x[5]`")],
)
def test_many_divergences_withhold_converged(monkeypatch, where, named):
    result = synthetic_fit(monkeypatch, MODEL, spoil=diverging(where), target_ess=400)
    assert result.report.converged is False
    assert f"unusual values of {named}. " in result.warnings["divergences"]
    assert "more steps will not" in result.warnings["divergences"]
    assert "`target_accept: 0.95`" in result.warnings["divergences"]
    assert "not_converged" not in result.warnings
    assert len(result.chain) < 200


def test_a_few_only_warn_and_are_counted(monkeypatch):
    result = synthetic_fit(monkeypatch, 3, spoil=diverging(lambda x: x[..., 1] > 3.4), steps=500)
    count = np.count_nonzero(result.samples[:, 1] > 3.4)
    assert result.report.converged
    assert result.report.stats["divergences"] == count > 0
    assert result.report.stats["gradients"] == 3 * 500 * 32
    assert "`x[1]`. So few" in result.warnings["divergences"]


def test_divergences_that_begin_anywhere_blame_no_parameter_firmly(monkeypatch):
    generator = np.random.default_rng(0)
    anywhere = diverging(lambda x: generator.random(x.shape[:2]) < 0.01)
    result = synthetic_fit(monkeypatch, 200, spoil=anywhere, steps=100)
    assert "may be chance" in result.warnings["divergences"]


def sums_of(energies, before):
    offsets = energies - energies[0, 0]
    changes = np.diff(energies, axis=0, prepend=before[None])
    parts = offsets.sum(), np.sum(offsets**2), np.sum(changes**2)
    return EnergySums(energies.size, float(energies[0, 0]), *map(float, parts))


def test_energy_mixing_is_that_of_arviz_and_the_points_are_bounded():
    energies, trajectories = 1e9 + 5 * autoregressive(12, 4001, 1), Trajectories()
    for start in range(1, 4001, 100):
        sums = sums_of(energies[start : start + 100], energies[start - 1])
        walk = Walk(None, 0, 0, 0, None, None, 0, 5, np.ones((5, 3)), sums, np.ones((1, 5)))
        trajectories.add([walk], np.array([start]))
    assert trajectories.energy_mixing == pytest.approx(arviz.bfmi(energies.T)[0], rel=2e-3)
    assert trajectories.divergences == 200
    assert len(trajectories.divergent_points) == policy.DIVERGENT_POINTS


@pytest.mark.parametrize(
    ("mixing", "warns", "converged"), [(0.35, False, True), (0.2, True, True), (0.1, True, False)]
)
def test_the_worst_ensembles_energy_decides(monkeypatch, mixing, warns, converged):
    def spoil(number, walk):
        return replace(walk, energies=EnergySums(1, 0.0, 0.0, 1.0, mixing if number == 2 else 1.0))

    text = "param x[9] ~ normal(0, 1)\ntarget += 5 * x[4]"
    result = synthetic_fit(monkeypatch, text, spoil=spoil)
    assert (result.report.converged, "energy" in result.warnings) == (converged, warns)
    assert not warns or "most with `x[4]`. " in result.warnings["energy"]


def test_a_checkpoint_keeps_them():
    state = decode(fit(*targets.line()[:2], steps=5).run.checkpoint())
    sums = EnergySums(8, 3.0, 1.0, 9.0, 4.0)
    state.phase.record.trajectories = Trajectories(2, np.ones((2, 2)), {0: sums})
    kept = decode(encode(state)).phase.record.trajectories
    assert (kept.divergences, kept.divergent_points.shape, kept.energies) == (2, (2, 2), {0: sums})
