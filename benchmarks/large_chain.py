"""Measures a job's latency and a large chain's memory: `python -m benchmarks.large_chain`."""

import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.service.harness import Server, eventually, reference

MAX_REFERENCE_SECONDS = 1.0
MAX_PROCESS_BYTES = 500e6
LARGE_JOB = {  # 180,000 draws of 200 walkers and 7 numbers: 2.0 GB
    "model": "param x[6] ~ normal(0, 1)",
    "sampler": {"walkers": 200, "steps": 180_000, "seed": 1},
}


def reference_seconds(server):
    spec = reference()
    begun = time.perf_counter()
    job = server.http.post("/v1/jobs?wait=60", json=spec).json()
    assert server.arrays(job["id"])["chain"].shape == (100, 100, 2)
    return time.perf_counter() - begun


def peak_bytes(pid):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def download(server, job_id, form, path):
    begun = time.perf_counter()
    route = f"/v1/jobs/{job_id}/chain?format={form}"
    with server.http.stream("GET", route) as reply, path.open("wb") as file:
        file.writelines(reply.raise_for_status().iter_bytes())
    print(f"  {form}: {path.stat().st_size / 1e9:.2f} GB in {time.perf_counter() - begun:.1f} s")


def main():
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder, "data")) as server:
        eventually(lambda: server.http.get("/readyz").is_success)
        first, *later = (reference_seconds(server) for _ in range(11))
        print(f"Reference job, POST to download: {first:.3f} s at first")
        print(f"  then {statistics.median(later):.3f} s (median of {len(later)})")

        job = server.job(server.submit(LARGE_JOB), wait=100)
        while job["status"] == "running":
            job = server.job(job["id"], wait=100)
        print(f"Large job: {job['status']} in {job['timings']['total']:.1f} s")
        path = Path(folder, "chain")
        for form in ("csv", "json", "npz"):
            download(server, job["id"], form, path)
        peaks = {"server": server.process.pid, "device": server.device_process().pid}
        peaks = {name: peak_bytes(pid) for name, pid in peaks.items()}
        for name, peak in peaks.items():
            print(f"  peak memory of the {name} process: {peak / 1e6:.0f} MB")
        chain = np.load(path)["chain"]
        assert chain.shape == (180_000, 200, 6)
        assert abs(chain[:, :, 5].std() - 1) < 0.01
    return first < MAX_REFERENCE_SECONDS and max(peaks.values()) < MAX_PROCESS_BYTES


if __name__ == "__main__":
    sys.exit(0 if main() else "A figure is over its target.")
