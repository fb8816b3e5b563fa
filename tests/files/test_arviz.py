"""ArviZ's diagnostics agree with ours, and its further groups hold the right numbers."""

import csv
from pathlib import Path

import arviz
import numpy as np
import pytest
import scipy.stats
import tilewalk
from tilewalk_api.exports import selection as selections

from tests.service.harness import problem

MODEL = """
param rate[levels(site)] ~ gamma(2, 1)
param shift ~ normal(0, 2)
counts ~ poisson(rate[site])
z ~ normal(shift, 1)
derived more = draw(poisson(rate[0]))
"""
DATA = {"site": list("nsnsns"), "counts": [1, 7, 2, 9, 0, 6], "z": [0.5, 1.5, 1.0]}
# With few dimensions, a walker might also move by a jump.
FUNNEL = "param v ~ normal(0, 3)\nparam x[50]\ntarget += -v - 0.5 * (x * exp(-v)) ** 2"


def end_to_end(chain, ensembles):
    """From (draws, walkers, ...) to (ensembles, draws, ...)."""
    return chain.swapaxes(0, 1).reshape(ensembles, -1, *chain.shape[2:])


def test_by_ensemble_arviz_agrees_with_the_summary(line_result):
    found = line_result.to_arviz(chains="ensembles")
    expected = end_to_end(line_result.get_chain(), line_result.info["sampler"]["ensembles"])
    assert np.array_equal(found.posterior["b"], expected[..., 1])
    for name in "mb":
        assert arviz.rhat(found)[name] <= 1.01
        assert 0.5 < arviz.ess(found)[name] / line_result.summary[name]["ess"] < 2


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["line", "outliers", "hierarchical", "spectral_line", "radial_velocity", "mass_peak"]
)
def test_arviz_agrees_on_each_example_and_checks_its_replicates(client, name):
    folder = Path(__file__).parents[2] / "examples" / name
    result = client.submit(folder / "model.tw", next(folder.glob("data.*")), seed=1).wait()
    found = result.to_arviz(chains="ensembles")
    theirs = arviz.summary(found, kind="diagnostics", round_to="none")
    ratios = theirs["ess_bulk"].to_numpy() / result.summary.to_frame()["ess"].to_numpy()
    assert result.converged
    assert theirs["r_hat"].max() <= 1.01
    assert 0.5 < ratios.min() <= ratios.max() < 2
    replicated = result.to_arviz(thin=8, posterior_predictive=True)
    assert len(arviz.plot_ppc(replicated, num_pp_samples=5, random_seed=1).lines) > 5


def test_stuck_walkers_still_look_bad(client):
    start = {"x": [-30.0, -30.1, -29.9, -30.2, 30.0, 30.1, 29.9, 30.2] * 4}
    model = "param x\ntarget += logaddexp(-2 * (x - 30) ** 2, -2 * (x + 30) ** 2)"
    options = {"walkers": 8, "ensembles": 4, "warmup": 0, "steps": 200, "moves": "stretch"}
    job = client.submit(model, init_walkers=start, seed=1, **options)
    with pytest.warns(tilewalk.TilewalkWarning):
        found = job.wait().to_arviz(chains="ensembles")
    assert arviz.rhat(found)["x"] > 1.2
    assert arviz.ess(found)["x"] < 100


def test_the_other_formats_by_ensemble(line_result, server, tmp_path):
    ensembles = line_result.info["sampler"]["ensembles"]
    expected = end_to_end(line_result.get_chain(discard=1, thin=2), ensembles).swapaxes(0, 1)
    for name in ("chain.npz", "chain.csv"):
        line_result.save(tmp_path / name, chains="ensembles", discard=1, thin=2)
    assert np.array_equal(np.load(tmp_path / "chain.npz")["chain"], expected)
    heading, *rows = csv.reader((tmp_path / "chain.csv").read_text().splitlines())
    assert heading[:3] == ["draw", "chain", "m"]
    assert np.array_equal(np.array(rows, float)[:, 2], expected[..., 0].ravel())
    path = f"/v1/jobs/{line_result.info['id']}/chain?format=emcee&chains=ensembles"
    assert "always walkers" in problem(server.http.get(path))["msg"]


