"""Jobs whose likelihood is computed on the user's side, through real servers and evaluators."""

import os
import re
import subprocess
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tilewalk
from tilewalk_jobs.backup import back_up, restore
from tilewalk_jobs.settings import Settings

from tests.service.harness import TILEWALK, Server, eventually, line, problem

MODEL = "param a ~ normal(0, 10)\nparam b[1] ~ normal(0, 10)"
SAMPLER = {"seed": 1, "target_ess": 500}
SPEC = {"model": MODEL, "likelihood": "outside", "sampler": SAMPLER}
SOURCE = """
import time
def f(a, b):
    time.sleep({})
    return -0.5 * ((a - 1) * (a - 1) + (b[0] - a) * (b[0] - a))
"""


def likelihood(a, b):
    """With products, since a float's power and an array's can differ in the last bit."""
    return -0.5 * ((a - 1) * (a - 1) + (b[0] - a) * (b[0] - a))


@pytest.fixture
def client(server):
    with tilewalk.Client(server.url) as made:
        yield made


@pytest.fixture(scope="module")
def reference(server):
    """The chain and the count of calls, from one evaluator that nothing disturbs."""
    calls = []
    with tilewalk.Client(server.url) as client:
        job = client.submit(
            MODEL, likelihood=lambda a, b: calls.append(a) or likelihood(a, b), **SAMPLER
        )
        assert abs(job.wait().draws["a"].mean() - 1) < 0.2
    assert job.info["converged"]
    assert job.info["stats"]["evaluations"] == len(calls)
    return server.npz(job.id), len(calls)


def exchange(server, job_id, body=None, **query):
    return server.http.post(f"/v1/jobs/{job_id}/points", json=body, params=query)


def answers(handout):
    return {"ids": handout["ids"], "values": [likelihood(a, [b]) for a, b in handout["points"]]}


def test_a_waiting_job_holds_no_device_and_hands_out_again_only_what_was_lost(server):
    job_id = server.submit(SPEC)
    lost = exchange(server, job_id, count=3, wait=30, hold=0.01).json()
    assert lost["parameters"] == {"a": [], "b": [1]}
    assert server.job(job_id)["progress"]["phase"] == "waiting"
    spent = server.job(job_id)["timings"]
    server.run(line(steps=10))
    assert server.job(job_id)["timings"] == spent
    again = exchange(server, job_id, count=2).json()
    assert again["ids"] == lost["ids"][:2]
    assert exchange(server, job_id, answers(again), count=2, evaluator="x").json()["ids"] == [3, 4]
    assert exchange(server, job_id, answers(again), count=2, evaluator="x").json()["ids"] == [3, 4]
    assert server.job(job_id)["stats"]["evaluations"] == 2
    for body, kind in [
        ({"ids": [10**9], "values": [0]}, "unknown_point"),
        ({"ids": [3], "values": []}, "values"),
        ({"ids": [3, 1], "values": [0, 5]}, "different_likelihood"),
    ]:
        assert problem(exchange(server, job_id, body))["type"] == kind
    assert server.act(job_id, "cancel").json()["status"] == "cancelled"
    server.act(job_id, "extend", target_ess=500)
    assert exchange(server, job_id, count=1, wait=30, evaluator="x").json()["ids"] == [3]
    server.http.delete(f"/v1/jobs/{job_id}")
    problem(exchange(server, server.run(line(steps=10))), 409)


@pytest.mark.slow
def test_a_job_outlives_an_exception_and_refuses_another_function(server, client, reference):
    def fragile(a, b):
        calls.append(a)
        return likelihood(a, b) if len(calls) < 300 else 1 / 0

    calls = []
    job = client.submit(MODEL, likelihood=fragile, **SAMPLER)
    with pytest.raises(ZeroDivisionError) as raised:
        job.wait()
    assert f"a={calls[-1]!r}" in raised.value.__notes__[0]
    assert job.refresh().info["stats"]["evaluations"] == 299
    with pytest.raises(tilewalk.Refused, match="another function"):
        job.evaluate(lambda a, b: 1.01 * likelihood(a, b) + 0.01)
    with pytest.raises(tilewalk.Refused, match=r"parameters \(a, b\)"):
        job.evaluate(lambda a, c: 0)
    client.job(job.id).evaluate(lambda a, b: likelihood(a, b.T), vectorize=True)
    assert server.npz(job.id) == reference[0]
    assert 0 < server.job(job.id)["stats"]["evaluations"] - reference[1] <= 4
    assert problem(server.http.get(f"/v1/jobs/{job.id}/loo"))["type"] == "outside_likelihood"
    for form in ("netcdf", "emcee", "csv"):
        assert server.get(f"/v1/jobs/{job.id}/chain", format=form).content


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_noise_and_failures_in_other_processes_are_reported(client):
    job = client.submit(MODEL, likelihood=lambda a, b: np.random.default_rng().random())
    with pytest.raises(tilewalk.Refused, match="noisy"):
        job.wait()
    with pytest.raises(TypeError, match="one real number") as raised:
        job.evaluate(lambda a, b: None, processes=2)
    assert "called at a=" in raised.value.__notes__[0]
    with pytest.raises(tilewalk.Error, match="process died"):
        job.evaluate(lambda a, b: os._exit(1), processes=2)
    with pytest.warns(tilewalk.TilewalkWarning, match="Did you mean `b`"), suppress(TypeError):
        job.evaluate(lambda a, b_=0: None)
    job.delete()


