"""Threads, slices, crashes and restarts cannot change a chain."""

import subprocess

import numpy as np
import psutil
import pytest

from tests.service.harness import (
    STEPS,
    TILEWALK,
    Server,
    endless,
    environment,
    eventually,
    has_ended,
    line,
    slow,
)


@pytest.mark.slow
def test_threads_slices_and_neighbours_change_no_byte(server, undisturbed, tmp_path):
    specs = [line(), line(temperatures=3, steps=200), slow(steps=STEPS)]
    expected = [server.npz(server.run(spec)) for spec in specs[:2]] + [undisturbed]
    with Server(tmp_path, threads=2, slice_seconds=0.002) as other:
        ids = [other.submit(spec) for spec in specs]
        assert [other.npz(other.finished(job_id)["id"]) for job_id in ids] == expected
    assert len(list((tmp_path / "jobs" / ids[-1]).glob("*.npy"))) > 3  # it did run in slices
    assert len(list((tmp_path / "jobs" / ids[-1]).glob("*.checkpoint"))) == 1


@pytest.mark.slow
def test_a_job_survives_its_device_process_and_its_whole_server(undisturbed, tmp_path):
    # The lease outlasts the test, so the job goes on only if the restart frees it.
    settings = {"threads": 1, "slice_seconds": 0.01, "lease_seconds": 1000}
    with Server(tmp_path, **settings) as server:
        job_id = server.submit(slow(steps=STEPS))
        server.advanced(job_id)
        server.device_process().kill()
        early = server.arrays(job_id)["chain"]
        server.advanced(job_id, server.advanced(job_id, len(early)))
        server.kill()
    with Server(tmp_path, **settings) as server:
        assert server.job(job_id)["status"] == "running"
        server.finished(job_id)
        assert server.npz(job_id) == undisturbed
        np.testing.assert_array_equal(server.arrays(job_id)["chain"][: len(early)], early)

        device = server.device_process()
        server.process.kill()
        eventually(lambda: has_ended(device))


@pytest.mark.slow
def test_stopping_the_server_commits_the_slice_in_hand(tmp_path):
    with Server(tmp_path, slice_seconds=1000, threads=1) as server:
        server.run(slow(steps=2))  # compiles the model
        job_id, device = server.submit(endless()), server.device_process()
        used = device.cpu_times().user
        eventually(lambda: device.cpu_times().user > used + 0.5)
        assert server.job(job_id)["progress"]["steps"] == 0
    assert server.process.returncode == 0
    with Server(tmp_path, "--no-worker") as server:
        job = server.act(job_id, "cancel").json()
        assert job["status"] == "cancelled"
        assert len(server.arrays(job_id)["chain"]) == job["progress"]["steps"] > 0


@pytest.mark.long
def test_a_job_that_keeps_losing_its_device_fails_and_can_be_extended(undisturbed, tmp_path):
    # With a grace longer than the lease, the spare would take the job before it had failed.
    patience = {"max_attempts": 1, "stall_seconds": 3, "grace_seconds": 2}
    with Server(tmp_path, slice_seconds=0.01, **patience) as server:
        job_id = server.submit(slow(steps=STEPS))
        server.advanced(job_id)
        hung = server.device_process()
        hung.suspend()
        job = server.job(job_id, wait=60)
        assert (job["status"], job["error"]["code"]) == ("failed", "device_crashed")
        assert has_ended(hung)
        assert len(server.arrays(job_id)["chain"]) == job["progress"]["steps"] > 0
        server.act(job_id, "extend", steps=STEPS).raise_for_status()
        assert server.finished(job_id)["error"] is None
        assert server.npz(job_id) == undisturbed


@pytest.mark.skipif(not psutil.LINUX, reason="needs prlimit")
@pytest.mark.slow
def test_a_job_that_cannot_write_keeps_its_draws_and_can_be_extended(server):
    job_id, device = server.run(line(steps=100)), server.device_process()
    limits = device.rlimit(psutil.RLIMIT_FSIZE)
    device.rlimit(psutil.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        server.act(job_id, "extend", steps=3000).raise_for_status()
        job = server.job(job_id, wait=60)
    finally:
        device.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert (job["status"], job["error"]["code"]) == ("failed", "storage")
    assert len(server.arrays(job_id)["chain"]) == job["progress"]["steps"] >= 100
    server.act(job_id, "extend", steps=3000).raise_for_status()
    server.finished(job_id)
    assert server.npz(job_id) == server.npz(server.run(line(steps=3000)))


@pytest.mark.slow
def test_a_data_folder_has_one_server(server):
    command = [*TILEWALK, "serve", "--port", "0", "--no-worker"]
    settings = environment(data_dir=server.data_dir)
    second = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=60)
    assert second.returncode == 1
    assert "Another Tilewalk is using" in second.stderr
