"""One job over several workers."""

import os
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import pytest
from tilewalk_engine.run.division import Offer
from tilewalk_engine.run.report import Report
from tilewalk_jobs.backup import back_up
from tilewalk_jobs.database import Database
from tilewalk_jobs.devices import Heartbeat, list_devices, record_heartbeat
from tilewalk_jobs.housekeeping import Housekeeper
from tilewalk_jobs.leases import LeaseLost, Leases
from tilewalk_jobs.quotas import usage_of
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Piece, Slice
from tilewalk_jobs.store import JobFolder
from tilewalk_worker.messages import Setback
from tilewalk_worker.slice_loop import SliceLoop

from tests.service.harness import eventually, slow
from tests.service.lab import Lab, await_states, devices
from tests.service.test_lab import goes_on
from tests.service.test_punctual import submit

OFFER = Offer(stride=1, goal=1000, steps=20, step_seconds=1.0, most_shards=2)


class Played:
    """Two devices, whose slices the test makes up."""

    def __init__(self, catalogue):
        self.catalogue = catalogue
        self.a, self.b = self.device("a"), self.device("b")

    def device(self, name, **settings):
        database = self.catalogue.database
        record_heartbeat(database, Heartbeat(name, "cpu"), 100)
        return Leases(self.catalogue.settings.model_copy(update=settings), database, "cpu", name)

    def commit(self, lease, steps, offer=None):
        job = self.catalogue.get(lease.job_id)
        report = Report(False, job.progress | {"steps": steps}, None, [], job.sampler, {}, {}, None)
        done = Slice(report, f"{lease.token}.checkpoint", [], False, {}, offer=offer)
        return set(self.a.commit(lease, done, 1.0))

    def walk(self, lease, steps):
        self.a.settle_shard(lease, Piece(name := f"{lease.token}.piece", steps, 0.0), 1.0, False)
        return name

    def divided(self, offer=OFFER, **sampler):
        """From step 10, until 30."""
        job = submit(self.catalogue, **{"steps": 1000, "ensembles": 5} | sampler)
        self.commit(self.a.claim(), 10, offer)
        return self.catalogue.get(job.id)

    def seconds(self):
        with self.catalogue.database.reading() as session:
            return usage_of(session, self.catalogue.settings, "ada").device_seconds


@pytest.fixture
def played(catalogue):
    return Played(catalogue)


def test_shards_run_apart_and_are_merged_as_far_as_all_have_come(played, catalogue):
    job = played.divided()
    first, second = played.a.claim(), played.b.claim()
    assert [(each.shard.first, each.shard.count) for each in (first, second)] == [(0, 2), (2, 3)]
    assert played.a.claim() is None
    with catalogue.database.reading() as session:
        assert [device.job for device in list_devices(session)] == [job.id] * 2
    early = played.walk(first, 15)
    ahead = played.walk(again := played.a.claim(), 30)
    assert again.shard.piece == early
    behind = played.walk(second, 20)
    merge = played.a.claim()
    assert (merge.shard, merge.pieces) == (None, [[early, ahead], [behind]])
    meanwhile = played.b.claim()
    assert played.commit(merge, 20) == {early}
    last = played.walk(meanwhile, 30)
    merge = played.a.claim()
    assert merge.pieces == [[ahead], [last]]
    assert played.commit(merge, 30) == {job.checkpoint, merge.checkpoint, ahead, behind, last}
    assert played.seconds() == 7
    assert played.a.claim().division is None


def test_a_job_is_divided_only_for_an_idle_device_and_then_gives_way(played, catalogue):
    submit(catalogue, "bob", steps=1000)
    others = played.b.claim()
    job = played.divided()
    assert job.division is None
    played.commit(others, 0)
    leases = {lease.owner: lease for lease in (played.a.claim(), played.b.claim())}
    catalogue.delete(others.job_id)
    played.commit(leases["ada"], 11, replace(OFFER, steps=900, step_seconds=0.01))
    submit(catalogue, "bob", steps=1000)
    turns = Counter()
    for step in range(12, 32):
        turns[(lease := played.a.claim()).owner] += 1
        played.walk(lease, step) if lease.shard else played.commit(lease, step - 2)
    assert 9 <= turns["bob"] <= 11


def test_a_device_between_two_slices_is_not_taken_for_idle(played, catalogue):
    submit(catalogue, "bob", steps=1000)
    played.commit(played.b.claim(), 1)
    job = played.divided()
    assert (job.progress["steps"], job.division) == (10, None)


def test_a_shard_is_committed_once_and_is_given_up_if_it_keeps_losing_its_worker(played):
    played.divided()
    frozen = played.device("frozen", lease_seconds=0.001, max_attempts=3)
    expired = frozen.claim()
    time.sleep(0.01)
    assert frozen.claim().shard == expired.shard
    with pytest.raises(LeaseLost):
        played.walk(expired, 15)
    time.sleep(0.01)
    last = frozen.claim()
    own = played.a.claim()
    assert (own.shard, own.pieces) == (None, [])
    played.commit(own, 10, OFFER)
    assert played.a.claim().division is None  # it must first take a step by itself
    before = played.seconds()
    with pytest.raises(LeaseLost):
        played.walk(last, 15)
    played.a.charge_lost(last, 10**6)  # by a worker that has not renewed it
    assert played.seconds() == before + played.catalogue.settings.lease_seconds


