"""Measures a shared service over loopback: `python -m benchmarks.service [PART...]`.

It starts PostgreSQL, Redis, one API process and one CPU worker, with the default settings.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from sqlalchemy import insert, select, text
from tilewalk_jobs.leases import Leases
from tilewalk_jobs.tables import Job, Share

from tests.service.harness import LINE_DATA, endless, line, slow
from tests.service.lab import Lab, await_states
from tests.service.servers import Postgres, Redis

misses = []


def report(what, value, unit, least=-np.inf, most=np.inf):
    is_met = least <= value <= most
    print(f"  {what}: {value:.3g} {unit}{'' if is_met else '  MISSES ITS TARGET'}", flush=True)
    if not is_met:
        misses.append(what)


def timed(action, *arguments):
    begun = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - begun


def small(number=0):
    return line(steps=100, warmup=0, init={"m": 2, "b": 1 + number}, init_scale=0.1) | {
        "data": LINE_DATA | {"y": [y + number for y in LINE_DATA["y"]]}
    }


def cancel_all(user):
    for status in ("queued", "running"):
        for job in user.get("/v1/jobs", status=status).json()["jobs"]:
            user.act(job["id"], "cancel")


def throughput(lab, ada, _bob):
    """300 jobs of 100 steps from 4 clients, each from its post to its summary."""

    def one(number):
        job = ada.http.post("/v1/jobs?wait=60", json=small(number)).json()
        assert abs(ada.summary(job["id"])["parameters"]["b"]["mean"] - number - 1.1364) < 0.3

    with ThreadPoolExecutor(4) as pool:
        seconds = timed(lambda: list(pool.map(one, range(300))))
    report("rate", 300 / seconds, "jobs/s", least=20)


def fairness(lab, ada, bob):
    """One user has six long jobs. Another sends small jobs, and then one long job."""
    long_jobs = [ada.submit(endless()) for _ in range(6)]
    ada.advanced(long_jobs[0])
    waits = []
    for _ in range(5):
        waits.append(timed(bob.run, line()))
        time.sleep(0.4)
    report("slowest of 5 small jobs, run to convergence", max(waits), "s", most=3)

    def used():
        return np.array([user.get("/v1/usage").json()["device_seconds"] for user in (ada, bob)])

    before = used()
    bob.submit(endless())
    time.sleep(30)
    seconds = used() - before
    report("the newcomer's share of 30 s", 100 * seconds[1] / seconds.sum(), "%", 45, 55)

    def cancel(job_id):
        assert ada.act(job_id, "cancel").json()["status"] == "cancelled"

    report("slowest of 6 cancellations", max(timed(cancel, job) for job in long_jobs), "s", most=1)


async def _poll(user, job_id, first, times):
    """A bare client, since a full one would take the cores from the server. It returns delays."""
    host, port = user.url.removeprefix("http://").split(":")
    reader, writer = await asyncio.open_connection(host, port)
    head = f"GET /v1/jobs/{job_id} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {user.token}"
    delays = []
    for due in first + np.arange(times):
        await asyncio.sleep(due - time.monotonic())
        writer.write(f"{head}\r\n\r\n".encode())
        reply = await reader.readuntil(b"\r\n\r\n")
        assert reply.startswith(b"HTTP/1.1 200"), reply
        await reader.readexactly(int(reply.lower().split(b"content-length:")[1].split()[0]))
        delays.append(time.monotonic() - due)  # from when it was due, so that a backlog shows
    writer.close()
    return delays


def poll_milliseconds(user, job_id, clients, seconds):
    async def run():
        firsts = time.monotonic() + 0.5 + np.arange(clients) / clients
        return await asyncio.gather(*(_poll(user, job_id, first, seconds) for first in firsts))

    return 1000 * np.ravel(asyncio.run(run()))


def polling(lab, ada, _bob):
    """200 clients poll a running job once a second, for 10 s."""
    job_id = ada.submit(endless())
    ada.advanced(job_id)
    delays = poll_milliseconds(ada, job_id, 200, 10)
    report("median", np.median(delays), "ms")
    report("p99", np.percentile(delays, 99), "ms", most=100)


def neighbours(lab, ada, bob):
    """20 clients poll while another user sends one huge request after another."""
    job_id = bob.run(small())
    column = b",".join([b"0.123456789012345678"] * 5_000_000)
    terms = "".join(f"y ~ normal(m * x + b + {k}, exp(s) + {k})\n" for k in range(700))
    model = {"model": f"param m\nparam b\nparam s\n{terms}", "data": LINE_DATA}
    for what, path, body in (
        (
            "100 MB of JSON",
            "models/check",
            b'{"model": "param m\\ny ~ student_t(4, m, 1)", "data": {"y": [%s]}}' % column,
        ),
        ("a 100 MB upload", "datasets?filename=y.csv", b"y\n" + column.replace(b",", b"\n")),
        ("a model of 700 terms", "models/check", json.dumps(model).encode()),
    ):
        with ThreadPoolExecutor(1) as pool:
            polled = pool.submit(poll_milliseconds, bob, job_id, 20, 5)
            while not polled.done():
                headers = {"Content-Type": "application/json"}
                ada.http.post(f"/v1/{path}", content=body, headers=headers).raise_for_status()
        report(f"slowest poll beside {what}", polled.result().max(), "ms", most=200)


def storage(lab, ada, bob):
    """100,000 jobs are stored, of which 2,000 are queued for a device that this program plays."""
    pattern = ada.run(small())
    database = lab.database()
    with database.writing() as session:
        row = dict(session.execute(select(Job.__table__).where(Job.id == pattern)).mappings().one())
        del row["number"]
        for owner in ("ada", "bob"):
            session.add(Share(owner=owner, kind="played", tag=0, picked_tag=0, job_tag=0))
    queued = {"status": "queued", "turn": 0.0, "device": "played", "finished_at": None}
    for start in range(0, 100_000, 2000):
        rows = [
            row
            | {"id": f"{n:020}", "owner": ("ada", "bob")[n % 2]}
            | (queued if start == 98_000 else {})
            for n in range(start, start + 2000)
        ]
        with database.writing() as session:
            session.execute(insert(Job.__table__), rows)
    with database.writing() as session:
        session.execute(text("ANALYZE"))  # as autovacuum would have, while they came in
    for what, query in (("the first page", {}), ("a deep page", {"cursor": 50_000})):
        times = [timed(lambda query=query: ada.get("/v1/jobs", **query)) for _ in range(50)]
        report(f"{what} of 50, over HTTP (median)", 1000 * statistics.median(times), "ms", most=20)
    leases = Leases(lab.settings, database, "played", "benchmark")
    assert leases.claim()
    times = [timed(leases.claim) for _ in range(50)]
    report("a claim (median)", 1000 * statistics.median(times), "ms", most=20)


def batch(lab, ada, bob):
    """1,000 jobs of one model, each run to convergence, and another user's job among them."""

    def resident():
        processes = [psutil.Process(ada.process.pid), lab.running_worker.device_process()]
        return sum(process.memory_info().rss for process in processes) / 1e6

    ada.run(line())
    specs = [line() | {"data": small(k)["data"], "group": "batch"} for k in range(1000)]
    begun, ids = time.perf_counter(), [ada.submit(spec) for spec in specs]
    early, left = resident(), ada.get("/v1/usage").json()["queued_jobs"]
    report(f"another user's job, with {left} waiting", timed(bob.run, line()), "s", most=3)
    jobs = [ada.finished(job_id) for job_id in ids]
    report("all of them", time.perf_counter() - begun, "s")
    means = np.array([ada.summary(job_id)["parameters"]["b"]["mean"] for job_id in ids])
    report(
        "largest error of b",
        np.abs(means - np.arange(1000) - 1.1364).max() / 0.2939,
        "sd",
        most=0.1,
    )
    report(
        "further compilations", sum(not j["stats"]["compile_cache_hit"] for j in jobs), "", most=0
    )
    report("growth of memory", resident() - early, "MB", most=50)


PARTS = {
    part.__name__: part for part in (throughput, fairness, polling, neighbours, batch, storage)
}


def main(names):
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Redis() as broker:
        places = {"database_url": postgres.new_database(), "broker_url": broker.url}
        with Lab(Path(folder), threads=psutil.cpu_count(), log_level="warning", **places) as lab:
            server, lab.running_worker = lab.server("--no-worker"), lab.worker()
            ada, bob = lab.user(server, "ada"), lab.user(server, "bob")
            await_states(ada, "idle")
            for spec in (small(), slow(steps=2)):  # fills the compile cache
                ada.run(spec)
            for name in names or PARTS:
                print(PARTS[name].__doc__)
                PARTS[name](lab, ada, bob)
                if name != "storage":
                    cancel_all(ada)
                    cancel_all(bob)
    return not misses


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else "A figure misses its target.")
