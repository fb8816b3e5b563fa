"""Going on from a checkpoint."""

import numpy as np

from tests.service.harness import line, problem, slow


def test_an_extended_job_has_the_bytes_of_one_long_run(server):
    job_id = server.run(line(steps=1000))
    for _ in range(2):
        assert server.act(job_id, "extend", steps=3000).status_code == 202
    job = server.finished(job_id)
    assert job["sampler"]["steps"] == job["progress"]["steps"] == 3000
    assert server.npz(job_id) == server.npz(server.run(line(steps=3000)))
    assert server.act(job_id, "extend", steps=3000).json() == job


def test_a_higher_target_ess_is_reached(server):
    job_id = server.run(line())
    assert server.act(job_id, "extend", target_ess=4000).json()["status"] == "succeeded"
    target = round(4 * server.summary(job_id)["parameters"]["m"]["ess"])
    server.act(job_id, "extend", target_ess=target).raise_for_status()
    assert server.finished(job_id)["converged"] is True
    assert server.summary(job_id)["parameters"]["m"]["ess"] >= target


def test_the_spec_of_a_job_that_changed_its_kind_of_goal_gives_the_same_chain(server):
    job = server.finished(server.submit(line()))
    server.act(job["id"], "extend", steps=3 * job["progress"]["steps"]).raise_for_status()
    server.finished(job["id"])
    spec = server.get(f"/v1/jobs/{job['id']}/spec").json()
    assert server.npz(server.run(spec)) == server.npz(job["id"])


def test_a_cancelled_job_goes_on(server, running_job):
    server.act(running_job, "cancel")
    steps = server.job(running_job, wait=60)["progress"]["steps"] + 50
    server.act(running_job, "extend", steps=steps).raise_for_status()
    server.finished(running_job)
    assert server.npz(running_job) == server.npz(server.run(slow(steps=steps)))


def test_a_running_job_can_only_be_sent_further(server, running_job):
    assert "1,000,000" in problem(server.act(running_job, "extend", steps=900_000), 409)["msg"]
    problem(server.act(running_job, "extend", target_ess=10), 409)
    steps = server.act(running_job, "extend", steps=2_000_000).json()["progress"]["steps"]
    server.advanced(running_job, server.advanced(running_job, steps))
    assert server.job(running_job)["sampler"]["steps"] == 2_000_000


def test_a_job_cut_short_gets_more_time_once(server):
    server.run(slow(steps=2))  # or compiling could take all of its time
    job_id = server.run(slow(steps=1_000_000, max_seconds=1))
    first = server.arrays(job_id)["chain"]
    server.act(job_id, "extend", steps=1_000_000).raise_for_status()
    job = server.finished(job_id)
    second = server.arrays(job_id)["chain"]
    assert len(first) < len(second) < 1_000_000
    np.testing.assert_array_equal(second[: len(first)], first)
    assert server.act(job_id, "extend", steps=1_000_000).json() == job


def test_bad_extensions_leave_the_job_as_it_was(server):
    job = server.finished(server.submit(line(steps=100)))
    for body, cause in [
        ({}, "either"),
        ({"steps": 200, "target_ess": 9000}, "either"),
        ({"steps": 50}, "total"),
        ({"steps": 10**12}, "thin"),
    ]:
        assert cause in problem(server.act(job["id"], "extend", **body))["msg"]
    assert server.job(job["id"]) == job
