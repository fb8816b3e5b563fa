"""Backups, housekeeping, metrics and logs."""

import io
import json
import os
import time

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import update
from tilewalk_jobs.accounts import has_users
from tilewalk_jobs.backup import back_up, restore
from tilewalk_jobs.database import Database
from tilewalk_jobs.disk import MARKER
from tilewalk_jobs.errors import NotFound, SetupError
from tilewalk_jobs.housekeeping import Housekeeper
from tilewalk_jobs.installation import join
from tilewalk_jobs.quotas import usage_of
from tilewalk_jobs.settings import Settings, load_settings
from tilewalk_jobs.store import JobFolder
from tilewalk_jobs.tables import Job
from tilewalk_jobs.users import Accounts

from tests.service.harness import STEPS, line, slow
from tests.service.lab import Lab
from tests.service.test_state import leases, submit


@pytest.mark.parametrize("store", ["folder", pytest.param("s3", marks=pytest.mark.long)])
@pytest.mark.slow
def test_a_backup_of_a_running_lab_restores_elsewhere(
    shared_lab, postgres, undisturbed, tmp_path, store, request
):
    user = shared_lab.user(shared_lab.api, f"backed-up-to-{store}", queued_jobs=77)
    upload = user.http.post("/v1/datasets?filename=a.csv", content=b"x,y\n1,3\n2,5\n3,8\n").json()
    ended = user.run(line(steps=50) | {"data": {}, "datasets": [upload["id"]]})
    running = user.submit(slow(steps=10**6, max_seconds=120))
    user.advanced(running)
    done = shared_lab.command("backup", tmp_path / "backup")
    assert done.returncode == 0, done.stderr
    user.http.delete(f"/v1/jobs/{running}")

    places = {"database_url": postgres.new_database(), "slice_seconds": 0.1}
    if store == "s3":
        places["store_url"] = request.getfixturevalue("s3").new_store()
    with Lab(tmp_path / "restored", **places) as lab:
        done = lab.command("restore", tmp_path / "backup")
        assert done.returncode == 0, done.stderr
        assert "holds users or jobs" in lab.command("restore", tmp_path / "backup").stderr
        back = lab.signed_in(lab.server(), user.token)
        assert back.job(ended) == user.job(ended)
        assert (back.npz(ended), back.summary(ended)) == (user.npz(ended), user.summary(ended))
        for path in (f"/v1/datasets/{upload['id']}/values", f"/v1/jobs/{ended}/spec"):
            assert back.get(path).json() == user.get(path).json()
        back.advanced(running, back.job(running)["progress"]["steps"])
        back.act(running, "cancel")
        if back.job(running, wait=60)["progress"]["steps"] < STEPS:
            back.act(running, "extend", steps=STEPS).raise_for_status()
            back.finished(running)
        chain = back.arrays(running)["chain"][:STEPS]
        assert chain.tobytes() == np.load(io.BytesIO(undisturbed))["chain"].tobytes()
        back.http.delete(f"/v1/jobs/{running}").raise_for_status()
        restored, original = (each.get("/v1/usage").json() for each in (back, user))
        assert restored["stored_bytes"] == original["stored_bytes"]
        assert restored["quotas"]["queued_jobs"] == 77


def test_a_backup_names_what_is_damaged_and_an_unfinished_one_is_refused(catalogue, tmp_path):
    whole, damaged = submit(catalogue), submit(catalogue)
    JobFolder(catalogue.settings, damaged.id).remove()
    copied = back_up(catalogue.settings, tmp_path / "backup")
    assert (copied.counts["jobs"], copied.damaged) == (1, [f"jobs/{damaged.id}"])
    assert (tmp_path / "backup" / "jobs" / whole.id / "spec.json").exists()
    with pytest.raises(SetupError, match="not empty"):
        back_up(catalogue.settings, tmp_path / "backup")
    (tmp_path / "backup" / "backup.json").unlink()
    with pytest.raises(SetupError, match="did not finish"):
        restore(Settings(data_dir=tmp_path / "new"), tmp_path / "backup")


