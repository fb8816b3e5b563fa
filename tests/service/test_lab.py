"""Every part of a lab dies during one run, and no byte changes."""

import io
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from tilewalk_jobs.chains import StoredChain
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.store import JobFolder

from tests.service.harness import STEPS, endless, eventually, line, problem, slow
from tests.service.lab import Lab, await_states, devices

long = pytest.mark.long


@pytest.fixture
def lab(request, postgres, broker, tmp_path):
    store = getattr(request, "param", "folder")
    url = request.getfixturevalue("s3").new_store() if store == "s3" else tmp_path.as_uri() + "/s"
    places = {"broker_url": broker.url, "database_url": postgres.new_database(), "store_url": url}
    with Lab(tmp_path / "api", slice_seconds=0.02, lease_seconds=1.5, **places) as started:
        yield started


def goes_on(server, job_id):
    server.advanced(job_id, server.job(job_id)["progress"]["steps"])


def finish(server, job_id):
    """Give an end to a job that had none, so that it ran throughout at any machine's speed."""
    server.act(job_id, "cancel")
    assert server.job(job_id, wait=60)["status"] == "cancelled"
    steps = server.job(job_id)["progress"]["steps"]
    server.act(job_id, "extend", steps=steps + 10).raise_for_status()
    server.finished(job_id)
    return server.npz(job_id), steps + 10


@pytest.mark.parametrize("lab", ["folder", pytest.param("s3", marks=long)], indirect=True)
@pytest.mark.slow
def test_a_job_outlives_every_part(lab, postgres, broker, server, tmp_path):
    # No two processes share a data folder, as if each had its own machine.
    with ThreadPoolExecutor() as pool:  # all at once, on a database that has no tables yet
        starts = [pool.submit(lab.worker, data_dir=tmp_path / name) for name in "ab"]
        starts += [pool.submit(lab.server, "--no-worker", data_dir=tmp_path / n) for n in "cd"]
    first, second, doomed, api = (start.result() for start in starts)
    await_states(api, "idle", "idle")
    job_id = doomed.submit(endless())

    def holder():
        name = eventually(lambda: [d["name"] for d in devices(api) if d["job"] == job_id])[0]
        return first if name in first.announcement.split() else second

    goes_on(api, job_id)
    doomed.kill()
    goes_on(api, job_id)

    holder().device_process().kill()
    goes_on(api, job_id)

    frozen = psutil.Process(holder().process.pid)
    frozen.suspend()
    try:
        await_states(api, "offline", "busy")
        goes_on(api, job_id)
    finally:
        frozen.resume()
    await_states(api, "idle", "busy")

    broker.kill()
    assert problem(api.http.get("/readyz"), 503)["type"] == "broker"
    accepted = api.submit(line(steps=50))
    goes_on(api, job_id)
    broker.start()

    postgres.kill()
    try:
        assert problem(api.http.get("/readyz"), 503)["type"] == "database"
        problem(api.http.post("/v1/jobs", json=line()), 503)
    finally:
        postgres.start()
    api.get("/readyz")
    goes_on(api, job_id)

    killed = holder()
    killed.kill()
    await_states(api, "offline", "busy")
    goes_on(api, job_id)

    assert api.npz(api.finished(accepted)["id"]) == server.npz(server.run(line(steps=50)))
    chain, steps = finish(api, job_id)
    assert chain == server.npz(server.run(slow(steps=steps)))

    survivor = first if killed is second else second
    survivor.process.terminate()
    assert survivor.process.wait(30) == 0
    await_states(api, "offline")  # the killed one; the other signed off


@long
@pytest.mark.parametrize("lab", ["s3"], indirect=True)
def test_a_job_waits_for_a_store_that_is_down(lab, s3, server, tmp_path):
    api = lab.server("--no-worker")
    lab.worker(data_dir=tmp_path / "worker", store_cache_bytes=1)
    job_id = api.submit(endless())
    goes_on(api, job_id)
    s3.process.terminate()  # a store that is killed may lose what it had promised to keep
    s3.process.wait()
    try:
        assert problem(api.http.get("/readyz"), 503)["type"] == "store"
        problem(api.http.post("/v1/jobs", json=line()), 503)
        await_states(api, "out_of_service")
        assert api.job(job_id)["status"] == "running"
    finally:
        s3.start()
    goes_on(api, job_id)
    chain, steps = finish(api, job_id)
    assert chain == server.npz(server.run(slow(steps=steps)))


@long
def test_s3_copies_may_be_evicted_at_any_moment(s3, tmp_path, monkeypatch):
    for name in ("_IN_USE_SECONDS", "_TRIM_EVERY_SECONDS"):
        monkeypatch.setattr(f"tilewalk_jobs.s3.{name}", -1)
    settings = Settings(data_dir=tmp_path, store_url=s3.new_store(), store_cache_bytes=1)
    draws = np.random.default_rng(0).normal(size=(40, 1, 3, 4))

    def write_and_read(job_id):
        chain = StoredChain(JobFolder(settings, job_id), (1, 3, 4), [])
        for count, block in enumerate(np.split(draws, 20), 1):
            chain.append(block)
            chain.adopt(chain.write_segment(f"{count}.npy", chain.unwritten))
            read = chain.read(range(2 * count), slice(None))
            np.testing.assert_array_equal(read, draws[: 2 * count])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_and_read, "abcd"))


