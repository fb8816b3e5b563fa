"""Other tools open the exports, and find the summary's numbers."""

import csv
import io
import tracemalloc
from types import SimpleNamespace

import arviz
import corner
import emcee
import numpy as np
import pytest
import scipy.stats
import tilewalk
from matplotlib.figure import Figure
from tilewalk_api.exports import as_emcee, as_netcdf
from tilewalk_api.exports.groups import Groups
from tilewalk_api.exports.selection import Selection
from tilewalk_engine.common.limits import Limits
from tilewalk_jobs.spec import JobSpec

from tests.service.harness import LINE_DATA, LINE_MODEL, line, problem

MODEL = """
param chain ~ normal(2459000.5, 1e-4)
param a[levels(site), 2] ~ normal(0, 3)
param w[3] in simplex
log(weight) ~ normal(a[site, 0], 1)
target += logpdf(normal(a[site, 1], 2), z)
derived top = max(w)
"""
DATA = {"site": list("nsnsns"), "weight": [1, 20, 2, 30, 3, 10], "z": [0.0, 1, 2, 3, 4, 5]}


@pytest.fixture(scope="module")
def result(client):
    return client.submit(MODEL, DATA, seed=1).wait()


def test_arviz_finds_the_summarys_numbers(result):
    found = result.to_arviz()
    assert found.groups() == ["posterior", "sample_stats", "observed_data"]
    posterior, summary = found.posterior, result.summary
    assert np.array_equal(
        posterior["a"], result.get_chain()[..., 1:5].swapaxes(0, 1).reshape(posterior["a"].shape)
    )
    table = arviz.summary(found, kind="stats", round_to="none")
    for theirs, ours in {
        "a[s, 0]": "a[1,0]",
        "w[2]": "w[2]",
        "top": "top",
        "chain_": "chain",
    }.items():
        assert abs(table["mean"][theirs] - summary[ours]["mean"]) < 1e-4 * summary[ours]["sd"]
        assert table["sd"][theirs] == pytest.approx(summary[ours]["sd"], rel=1e-4)
    assert np.array_equal(found.sample_stats["lp"], result.get_log_prob().T)
    assert np.allclose(found.observed_data["log_weight"], np.log(DATA["weight"]))


def test_the_pointwise_log_likelihood_is_scipys(result):
    found = result.to_arviz(log_likelihood=True)
    a = found.posterior["a"].values[:, :, [0, 1] * 3]
    expected = scipy.stats.norm.logpdf(np.log(DATA["weight"]), a[..., 0])
    assert np.allclose(found.log_likelihood["log_weight"], expected)
    assert np.allclose(
        found.log_likelihood["target"], scipy.stats.norm.logpdf(DATA["z"], a[..., 1], 2)
    )


def test_loo_agrees_with_leaving_each_point_out_exactly(line_result):
    x, y = map(np.array, LINE_DATA.values())
    design = np.stack([x, np.ones(10)], axis=1)
    hat = design @ np.linalg.pinv(design)
    kept = 1 - np.diag(hat)
    exact = scipy.stats.norm.logpdf((y - hat @ y) / kept, 0, 0.5 / np.sqrt(kept)).sum()
    loo = arviz.loo(line_result.to_arviz(log_likelihood=True))
    assert loo.elpd_loo == pytest.approx(exact, abs=0.15)


def test_corner_finds_the_summarys_median(line_result):
    figure = corner.corner(line_result.to_arviz(), var_names=["m"], quantiles=[0.5], fig=Figure())
    (median,) = figure.axes[0].lines
    assert median.get_xdata()[0] == pytest.approx(line_result.summary["m"]["q50"], abs=1e-4)


def test_part_of_a_chain(result, tmp_path):
    result.save(tmp_path / "part.nc", names=["w", "a[0,1]"], discard=2, thin=3)
    posterior = arviz.from_netcdf(tmp_path / "part.nc").posterior
    assert set(posterior) == {"w", "a[0,1]"}
    assert np.array_equal(posterior["a[0,1]"], result.get_chain(discard=2, thin=3)[..., 2].T)