@pytest.mark.parametrize("held", [1, 150, 10**6])
def test_the_order_does_not_depend_on_how_much_is_held(held, monkeypatch):
    class Chain:
        draw_shape, draws = (2, 3, 5), np.arange(7 * 30.0).reshape(7, 2, 3, 5)

        def read(self, rows, values):
            return self.draws[rows][:, :, values]

    monkeypatch.setattr(selections, "_HELD_NUMBERS", held)
    monkeypatch.setattr(selections, "_BLOCK_NUMBERS", 40)
    chosen = selections.Selection(Chain(), range(7), [2, 0], [], by_ensemble=True)
    expected = Chain.draws[:, :, [2, 0]].transpose(3, 0, 1, 2).reshape(35, 2, 2)
    assert np.array_equal(np.concatenate(list(chosen.blocks([2, 0]))), expected)


@pytest.mark.slow
def test_the_further_groups(client):
    result = client.submit(MODEL, DATA, seed=1).wait()
    groups = {"log_likelihood": True, "log_prior": True, "posterior_predictive": True}
    found = result.to_arviz(chains="ensembles", **groups)
    rate, replicates = found.posterior["rate"], found.posterior_predictive["counts"]
    assert np.allclose(
        found.log_prior["rate"].sel(rate_dim_0="s"), np.log(rate[..., 1]) - rate[..., 1]
    )
    parts = [*found.log_prior.values(), *found.log_likelihood.values()]
    assert np.allclose(sum(part.sum(part.dims[2:]) for part in parts), found.sample_stats["lp"])
    for counts in (replicates, found.observed_data["counts"], found.posterior["more"]):
        assert counts.dtype == np.int64
    # Each replicate is from its own draw of the parameters.
    scatter = (replicates.values - rate.values[..., [0, 1] * 3]) ** 2
    assert np.allclose(scatter.mean((0, 1)), rate.mean(("chain", "draw"))[[0, 1] * 3], rtol=0.1)
    left_out = scipy.stats.norm(np.array([2.5, 1.5, 2]) / 2.25, np.sqrt(1 + 1 / 2.25))
    assert np.allclose(arviz.loo_pit(found, y="z"), left_out.cdf(DATA["z"]), atol=0.03)
    joint = result.to_arviz(chains="ensembles", log_likelihood="joint")
    apart = sum(arviz.loo(found, var_name=name).elpd_loo for name in ("counts", "z"))
    assert arviz.loo(joint).elpd_loo == pytest.approx(apart)


@pytest.mark.filterwarnings("ignore::tilewalk.TilewalkWarning")
def test_divergences_are_flagged_at_their_draws(client):
    options = {"moves": "hmc", "steps": 150, "warmup": 60, "ensembles": 2, "seed": 1}
    result = client.submit(FUNNEL, target_accept=0.6, **options).wait()
    flags = result.to_arviz().sample_stats["diverging"].values
    assert flags.dtype == bool
    assert flags.sum() == result.info["stats"]["divergences"] > 0
    stayed = np.diff(result.get_chain()[..., 0], axis=0).T == 0
    assert stayed[flags[:, 1:]].all()
    thinned = result.to_arviz(chains="ensembles", discard=30, thin=3).sample_stats["diverging"]
    expected = flags[:, 30:].reshape(len(flags), -1, 3).any(axis=2)
    assert np.array_equal(thinned, end_to_end(expected.T, 2))
    stored = client.submit(FUNNEL, target_accept=0.6, thin=3, **options).wait().to_arviz()
    assert np.array_equal(stored.sample_stats["diverging"][:, 10:], expected)
