"""Bad requests get a 4xx that names the cause."""

import json
import math
import sys
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

from tests.service.harness import LINE_DATA, Server, eventually, has_ended, line, problem

JSON = {"Content-Type": "application/json"}
SPREAD = np.random.default_rng(0).uniform(0.3, 0.7, (2, 32))
UNIT_SQUARE = "param a in (0, 1) ~ normal(0.5, 0.1)\nparam b in (0, 1) ~ normal(0.5, 0.1)"
SIX_GAUSSIANS = "param x[6] ~ normal(0, 1)"


def walkers(**values):
    return {"steps": 10, "walkers": 32, "init_walkers": {k: list(v) for k, v in values.items()}}


def with_y(y):
    return line() | {"data": LINE_DATA | {"y": y}}


BAD_SPECS = {
    "walkers out of bounds": (
        {"model": UNIT_SQUARE, "sampler": walkers(a=[20.5] * 4 + [*SPREAD[0, 4:]], b=SPREAD[1])},
        ["`a`", "0, 1, 2 and 3"],
    ),
    "walkers all alike": (line(**walkers(m=SPREAD[0], b=[0] * 32)), ["`b`"]),
    "walkers on a line": (line(**walkers(m=SPREAD[0], b=2 * SPREAD[0])), ["`m`", "`b`"]),
    "two walkers": (line(walkers=2), ["4"]),
    "ten terabytes": (
        {"model": SIX_GAUSSIANS, "sampler": {"walkers": 200, "steps": 1e9}},
        ["TILEWALK_MAX_STORED_BYTES", "thin"],
    ),
    "NaN in the data": (with_y([1] * 9 + [math.nan]), ["y[9]", "missing"]),
    "ragged data": (with_y([[1, 2], [3]]), ["ragged"]),
    "an object as data": (with_y({"a": 1}), ["`y`"]),
    "Python": ({"model": "import os\nos.system('true')"}, ["Python"]),
    "a huge shape": ({"model": "param a[10**9] ~ normal(0, 1)"}, ["limit"]),
    "a huge product": (
        {
            "model": "param a ~ normal(0, 1)\ntarget += a * x[:, None] * x[None, :]",
            "data": {"x": [1] * 1_000_000},
        },
        ["TILEWALK_MAX_ELEMENTS"],
    ),
    "a long model": ({"model": "#" * 300_000}, ["TILEWALK_MAX_MODEL_CHARACTERS"]),
    "deep brackets": ({"model": "a = " + "(" * 9999}, ["TILEWALK_MAX_NESTING"]),
    "too many walkers": (line(walkers=10**9), ["TILEWALK_MAX_WALKERS"]),
    "no model": ({}, ["required"]),
    "no object": ([1], ["dictionary"]),
    "a misspelt field": (line() | {"nme": "a"}, ["`name`"]),
    "a misspelt sampler field": (line(step=5), ["`steps`"]),
    "a misplaced field": (line() | {"steps": 5}, ["inside `sampler`"]),
    "an infinite setting": (line(max_seconds=math.inf), ["finite"]),
    "a huge seed": (line(seed=10**40), ["less than"]),
    "a certain acceptance": (line(target_accept=1), ["less than 1"]),
    "an unknown move": (line(moves="leap"), ["stretch"]),
    "a start of text": (line(init={"m": "two"}), ["`m`"]),
    "a long name": (line() | {"name": "n" * 201}, ["200"]),
    "another device": (line() | {"device": "ipu"}, ["`ipu`", "No worker offers"]),
}


@pytest.mark.parametrize("case", BAD_SPECS)
def test_bad_specs(server, case):
    spec, causes = BAD_SPECS[case]
    first = problem(server.http.post("/v1/jobs", content=json.dumps(spec), headers=JSON))
    assert first["loc"][0] == "body"
    for cause in causes:
        assert cause in first["msg"]