def test_emcee_opens_its_format_and_can_go_on_from_it(line_result, tmp_path):
    line_result.save(path := tmp_path / "chain.h5")
    backend, chain = emcee.backends.HDFBackend(path), line_result.get_chain()
    assert np.array_equal(backend.get_chain(), chain)
    assert np.array_equal(backend.get_log_prob(), line_result.get_log_prob())
    sampler = emcee.EnsembleSampler(chain.shape[1], 2, lambda p: -p @ p, backend=backend)
    assert sampler.acceptance_fraction == pytest.approx(line_result.info["stats"]["acceptance"])
    sampler.run_mcmc(None, 2)
    assert len(backend.get_chain()) == len(chain) + 2


@pytest.mark.parametrize("name", ["empty.nc", "empty.h5"])
def test_an_export_with_no_draws(line_result, tmp_path, name):
    line_result.save(tmp_path / name, discard=10**6)
    if name.endswith("nc"):
        assert arviz.from_netcdf(tmp_path / name).posterior.sizes["draw"] == 0
    else:
        assert emcee.backends.HDFBackend(tmp_path / name).iteration == 0


def test_a_folder_that_is_not_there_is_named(line_result, tmp_path):
    with pytest.raises(tilewalk.Refused, match=r"Cannot write in .*absent: No such"):
        line_result.save(tmp_path / "absent" / "chain.nc")


def test_a_log_likelihood_that_cannot_be_given(client, line_result, tmp_path):
    with pytest.raises(tilewalk.Refused, match="netcdf"):
        line_result.save(tmp_path / "chain.npz", log_likelihood=True)
    with pytest.raises(tilewalk.Refused, match="prior alone"):
        client.submit("param a ~ normal(0, 1)").wait().to_arviz(log_likelihood=True)
    assert list(tmp_path.iterdir()) == []


class LongChain:
    """96 MB of draws that take no memory until they are read."""

    draw_shape = (1, 3, 200)

    def __len__(self):
        return 20_000

    def read(self, rows, values):
        return np.ones((len(rows), 1, np.arange(3)[values].size, 200))


@pytest.mark.parametrize("export", [as_emcee, as_netcdf])
def test_memory_does_not_grow_with_the_chain(export, tmp_path):
    job = SimpleNamespace(
        id="", version="", stats={}, ensembles=1, converged=True, sampler={"seed": 0}
    )
    catalogue = SimpleNamespace(settings=Limits(), spec=lambda _: JobSpec(**line()))
    tracemalloc.start()
    selection = Selection(chain := LongChain(), range(len(chain)), [0, 1], ["m", "b"])
    export.build(tmp_path / "long", selection, job, catalogue, Groups())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10**7 < 96 * 10**6 < (tmp_path / "long").stat().st_size
    (tmp_path / "long").unlink()


def test_a_groups_table_has_failed_jobs_and_no_formulas(client, server):
    name = '=HYPERLINK("x");=1+1'
    good = client.submit(LINE_MODEL, LINE_DATA, group="table", name=name).wait()
    bad = client.submit("param a ~ normal(0, 1)\ntarget += where(a > 0, inf, 0)", group="table")
    with pytest.raises(tilewalk.JobFailed):
        bad.wait()
    rows = server.get("/v1/summaries", group="table").json()["rows"]
    assert [(row["name"], row["parameter"], row["converged"]) for row in rows[:2]] == [
        (name, "m", True),
        (name, "b", True),
    ]
    assert rows[0] == rows[0] | good.summary["m"]
    assert (rows[2]["status"], rows[2]["error"]) == ("failed", bad.info["error"]["message"])
    assert server.get("/v1/summaries", group="table", job=bad.id).json()["rows"] == rows[2:]
    text = server.get("/v1/summaries", group="table", format="csv").text
    first = next(csv.DictReader(io.StringIO(text)))
    assert (first["name"], float(first["mean"])) == (f"'{name}", good.summary["m"]["mean"])
    assert server.get("/v1/summaries", group="no such group").json()["rows"] == []
    problem(server.http.get("/v1/summaries"))