def test_a_restore_only_reads_its_backup(catalogue, tmp_path):
    submit(catalogue)
    backup = tmp_path / "a backup, 100%"
    back_up(catalogue.settings, backup)
    for path in (paths := [backup, *backup.rglob("*")]):
        os.utime(path, (0, 0))
    assert restore(Settings(data_dir=tmp_path / "new"), backup).counts["jobs"] == 1
    assert [path for path in paths if path.stat().st_mtime] == []


def test_a_restore_that_is_cut_short_says_so_and_leaves_no_job_open_to_all(catalogue, tmp_path):
    submit(catalogue)
    Accounts(catalogue.settings, catalogue.database).add("ada", admin=True)
    back_up(catalogue.settings, tmp_path / "backup")
    target = Settings(data_dir=tmp_path / "new")
    target.data_dir.mkdir()
    (target.data_dir / "jobs").touch()  # in the way of the folder
    with pytest.raises(SetupError, match="cut short"):
        restore(target, tmp_path / "backup")
    assert has_users(Database(target))


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("DATABSE_URL", "postgresql:///lab", "Did you mean TILEWALK_DATABASE_URL"),
        ("USER_DEVICE_HOUR", "1", "Did you mean TILEWALK_USER_DEVICE_HOURS"),
        ("BROKER_URL", "redis://:secret/word@127.0.0.1/0", "Percent-encode"),
        ("BROKER_URL", "redis://:secret@127.0.0.1/jobs", "PORT/NUMBER"),
        ("USER_REQUESTS_PER_SECOND", "1e-320", "0.001"),
        ("DATABASE_URL", "sqlite:///", "must name a file"),
        ("DATABASE_URL", "sqlite:///:memory:", "must name a file"),
    ],
)
def test_a_slip_in_the_settings_is_refused(tmp_path, monkeypatch, name, value, advice):
    monkeypatch.setenv(f"TILEWALK_{name}", value)
    with pytest.raises(SetupError, match=advice) as refusal:
        Database(load_settings(tmp_path))
    assert "secret" not in str(refusal.value)


def test_a_default_quota_may_be_none_and_others_may_use_the_prefix(tmp_path, monkeypatch):
    for name in ("SERVER", "TOKEN", "PUBLISH", "SERVICE_HOST", "DATABASE_PORT"):
        monkeypatch.setenv(f"TILEWALK_{name}", "1")
    monkeypatch.setenv("TILEWALK_USER_QUEUED_JOBS", "none")
    assert load_settings(tmp_path).user_queued_jobs is None


def test_only_old_files_that_nothing_names_are_removed(catalogue):
    job, jobs = submit(catalogue), catalogue.settings.data_dir / "jobs"
    lease = leases(catalogue, "worker").claim()
    with catalogue.database.writing() as session:
        session.execute(update(Job).values(checkpoint=f"{'a' * 16}.checkpoint"))
    kept = ["spec.json", "data.npz", f"{'a' * 16}.checkpoint", f"{lease.token}.npy"]
    old = [*(f"{job.id}/{name}" for name in kept), f"{job.id}/{'b' * 16}.npy", "gone/spec.json"]
    young = [f"{job.id}/{'c' * 16}.npy", "arriving/spec.json"]
    for key in old + young:
        (jobs / key).parent.mkdir(exist_ok=True)
        (jobs / key).touch()
        if key in old:
            os.utime(jobs / key, (0, 0))
    Housekeeper(catalogue.settings, catalogue.database).tidy()
    left = {str(path.relative_to(jobs)) for path in jobs.glob("*/*")}
    assert left == {*old[: len(kept)], *young}


