"""Compare the two models by their evidence, with the Python client."""

import math
from pathlib import Path

import tilewalk

folder = Path(__file__).parent
with tilewalk.Client() as client:
    jobs = [
        client.submit(folder / name, folder / "data.csv", temperatures="auto", seed=1)
        for name in ("straight.tw", "curved.tw")
    ]
    straight, curved = (job.wait().summary["log_evidence"] for job in jobs)

difference = curved["value"] - straight["value"]
error = math.hypot(curved["error"], straight["error"])
print(f"Log Bayes factor of curved over straight: {difference:.3f} +/- {error:.3f}")