def test_noise_is_noticed_though_the_first_points_have_none(client):
    def noisy_near_the_peak(a, b):
        calls.append(a)
        return likelihood(a, b) + (len(calls) > 200) * np.random.default_rng().normal(0, 0.01)

    calls = []
    job = client.submit(MODEL, likelihood=noisy_near_the_peak, **SAMPLER)
    with pytest.raises(tilewalk.Refused, match="noisy"):
        job.wait()
    assert job.refresh().info["progress"]["steps"] == 0
    job.delete()


def test_a_probe_is_judged_however_late_it_comes_back(server):
    def work(rounds):
        for _ in range(rounds):
            handout = exchange(server, job_id, count=3, wait=30).json()
            exchange(server, job_id, answers(handout), count=0)

    job_id = server.submit(SPEC)
    work(5)
    late = answers(exchange(server, job_id, probes=True).json())
    work(8)
    assert exchange(server, job_id, late, count=0).is_success
    late["values"][-1] += 0.01
    assert problem(exchange(server, job_id, late))["type"] == "different_likelihood"
    server.http.delete(f"/v1/jobs/{job_id}")


@pytest.mark.long
def test_a_masked_value_is_nan_and_a_traced_prior_takes_a_likelihood(client):
    prior = tilewalk.trace(lambda theta: -0.5 * theta[0] ** 2, [0.5], names=["a"])
    job = client.submit(prior, likelihood=lambda a: 0.0 if a > 0 else np.ma.masked, **SAMPLER)
    with pytest.warns(tilewalk.TilewalkWarning, match="NaN"):
        assert job.wait().draws["a"].min() > 0


@pytest.mark.long
def test_a_costly_job_on_a_private_server_says_what_a_crash_would_lose(monkeypatch):
    monkeypatch.delenv("TILEWALK_SERVER", raising=False)
    with tilewalk.Client() as private:
        job = private.submit(MODEL, likelihood=lambda a, b: time.sleep(0.5) or likelihood(a, b))
        warnings.simplefilter("error", tilewalk.TilewalkWarning)
        with pytest.raises(tilewalk.TilewalkWarning, match="tilewalk serve"):
            job.wait()


@pytest.mark.long
def test_processes_and_pools_give_the_same_bytes(server, client, reference):
    with ThreadPoolExecutor(3) as pool:
        for options in ({"processes": 2}, {"pool": pool}):
            job = client.submit(MODEL, likelihood=likelihood, **SAMPLER)
            job.wait(**options)
            assert server.npz(job.id) == reference[0]


def test_the_manuals_shell_evaluator(server, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "outside.md").read_text()
    job_id = server.submit(SPEC)
    environment = os.environ | {"JOB": f"{server.url}/v1/jobs/{job_id}", "no_proxy": "*"}
    script = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
    subprocess.run(["sh", "-c", script], cwd=tmp_path, env=environment, check=True, timeout=100)
    assert server.job(job_id)["converged"]
    assert server.summary(job_id)["parameters"]["b[0]"]["sd"] == pytest.approx(1.4, rel=0.15)


@pytest.mark.long
def test_the_command_runs_a_files_function(server, reference, tmp_path):
    (tmp_path / "m.tw").write_text(MODEL)
    (tmp_path / "mine.py").write_text(SOURCE.format(0))
    flags = "m.tw --likelihood mine.py:f --processes 2 --seed 1 --target-ess 500 --json --server"
    command = [*TILEWALK, "run", *flags.split(), server.url]
    subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, timeout=100)
    assert server.npz(server.get("/v1/jobs").json()["jobs"][0]["id"]) == reference[0]


@pytest.mark.long
def test_kills_and_a_restored_backup_change_no_byte(reference, tmp_path):
    def evaluator(url):
        command = [*TILEWALK, "evaluate", job_id, "mine.py:f", "--server", url]
        started.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL))
        return started[-1]

    def passes(server, calls):
        eventually(lambda: (server.job(job_id)["stats"]["evaluations"] or 0) > calls)

    (tmp_path / "mine.py").write_text(SOURCE.format(0.004))
    started, old, new = [], Settings(data_dir=tmp_path / "old"), Settings(data_dir=tmp_path / "new")
    try:
        with Server(old.data_dir) as server:
            job_id = server.submit(SPEC)
            first = evaluator(server.url)
            passes(server, 0.15 * reference[1])
            first.kill()
            evaluator(server.url)
            passes(server, 0.35 * reference[1])
            server.kill()
        back_up(old, tmp_path / "backup")
        restore(new, tmp_path / "backup")
        with Server(new.data_dir) as server:
            three = [evaluator(server.url) for _ in range(3)]
            assert [each.wait(150) for each in three] == [0, 0, 0]
            assert server.npz(job_id) == reference[0]
            probes = (3 + 1) * len(started)  # as each joins, and after the search
            assert server.job(job_id)["stats"]["evaluations"] <= reference[1] + probes
            stored = sum(f.stat().st_size for f in (new.data_dir / "jobs" / job_id).iterdir())
            assert server.get("/v1/usage").json()["stored_bytes"] == stored
    finally:
        for each in started:
            each.kill()
            each.wait()


def test_only_the_owner_may_evaluate(shared_lab):
    owner = shared_lab.user(shared_lab.api, "evaluator")
    job_id = owner.submit(SPEC)
    problem(exchange(shared_lab.admin, job_id), 403)
    handout = exchange(owner, job_id, count=1000, wait=30).json()
    following = exchange(owner, job_id, answers(handout), wait=30).json()
    assert following["ids"][0] == handout["ids"][-1] + 1
    owner.http.delete(f"/v1/jobs/{job_id}")
