"""Real Tilewalk processes on loopback, and the specs that the tests post to them."""

import io
import os
import re
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import numpy as np
import psutil

TILEWALK = [sys.executable, "-m", "tilewalk"]

STEPS = 20_000  # of `slow`: on a fast machine, long enough for a busy test to catch it under way

LINE_MODEL = "param m\nparam b\ny ~ normal(m * x + b, 0.5)\n"
LINE_DATA = {"x": list(range(10)), "y": [1 + 2 * x + 0.5 * (-1) ** x for x in range(10)]}
LINE_POSTERIOR = {"m": (1.9697, 0.0550), "b": (1.1364, 0.2939)}  # exact means and sds


def line(**sampler):
    return {"model": LINE_MODEL, "data": LINE_DATA, "sampler": {"seed": 7} | sampler}


def slow(**sampler):
    """A job of few bytes a second, whose sum over the data cannot be folded."""
    y = np.random.default_rng(1).standard_t(4, 5000).tolist()
    model = "param mu\nparam sigma in (0, inf)\ny ~ student_t(4, mu, sigma)"
    start = {"init": {"mu": 0, "sigma": 1}, "init_scale": 0.01, "warmup": 0, "walkers": 64}
    return {"model": model, "data": {"y": y}, "sampler": {"seed": 7} | start | sampler}


def endless():
    return slow(steps=1_000_000, max_seconds=120)


def reference(**sampler):
    y = np.random.default_rng(0).normal(size=10_000).tolist()
    model = "param mu\nparam sigma in (0, inf)\ny ~ normal(mu, sigma)"
    given = {"walkers": 100, "warmup": 0, "steps": 100, "moves": "stretch", "seed": 42}
    start = {"init": {"mu": 0.3, "sigma": 1.4}, "init_scale": 0.01}
    return {"model": model, "data": {"y": y}, "sampler": given | start | sampler}


def eventually(condition, seconds=60):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_device(process):
    with suppress(psutil.NoSuchProcess):
        return any(word.startswith("tilewalk_worker") for word in process.cmdline())


def environment(**settings):
    return os.environ | {f"TILEWALK_{name.upper()}": str(value) for name, value in settings.items()}


class Program:
    """`tilewalk serve` or `tilewalk worker`, once it has announced itself."""

    def __init__(self, *arguments, **settings):
        self.process = subprocess.Popen(
            [*TILEWALK, *arguments], env=environment(**settings), stdout=subprocess.PIPE, text=True
        )
        self.announcement = self.process.stdout.readline()
        assert self.announcement, "the program ended at its start"

    def device_process(self):
        def living():
            return [c for c in psutil.Process(self.process.pid).children() if is_device(c)]

        return eventually(living)[0]

    def kill(self):
        children = psutil.Process(self.process.pid).children()
        self.process.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        try:
            self.process.communicate(timeout=30)
        finally:
            self.process.kill()


class Server(Program):
    def __init__(self, data_dir, *arguments, **settings):
        super().__init__("serve", "--port", "0", *arguments, data_dir=data_dir, **settings)
        self.data_dir = data_dir
        self.url = re.search(r"http://\S+", self.announcement)[0]
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    def __exit__(self, *exception):
        self.http.close()
        super().__exit__(*exception)

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status()

    def submit(self, spec):
        reply = self.http.post("/v1/jobs", json=spec)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def job(self, job_id, wait=0):
        return self.get(f"/v1/jobs/{job_id}", wait=wait).json()

    def finished(self, job_id):
        job = self.job(job_id, wait=100)
        assert job["status"] == "succeeded", job
        return job

    def run(self, spec):
        """Return the id of the job, once it has succeeded."""
        return self.finished(self.submit(spec))["id"]

    def advanced(self, job_id, beyond=0):
        """Return the job's committed steps, once they are more than `beyond`."""

        def steps():
            job = self.job(job_id)
            assert job["status"] in ("queued", "running"), job
            return job["progress"]["steps"] > beyond and job["progress"]["steps"]

        return eventually(steps)

    def act(self, job_id, action, **body):
        return self.http.post(f"/v1/jobs/{job_id}/{action}", json=body)

    def summary(self, job_id):
        return self.get(f"/v1/jobs/{job_id}/summary").json()

    def npz(self, job_id, **query):
        return self.get(f"/v1/jobs/{job_id}/chain", format="npz", **query).content

    def arrays(self, job_id, **query):
        return dict(np.load(io.BytesIO(self.npz(job_id, **query))))


def problem(reply, status=422):
    """The first problem of a refusal."""
    assert reply.status_code == status, reply.text[:500]
    first = reply.json()["detail"][0]
    assert {"loc", "msg", "type"} <= set(first)
    return first


def assert_line_posterior(summary):
    for name, (mean, sd) in LINE_POSTERIOR.items():
        assert abs(summary["parameters"][name]["mean"] - mean) < 0.1 * sd
        assert abs(summary["parameters"][name]["sd"] / sd - 1) < 0.1
