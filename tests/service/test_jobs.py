"""A job's life, over HTTP."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from importlib.metadata import version

import numpy as np
import pytest

from tests.service.harness import (
    LINE_DATA,
    LINE_MODEL,
    assert_line_posterior,
    endless,
    eventually,
    line,
    problem,
    reference,
)

JSON = {"Content-Type": "application/json"}


def test_reference_job(server):
    reply = server.http.post("/v1/jobs?wait=60", json=reference())
    job = reply.json()
    assert (reply.status_code, job["status"], job["device"]) == (202, "succeeded", "cpu")
    assert reply.headers["location"] == f"/v1/jobs/{job['id']}"
    arrays = server.arrays(job["id"])
    assert arrays["chain"].shape == (100, 100, 2)
    assert arrays["names"].tolist() == ["mu", "sigma"]
    timings = job["timings"]
    total = timings.pop("total")
    assert all(timings[name] > 0 for name in ("queue", "load", "sampling", "store"))
    assert timings["compile"] >= 0
    assert sum(timings.values()) <= total
    moments = [datetime.fromisoformat(job[f"{at}_at"]) for at in ("created", "started", "finished")]
    assert moments == sorted(moments)

    again = server.finished(server.submit(reference()))
    assert again["stats"]["compile_cache_hit"] is True
    assert server.npz(again["id"]) == server.npz(job["id"])


def test_reference_job_run_longer_gives_the_exact_posterior(server):
    spec = reference(warmup=300, steps=5000)
    y = np.array(spec["data"]["y"])
    n, squares = len(y), y.var() * len(y)
    # With flat priors, sigma**2 is inverse gamma with shape (n - 2) / 2.
    variance = squares / (n - 4)
    sigma = math.sqrt(squares / 2) * math.exp(math.lgamma((n - 3) / 2) - math.lgamma((n - 2) / 2))
    exact = {
        "mu": (y.mean(), (variance / n) ** 0.5),
        "sigma": (sigma, (variance - sigma**2) ** 0.5),
    }
    found = server.summary(server.run(spec))["parameters"]
    for name, (mean, sd) in exact.items():
        assert abs(found[name]["mean"] - mean) < 0.05 * sd
        assert abs(found[name]["sd"] / sd - 1) < 0.03


def test_a_model_and_data_are_enough_and_the_spec_gives_the_same_chain(server):
    job = server.finished(server.submit({"model": LINE_MODEL, "data": LINE_DATA}))
    assert job["converged"] is True
    assert_line_posterior(server.summary(job["id"]))
    spec = server.get(f"/v1/jobs/{job['id']}/spec").json()
    assert (spec["data"], spec["sampler"]["seed"]) == (LINE_DATA, job["sampler"]["seed"])
    assert server.npz(server.run(spec)) == server.npz(job["id"])


def test_a_job_too_short_to_converge_succeeds_with_a_warning(server):
    job = server.finished(server.submit(line(steps=20)))
    assert job["converged"] is False
    assert job["warnings"]
    assert len(server.arrays(job["id"])["chain"]) == 20


def test_a_failed_run_says_why_and_the_next_job_runs(server):
    spec = {"model": "param a ~ normal(0, 1)\ntarget += where(a > 0, inf, 0)"}
    job = server.job(server.submit(spec), wait=60)
    assert job["status"] == "failed"
    assert "inf" in job["error"]["message"]
    server.run(line(steps=10))


def test_the_spec_keeps_numbers_that_json_has_no_name_for(server):
    spec = line(steps=10)
    spec["data"] = LINE_DATA | {"spare": [math.inf, -math.inf, math.nan, 10**30]}
    reply = server.http.post("/v1/jobs", content=json.dumps(spec), headers=JSON)
    text = server.get(reply.headers["location"] + "/spec").text
    stored = json.loads(text, parse_constant=pytest.fail)
    assert stored["data"]["spare"] == [math.inf, -math.inf, None, 10**30]


def test_drop_missing(server):
    data = {"x": [*LINE_DATA["x"], 10], "y": [*LINE_DATA["y"], None]}
    job = server.finished(server.submit(line(steps=10) | {"data": data, "drop_missing": True}))
    assert any("1 of 11" in warning["message"] for warning in job["warnings"])
    assert server.npz(job["id"]) == server.npz(server.run(line(steps=10)))


def test_an_empty_idempotency_key_is_no_key(server):
    spec, key = {"model": "param a ~ normal(0, 1)"}, {"Idempotency-Key": ""}
    replies = [server.http.post("/v1/jobs?wait=30", json=spec, headers=key) for _ in range(2)]
    assert [reply.status_code for reply in replies] == [202, 202]
    assert replies[0].json()["id"] != replies[1].json()["id"]


def test_an_idempotency_key_makes_one_job(server):
    def post(spec):
        return server.http.post("/v1/jobs", json=spec, headers={"Idempotency-Key": "only-once"})

    spec = {"model": LINE_MODEL, "data": LINE_DATA, "group": "once", "sampler": {"steps": 10}}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(post, [spec, spec, spec, dict(reversed(spec.items()))]))
    (job,) = server.get("/v1/jobs", group="once").json()["jobs"]
    assert {(reply.status_code, reply.json()["id"]) for reply in replies} == {(202, job["id"])}
    assert job["id"] in problem(post(spec | {"name": "another"}))["msg"]


def test_an_etag_changes_only_with_the_job(server):
    job_id = server.run(line(steps=10))
    path = f"/v1/jobs/{job_id}"
    known = {"If-None-Match": server.get(path).headers["etag"]}
    unchanged = server.http.get(path, headers=known)
    assert (unchanged.status_code, unchanged.content) == (304, b"")
    server.act(job_id, "extend", steps=20)
    assert server.http.get(path, headers=known).status_code == 200


def test_the_list_is_filtered_and_paged_newest_first(server):
    group = "100% ' OR 1=1; --"
    ids = [server.run(line(steps=4) | {"name": f"<b>{k}", "group": group}) for k in range(5)]
    first = server.get("/v1/jobs", group=group, limit=2).json()
    assert [job["name"] for job in first["jobs"]] == ["<b>4", "<b>3"]
    server.http.delete(f"/v1/jobs/{ids[3]}")
    rest = server.get("/v1/jobs", group=group, limit=3, cursor=first["next"]).json()
    assert ([job["id"] for job in rest["jobs"]], rest["next"]) == (ids[2::-1], None)
    assert len(server.get("/v1/jobs", group=group, status="succeeded").json()["jobs"]) == 4
    assert server.get("/v1/jobs", group=group, status="failed").json()["jobs"] == []
    assert server.get("/v1/jobs", owner="nobody").json()["jobs"] == []


def test_a_running_job_shows_its_results_and_a_cancel_keeps_them(server, running_job):
    assert server.job(running_job, wait=0.05)["status"] == "running"
    assert set(server.summary(running_job)["parameters"]) == {"mu", "sigma"}
    early = server.arrays(running_job)["chain"]
    server.act(running_job, "cancel").raise_for_status()
    job = server.job(running_job, wait=60)
    assert job["status"] == "cancelled"
    chain = server.arrays(running_job)["chain"]
    assert 0 < len(early) <= len(chain) == job["progress"]["steps"]
    np.testing.assert_array_equal(chain[: len(early)], early)
    mean = server.summary(running_job)["parameters"]["sigma"]["mean"]
    assert mean == pytest.approx(chain[:, :, 1].mean(), rel=1e-9)
    assert server.act(running_job, "cancel").json() == job


def test_a_small_job_does_not_wait_for_a_long_one(server, running_job):
    server.run(line(steps=10))
    assert server.job(running_job)["status"] == "running"


def test_the_device_shows_its_job(server, running_job):
    def busy():
        return [d for d in server.get("/v1/devices").json()["devices"] if d["job"] == running_job]

    (device,) = eventually(busy)
    assert (device["kind"], device["state"]) == ("cpu", "busy")


def test_deleting_a_running_job_removes_its_files_and_frees_the_device(server):
    job_id = server.submit(endless())
    server.advanced(job_id)
    assert (server.data_dir / "jobs" / job_id).is_dir()
    assert server.http.delete(f"/v1/jobs/{job_id}").status_code == 204
    server.run(line(steps=10))
    assert not (server.data_dir / "jobs" / job_id).exists()
    for route in ("", "?wait=60", "/spec", "/summary", "/chain"):
        problem(server.http.get(f"/v1/jobs/{job_id}{route}"), 404)
    for action, body in (("cancel", {}), ("extend", {"steps": 5}), ("predictive", {})):
        problem(server.act(job_id, action, **body), 404)
    problem(server.http.delete(f"/v1/jobs/{job_id}"), 404)


def test_checking_a_model_gives_its_gradient_at_points(server):
    body = {"model": "param s in (0, inf)\n2 ~ normal(0, s)", "gradient": True}
    found = server.http.post("/v1/models/check", json=body | {"points": {"s": [1, -1]}}).json()
    assert found["gradient"] == {"s": [3, None]}
    refused = server.http.post("/v1/models/check", json=body)
    assert refused.status_code == 422
    assert refused.json()["detail"][0]["loc"] == ["body", "points"]


def test_checking_a_model_makes_no_job(server):
    newest = server.get("/v1/jobs", limit=1).json()["jobs"]
    model = "param b[2, 3] ~ normal(0, 1)\nderived total = sum(b)"
    assert server.http.post("/v1/models/check", json={"model": model}).json() == {
        "parameters": [{"name": "b", "shape": [2, 3]}],
        "derived": [{"name": "total", "shape": []}],
        "dimensions": 6,
        "warnings": [],
    }
    after = server.get("/v1/jobs", limit=1).json()["jobs"]
    assert [job["id"] for job in after] == [job["id"] for job in newest]


def test_health_and_documentation(server):
    assert server.get("/healthz").json() == {"status": "ok", "version": version("tilewalk")}
    eventually(lambda: server.http.get("/readyz").status_code == 200)
    page = server.get("/docs").text
    assert "swagger-ui" in page
    assert "https://" not in page
    example = server.get("/openapi.json").json()["components"]["schemas"]["JobSpec"]["examples"][0]
    server.run(example)
