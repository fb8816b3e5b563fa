"""Finding jobs in the list, and polling it cheaply."""

import pytest

from tests.service.harness import line


@pytest.fixture(scope="session")  # as the server is, or a return to this file would add them again
def named(server):
    names = {"Kepler orbit 7": {}, "kepler_transit 100%": {"steps": 5}, "Flare": {"steps": 5}}
    return {
        name: server.run(line(**sampler) | {"name": name, "group": "finding-survey"})
        for name, sampler in names.items()
    }


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"search": "KEPLER"}, ["kepler_transit 100%", "Kepler orbit 7"]),
        ({"search": " orbit  kep "}, ["Kepler orbit 7"]),
        ({"search": "survey flare"}, ["Flare"]),
        ({"search": "%"}, ["kepler_transit 100%"]),
        ({"search": "r_"}, ["kepler_transit 100%"]),
        ({"search": "' OR 1=1 --"}, []),
        ({"converged": True}, ["Kepler orbit 7"]),
        ({"converged": False, "search": "kepler"}, ["kepler_transit 100%"]),
    ],
)
def test_the_list_is_searched_and_filtered(server, named, query, found):
    jobs = server.get("/v1/jobs", group="finding-survey", **query).json()["jobs"]
    assert [job["name"] for job in jobs] == found


def test_a_job_is_found_by_the_start_of_its_id(server, named):
    jobs = server.get("/v1/jobs", search=named["Flare"][:12]).json()["jobs"]
    assert [job["name"] for job in jobs] == ["Flare"]
    few = server.get("/v1/jobs", search=named["Flare"][:3], group="finding-survey").json()["jobs"]
    assert all(named["Flare"][:3] in job["name"] for job in few)


def test_the_list_is_sent_again_only_once_it_has_changed(server):
    path = "/v1/jobs?group=finding-polled"
    known = {"If-None-Match": server.http.get(path).headers["ETag"]}
    unchanged = server.http.get(path, headers=known)
    assert (unchanged.status_code, unchanged.content) == (304, b"")
    server.run(line(steps=5) | {"group": "finding-polled"})
    assert len(server.http.get(path, headers=known).json()["jobs"]) == 1