def test_jobs_expire_only_under_a_retention_and_only_once_ended(catalogue):
    old, recent, waiting = (submit(catalogue) for _ in range(3))
    for job in (old, recent):
        catalogue.cancel(job.id)
    with catalogue.database.writing() as session:
        session.execute(update(Job).values(created_at=0))
        session.execute(update(Job).filter_by(id=old.id).values(finished_at=time.time() - 2e5))
    Housekeeper(catalogue.settings, catalogue.database).tidy()
    catalogue.get(old.id)
    settings = catalogue.settings.model_copy(update={"retention_days": 2})
    Housekeeper(settings, catalogue.database).tidy()
    with pytest.raises(NotFound):
        catalogue.get(old.id)
    assert {path.name for path in (settings.data_dir / "jobs").iterdir()} == {recent.id, waiting.id}
    with catalogue.database.reading() as session:
        assert usage_of(session, settings, "").stored_bytes == 2 * recent.stored_bytes


def test_a_store_serves_one_database(catalogue, tmp_path):
    store = catalogue.settings.data_dir
    other = Settings(data_dir=tmp_path / "other", store_url=store.as_uri())
    with pytest.raises(SetupError, match="belongs to another database"):
        join(other, Database(other), as_server=True)
    (store / MARKER).unlink()
    with pytest.raises(SetupError, match="Mount the shared folder"):
        join(catalogue.settings, catalogue.database, as_server=False)


@pytest.mark.long
def test_no_work_is_lost_while_the_shared_folder_is_not_mounted(tmp_path, undisturbed):
    shared, bare, mount_point = (tmp_path / name for name in ("shared", "bare", "mount"))

    def mount(folder):
        folder.mkdir(exist_ok=True)
        (tmp_path / "link").symlink_to(folder)
        (tmp_path / "link").replace(mount_point)

    mount(shared)
    with Lab(tmp_path / "data", store_url=mount_point.as_uri(), slice_seconds=0.01) as lab:
        server = lab.server()
        job_id = server.submit(slow(steps=STEPS))
        server.advanced(job_id)
        mount(bare)
        assert server.http.post("/v1/jobs", json=line()).status_code == 503
        assert server.job(job_id, wait=1)["status"] == "running"
        assert list(bare.iterdir()) == []
        mount(shared)
        assert server.npz(server.finished(job_id)["id"]) == undisturbed


@pytest.mark.slow
def test_metrics_follow_the_work(shared_lab):
    def read():
        families = text_string_to_metric_families(shared_lab.admin.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    user = shared_lab.user(shared_lab.api, "measured")
    user.run(line(steps=10))
    before = read()
    user.run(line(steps=10))
    after, usage = read(), user.get("/v1/usage").json()
    for key in (
        ("tilewalk_jobs", "succeeded"),
        ("tilewalk_request_seconds_count", "POST", "/v1/jobs", "202"),
    ):
        assert after[key] == before[key] + 1
    assert after["tilewalk_stored_bytes", "measured"] == usage["stored_bytes"]
    assert after["tilewalk_device_seconds_total", "measured"] == usage["device_seconds"]


@pytest.mark.slow
def test_logs_are_json_with_the_jobs_id_and_no_token_or_traceback(tmp_path, capfd):
    with Lab(tmp_path, log_level="debug", slice_seconds=0.01) as lab:
        user = lab.user(lab.server(), "logged")
        job_id = user.run(line(steps=30_000))
        user.http.get(f"/v1/jobs/{user.token}?token={user.token}")
        with user.http.stream("GET", f"/v1/jobs/{job_id}/chain?format=csv") as download:
            user.http.delete(f"/v1/jobs/{job_id}").raise_for_status()
            with pytest.raises(httpx.RemoteProtocolError):  # and so is not taken for a whole chain
                download.read()
    log = capfd.readouterr().err
    assert user.token not in log
    lines = [json.loads(text) for text in log.splitlines()]
    assert {each["level"] for each in lines} == {"debug", "info"}, log
    about_it = [each for each in lines if each.get("job") == job_id]
    assert {202, "succeeded", 204} <= {each.get("status") for each in about_it}
    assert any("deleted during a download" in each["message"] for each in about_it)
