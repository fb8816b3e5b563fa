"""What a release stored still opens, gives the same answers, and can be taken further."""

import numpy as np
import pytest

from tests.promises.answers import (
    dataset_answers,
    digest,
    job_answers,
    user_answers,
    without_additions,
)
from tests.promises.release import releases
from tests.service.lab import Lab

# Each test has one server for all of a release's jobs, since a start takes longer than they do.
pytestmark = pytest.mark.parametrize("release", releases(), ids=str)

ESS = 4000  # so the tolerances below are over six standard errors


def start(lab, release, *arguments):
    server = lab.server(*arguments)
    return {name: lab.signed_in(server, user["token"]) for name, user in release.users.items()}


def assert_same(answers, entry, name):
    old = entry["answers"]
    assert without_additions(answers, old) == old, name


def assert_goes_on(user, entry):
    """Resume or extend the job, to its old goal and then to convergence."""
    job_id, old = entry["id"], entry["answers"]
    name, sampler = old["job"]["name"], old["job"]["sampler"]
    if entry["state"] == "half-run":
        job = user.finished(job_id)
        assert job["progress"]["steps"] == sampler["steps"] or job["converged"], job
    if sampler["steps"]:
        steps = sampler["steps"] + 10 * sampler["thin"]
        user.act(job_id, "extend", steps=steps).raise_for_status()
        assert user.finished(job_id)["progress"]["steps"] == steps, name
    user.act(job_id, "extend", target_ess=ESS).raise_for_status()
    job = user.finished(job_id)
    assert job["converged"], job

    if "npz" in old:
        arrays, draws = user.arrays(job_id), old["npz"]["shape"][0]
        chain, log_prob = arrays["chain"], arrays["log_prob"]
        assert len(chain) > draws, name
        assert digest(chain[:draws], log_prob[:draws]) == old["npz"]["digest"], name
        if sampler["moves"] in ("stretch", {"stretch": 1}) and sampler["thin"] == 1:
            # A walker whose first new move is rejected is where the release left it.
            stayed = np.isclose(chain[draws], chain[draws - 1], rtol=1e-9, atol=0).all(axis=1)
            assert stayed.any(), name
            np.testing.assert_allclose(log_prob[draws, stayed], log_prob[draws - 1, stayed])

    summary = user.summary(job_id)
    for value, (mean, sd) in entry["posterior"].items():
        found = summary["parameters"][value]
        assert abs(found["mean"] - mean) < 0.1 * sd, (name, value)
        assert abs(found["sd"] / sd - 1) < 0.1, (name, value)
    if entry["log_evidence"] is not None:
        assert abs(summary["log_evidence"]["value"] - entry["log_evidence"]) < 0.2, name


def test_a_data_folder_gives_the_same_answers(release, tmp_path):
    with Lab(release.unpack(tmp_path) / "data") as lab:
        users = start(lab, release, "--no-worker")
        for name, entry in release.users.items():
            assert_same(user_answers(users[name]), entry, name)
        for name, entry in release.datasets.items():
            assert_same(dataset_answers(users[entry["owner"]], entry["id"]), entry, name)
        for name, entry in release.jobs.items():
            owner = users[entry["owner"]]
            assert_same(job_answers(owner, entry["id"]), entry, name)
            headers = {"Idempotency-Key": name, "Content-Type": "application/json"}
            again = owner.http.post("/v1/jobs", content=entry["posted"], headers=headers)
            assert again.raise_for_status().json()["id"] == entry["id"]
            stranger = users["ben" if entry["owner"] == "ada" else "ada"]
            assert stranger.http.get(f"/v1/jobs/{entry['id']}").status_code == 404
        revoked = lab.signed_in(users["root"], release.revoked_token)
        assert revoked.http.get("/v1/jobs").status_code == 401


def test_its_jobs_are_resumed_and_extended(release, tmp_path):
    with Lab(release.unpack(tmp_path) / "data") as lab:
        users = start(lab, release)
        for entry in release.jobs.values():
            assert_goes_on(users[entry["owner"]], entry)


@pytest.mark.slow
def test_a_backup_is_restored(release, tmp_path):
    with Lab(tmp_path / "restored") as lab:
        done = lab.command("restore", release.unpack(tmp_path) / "backup")
        assert done.returncode == 0, done.stderr
        users = start(lab, release)
        for name, entry in release.datasets.items():
            assert_same(dataset_answers(users[entry["owner"]], entry["id"]), entry, name)
        for name, entry in release.jobs.items():
            if entry["state"] != "half-run":
                assert_same(job_answers(users[entry["owner"]], entry["id"]), entry, name)
            elif "npz" in entry["answers"]:
                assert_goes_on(users[entry["owner"]], entry)
