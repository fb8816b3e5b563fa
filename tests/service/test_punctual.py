"""Work that cannot be interrupted blocks nobody, and is ended on time.

Here such work is a sleep. `benchmarks/service_heavy.py` times real jobs.
"""

import json
import os
import time

import psutil
import pytest
from tilewalk_engine.common.chain import MemoryChain
from tilewalk_engine.run.run import Run
from tilewalk_jobs.accounts import Caller
from tilewalk_jobs.devices import Heartbeat, record_heartbeat
from tilewalk_jobs.leases import LeaseLost, Leases
from tilewalk_jobs.quotas import usage_of
from tilewalk_jobs.spec import Extension, JobSpec
from tilewalk_worker.device_clock import DeviceClock

from tests.engine import targets
from tests.engine.fitting import prepare
from tests.service.harness import eventually, is_device, line, slow
from tests.service.lab import Lab

long = pytest.mark.long

# A job's name says where it sticks, for as long as the file `stick` exists.
_STICKING = """
import os, re, sys, time

FOLDER, where = os.path.dirname(__file__), [None]

def sticking(owner, name, place):
    def method(*arguments, plain=getattr(owner, name)):
        if where[0] == place and os.path.exists(FOLDER + "/stick"):
            open(f"{FOLDER}/stuck-{os.getpid()}", "w").close()
            while os.path.exists(FOLDER + "/stick"):
                time.sleep(0.05)
        return plain(*arguments)
    setattr(owner, name, method)

def notice(event, arguments):
    if event == "open" and str(arguments[0]).endswith("spec.json"):
        if where[0] is None:
            sticking(sys.modules["tilewalk_engine.run.phases"].Phases, "search", b"search")
            sticking(sys.modules["tilewalk_engine.run.run"].Verdict, "warnings", b"checks")
        found = re.search(b"sticks in ([a-z]+)", open(os.fsencode(arguments[0]), "rb").read())
        where[0] = found[1] if found else b""

if any(word.startswith("tilewalk_worker") for word in sys.orig_argv):
    sys.addaudithook(notice)
"""
IN_SEARCH, IN_CHECKS = {"name": "sticks in search"}, {"name": "sticks in checks"}


