"""What users do with jobs: submit, find, cancel, extend and delete them."""

import hashlib
import json
import secrets
from collections.abc import Collection
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import orjson
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session
from tilewalk_engine.common.faults import Fault, Notice, Refusal
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.names import ValueNames, element_names
from tilewalk_engine.run.plan import Plan, make_plan
from tilewalk_engine.run.storage import Storage

from tilewalk_jobs import batches, quotas, shares
from tilewalk_jobs.accounts import ANYONE, Caller, find
from tilewalk_jobs.chains import JobDraws
from tilewalk_jobs.database import Database, now
from tilewalk_jobs.devices import list_devices, offered_kinds
from tilewalk_jobs.endings import cut_off, end
from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.extensions import amendments_for, reopen, withdraw
from tilewalk_jobs.housekeeping import removed_on_failure
from tilewalk_jobs.installation import VERSION
from tilewalk_jobs.job_files import committed_segments
from tilewalk_jobs.library import Library
from tilewalk_jobs.placement import choose_kind, stranded
from tilewalk_jobs.search import matches
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.spec import Extension, JobSpec
from tilewalk_jobs.store import JobFolder
from tilewalk_jobs.tables import ACTIVE, Job, Status, SummaryRow

_PARSED_SUMMARIES = 2  # a job's page asks for one many times, and a large one is slow to parse
_NO_SUMMARY = '{"parameters":{},"best":{},"log_evidence":null}'
_ACTIVE_AMONG = select(Job.id, Job.waiting).where(
    Job.id.in_(bindparam("ids")), Job.turn.is_not(None)
)


def _submitted_before(
    session: Session, caller: Caller, key: str | None, digest: str | None
) -> Job | None:
    query = select(Job).where(Job.owner == caller.name, Job.idempotency_key == key)
    job = session.scalar(query) if key else None
    if job and job.spec_digest != digest:
        message = f"This Idempotency-Key made job {job.id}, of another spec. Send a new key."
        raise Refusal(Fault("idempotency_key", message, ()))
    return job


