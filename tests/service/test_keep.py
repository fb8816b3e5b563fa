"""`keep`: some values are stored in full, and a bounded sample covers the rest."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tilewalk
from tilewalk_engine.run.storage import Storage
from tilewalk_jobs.chains import JobDraws
from tilewalk_jobs.spec import JobSpec
from tilewalk_jobs.store import JobFolder

from tests.service.harness import STEPS, Server, line, problem, slow
from tests.service.lab import Lab

MEANS = np.arange(60.0)
MODEL = """
param a[60] ~ normal(arange(60), 1)
param mu ~ normal(0, 10)
derived twice = 2 * mu
y ~ normal(mu, 1)
"""
SAMPLER = {"seed": 3, "moves": "hmc", "ensembles": 4, "walkers": 8, "steps": 700}
DRAW_BYTES, SAMPLE_DRAWS = 8 * 32 * 63, 128


def spec(**sampler):
    return {"model": MODEL, "data": {"y": [1, 2, 3]}, "sampler": SAMPLER | sampler}


@pytest.fixture(scope="module")
def whole(server):
    return server.run(spec())


@pytest.fixture(scope="module")
def kept(server):
    """Its sample is thinned in the first part, and again in the second."""
    job_id = server.run(spec(keep=["twice", "a[7]"], steps=150))
    server.act(job_id, "extend", steps=700).raise_for_status()
    return server.finished(job_id)["id"]


def test_the_chain_is_the_kept_part_of_the_whole(server, whole, kept):
    assert server.npz(kept) == server.npz(whole, names="a[7],twice")
    assert server.npz(kept, names="twice", thin=3) == server.npz(whole, names="twice", thin=3)


def test_the_summary_covers_every_value(server, whole, kept):
    ours, theirs = server.summary(kept), server.summary(whole)
    assert ours["best"] == theirs["best"]
    assert list(ours["parameters"]) == list(theirs["parameters"])
    sample = server.arrays(whole)["chain"][::8].reshape(-1, 62)
    for column, (name, row) in zip(sample.T, ours["parameters"].items(), strict=True):
        for key in ("mean", "sd", "ess"):
            assert row[key] == pytest.approx(theirs["parameters"][name][key], rel=1e-6, abs=1e-9)
        is_kept = name in ("a[7]", "twice")
        expected = theirs["parameters"][name]["q05"] if is_kept else np.quantile(column, 0.05)
        assert row["q05"] == pytest.approx(expected, abs=(1e-9 if is_kept else 0.01) * row["sd"])


def test_the_client_gives_what_is_kept_and_says_why_not_the_rest(server, kept):
    with tilewalk.Client(server.url) as client:
        result = client.job(kept).result()
        assert result.names == list(result.draws) == ["a[7]", "twice"]
        assert result.draws["a[7]"].mean() == pytest.approx(result.summary["a[7]"]["mean"])
        for name in ("a", "a[8]", "mu"):
            with pytest.raises(KeyError, match="`keep` leaves out"):
                result.draws[name]


def test_it_converges_as_any_job_does(server):
    job = server.finished(server.submit(spec(keep=["mu"], steps=None, target_ess=20_000)))
    assert job["converged"], job["warnings"]
    assert len(server.arrays(job["id"])["chain"]) > SAMPLE_DRAWS


@pytest.mark.parametrize("form", ["json", "csv", "netcdf", "emcee"])
def test_each_format_gives_what_is_kept_and_says_why_not_the_rest(server, kept, form):
    path = f"/v1/jobs/{kept}/chain"
    assert server.get(path, format=form).content
    message = problem(server.http.get(path, params={"format": form, "names": "twice,mu"}))["msg"]
    assert "`mu`" in message
    assert "again with it in `keep`" in message


@pytest.mark.slow
def test_the_log_likelihood_needs_every_parameter(server, kept):
    reply = server.http.get(f"/v1/jobs/{kept}/chain?format=netcdf&log_likelihood=true")
    assert "`keep`" in problem(reply)["msg"]


def test_predictions_and_plots_cover_every_value(server, kept):
    found = server.act(kept, "predictive", draws=1000, names=["a"], seed=1).json()
    np.testing.assert_allclose(np.mean(found["values"]["a"], axis=0), MEANS, atol=0.2)
    assert server.get(f"/v1/jobs/{kept}/plots/trace.png", names="mu").content
    own, other = (server.get(f"/ui/jobs/{kept}/traces", names=n).json() for n in ([], "a[30]"))
    assert [value["name"] for value in own["values"]] == ["a[7]", "twice"]
    assert len(other["steps"]) < SAMPLE_DRAWS < len(own["steps"])
    assert 690 < other["steps"][-1] <= 700


def test_nothing_need_be_kept(server):
    job_id = server.run(spec(keep=[], steps=10))
    assert server.arrays(job_id)["chain"].shape == (10, 32, 0)
    assert len(server.get(f"/v1/jobs/{job_id}/chain", format="csv").text.splitlines()) == 321
    assert len(server.summary(job_id)["parameters"]) == 62


@pytest.mark.parametrize(
    ("name", "said"),
    [("twise", "`twice`?"), ("aa[3]", "`a`?"), ("a[60]", "`a[0]` to `a[59]`"), ("y", "`derived`")],
)
def test_an_unknown_name_is_refused(server, name, said):
    found = problem(server.http.post("/v1/jobs", json=spec(keep=[name])))
    assert found["loc"] == ["body", "sampler", "keep"]
    assert said in found["msg"]


def test_a_chain_that_would_not_fit_is_told_of_keep(tmp_path):
    with Server(tmp_path, "--no-worker", max_stored_bytes=200 * DRAW_BYTES) as server:
        assert '"keep": ["mu"]' in problem(server.http.post("/v1/jobs", json=spec()))["msg"]
        server.submit(spec(keep=["mu"]))
        for keep, count in [(None, 1), (["mu"], 0)]:
            job = server.job(server.submit(spec(steps=None, target_ess=20_000, keep=keep)))
            warned = [w["message"] for w in job["warnings"] if w["code"] == "large_chain"]
            assert ["`keep`" in message for message in warned] == [True] * count


@pytest.mark.slow
def test_a_crash_a_cancel_and_a_backup_change_nothing(server, tmp_path):
    posted = slow(steps=STEPS, keep=["sigma"])
    plain = server.run(posted)
    with Lab(tmp_path / "data", slice_seconds=0.02) as lab:
        api = lab.server()
        user = lab.user(api, "ada")
        job_id = user.submit(posted)
        steps = user.advanced(job_id)
        api.device_process().kill()
        user.advanced(job_id, steps)
        user.act(job_id, "cancel").raise_for_status()
        user.job(job_id, wait=60)
        user.act(job_id, "extend", steps=STEPS).raise_for_status()
        user.finished(job_id)
        assert lab.command("backup", tmp_path / "backup").returncode == 0
        counted = user.get("/v1/usage").json()["stored_bytes"]
    files = list((tmp_path / "backup" / "jobs" / job_id).iterdir())
    assert counted == sum(path.stat().st_size for path in files)
    sampled = sum(np.load(path).shape[2] for path in files if ".sample" in path.name)
    assert 32 < sampled <= 64
    with Server(tmp_path / "backup", "--no-worker") as restored:
        restored.http.headers["Authorization"] = f"Bearer {user.token}"
        assert restored.npz(job_id) == server.npz(plain)
        assert restored.summary(job_id) == server.summary(plain)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_sample_is_the_same_however_it_is_sliced(catalogue, monkeypatch, seed):
    monkeypatch.setattr(Storage, "sample_draws", 6)
    monkeypatch.setattr("tilewalk_jobs.chains._SEGMENT_BYTES", 400)  # over three draws
    job = catalogue.submit(JobSpec(**line()), json.dumps(line()).encode(), None)
    folder, storage = JobFolder(catalogue.settings, job.id), Storage((2, 3, 4), [1])
    generator = np.random.default_rng(seed)
    draws, segments, end = generator.normal(size=(200, 2, 3, 4)), [], 0
    stored = JobDraws(folder, storage, segments)
    stored.begin_slice("0", writer := ThreadPoolExecutor(1))
    while end < len(draws):
        stored.append(draws[end : (end := end + generator.choice([1, 2, 3, 14]))].copy())
        if generator.random() < 0.5:
            stored.write_rest()
            new = stored.end_slice()
            segments = [s for s in segments + new if s.stride in (0, stored.sample.stride)]
            if generator.random() < 0.5:
                stored = JobDraws(folder, storage, segments)
            stored.begin_slice(str(end), writer)
        so_far = draws[:end]
        stride = next(2**n for n in range(9) if len(so_far[:: 2**n]) <= 6)
        found = stored.read(range(len(stored)), slice(None))
        np.testing.assert_array_equal(found, so_far[::stride])
        found = stored.chain.read(range(len(so_far)), [2, 1])
        np.testing.assert_array_equal(found, so_far[:, :, [2, 1]])
