"""The dashboard's files and routes, with no browser."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODELS = sorted(ROOT.glob("examples/*/*.tw"))


def test_the_page_has_a_strict_policy_and_its_files_are_cached(server):
    policy = server.get("/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert not any(loose in policy for loose in ("unsafe", "*", "data:", "http"))
    for path in ("/static/plotly.min.js", "/static/js/main.js"):
        known = {"If-None-Match": server.http.head(path).headers["ETag"]}
        assert server.http.get(path, headers=known).status_code == 304
    for path in (
        "/static/%2e%2e/assets.py",
        "/static/%2fetc/hostname",
        "/static/js",
        "/static/%00",
    ):
        assert server.http.get(path).status_code == 404


def test_every_example_is_offered_with_data_that_fits_it(server):
    offered = [example["id"] for example in server.get("/ui/examples").json()["examples"]]
    drafts = [server.get(f"/ui/examples/{name}").json() for name in offered]
    assert sorted(draft["model"] for draft in drafts) == sorted(path.read_text() for path in MODELS)
    for draft in drafts:
        spec = {"model": draft["model"], "data": json.loads(draft["data"])}
        assert server.http.post("/ui/check", json=spec).json()["faults"] == []


@pytest.mark.parametrize("constraint", ["in circle(-pi, pi)", ""])
def test_an_angle_at_its_cut_is_plotted_as_one_peak(server, constraint):
    job_id = server.run({"model": f"param phi {constraint} ~ von_mises(pi, 100)"})
    (angle,) = server.get(f"/ui/jobs/{job_id}/corner").json()["values"]
    assert angle["high"] - angle["low"] < 1
    assert "nothing to compare" in server.get(f"/ui/jobs/{job_id}/fit").json()["skipped"][0]


def test_the_fit_of_selected_rows_has_its_caveat(server):
    model = "param r in (0, 9)\nt[c == 0] ~ exponential(r)\ntarget += -r * t[c == 1]"
    job_id = server.run({"model": model, "data": {"t": [1, 2, 3], "c": [0, 0, 1]}})
    (panel,) = server.get(f"/ui/jobs/{job_id}/fit").json()["panels"]
    assert "line 3 allows for values that were censored" in panel["caveat"]


def test_a_wide_summary_is_paged_and_a_draft_keeps_infinities(server):
    spec = '{"model": "param a ~ normal(0, 1)\\nderived b = a + minimum(arange(500), top)",'
    spec += '"data": {"top": 1e999}, "sampler": {"steps": 5}}'
    posted = server.http.post(
        "/v1/jobs", content=spec, headers={"Content-Type": "application/json"}
    )
    job_id = server.finished(posted.json()["id"])["id"]
    page = server.get(f"/ui/jobs/{job_id}/summary", search="B[49", offset=9, limit=5).json()
    assert [value["name"] for value in page["values"]] == ["b[498]", "b[499]"]
    assert (page["matches"], page["total"]) == (11, 501)
    assert len(server.get(f"/ui/jobs/{job_id}/corner", names="b").json()["values"]) == 8
    assert server.get(f"/ui/jobs/{job_id}/draft").json()["data"] == '{"top":1e999}'


@pytest.mark.long
def test_the_wheel_holds_the_page_and_the_examples(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    program = "from tilewalk_api.dashboard.examples import examples as e\n"
    program += "for one in e().values(): print(one.data_file)"
    listed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path / "site", text=True
    )
    assert [Path(path).is_relative_to(tmp_path) for path in listed.splitlines()] == [True] * len(
        MODELS
    )
    page = Path("tilewalk_api/dashboard")
    for path in [ROOT / "api" / page / "index.html", *(ROOT / "api" / page).glob("static/**/*.*")]:
        assert (tmp_path / "site" / path.relative_to(ROOT / "api")).is_file()