@long
def test_ten_killed_workers_and_four_downloaders_change_no_byte(lab, server):
    api, done = lab.server("--no-worker"), threading.Event()
    job_id = api.submit(line(steps=10**7, thin=100, max_seconds=600))

    def download():
        chains = []
        while not done.wait(1):
            chains.append(api.arrays(job_id)["chain"])
        return chains

    with ThreadPoolExecutor(4) as pool:
        downloads = [pool.submit(download) for _ in range(4)]
        try:
            for _ in range(10):
                worker = lab.worker()
                goes_on(api, job_id)
                worker.kill()
        finally:
            done.set()
    lab.worker(threads=2)
    goes_on(api, job_id)
    chain, steps = finish(api, job_id)
    assert chain == server.npz(server.run(line(steps=steps, thin=100)))
    final = np.load(io.BytesIO(chain))["chain"]
    for part in (part for each in downloads for part in each.result()):
        np.testing.assert_array_equal(part, final[: len(part)])


@long
def test_a_worker_of_another_version_waits_and_an_upgraded_job_says_so(lab, tmp_path, monkeypatch):
    old = lab.server()
    job_id = old.submit(endless())
    goes_on(old, job_id)
    began = old.job(job_id)["version"]
    release = tmp_path / "later" / "tilewalk-99.0.dist-info"
    release.mkdir(parents=True)
    (release / "METADATA").write_text("Metadata-Version: 2.1\nName: tilewalk\nVersion: 99.0\n")
    monkeypatch.setenv("PYTHONPATH", str(release.parent), prepend=os.pathsep)
    new = lab.server("--no-worker")
    await_states(new, "out_of_service")
    assert f"Tilewalk {began}, and the database is at 99.0" in devices(new)[0]["reason"]
    assert problem(old.http.get("/readyz"), 503)["type"] == "version"
    assert new.job(new.submit(line(steps=2)), wait=0.5)["status"] == "queued"
    lab.worker()
    goes_on(new, job_id)
    job = new.job(job_id)
    assert job["version"] == "99.0"
    assert [began in each["message"] for each in job["warnings"] if each["code"] == "upgraded"] == [
        True
    ]


_POISON = """
import os, sys

def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("spec.json"):
        if b"poison" in open(os.fsencode(arguments[0]), "rb").read():
            os.kill(os.getpid(), 9)

if any(word.startswith("tilewalk_worker") for word in sys.orig_argv):
    sys.addaudithook(crash)
"""


@pytest.mark.slow
def test_a_job_that_always_crashes_its_device_fails_and_blocks_nobody(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(_POISON)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with Lab(tmp_path / "data", max_attempts=2) as lab:
        server = lab.server()
        careless, other = lab.user(server, "careless"), lab.user(server, "other")
        poison = careless.submit(line() | {"name": "poison"})
        bystander = other.finished(other.submit(line(steps=10)))
        job = careless.job(poison, wait=60)
        assert (job["status"], job["error"]["code"]) == ("failed", "device_crashed")
        assert "2 times" in job["error"]["message"]
        assert bystander["started_at"] < job["finished_at"]


@pytest.fixture
def small_disk(tmp_path):
    path = tmp_path / "disk"
    path.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", path]
    if os.geteuid() != 0 or subprocess.run(mount, capture_output=True).returncode != 0:
        pytest.skip("a small file system cannot be mounted here")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=long)])
@pytest.mark.slow
def test_a_full_disk_loses_no_draw(small_disk, undisturbed, database, request):
    places = {}
    if database == "postgresql":
        places["database_url"] = request.getfixturevalue("postgres").new_database()
    with Lab(small_disk, slice_seconds=0.01, **places) as lab:
        server, filler = lab.server(), small_disk / "filler"
        job_id = server.submit(slow(steps=STEPS))
        server.advanced(job_id)
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(64 * 2**20))
        assert problem(server.http.get("/readyz"), 503)["msg"] == "The disk is full."
        problem(server.http.post("/v1/jobs", json=line()), 503)
        server.job(job_id, wait=1)  # with SQLite on that disk, even a failure may have to wait
        filler.unlink()
        job = server.job(job_id, wait=60)
        if job["status"] == "failed":
            assert job["error"]["code"] == "storage"
            assert len(server.arrays(job_id)["chain"]) == job["progress"]["steps"] > 0
            server.act(job_id, "extend", steps=STEPS).raise_for_status()
        assert server.npz(server.finished(job_id)["id"]) == undisturbed

        # When a job itself fills the disk, there is still room to say so and to delete it.
        job = server.job(server.submit(line(steps=10**6)), wait=60)
        assert (job["status"], job["error"]["code"]) == ("failed", "storage")
        server.http.delete(f"/v1/jobs/{job['id']}").raise_for_status()
        server.run(line(steps=10))
