"""Checks generated from the OpenAPI document, so that they cover routes yet to be written."""

import re

import hypothesis
import pytest
import schemathesis
from hypothesis import strategies

from tests.service.harness import line, problem
from tests.service.lab import Lab

_OTHERS = {"kind": "corner", "ending": "png", "name": "cpu"}


def owned_ids(user):
    """A new kind of id in a path needs an entry here."""
    upload = user.http.post("/v1/datasets?filename=a.csv", content=b"x,y\n1,2\n")
    return {"job_id": user.run(line(steps=20)), "dataset_id": upload.json()["id"]}


def operations(server):
    paths = server.get("/openapi.json").json()["paths"]
    found = [(method, path) for path in paths if path.startswith("/v1") for method in paths[path]]
    assert len(found) > 12
    return sorted(found, key=lambda operation: operation[0] == "delete")


def filled(path, ids):
    def value(name):
        return ids[name[1]] if name[1].endswith("_id") else _OTHERS.get(name[1], "a")

    return re.sub(r"\{(\w+)\}", value, path)


def test_every_route_needs_a_token(shared_lab):
    ids, http = owned_ids(shared_lab.admin), shared_lab.api.http
    for method, path in [*operations(shared_lab.api), ("get", "/metrics"), ("get", "/v1/new")]:
        for value in (None, "Bearer", "Bearer tw_wrong", f"Basic {shared_lab.admin.token}"):
            headers = {"Authorization": value} if value else {}
            reply = http.request(method, filled(path, ids), headers=headers, content=b"{")
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), path


def test_another_users_id_looks_like_none_at_all(shared_lab):
    owner, other = (shared_lab.user(shared_lab.api, name) for name in ("holder", "stranger"))
    ids = owned_ids(owner)
    for method, path in operations(owner):
        if "_id}" in path:
            theirs = other.http.request(method, filled(path, ids))
            unknown = other.http.request(method, filled(path, dict.fromkeys(ids, "0" * 20)))
            assert problem(theirs, 404) == problem(unknown, 404), path
            assert owner.http.request(method, filled(path, ids)).text != theirs.text, path
    own = other.run(line(steps=20))
    theirs, unknown = (
        other.http.get("/v1/comparison", params={"job": [own, job_id]})
        for job_id in (ids["job_id"], "0" * 20)
    )
    assert problem(theirs, 404) == problem(unknown, 404)
    problem(other.http.get("/metrics"), 403)
    shared_lab.admin.get("/metrics")


@pytest.fixture
def fuzzer(postgres, tmp_path):
    """An admin of a lab with short chains, or it would extend one to gigabytes and read it."""
    limits = {"slice_seconds": 0.1, "max_stored_bytes": 16 * 2**20}
    with Lab(tmp_path, database_url=postgres.new_database(), **limits) as lab:
        yield lab.user(lab.server(), "fuzzer", admin=True, device_hours=0.01)


@pytest.mark.parametrize("examples", [5, pytest.param(100, marks=pytest.mark.long)])
@pytest.mark.slow
def test_schemathesis_finds_no_server_error(fuzzer, examples):
    ids, headers = owned_ids(fuzzer), dict(fuzzer.http.headers)
    schema = schemathesis.openapi.from_url(f"{fuzzer.url}/openapi.json")
    for method, path in operations(fuzzer):
        modes = map(schema[path][method].as_strategy, schemathesis.GenerationMode)

        @hypothesis.settings(
            max_examples=examples,
            derandomize=True,
            deadline=None,
            database=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(case=strategies.one_of(*modes), real=strategies.sampled_from([1, 1, 0]))
        def check(case, real):
            if real:  # or nearly every request would end at a 404
                case.path_parameters |= {k: v for k, v in ids.items() if k in case.path_parameters}
            if isinstance(case.query, dict) and case.query.get("wait"):
                case.query["wait"] = 0.01
            reply = case.call(headers={"Authorization": headers["authorization"]}, timeout=60)
            assert reply.status_code < 500, reply.text

        check()
