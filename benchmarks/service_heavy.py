"""Heavy jobs in a shared lab: `python -m benchmarks.service_heavy [JOB... | memory]`.

One `tilewalk serve` has the default settings. Nothing in these jobs' longest piece of work can be
saved halfway.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.service import misses, report, timed
from tests.service.harness import eventually, line
from tests.service.lab import Lab, await_states


def gaussian_process():
    """One step of a Gaussian process on 1,000 points."""
    x = np.linspace(0, 10, 1000)
    model = """param size ~ lognormal(0, 1)
param length ~ lognormal(0, 1)
param noise ~ lognormal(-1, 1)
near = exp(-0.5 * ((x[:, None] - x) / length) ** 2)
y ~ multi_normal(zeros(len(x)), size**2 * near + noise**2 * eye(len(x)))"""
    y = np.sin(x) + np.random.default_rng(0).normal(0, 0.3, len(x))
    start = {"init": {"size": 1, "length": 1, "noise": 0.3}, "init_scale": 0.01}
    return {"model": model, "data": {"x": x.tolist(), "y": y.tolist()}, "sampler": start}


def search():
    """The search for modes in 300 dimensions."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=(1000, 300)).round(2)
    model = "param b[300] ~ cauchy(0, 1)\ny ~ student_t(3, sin(x @ b), 0.1)"
    data = {"x": x.tolist(), "y": generator.uniform(-1, 1, len(x)).tolist()}
    return {"model": model, "data": data, "sampler": {"moves": "stretch"}}


def checks():
    """The checks of 5,000 parameters."""
    return {"model": "param a[5000] ~ normal(0, 1)", "sampler": {"target_ess": 1e6}}


def with_limit(spec, seconds):
    return spec | {"sampler": spec["sampler"] | {"seed": 1, "max_seconds": seconds}}


def started(user, spec):
    job_id = user.submit(spec)
    eventually(lambda: user.job(job_id)["status"] != "queued")
    return job_id


def heavy(make, limits, folder):
    print(make.__doc__)
    with Lab(folder, threads=psutil.cpu_count(), log_level="warning") as lab:
        server = lab.server()
        ada, bob = lab.user(server, "ada"), lab.user(server, "bob")
        bob.run(line())  # fills the compile cache
        job_id, waits = started(ada, with_limit(make(), 600)), []
        for pause in (0, 1, 1):  # the first also waits for the spare process to start
            time.sleep(pause)
            waits.append(timed(bob.run, line()))
        report("another user's small job, the first", waits[0], "s", most=3)
        report("the slower of two more", max(waits[1:]), "s", most=3)
        report("a cancel", timed(ada.act, job_id, "cancel"), "s", most=2)
        assert ada.job(job_id)["status"] == "cancelled"
        for seconds in limits:
            await_states(ada, "idle")
            job = ada.finished(ada.submit(with_limit(make(), seconds)))
            used = job["timings"]["total"] - job["timings"]["queue"]
            codes = ", ".join(warning["code"] for warning in job["warnings"])
            report(f"past `max_seconds: {seconds}`, with {codes}", used - seconds, "s", most=2)


def memory(folder):
    """A device process's growth under a MAX_WORKING_BYTES of 256 MiB. It needs Linux."""
    print(memory.__doc__)
    sampler = {"ensembles": 8, "walkers": 64, "warmup": 0, "steps": 1, "search": False, "seed": 1}
    # A block of 32 walkers keeps 100 MB of running sums.
    model = "param m ~ normal(0, 1)\ntarget += -mean(cumsum(m * arange(400000)) ** 2) / 1e22"
    spec = {"model": model, "sampler": sampler | {"fold": False}}
    for threads in (1, 2, 8):
        with Lab(folder, threads=threads, max_working_bytes=2**28, log_level="warning") as lab:
            server = lab.server()
            server.run(line())
            device = server.device_process()
            before = device.memory_info().rss
            server.run(spec)
            status = Path(f"/proc/{device.pid}/status").read_text()
            peak = 1024 * int(status.partition("VmHWM:")[2].split()[0])
            what = f"with {threads} threads, from {before / 2**20:.0f} MiB"
            report(what, (peak - before) / 2**20, "MiB", most=256)


def main(names):
    # In 15 s there are enough draws for the final checks to be slow.
    for make, limits in ((gaussian_process, [2]), (search, [2]), (checks, [2, 15])):
        if not names or make.__name__ in names:
            with tempfile.TemporaryDirectory() as folder:
                heavy(make, limits, Path(folder))
    if not names or "memory" in names:
        with tempfile.TemporaryDirectory() as folder:
            memory(Path(folder))
    return not misses


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else "A figure misses its target.")
