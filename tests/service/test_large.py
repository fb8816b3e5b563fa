"""What is sent and shown of a job with thousands of values stays small."""

import pytest
from tilewalk.summary import Summary
from tilewalk_engine.model.names import foremost
from tilewalk_jobs.spec import JobSpec
from tilewalk_jobs.tables import Job

from tests.service.harness import problem

MODEL = "param a[{}] ~ normal(0, 1)\nparam b[9] ~ normal(0, 1)\nparam mu ~ normal(0, 1)"


@pytest.fixture(scope="module")
def job_id(server):
    sampler = {"steps": 8, "warmup": 16, "search": False, "init": {"a": [0.125] * 2000}}
    return server.run({"model": MODEL.format(2000), "sampler": sampler})


def test_a_poll_does_not_grow_with_the_model(server, job_id):
    for path in ("/v1/jobs/{}", "/ui/jobs/{}/summary"):
        assert len(server.get(path.format(job_id)).content) < 8000
    assert len(server.get(f"/v1/jobs/{job_id}/spec").json()["sampler"]["init"]["a"]) == 2000


def test_single_numbers_are_shown_before_long_arrays(server, job_id):
    def names(path, **query):
        return [value["name"] for value in server.get(path, **query).json()["values"]]

    first = ["a[0]", "a[1]", "a[2]", "b[0]", "b[1]", "mu"]
    assert names(f"/ui/jobs/{job_id}/traces") == first
    assert server.get("/ui/comparison", job=job_id).json()["names"] == first
    assert names(f"/ui/jobs/{job_id}/summary")[:2] == ["mu", "a[0]"]
    assert foremost(["a[0]", "b", "c"], 2) == [1, 2]


def test_a_matrix_is_shown_without_its_constant_and_repeated_elements(server):
    job = server.run({"model": "param R[3, 3] ~ lkj_corr(2)", "sampler": {"steps": 20}})
    values = server.get(f"/ui/jobs/{job}/corner").json()["values"]
    assert [value["name"] for value in values] == ["R[0,1]", "R[0,2]", "R[1,2]"]


def test_a_long_table_is_cut_and_says_so(server, job_id):
    summary = Summary(server.summary(job_id))
    assert len(summary["parameters"]) == 2010
    for text in (repr(summary), summary._repr_html_()):
        assert "11 of 2,010 values" in text
        assert ("a[4]" in text, "a[5]" in text, "mu" in text) == (True, False, True)


def test_the_largest_model_has_a_small_row_and_a_larger_is_refused(server, catalogue):
    spec = JobSpec(model=MODEL.format(199_990), sampler={"keep": ["mu"], "ensembles": 4})
    job = catalogue.submit(spec, spec.model_dump_json().encode(), None)
    assert len(str([getattr(job, column.name, "") for column in Job.__table__.columns])) < 2000
    assert len(catalogue.draws(job.id)[0]) == 200_000
    reply = server.http.post("/v1/jobs", json={"model": MODEL.format(199_991)})
    assert "MAX_DIMENSIONS" in problem(reply)["msg"]