BAD_BODIES = {
    "cut short": (b'{"model": "param a', "line 1 column 18"),
    "not UTF-8": (b'{"model": "\xff"}', "unicode"),
    "half a character": (b'{"model": "\\ud800"}', "escape"),
    "deep": (b"[" * 100_000, "recursion limit"),
    "a key twice": (b'{"model": "", "data": {"y": 1, "y": 2}}', 'duplicate key "y"'),
    "empty": (b"", "required"),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_broken_json(server, case):
    body, cause = BAD_BODIES[case]
    assert cause in problem(server.http.post("/v1/jobs", content=body, headers=JSON))["msg"]


def test_a_byte_order_mark_is_no_fault(server):
    body = json.dumps(line(steps=4)).encode("utf-8-sig")
    reply = server.http.post("/v1/jobs?wait=60", content=body, headers=JSON)
    assert reply.json()["status"] == "succeeded"


def test_a_body_that_a_web_page_could_post_unasked_is_refused(server):
    for headers in ({}, {"Content-Type": "text/plain"}):
        reply = server.http.post("/v1/jobs", content=json.dumps(line()), headers=headers)
        assert "application/json" in problem(reply)["msg"]


@pytest.mark.parametrize("route", ["/v1/jobs", "/v1/models/check"])
def test_a_model_fault_has_its_place(server, route):
    first = problem(server.http.post(route, json={"model": "param mean\n1 ~ normal(maen, 1)"}))
    assert (first["loc"], first["ctx"]) == (["body", "model"], {"line": 2, "column": 12})
    assert "`mean`" in first["msg"]


@pytest.mark.parametrize(
    "path",
    [
        "/v1/jobs?status=done",
        "/v1/jobs?limit=0",
        "/v1/jobs?cursor=x",
        "/v1/jobs?cursor=" + "9" * 30,
        "/v1/jobs/a?wait=nan",
        "/v1/jobs/a?wait=-1",
        "/v1/jobs/a/plots/corner.gif",
        "/v1/datasets?limit=0",
    ],
)
def test_bad_queries(server, path):
    problem(server.http.get(path.replace("/jobs/a", f"/jobs/{server.run(line(steps=2))}")))


def test_ten_terabytes_of_steps_are_accepted_with_a_time_limit(server):
    sampler = {"walkers": 200, "steps": 1e9, "max_seconds": 0.3}
    job = server.finished(server.submit({"model": SIX_GAUSSIANS, "sampler": sampler}))
    assert len(server.arrays(job["id"], names="x[0]")["chain"]) == job["progress"]["steps"] < 1e9


@pytest.mark.slow
def test_the_operators_limits_and_a_server_without_a_worker(tmp_path):
    with Server(tmp_path, "--no-worker", max_body_bytes=1000, max_dimensions=5) as server:
        for content in (b" " * 1001, iter([b" " * 600] * 2)):  # with and without a length
            reply = server.http.post("/v1/jobs", content=content, headers=JSON)
            assert "TILEWALK_MAX_BODY_BYTES" in problem(reply, 413)["msg"]
        reply = server.http.post("/v1/jobs", json={"model": SIX_GAUSSIANS})
        assert "limit of 5" in problem(reply)["msg"]
        assert not (tmp_path / "jobs").exists()

        job_id = server.submit(line(walkers=8, ensembles=3))
        assert server.job(job_id, wait=0.05)["status"] == "queued"
        assert server.summary(job_id)["parameters"] == {}
        assert server.arrays(job_id)["chain"].shape == (0, 24, 2)
        problem(server.act(job_id, "predictive"), 409)
        assert server.act(job_id, "cancel").json()["status"] == "cancelled"


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_short_model_that_is_costly_is_compiled_apart(tmp_path):
    model = "param m\ns = 0\nfor i in range(20000000):\n    s = s + 1\nm ~ normal(s, 1)"
    with Server(tmp_path, "--no-worker") as server:

        def peak_bytes():
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            return 1024 * int(status.partition("VmHWM:")[2].split()[0])

        server.submit(line())
        before = peak_bytes()
        server.submit({"model": model})
        assert len(server.get("/v1/jobs").json()["jobs"]) == 2
        assert peak_bytes() - before < 50e6


ENDLESS = {
    "model": "param m\nm ~ normal(sum(logcdf(gamma(1e9, 1), linspace(0.99999e9, 1e9, 2000000))), 1)"
}
LONG = line() | {"model": line()["model"] + "\n# " + "x" * 4000}


def helpers(server):
    return [p for p in psutil.Process(server.process.pid).children() if not has_ended(p)]


@pytest.mark.slow
def test_the_helper_process_has_a_deadline(tmp_path):
    with Server(tmp_path, "--no-worker", stall_seconds=6) as server:
        refusal = problem(server.http.post("/v1/models/check", json=ENDLESS))
        assert refusal["type"] == "too_slow"
        assert "6 s of work (TILEWALK_STALL_SECONDS)" in refusal["msg"]
        assert not helpers(server)
        server.submit(LONG)


@pytest.mark.slow
def test_the_helper_process_ends_when_its_client_has_left(tmp_path):
    with Server(tmp_path, "--no-worker") as server:
        server.submit(LONG)
        (helper,) = helpers(server)
        with pytest.raises(httpx.ReadTimeout):
            server.http.post("/v1/jobs", json=ENDLESS, timeout=3)
        eventually(lambda: has_ended(helper), seconds=15)
        server.submit(LONG)
        assert len(server.get("/v1/jobs").json()["jobs"]) == 2
