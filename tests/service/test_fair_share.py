"""The order of claims, on both databases, with slices whose lengths the test chooses."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from tilewalk_engine.run.report import Report
from tilewalk_jobs.accounts import Caller
from tilewalk_jobs.leases import Leases
from tilewalk_jobs.slices import Slice
from tilewalk_jobs.spec import JobSpec

_SPEC = {"model": "param a ~ normal(0, 1)"}


class Queue:
    def __init__(self, catalogue):
        self._catalogue, self.jobs, self._left = catalogue, {}, {}

    def add(self, owner, slices=10**6, seconds=1.0):
        posted = json.dumps(_SPEC).encode()
        job = self._catalogue.submit(JobSpec(**_SPEC), posted, None, Caller(owner, False))
        self.jobs[job.id], self._left[job.id] = (job, seconds), slices
        return job.id

    def device(self, name="device"):
        return Leases(self._catalogue.settings, self._catalogue.database, "cpu", name)

    def turn(self):
        """Run one slice, and return its job and its seconds."""
        lease = self.device().claim()
        job, seconds = self.jobs[lease.job_id]
        self._left[job.id] -= 1
        report = Report(not self._left[job.id], job.progress, None, [], job.sampler, {}, {}, None)
        self.device().commit(lease, Slice(report, "checkpoint", [], False, {}), seconds)
        return job, seconds

    def shares(self, seconds, key):
        used = Counter()
        while used.total() < seconds:
            job, taken = self.turn()
            used[getattr(job, key)] += taken
        return {name: taken / used.total() for name, taken in used.items()}


@pytest.fixture
def queue(catalogue):
    return Queue(catalogue)


def test_users_get_equal_time_whatever_their_jobs_and_their_past(queue):
    for _ in range(5):
        queue.add("early", seconds=2.0)
    queue.turn()
    queue.jobs = {job_id: (job, 500.0) for job_id, (job, _) in queue.jobs.items()}
    queue.shares(2000, "owner")  # while nobody else wanted the device
    queue.jobs = {job_id: (job, 2.0) for job_id, (job, _) in queue.jobs.items()}
    queue.turn()
    queue.add("late", seconds=0.7)
    assert 0.45 < queue.shares(40, "owner")["late"] < 0.55


def test_one_users_jobs_get_equal_time(queue):
    first = queue.add("user", seconds=2.0)
    queue.shares(30, "id")
    queue.add("user", seconds=0.7)
    assert 0.45 < queue.shares(40, "id")[first] < 0.55


def test_a_small_job_goes_next_behind_another_users_batch_or_its_owners_long_jobs(queue):
    for _ in range(3):
        queue.add("busy")
    queue.shares(7, "owner")
    small = queue.add("busy", slices=1, seconds=0.05)
    assert queue.turn()[0].id == small
    for _ in range(20):
        queue.add("busy", slices=1, seconds=0.05)
    queue.turn()
    small = queue.add("other", slices=2)
    assert [queue.turn()[0].id for _ in range(2)] == [small, small]


def test_a_stream_of_new_jobs_does_not_starve_an_old_one(queue):
    old = queue.add("user")
    queue.turn()
    turns = []
    for _ in range(20):
        queue.add("user", slices=1, seconds=0.3)
        turns.append(queue.turn()[0].id)
    assert turns.count(old) >= 2


def test_devices_that_claim_together_take_different_jobs_of_both_users(queue):
    for owner in "aaaabbbb":
        queue.add(owner)
    with ThreadPoolExecutor(4) as pool:
        leases = list(pool.map(lambda name: queue.device(name).claim(), "wxyz"))
    assert len({lease.job_id for lease in leases}) == 4
    assert sorted(queue.jobs[lease.job_id][0].owner for lease in leases) == list("aabb")


def test_places_are_the_order_in_which_jobs_start(queue, catalogue):
    jobs = [catalogue.get(queue.add(owner, slices=1)) for owner in "bbbbbacca"]
    places = catalogue.places(jobs)
    assert places == {job.id: catalogue.places([job])[job.id] for job in jobs}
    assert [places[queue.turn()[0].id] for _ in jobs] == list(range(1, 10))
