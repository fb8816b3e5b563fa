"""LOO and comparisons, through the routes, the client and the command."""

import json

import arviz
import numpy as np
import pytest
import tilewalk
from click.testing import CliRunner
from tilewalk.commands import main

from tests.service.harness import problem

X = np.linspace(-1, 1, 40)
DATA = {"x": X, "y": 5 + X + np.random.default_rng(1).normal(0, 0.3, 40)}
PRIORS = "param a ~ normal(0, 5)\nparam b ~ normal(0, 5)\nparam s ~ halfnormal(1)\n"
SLOPED = PRIORS + "y ~ normal(a + b * x, s)"


@pytest.fixture(scope="module")
def sloped(client):
    return client.submit(SLOPED, DATA, seed=1, name="sloped").wait()


@pytest.fixture(scope="module")
def flat(client):
    return client.submit(PRIORS + "y ~ normal(a, s)", DATA, seed=1, name="flat").wait()


def test_loo_is_arvizs(sloped):
    ours, inference = sloped.loo(pointwise=True), sloped.to_arviz(log_likelihood=True)
    theirs = arviz.loo(inference, pointwise=True, reff=ours["r_eff"])
    (each,) = ours["pointwise"]
    found = [ours["elpd"], ours["se"], ours["p_loo"], *each["elpd"], *each["pareto_k"]]
    expected = [theirs.elpd_loo, theirs.se, theirs.p_loo, *theirs.loo_i.data, *theirs.pareto_k.data]
    assert found == pytest.approx(expected, rel=1e-9, abs=1e-8)
    assert ours["pareto_k"] == {
        "max": max(each["pareto_k"]),
        "above_threshold": 0,
        "threshold": 0.7,
    }
    assert "40 units, each one element of `y`" in repr(ours)


def test_a_job_that_keeps_one_value_has_it_too(client, sloped):
    kept = client.submit(SLOPED, DATA, seed=2, keep=["s"]).wait()
    assert kept.loo()["elpd"] == pytest.approx(sloped.loo()["elpd"], abs=0.3)


def test_the_best_comes_first_in_python_and_on_the_command_line(server, sloped, flat):
    comparison = tilewalk.compare([flat, sloped])
    best, worse = comparison["jobs"]
    assert (best["name"], best["elpd_diff"], best["log_evidence"]) == ("sloped", 0, None)
    assert worse["elpd_diff"] == pytest.approx(worse["elpd"] - best["elpd"])
    assert worse["elpd_diff"] < -4 * worse["se_diff"] < 0
    assert tilewalk.compare({"one": flat, "two": sloped})["jobs"][0]["name"] == "two"
    command = ["compare", worse["id"], best["id"], "--server", server.url]
    assert CliRunner().invoke(main, command).stdout == f"{comparison!r}\n"
    assert json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout) == comparison


@pytest.mark.long
def test_refusals(client, server, sloped):
    logged = client.submit(PRIORS + "log(y) ~ normal(a + b * x, s)", DATA, seed=1).wait()
    with pytest.raises(tilewalk.Refused, match=r"values differ.*`y`.*`log\(y\)`"):
        tilewalk.compare([sloped, logged])
    with pytest.raises(tilewalk.Refused, match=r"names: .*Did you mean `y`"):
        sloped.loo(names=["yy"])
    with pytest.raises(tilewalk.Refused, match="prior_only"):
        client.submit(SLOPED, DATA, prior_only=True).wait().loo()
    own = sloped.info["id"]
    for others, status in [([], 422), ([own], 422), (["none"], 404)]:
        problem(server.http.get("/v1/comparison", params={"job": [own, *others]}), status)
