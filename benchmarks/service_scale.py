"""Many workers, on PostgreSQL and Redis: `python -m benchmarks.service_scale [PART...]`."""

import gc
import multiprocessing
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from sqlalchemy import text
from sqlalchemy.orm import configure_mappers
from tilewalk_engine.run.division import Offer
from tilewalk_engine.run.report import Report
from tilewalk_jobs.database import Database
from tilewalk_jobs.slices import Piece, Slice
from tilewalk_worker.messages import Order
from tilewalk_worker.worker import Worker

from benchmarks.service import misses, report
from tests.service.harness import eventually, line, slow
from tests.service.lab import Lab, await_states
from tests.service.servers import Postgres, Redis

WORKERS, STEPS = 64, 180_000


@contextmanager
def new_lab(**settings):
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres(connections=4 * WORKERS + 20) as postgres,
        Redis() as broker,
    ):
        places = {"database_url": postgres.new_database(), "broker_url": broker.url}
        with Lab(Path(folder), log_level="warning", **places | settings) as lab:
            lab.postgres = postgres
            yield lab


def sharing():
    """One job of 4 ensembles, on one worker of one thread and then on two."""
    spec = slow(steps=STEPS, thin=10, ensembles=4)
    with new_lab() as lab:
        server, ids = lab.server("--no-worker"), []

        def run():
            before = server.get("/v1/usage").json()["device_seconds"]
            ids.append(server.submit(spec))
            while not server.job(ids[-1])["finished_at"]:  # `?wait=` would take a tenth of a core
                time.sleep(1)
            seconds = server.finished(ids[-1])["timings"]["total"]
            return seconds, server.get("/v1/usage").json()["device_seconds"] - before

        for count in (1, 2):
            worker = lab.worker()
            await_states(server, *["idle"] * count)
            server.run(slow(steps=2))  # fills the compile cache
            while worker.device_process().cpu_percent(0.3):  # its rehearsal
                pass
            seconds, used = run()
            report(f"on {count}, with {used:.1f} device seconds", seconds, "s")
            if count == 1:
                alone = seconds
        report("two are faster by", alone / seconds, "times", least=1.8)
        assert server.npz(ids[0]) == server.npz(ids[1])
        assert server.summary(ids[0]) == server.summary(ids[1])


class PlayedDevice:
    """In place of a device process. Each slice sleeps, and a step of a shard takes a slice."""

    kind, name, ready = "played", "played", True

    def __init__(self, worked):
        self._worked = worked

    def is_alive(self):
        return True

    def wait_until_ready(self, _timeout):
        return True

    def send(self, message):
        if isinstance(message, Order):
            lease = self._lease = message.lease
            self._seconds = 0 if lease.division and not lease.shard else message.seconds
            self._due, self._slice_seconds = time.monotonic() + self._seconds, message.seconds

    def receive(self, timeout):
        time.sleep(max(0, min(timeout, self._due - time.monotonic())))
        if time.monotonic() < self._due:
            return None
        with self._worked.get_lock():
            self._worked[0] += self._seconds
            self._worked[1] += bool(self._seconds)
        return self._outcome(self._lease)

    def _outcome(self, lease):
        """Each file's name ends with its step."""

        def steps(name):
            return int(name.rpartition(".")[2]) if name else 0

        if lease.shard:
            reached = steps(lease.shard.piece or lease.checkpoint) + 1
            return Piece(f"{lease.token}.{reached}", reached, 0.0)
        merged = (steps(names[-1]) for names in lease.pieces)
        reached = min(merged, default=steps(lease.checkpoint) + (not lease.division))
        progress = {"phase": "sampling", "steps": reached, "fraction": 0.0, "eta_seconds": None}
        report = Report(False, progress, None, [], {"max_seconds": None, "thin": 1}, {}, {}, None)
        offer = Offer(1, 10**9, 10**9, 2 * WORKERS * self._slice_seconds, 2 * WORKERS)
        return Slice(report, f"{lease.token}.{reached}", [], False, {}, summary="{}", offer=offer)


def _played_worker(settings, worked):
    Worker(settings, Database(settings, upgrade=False), PlayedDevice(worked)).__enter__().wait()


def _processor_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _measure(what, lab, workers, worked):
    warm = worked[1] + 12 * WORKERS  # until then, statements are still compiled and planned
    eventually(lambda: worked[1] > warm, 300)
    database = psutil.Process(lab.postgres.process.pid).children()
    groups = [database, [psutil.Process(worker.pid) for worker in workers]]

    def counts():
        return [time.monotonic(), *worked, *map(_processor_seconds, groups)]

    before = counts()
    time.sleep(10)
    seconds, busy, slices, *used = (b - a for a, b in zip(before, counts(), strict=True))
    cores = f"PostgreSQL {used[0] / seconds:.2f} cores, workers {used[1] / seconds:.2f}"
    what = f"{what}: {slices / seconds:.0f} slices a second, {cores}; devices are busy"
    report(what, 100 * busy / seconds / WORKERS, "%")


def scheduler():
    """64 real workers, whose devices only sleep. The last case asks for more than can be served."""
    forks = multiprocessing.get_context("fork")
    configure_mappers()
    gc.freeze()  # as `tilewalk worker` does
    for seconds, job_counts in ((1.0, (2 * WORKERS, 1)), (0.05, (2 * WORKERS,))):
        with new_lab(slice_seconds=seconds) as lab, ExitStack() as stack:
            server, worked = lab.server("--no-worker"), forks.Array("d", 2)
            arguments = lab.settings, worked
            workers = [forks.Process(target=_played_worker, args=arguments) for _ in range(WORKERS)]
            for worker in workers:
                worker.start()
                stack.callback(worker.kill)
            users = [lab.user(server, f"user{number}") for number in range(8)]
            await_states(users[0], *["idle"] * WORKERS)
            database = lab.database()
            for jobs in job_counts:
                for number in range(jobs):
                    users[number % len(users)].submit(line(steps=10, ensembles=2 * WORKERS))
                with database.writing() as session:
                    session.execute(text("UPDATE jobs SET device = 'played'"))
                    session.execute(text("UPDATE shares SET kind = 'played'"))
                _measure(f"{jobs} jobs, slices of {seconds} s", lab, workers, worked)
                with database.writing() as session:
                    count = session.scalar(text("SELECT sum(numbackends) FROM pg_stat_database"))
                    session.execute(text("DELETE FROM jobs"))
                    session.execute(text("DELETE FROM shares"))
                await_states(users[0], *["idle"] * WORKERS)
            report("connections to PostgreSQL", int(count), "")


def main(names):
    for part in (sharing, scheduler):
        if not names or part.__name__ in names:
            print(part.__doc__)
            part()
    return not misses


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else "A figure misses its target.")
