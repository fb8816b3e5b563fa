"""A user's program, written against the first release. It must never need a change.

It runs in a folder that holds `model.tw` and `line.csv`, and prints what it found as JSON.
"""

import json
from pathlib import Path

import numpy as np
import tilewalk

x, y = np.loadtxt("line.csv", delimiter=",", skiprows=1, unpack=True)
client = tilewalk.Client()
dataset = client.upload("line.csv")
parameters = client.check("model.tw", {"x": x, "y": y})["parameters"]
assert [parameter["name"] for parameter in parameters] == ["m", "b"]

job = client.submit("model.tw", datasets=[dataset["id"]], group="program", seed=1)
result = job.wait()
assert result.converged
assert result.names == ["m", "b"]
assert result.get_log_prob().shape == result.get_chain().shape[:2]
assert np.isclose(result.draws["m"].mean(), result.summary["m"]["mean"])
assert result.predict({"x": x[::-1]}, draws=5)["y"].shape == (5, len(x))
result.save("chain.csv")
assert "log_prob" in Path("chain.csv").read_text().partition("\n")[0]
assert [found.id for found in client.jobs(group="program")] == [job.id]

longer = client.job(job.id).extend(steps=2 * result.info["progress"]["steps"]).wait()
assert np.array_equal(longer.get_chain()[: len(result.get_chain())], result.get_chain())
job.delete()
client.delete_dataset(dataset["id"])

try:
    client.submit("param m\ny ~ normal(m * z, 1)", {"y": y})
except tilewalk.Refused as refused:
    refusal = str(refused)


def log_prob(theta, x, y):
    m, b = theta
    return -0.5 * np.sum((y - m * x - b) ** 2 / 0.25) if abs(m) < 10 else -np.inf


traced = tilewalk.trace(log_prob, [2, 1], args=(x, y), names=["m", "b"])
sampler = tilewalk.EnsembleSampler(32, 2, log_prob, args=(x, y))
np.random.seed(1)
sampler.run_mcmc([2, 1] + 0.01 * np.random.randn(32, 2), 5000)
draws = sampler.get_chain(discard=200, flat=True)
walked = {n: {"mean": d.mean(), "sd": d.std()} for n, d in zip("mb", draws.T, strict=True)}

summaries = [result.summary, client.submit(traced, seed=1).wait().summary, {"parameters": walked}]
print(json.dumps({"client": tilewalk.__file__, "refusal": refusal, "summaries": summaries}))