@pytest.fixture
def sticky(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(_STICKING)
    (tmp_path / "stick").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return tmp_path


def await_stuck(folder, count):
    eventually(lambda: len(list(folder.glob("stuck-*"))) == count)


def codes(job):
    return [warning["code"] for warning in job["warnings"]]


@long
def test_small_jobs_get_past_any_number_of_stuck_ones_and_no_byte_changes(sticky):
    with Lab(sticky / "data", slice_seconds=0.2) as lab:
        server = lab.server()
        ada, bob = lab.user(server, "ada"), lab.user(server, "bob")
        begun, stuck = time.monotonic(), [ada.submit(line(steps=50) | IN_SEARCH)]
        await_stuck(sticky, 1)
        expected = ada.npz(ada.run(line(steps=50)))  # even its owner's
        stuck += [ada.submit(line(steps=50) | IN_SEARCH) for _ in range(2)]
        await_stuck(sticky, 2)
        assert bob.npz(bob.run(line(steps=50))) == expected
        assert ada.npz(ada.run(line(steps=50))) == expected
        assert sum(map(is_device, psutil.Process(server.process.pid).children())) == 2
        (sticky / "stick").unlink()
        assert [ada.npz(ada.finished(job)["id"]) for job in stuck] == [expected] * 3
        charged = sum(user.get("/v1/usage").json()["device_seconds"] for user in (ada, bob))
        assert charged < time.monotonic() - begun


@long
def test_max_seconds_a_cancel_and_a_stall_end_a_stuck_job_once(sticky):
    with Lab(sticky / "data", grace_seconds=2, stall_seconds=12) as lab:
        server = lab.server()
        job = server.finished(server.submit(line(max_seconds=1) | IN_SEARCH))
        assert (job["converged"], codes(job)) == (False, ["no_draws"])
        for file in sticky.glob("stuck-*"):
            file.unlink()

        job_id = server.submit(line(steps=10) | IN_SEARCH)
        await_stuck(sticky, 1)
        job = server.act(job_id, "cancel").json()
        assert (job["status"], codes(job)) == ("cancelled", ["no_draws"])

        job = server.job(server.submit(line(steps=10) | IN_SEARCH), wait=100)
        assert (job["status"], job["error"]["code"]) == ("failed", "too_slow")
        await_stuck(sticky, 2)


@long
def test_a_job_whose_final_checks_are_cut_off_keeps_its_draws_and_says_so(sticky):
    with Lab(sticky / "data", grace_seconds=3, slice_seconds=1000) as lab:
        server = lab.server()
        server.run(slow(steps=2))  # compiles the model
        job = server.finished(server.submit(slow(steps=10**6, max_seconds=3) | IN_CHECKS))
        assert (job["converged"], codes(job)) == (False, ["unchecked"])
        assert len(server.arrays(job["id"])["chain"]) == job["progress"]["steps"] > 0
        assert set(server.summary(job["id"])["parameters"]) == {"mu", "sigma"}

        (sticky / "stick").unlink()
        steps = job["progress"]["steps"] + 10
        server.act(job["id"], "extend", steps=steps).raise_for_status()
        assert "unchecked" not in codes(server.finished(job["id"]))
        assert server.npz(job["id"]) == server.npz(server.run(slow(steps=steps)))


def submit(catalogue, owner="ada", **sampler):
    spec = line(**sampler)
    return catalogue.submit(JobSpec(**spec), json.dumps(spec).encode(), None, Caller(owner, False))


def test_the_spare_takes_other_users_first_and_a_job_that_it_had_to_kill_last(catalogue):
    leases = Leases(catalogue.settings, catalogue.database, "cpu", "device")
    _, second, other = (submit(catalogue, owner).id for owner in ("ada", "ada", "bob"))
    overdue = leases.claim()
    leases.overrun(leases.claim_for_spare(overdue), "yield", 100.0)
    assert not leases.small_job_waits(except_owners=["ada"])
    later = submit(catalogue, "bob").id
    assert [leases.claim_for_spare(overdue).job_id for _ in range(2)] == [later, second]
    assert leases.spare_has_work()
    assert (leases.claim_for_spare(overdue).job_id, catalogue.get(other).crashes) == (other, 0)


def test_a_slice_is_charged_though_its_job_is_deleted_under_it(catalogue):
    def charged():
        with catalogue.database.reading() as session:
            return usage_of(session, catalogue.settings, "ada").device_seconds

    leases = Leases(catalogue.settings, catalogue.database, "cpu", "device")
    job, lease = submit(catalogue), leases.claim()
    leases.charge_lost(lease, 100.0)  # another worker has taken it over
    assert charged() == 0
    catalogue.delete(job.id)
    leases.charge_lost(lease, 100.0)
    assert charged() == 100


def test_the_spare_is_wanted_for_a_job_whose_lease_has_run_out(catalogue):
    brief = catalogue.settings.model_copy(update={"lease_seconds": 0.001})
    leases = Leases(catalogue.settings, catalogue.database, "cpu", "device")
    submit(catalogue)
    leases.claim()
    assert not leases.spare_has_work()
    submit(catalogue)
    Leases(brief, catalogue.database, "cpu", "dead").claim()
    eventually(leases.spare_has_work, 5)


def test_an_extension_gives_fresh_time_even_to_a_slice_that_is_being_killed(catalogue):
    leases = Leases(catalogue.settings, catalogue.database, "cpu", "device")
    job = submit(catalogue, steps=10, max_seconds=5)
    leases.overrun(leases.claim(), "yield", 2.0)  # which is not the job's doing
    leases.give_up(leases.claim(), 2.0 - catalogue.settings.slice_seconds)
    lease = leases.claim()
    assert lease.seconds_left == 3
    catalogue.extend(job.id, Extension(steps=20))
    leases.overrun(lease, "time", 1.0)
    assert leases.claim().seconds_left == 4


def test_a_look_tells_of_the_jobs_own_cancel_and_of_one_that_waits_for_a_device(catalogue):
    record_heartbeat(catalogue.database, Heartbeat("device", "cpu"), 100)
    leases = Leases(catalogue.settings, catalogue.database, "cpu", "device")
    submit(catalogue), submit(catalogue)
    held, other = leases.claim(), leases.claim()
    leases.give_up(other, 1.0)
    assert leases.keep(held) == (False, False)
    catalogue.cancel(other.job_id)
    assert leases.keep(held) == (False, True)
    assert (leases.keep(leases.claim()), leases.keep(held)) == ((True, False), (False, False))


def test_a_cancel_is_enforced_without_the_jobs_worker(catalogue):
    record_heartbeat(catalogue.database, Heartbeat("device", "cpu"), 100)
    leases, job = Leases(catalogue.settings, catalogue.database, "cpu", "device"), submit(catalogue)
    lease = leases.claim()
    assert catalogue.enforce_cancel(job.id).status == catalogue.cancel(job.id).status == "running"
    assert catalogue.enforce_cancel(job.id).status == "cancelled"
    with pytest.raises(LeaseLost):
        leases.keep(lease)


@pytest.mark.parametrize(("saving_seconds", "ends"), [(0.0, False), (60.0, True)])
def test_a_run_keeps_back_the_time_that_its_closing_needs(saving_seconds, ends):
    run = Run(*prepare(*targets.line()[:2], steps=10**6, max_seconds=1000), MemoryChain())
    while not run.report().progress["steps"]:
        run.advance(0)
    run.limit_time(100, saving_seconds)
    run.advance(0)
    assert run.ran_out_of_time == ends
    assert not run.interim_report().finished


def test_slices_that_share_a_device_pay_for_it_once(monkeypatch):
    monkeypatch.setattr("tilewalk_worker.device_clock.monotonic", iter([0, 2, 6, 7]).__next__)
    clock = DeviceClock()
    outer, inner = clock.enter(), clock.enter()
    assert (clock.leave() - inner, clock.leave() - outer) == (2, 5)
