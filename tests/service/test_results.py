"""Downloads and predictions."""

import csv
import io
import json

import numpy as np
import pytest
from scipy.stats import norm

from tests.service.harness import LINE_DATA, LINE_POSTERIOR, line, problem

SCALES = """
param f ~ normal(3e-17, 1e-18)
param t ~ normal(2459000.5, 1e-4)
param draw ~ normal(2e30, 1e29)
param b[2, 2] ~ normal([[0, 10], [20, 30]], 1)
derived undefined = log(b[0, 0])
"""
NAMES = ["f", "t", "draw", "b[0,0]", "b[0,1]", "b[1,0]", "b[1,1]", "undefined"]


@pytest.fixture(scope="module")
def job_id(server):
    """Two segments, each longer than a download's block."""
    sampler = {"steps": 600, "walkers": 16, "ensembles": 2, "seed": 3}
    job_id = server.run({"model": SCALES, "sampler": sampler})
    server.act(job_id, "extend", steps=1200).raise_for_status()
    return server.finished(job_id)["id"]


def test_each_draw_is_beside_its_own_log_prob(server, job_id):
    arrays = server.arrays(job_id)
    assert arrays["names"].tolist() == NAMES
    assert arrays["chain"].shape == (1200, 32, 8)
    means, sds = [3e-17, 2459000.5, 2e30, 0, 10, 20, 30], [1e-18, 1e-4, 1e29, 1, 1, 1, 1]
    expected = norm.logpdf(arrays["chain"][:, :, :7], means, sds).sum(axis=2)
    np.testing.assert_allclose(arrays["log_prob"], expected, atol=1e-4)  # t has ten digits to lose


def test_json_has_the_same_numbers_with_null_for_nan(server, job_id):
    arrays = server.arrays(job_id)
    assert np.isnan(arrays["chain"]).any()
    found = json.loads(server.get(f"/v1/jobs/{job_id}/chain").text, parse_constant=pytest.fail)
    assert found["names"] == NAMES
    for name in ("chain", "log_prob"):
        np.testing.assert_array_equal(np.array(found[name], float), arrays[name])


def test_csv_keeps_every_digit(server, job_id):
    arrays = server.arrays(job_id)
    text = server.get(f"/v1/jobs/{job_id}/chain", format="csv").text
    header, *rows = csv.reader(io.StringIO(text))
    assert header == ["draw_", "walker", *NAMES, "log_prob"]
    table = np.array([[float(cell or "nan") for cell in row] for row in rows]).reshape(1200, 32, 11)
    np.testing.assert_array_equal(table[:, :, :2], np.indices((1200, 32)).transpose(1, 2, 0))
    np.testing.assert_array_equal(table[:, :, 2:-1], arrays["chain"])
    np.testing.assert_array_equal(table[:, :, -1], arrays["log_prob"])


@pytest.mark.parametrize(
    ("names", "places"),
    [("t", [1]), ("b", [3, 4, 5, 6]), ("b[1,0], f,f", [5, 0]), (["t", "b[0, 1]"], [1, 4])],
)
def test_names_discard_and_thin(server, job_id, names, places):
    whole = server.arrays(job_id)
    part = server.arrays(job_id, names=names, discard=100, thin=7)
    assert part["names"].tolist() == [NAMES[place] for place in places]
    np.testing.assert_array_equal(part["chain"], whole["chain"][106::7][:, :, places])
    np.testing.assert_array_equal(part["log_prob"], whole["log_prob"][106::7])


def test_discarding_everything_gives_an_empty_chain(server, job_id):
    path = f"/v1/jobs/{job_id}/chain"
    assert server.arrays(job_id, discard=5000)["chain"].shape == (0, 32, 8)
    assert server.get(path, discard=5000).json()["chain"] == []
    assert len(server.get(path, discard=5000, format="csv").text.splitlines()) == 1


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("names=undefind", "`undefined`"),
        ("names=b[9", "`b[9`"),
        ("format=fits", "npz"),
        ("log_likelihood=true", "netcdf"),
        ("thin=0", "greater than"),
        ("discard=" + "9" * 30, "less than"),
        ("dicard=5", "`dicard`"),
    ],
)
def test_bad_downloads(server, job_id, query, cause):
    assert cause in problem(server.http.get(f"/v1/jobs/{job_id}/chain?{query}"))["msg"]


def test_predictions_at_the_data_and_at_new_values(server):
    model = "param m\nparam b\nline = m * x + b\ny ~ normal(line, 0.5)"
    job_id = server.run(line() | {"model": model})
    found = server.act(job_id, "predictive", draws=2000, seed=1).json()
    assert found == server.act(job_id, "predictive", draws=2000, seed=1).json()
    assert found["variables"]["y"]["observed"] == LINE_DATA["y"]
    replicates = np.array(found["variables"]["y"]["replicates"])
    assert replicates.shape == (2000, 10)
    assert replicates[:, 0].std() == pytest.approx(np.hypot(0.5, LINE_POSTERIOR["b"][1]), rel=0.1)

    new = server.act(job_id, "predictive", draws=2000, data={"x": [0, 100]}, names=["line"]).json()
    at_zero, at_hundred = np.array(new["values"]["line"]).T
    assert (at_hundred - at_zero).mean() / 100 == pytest.approx(LINE_POSTERIOR["m"][0], abs=0.01)

    assert server.http.post(f"/v1/jobs/{job_id}/predictive").status_code == 200
    assert "`line`" in problem(server.act(job_id, "predictive", names=["lin"]))["msg"]
    problem(server.act(job_id, "predictive", draws=10**12))
    problem(server.act(job_id, "predictive", datasets=["a"]), 404)