@pytest.mark.parametrize("cause", ["an error", "time", "a cancel"])
def test_the_job_itself_goes_next_after(cause, played, catalogue):
    job = played.divided(max_seconds=2 if cause == "time" else 100)
    lease = played.a.claim()
    if cause == "a cancel":
        catalogue.cancel(job.id)
    played.a.settle_shard(lease, None, 1.0, is_unfit=cause == "an error")
    assert played.a.claim().shard is None
    assert played.b.claim() is None


def test_a_shard_holds_whole_batches(played):
    played.divided(replace(OFFER, batch=2), ensembles=6)
    shards = [device.claim().shard for device in (played.a, played.b)]
    assert [(shard.first, shard.count) for shard in shards] == [(0, 2), (2, 4)]


@pytest.mark.parametrize("trouble", ["unrecoverable", "busy"])
def test_a_device_that_fails_under_a_shard_leaves_it_to_another(trouble, played, catalogue):
    played.divided()
    device = Mock(receive=lambda _: Setback(trouble=trouble, reason="LINK_RESET"))
    loop = SliceLoop(catalogue.settings, played.a, device, lambda: None)
    loop.run()
    assert device.send.call_count == 1
    assert ("LINK_RESET" in (loop.fault or "")) == (trouble == "unrecoverable")
    assert played.b.claim().shard == device.send.call_args.args[0].lease.shard


def test_housekeeping_keeps_a_divisions_files_and_a_backup_needs_none(played, catalogue, tmp_path):
    job = played.divided()
    names = [played.walk(played.a.claim(), 15) for _ in range(2)]
    played.commit(played.a.claim(), 15)
    names += [job.checkpoint, catalogue.get(job.id).checkpoint, f"{played.a.claim().token}.piece"]
    folder = JobFolder(catalogue.settings, job.id)
    for name in [*names, f"{'a' * 16}.piece"]:
        folder.write(name, b"")
        os.utime(catalogue.settings.data_dir / "jobs" / job.id / name, (0, 0))
    Housekeeper(catalogue.settings, catalogue.database).tidy()
    assert folder.names_from("") == {"spec.json", *names}

    back_up(catalogue.settings, tmp_path / "backup")
    settings = Settings(data_dir=tmp_path / "backup")
    with closing(Database(settings)) as copy:
        lease = Leases(settings, copy, "cpu", "a").claim()
    assert (lease.division, lease.checkpoint) == (None, names[3])


def await_both_at_work(api, job_id):
    eventually(lambda: [device["job"] for device in devices(api)].count(job_id) == 2)
    goes_on(api, job_id)


@pytest.mark.long
def test_workers_share_a_job_and_either_may_die_and_no_byte_changes(postgres, broker, tmp_path):
    places = {"broker_url": broker.url, "database_url": postgres.new_database()}
    with Lab(tmp_path, slice_seconds=0.2, lease_seconds=3, **places) as lab:
        api, workers = lab.server("--no-worker"), [lab.worker(), lab.worker()]
        await_states(api, "idle", "idle")
        job_id = api.submit(slow(steps=10**6, max_seconds=600, ensembles=3, thin=20))

        await_both_at_work(api, job_id)
        workers[1].device_process().kill()
        await_both_at_work(api, job_id)
        workers[0].kill()
        await_states(api, "offline", "busy")
        goes_on(api, job_id)
        workers[0] = lab.worker()
        await_both_at_work(api, job_id)
        job = api.act(job_id, "cancel").json()
        assert (job["status"], job["converged"] is None) == ("cancelled", False)

        steps = job["progress"]["steps"] + 10
        api.act(job_id, "extend", steps=steps).raise_for_status()
        api.finished(job_id)
        workers[1].kill()
        assert api.npz(job_id) == api.npz(api.run(slow(steps=steps, ensembles=3, thin=20)))
        assert not list((tmp_path / "jobs" / job_id).glob("*.piece"))


@pytest.mark.slow
def test_two_accelerators_share_a_job_and_no_death_changes_a_byte(postgres, broker, tmp_path):
    def job(steps):
        """Each ensemble fills a device."""
        spec = slow(steps=steps, max_seconds=600, ensembles=2, walkers=210, warmup=8)
        return spec | {"device": "torch-cpu"}

    places = {"broker_url": broker.url, "database_url": postgres.new_database()}
    with Lab(tmp_path, slice_seconds=0.1, lease_seconds=3, **places) as lab:
        api, workers = lab.server("--no-worker"), [lab.worker("torch-cpu") for _ in range(2)]
        await_states(api, "idle", "idle")
        job_id = api.submit(job(10**6))

        await_both_at_work(api, job_id)
        workers[1].device_process().kill()
        await_both_at_work(api, job_id)
        workers[0].kill()
        eventually(lambda: "offline" in [device["state"] for device in devices(api)])
        goes_on(api, job_id)
        api.act(job_id, "cancel")
        steps = api.job(job_id, wait=60)["progress"]["steps"] + 10
        api.act(job_id, "extend", steps=steps).raise_for_status()
        assert api.finished(job_id)["device"] == "torch-cpu"
        assert api.npz(job_id) == api.npz(api.run(job(steps)))