def _bytes_to_come(plan: Plan, steps_taken: int = 0) -> int:
    """What the chain is sure to grow by. Under a time limit, `steps` is only a ceiling."""
    if plan.settings.steps is None or plan.max_seconds is not None:
        return 0
    bytes_of, thin = plan.storage.bytes_of, plan.thin or 1
    return bytes_of(plan.settings.steps // thin) - bytes_of(steps_taken // thin)


class Catalogue:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self.database = database
        self.datasets = Library(settings, database)
        self._parsed = lru_cache(_PARSED_SUMMARIES)(self._parse_summary)

    def submit(
        self,
        spec: JobSpec,
        posted: bytes,
        key: str | None,
        caller: Caller = ANYONE,
        is_large: bool = False,
    ) -> Job:
        """Check and queue a job. `posted` is the JSON that `spec` was read from."""
        digest = None
        if key:
            canonical = json.dumps(spec.model_dump(exclude_unset=True), sort_keys=True)
            digest = hashlib.sha256(canonical.encode()).hexdigest()
            with self.database.reading() as session:
                if earlier := _submitted_before(session, caller, key, digest):
                    return earlier
        self.datasets.attach(spec, caller)
        job, model, plan = self._new_job(spec, caller)
        job.idempotency_key, job.spec_digest, job.is_large = key or None, digest, is_large
        folder = JobFolder(self.settings, job.id)
        with removed_on_failure(folder):
            size = folder.create(posted, spec.used_of_datasets())
            with self.database.writing() as session:
                if not (earlier := _submitted_before(session, caller, key, digest)):
                    self._admit(session, job, caller, size, _bytes_to_come(plan))
                    if spec.likelihood:
                        batches.begin(session, job, model)
        if earlier:
            folder.remove()
        return earlier or job

    def _admit(self, session: Session, job: Job, caller: Caller, size: int, to_come: int) -> None:
        quotas.check_may_queue(session, self.settings, caller.name)
        quotas.check_may_run(session, self.settings, caller.name, size + to_come)
        job.created_at = now(session)
        with session.no_autoflush:  # the row is whole only after both
            quotas.add_owned(session, self.settings, job, caller.name, size)
            shares.enqueue(session, job)

    def _new_job(self, spec: JobSpec, caller: Caller) -> tuple[Job, Model, Plan]:
        seed = secrets.randbits(53) if spec.sampler.seed is None else spec.sampler.seed
        amendments = {"seed": seed}
        model = spec.compile(self.settings)
        plan = make_plan(model, spec.amended(amendments).sampler, self.settings, device=spec.device)
        device = choose_kind(spec.device, model, plan, self.offered())
        job = Job(
            id=secrets.token_hex(10),
            name=spec.name,
            group=spec.group,
            version=VERSION,
            device=device,
            amendments=amendments,
            ensembles=plan.ensembles,
            walkers=plan.walkers,
            progress={"phase": "queued", "steps": 0, "fraction": 0.0, "eta_seconds": None},
            warnings=[asdict(warning) for warning in (*model.warnings, *plan.warnings)],
            service_warnings=[asdict(warning) for warning in spec.unread_files(model)],
            sampler=plan.resolved(),
            stats={},
            run_timings={},
            service_timings={},
            value_names=[
                [q.name, q.shape, q.labels, q.first_index]
                for q in (*model.parameters, *model.derived)
            ],
        )
        return job, model, plan

    def get(self, job_id: str) -> Job:
        with self.database.reading() as session:
            return find(session, Job, job_id)

    def page(
        self,
        caller: Caller,
        equal: dict[str, Any],
        before: int | None,
        limit: int,
        search: str = "",
    ) -> list[Job]:
        """The newest jobs whose columns have these values, and whose numbers are below `before`."""
        query = select(Job.number).filter_by(**equal).where(caller.visible(Job))
        if before is not None:
            query = query.where(Job.number < before)
        newest = Job.number.desc()
        with self.database.reading() as session:
            query = query.where(*(matches(session, caller, word) for word in search.split()))
            numbers = query.order_by(newest).limit(limit).correlate(None)  # from an index alone
            return list(
                session.scalars(select(Job).where(Job.number.in_(numbers)).order_by(newest))
            )

    def offered(self) -> set[str]:
        with self.database.reading() as session:
            return offered_kinds(session)

    def halts(self, jobs: list[Job]) -> dict[str, Notice]:
        """For each of these jobs' kinds of device that takes no work now, why."""
        with self.database.reading() as session:
            kinds = {job.device for job in jobs} - offered_kinds(session)
            return {kind: stranded(kind, list_devices(session)) for kind in kinds}

    def places(self, jobs: list[Job]) -> dict[str, int]:
        with self.database.reading() as session:
            return shares.places(session, jobs)

    def still_active(self, job_ids: Collection[str]) -> dict[str, bool]:
        """Those that have not ended, each with whether it waits for values."""
        return {
            row.id: row.waiting for row in self.database.query(_ACTIVE_AMONG, ids=list(job_ids))
        }

    def spec(self, job_id: str) -> JobSpec:
        return JobFolder(self.settings, job_id).read_spec(self.get(job_id).amendments)

    def summary_json(self, job_id: str) -> str:
        query = select(SummaryRow.text).where(SummaryRow.job_id == job_id)
        return rows[0][0] if (rows := self.database.query(query)) else _NO_SUMMARY

    def summary(self, job: Job) -> dict[str, Any]:
        """At least as new as `job`. It is shared, and must not be changed."""
        return self._parsed(job.id, job.checkpoint)

    def _parse_summary(self, job_id: str, _checkpoint: str | None) -> dict[str, Any]:
        return dict(orjson.loads(self.summary_json(job_id)))

    def draws(self, job_id: str) -> tuple[ValueNames, JobDraws]:
        """The names of all values, and the draws committed so far."""
        with self.database.reading() as session:
            job = find(session, Job, job_id)
            entries, segments = job.value_names, committed_segments(session, job_id)
        labels = {e[0]: e[2] for e in entries if isinstance(e, list) and len(e) > 2 and any(e[2])}
        names = ValueNames([], labels)
        for entry in entries:
            names += [entry] if isinstance(entry, str) else element_names(*entry[:2], *entry[3:])
        storage = Storage.of(names, job.sampler.get("keep"), job.ensembles, job.walkers)
        return names, JobDraws(JobFolder(self.settings, job_id), storage, segments)

    def cancel(self, job_id: str) -> Job:
        with self.database.writing() as session:
            job = find(session, Job, job_id)
            if job.status not in ACTIVE:
                return job
            if job.status == Status.QUEUED:
                withdraw(job)
                end(session, job, Status.CANCELLED)
            elif job.device in offered_kinds(session):
                # A worker ends it, since only a worker can write the final summary.
                job.cancelling = True
            else:
                cut_off(session, job, Status.CANCELLED)
            return job

    def enforce_cancel(self, job_id: str) -> Job:
        """End a cancelled job that no worker has ended in time."""
        with self.database.writing() as session:
            if (job := find(session, Job, job_id)).cancelling:
                cut_off(session, job, Status.CANCELLED)
            return job

    def extend(self, job_id: str, extension: Extension) -> Job:
        seen = self.get(job_id)
        if (amendments := amendments_for(seen, extension)) is None:
            return seen
        spec = JobFolder(self.settings, job_id).read_spec(amendments)
        # Compiling is slow, so it comes before the lock, and the decision is made again after.
        plan = make_plan(
            spec.compile(self.settings),
            spec.sampler,
            self.settings,
            device=spec.device,
            walkers=seen.walkers,
        )
        with self.database.writing() as session:
            job = find(session, Job, job_id)
            if (amendments := amendments_for(job, extension)) is None:
                return job
            if job.extension != seen.extension:
                raise Conflict("Another request has just extended this job. Look, and ask again.")
            to_come = _bytes_to_come(plan, job.progress["steps"])
            quotas.check_may_run(session, self.settings, job.owner, to_come)
            if job.status not in ACTIVE:
                quotas.check_may_queue(session, self.settings, job.owner)
                reopen(job)
                shares.enqueue(session, job)
            job.amendments, job.extension = amendments, job.extension + 1
            job.used_seconds = 0.0
            job.sampler = job.sampler | {
                field: plan.resolved()[field] for field in ("steps", "target_ess", "max_seconds")
            }
            return job

    def delete(self, job_id: str) -> None:
        with self.database.writing() as session:
            quotas.delete_owned(session, find(session, Job, job_id))
        JobFolder(self.settings, job_id).remove()
