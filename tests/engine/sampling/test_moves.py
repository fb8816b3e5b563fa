"""One statistical test for every move, and the planted faults that it must catch."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.graph.arrays import count, index
from tilewalk_engine.graph.maths import log, square
from tilewalk_engine.graph.node import as_node
from tilewalk_engine.samplers.moves import MOVES

from tests.engine import targets
from tests.engine.fitting import errors, fit

DIMENSIONS = 10


def follows_chi_squared(move, walkers):
    """Whether squared Mahalanobis distances, from draws far apart, pass a test at 0.1%."""
    text, data, _ = targets.correlated(DIMENSIONS)
    thin = 600  # several autocorrelation times of the slowest move
    result = fit(text, data, moves=move, walkers=walkers, thin=thin, steps=thin * 4800 // walkers)
    distances = np.sum(((result.samples - data["centre"]) @ data["whitener"].T) ** 2, axis=1)
    return stats.kstest(distances, stats.chi2(DIMENSIONS).cdf).pvalue > 0.001


@pytest.mark.parametrize("walkers", [24, 200])
@pytest.mark.parametrize("move", MOVES)
def test_each_move_alone_samples_a_correlated_badly_scaled_target(move, walkers):
    assert follows_chi_squared(move, walkers)


def plant(monkeypatch, move, propose):
    faulty = type("Faulty", (MOVES[move],), {"propose": staticmethod(propose)})
    monkeypatch.setitem(MOVES, move, faulty)


def without_factor(propose):
    return lambda given: (propose(given)[0], as_node(0))


def biased_difference(propose):
    return lambda given: propose(replace(given, partners=[given.partners[0], given.position]))


@pytest.mark.parametrize(
    ("move", "fault"),
    [("stretch", without_factor), ("fitted", without_factor), ("de", biased_difference)],
)
def test_a_planted_fault_fails_that_test(move, fault, monkeypatch):
    plant(monkeypatch, move, fault(MOVES[move].propose))
    assert not follows_chi_squared(move, 200)


START = {"warmup": 0, "moves": "stretch", "init": {"mu": 0.3, "sigma": 1.4}, "init_scale": 0.01}


def is_exact(means, widths):
    return means < 0.05 and widths < 0.03


def test_the_reference_job_run_longer_gives_the_exact_posterior():
    text, data, exact = targets.gaussian()
    assert is_exact(*errors(fit(text, data, walkers=100, steps=6000, **START), exact))


def test_a_stretch_from_the_wrong_end_does_not(monkeypatch):
    def propose(given):
        z = square(index(given.uniforms, 0) + 1) / 2
        jump = z * (given.position - given.partners[0])
        return given.position - jump, count(given.position.size - 1) * log(z)

    plant(monkeypatch, "stretch", propose)
    text, data, exact = targets.gaussian()
    assert not is_exact(*errors(fit(text, data, walkers=100, steps=6000, **START), exact))


def test_nor_does_that_rule_with_fixed_partners_and_all_walkers_at_once():
    """The update of the published IPU prototype."""
    _, data, exact = targets.gaussian()
    y, generator = data["y"], np.random.default_rng(0)
    mean, variance = y.mean(), y.var()

    def log_density(walkers):
        mu, sigma = walkers.T
        return -len(y) * (np.log(np.abs(sigma)) + (variance + (mean - mu) ** 2) / (2 * sigma**2))

    walkers, chain = generator.normal([0.3, 1.4], 0.01, (100, 2)), []
    for _ in range(6000):
        z = (generator.random(100) + 1) ** 2 / 2
        proposals = walkers - z[:, None] * (walkers - np.roll(walkers, 1, axis=0))
        accepted = np.log(generator.random(100) / z) < log_density(proposals) - log_density(walkers)
        chain.append(walkers := np.where(accepted[:, None], proposals, walkers))
    columns = dict(zip(exact, np.concatenate(chain).T, strict=True))
    found = {name: {"mean": x.mean(), "sd": x.std()} for name, x in columns.items()}
    assert not is_exact(*errors(found, exact))


def test_a_mixture_takes_each_move_in_its_share():
    text, data, exact = targets.line()
    alone = [fit(text, data, moves=move, steps=4000).report for move in ("stretch", "de")]
    mixed = fit(text, data, moves={"stretch": 3, "de": 1}, steps=4000)
    expected = np.dot([0.75, 0.25], [report.stats["acceptance"] for report in alone])
    assert mixed.report.stats["acceptance"] == pytest.approx(expected, abs=0.02)
    assert mixed.report.sampler["moves"] == {"stretch": 0.75, "de": 0.25}
    assert is_exact(*errors(mixed, exact))
