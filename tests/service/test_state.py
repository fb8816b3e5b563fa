"""Leases and stored formats, at moments that HTTP cannot arrange."""

import json
import time

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import insert, select, text, update
from tilewalk_engine.run.report import Report
from tilewalk_jobs.chains import StoredChain
from tilewalk_jobs.database import OUTAGES, Database
from tilewalk_jobs.errors import Conflict, SetupError
from tilewalk_jobs.installation import join
from tilewalk_jobs.leases import LeaseLost, Leases
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Segment, Slice
from tilewalk_jobs.spec import Extension, JobSpec
from tilewalk_jobs.store import JobFolder
from tilewalk_jobs.tables import Base, Installation, Job, Ledger

from tests.service.harness import line


def submit(catalogue):
    spec = line(steps=10)
    return catalogue.submit(JobSpec(**spec), json.dumps(spec).encode(), None)


def leases(catalogue, holder, **settings):
    return Leases(catalogue.settings.model_copy(update=settings), catalogue.database, "cpu", holder)


def ten_steps(job, finished):
    report = Report(finished, job.progress | {"steps": 10}, False, [], job.sampler, {}, {}, None)
    return Slice(report, "checkpoint", [Segment("segment", 10)], False, {})


def test_a_slice_is_committed_once(catalogue):
    job = submit(catalogue)
    frozen, awake = leases(catalogue, "frozen", lease_seconds=0.001), leases(catalogue, "awake")
    expired = frozen.claim()
    time.sleep(0.01)
    current = awake.claim()
    assert frozen.claim() is None
    with pytest.raises(LeaseLost):
        frozen.commit(expired, ten_steps(job, finished=False), 1.0)
    awake.commit(current, ten_steps(job, finished=False), 1.0)
    with pytest.raises(LeaseLost):
        awake.commit(current, ten_steps(job, finished=False), 1.0)
    assert len(catalogue.draws(job.id)[1]) == 10


def test_an_extension_during_the_last_slice_is_not_lost(catalogue):
    job, worker = submit(catalogue), leases(catalogue, "worker")
    lease = worker.claim()
    catalogue.extend(job.id, Extension(steps=20))
    worker.commit(lease, ten_steps(job, finished=True), 1.0)
    assert worker.claim().amendments["steps"] == catalogue.get(job.id).sampler["steps"] == 20


def test_only_attempts_in_a_row_count(catalogue):
    job, worker = submit(catalogue), leases(catalogue, "worker", max_attempts=2)
    for _ in range(3):
        worker.give_up(worker.claim(), 1.0)
        worker.commit(worker.claim(), ten_steps(job, finished=False), 1.0)
    worker.give_up(worker.claim(), 1.0)
    worker.give_up(worker.claim(), 1.0)
    assert worker.claim() is None
    assert catalogue.get(job.id).error["code"] == "device_crashed"


def test_a_worker_of_another_version_claims_nothing_and_an_upgrade_is_noted(catalogue):
    job, worker = submit(catalogue), leases(catalogue, "worker")
    worker.commit(worker.claim(), ten_steps(job, finished=False), 1.0)
    with catalogue.database.writing() as session:
        for table in (Installation, Job):
            session.execute(update(table).values(version="0.0.1"))
    assert worker.claim() is None
    join(catalogue.settings, catalogue.database, as_server=True)
    worker.commit(worker.claim(), ten_steps(job, finished=True), 1.0)
    assert [each["code"] for each in catalogue.get(job.id).service_warnings] == ["upgraded"]


def test_a_writer_that_freezes_loses_the_databases_lock(postgres, tmp_path):
    settings = Settings(data_dir=tmp_path, database_url=postgres.new_database(), lease_seconds=1)
    frozen, awake = Database(settings), Database(settings)
    add = insert(Ledger).values(stored_bytes=0)

    def freeze_while_another_writes():
        with frozen.writing() as session:
            session.execute(add.values(owner="frozen"))
            with awake.writing() as other:
                other.execute(add.values(owner="awake"))

    with pytest.raises(OUTAGES):
        freeze_while_another_writes()
    assert frozen.query(select(Ledger.owner)) == [("awake",)]


def test_a_connection_that_has_died_in_the_pool_is_replaced_unnoticed(postgres, tmp_path):
    settings = Settings(data_dir=tmp_path, database_url=postgres.new_database())
    database, other = Database(settings), Database(settings)
    end_others = text(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid != pg_backend_pid() AND usename = user"
    )
    assert other.query(end_others)
    with database.writing() as session:
        session.add(Ledger(owner="ada", stored_bytes=0))
    assert other.query(end_others)
    with database.reading() as session:
        assert session.scalar(select(Ledger.owner)) == "ada"
    assert other.query(end_others)
    assert database.query(select(Ledger.owner)) == [("ada",)]


def test_a_claim_that_fails_a_job_says_so_and_goes_on(catalogue):
    doomed, sound, failures = submit(catalogue), submit(catalogue), []
    with catalogue.database.writing() as session:
        session.execute(update(Job).filter_by(id=doomed.id).values(crashes=100))

    def on_failure():
        failures.append(catalogue.get(doomed.id).status)

    worker = Leases(catalogue.settings, catalogue.database, "cpu", "a", on_failure=on_failure)
    assert (worker.claim().job_id, worker.claim(), failures) == (sound.id, None, ["failed"])


def test_a_chain_reads_as_one_array_across_segments_and_appends(catalogue, monkeypatch):
    monkeypatch.setattr("tilewalk_jobs.chains._WRITTEN_NUMBERS", 160)  # two values at a time
    folder = JobFolder(catalogue.settings, submit(catalogue).id)
    draws = np.random.default_rng(0).normal(size=(40, 2, 3, 4))
    chain = StoredChain(folder, (2, 3, 4), [])
    for index, block in enumerate(np.split(draws, [1, 9, 9, 20, 21, 33])):
        chain.append(block.copy())
        if index in (0, 3):
            chain.adopt(chain.write_segment(f"{index}.npy", chain.unwritten))
    for rows in (range(40), range(0), range(1, 20), range(3, 40, 7), range(0, 40, 39)):
        for values in (slice(None), slice(1, 2), slice(-1, None), [2, 0]):
            np.testing.assert_array_equal(chain.read(rows, values), draws[rows][:, :, values])
    # Stored jobs must stay readable, so this layout may change only with the format's number.
    with folder.open("3.npy") as file:
        np.testing.assert_array_equal(np.load(file), draws[1:20].transpose(1, 2, 0, 3))


def test_the_migrations_give_the_tables_that_the_code_expects(catalogue):
    with catalogue.database.reading() as session:
        context = MigrationContext.configure(session.connection())
        assert compare_metadata(context, Base.metadata) == []


def test_what_a_later_release_stored_is_refused_and_not_misread(catalogue):
    folder = JobFolder(catalogue.settings, submit(catalogue).id)
    with pytest.raises(Conflict, match="Upgrade"):
        StoredChain(folder, (1, 3, 4), [Segment("a.npy", 1, format=3)])
    folder.remove_files("spec.json")
    folder.write("spec.json", b'{"format": 2}')
    with pytest.raises(Conflict, match="Upgrade"):
        folder.read_spec({})
    with catalogue.database.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="Upgrade"):
        Database(catalogue.settings)
