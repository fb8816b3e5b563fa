"""What users do with jobs: submit, find, cancel, extend and delete them."""

import hashlib
import json
import secrets
import time
from collections.abc import Collection
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session
from tilewalk_engine.faults import Fault, Refusal
from tilewalk_engine.sampling.plan import make_plan

from tilewalk_jobs.chains import StoredChain
from tilewalk_jobs.database import Database
from tilewalk_jobs.devices import list_devices
from tilewalk_jobs.errors import Conflict, UnknownJob
from tilewalk_jobs.extensions import amendments_for
from tilewalk_jobs.leases import FIRST_TURN, committed_segments
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.spec import Extension, JobSpec
from tilewalk_jobs.store import JobFolder
from tilewalk_jobs.tables import ACTIVE, Job, Status

VERSION = version("tilewalk")


def _find(session: Session, job_id: str) -> Job:
    if job := session.scalar(select(Job).where(Job.id == job_id)):
        return job
    raise UnknownJob


def _submitted_before(session: Session, key: str | None, digest: str | None) -> Job | None:
    job = session.scalar(select(Job).where(Job.idempotency_key == key)) if key else None
    if job and job.spec_digest != digest:
        message = f"This Idempotency-Key made job {job.id}, of another spec. Send a new key."
        raise Refusal(Fault("idempotency_key", message, ()))
    return job


class Catalogue:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self.database = database

    def submit(self, spec: JobSpec, posted: bytes, key: str | None) -> Job:
        """Check and queue a job. `posted` is the JSON that `spec` was read from."""
        digest = None
        if key:
            canonical = json.dumps(spec.model_dump(exclude_unset=True), sort_keys=True)
            digest = hashlib.sha256(canonical.encode()).hexdigest()
        with self.database.reading() as session:
            if earlier := _submitted_before(session, key, digest):
                return earlier
        job = self._new_job(spec)
        job.idempotency_key, job.spec_digest = key, digest
        folder = JobFolder(self.settings, job.id)
        try:
            folder.create(posted)
            with self.database.writing() as session:
                if not (earlier := _submitted_before(session, key, digest)):
                    session.add(job)
        except Exception:
            folder.remove()
            raise
        if earlier:
            folder.remove()
        return earlier or job

    def _new_job(self, spec: JobSpec) -> Job:
        device = spec.device_kind()
        seed = secrets.randbits(53) if spec.sampler.seed is None else spec.sampler.seed
        amendments = {"seed": seed}
        model = spec.compile(self.settings)
        plan = make_plan(model, spec.amended(amendments).sampler, self.settings)
        now = time.time()
        return Job(
            id=secrets.token_hex(10),
            name=spec.name,
            group=spec.group,
            version=VERSION,
            device=device,
            status=Status.QUEUED,
            created_at=now,
            timed_until=now,
            turn=now,
            amendments=amendments,
            ensembles=plan.ensembles,
            walkers=plan.walkers,
            progress={"phase": "queued", "steps": 0, "fraction": 0.0, "eta_seconds": None},
            warnings=[asdict(warning) for warning in model.warnings],
            sampler=plan.resolved(),
            stats={},
            run_timings={},
            service_timings={},
            value_names=model.value_names,
        )

    def get(self, job_id: str) -> Job:
        with self.database.reading() as session:
            return _find(session, job_id)

    def page(self, equal: dict[str, str], before: int | None, limit: int) -> list[Job]:
        """The newest jobs whose columns have these values, and whose numbers are below `before`."""
        query = select(Job).filter_by(**equal).order_by(Job.number.desc()).limit(limit)
        if before is not None:
            query = query.where(Job.number < before)
        with self.database.reading() as session:
            return list(session.scalars(query))

    def still_active(self, job_ids: Collection[str]) -> set[str]:
        query = select(Job.id).where(Job.id.in_(job_ids), Job.turn.is_not(None))
        with self.database.reading() as session:
            return set(session.scalars(query))

    def spec(self, job_id: str) -> JobSpec:
        return JobFolder(self.settings, job_id).read_spec(self.get(job_id).amendments)

    def summary(self, job_id: str) -> dict[str, Any] | None:
        with self.database.reading() as session:
            return _find(session, job_id).summary

    def chain(self, job_id: str) -> tuple[list[str], StoredChain]:
        """The names of the values, and the draws committed so far."""
        with self.database.reading() as session:
            job = _find(session, job_id)
            shape = (job.ensembles, len(job.value_names) + 1, job.walkers)
            segments = committed_segments(session, job_id)
        return job.value_names, StoredChain(JobFolder(self.settings, job_id), shape, segments)

    def cancel(self, job_id: str) -> None:
        with self.database.writing() as session:
            job = _find(session, job_id)
            if job.status not in ACTIVE:
                return
            kinds = {device.kind for device in list_devices(session) if device.state != "offline"}
            if job.status == Status.RUNNING and job.device in kinds:
                # A worker ends it, since only a worker can write the final summary.
                job.cancelling, job.turn = True, FIRST_TURN
            else:
                job.end(Status.CANCELLED, time.time())

    def extend(self, job_id: str, extension: Extension) -> Job:
        seen = self.get(job_id)
        if (amendments := amendments_for(seen, extension)) is None:
            return seen
        spec = JobFolder(self.settings, job_id).read_spec(amendments)
        # Compiling is slow, so it comes before the lock, and the decision is made again after.
        plan = make_plan(spec.compile(self.settings), spec.sampler, self.settings)
        with self.database.writing() as session:
            job = _find(session, job_id)
            if (amendments := amendments_for(job, extension)) is None:
                return job
            if job.extension != seen.extension:
                raise Conflict("Another request has just extended this job. Look, and ask again.")
            job.amendments, job.extension = amendments, job.extension + 1
            job.sampler = job.sampler | {
                field: plan.resolved()[field] for field in ("steps", "target_ess", "max_seconds")
            }
            if job.status not in ACTIVE:
                job.status, job.attempts = Status.QUEUED, 0
                job.timed_until = job.turn = time.time()
                job.finished_at = job.error = job.converged = None
                job.progress = job.progress | {"phase": "queued", "fraction": None}
            return job

    def delete(self, job_id: str) -> None:
        with self.database.writing() as session:
            session.delete(_find(session, job_id))
        JobFolder(self.settings, job_id).remove()
