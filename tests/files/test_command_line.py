"""Data files, batches and a server's jobs, from the command line."""

import csv
import json
import re
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from tilewalk.commands import main

from tests.service.harness import (
    LINE_DATA,
    LINE_MODEL,
    TILEWALK,
    Server,
    assert_line_posterior,
    endless,
    eventually,
    line,
)


@pytest.fixture
def tilewalk(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWALK_SERVER", server.url)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("model.tw").write_text(LINE_MODEL)
    return lambda text: CliRunner().invoke(main, text.split(), catch_exceptions=False)


def write_line(name, shift=0, top="x,y"):
    rows = (f"{x},{y + shift}" for x, y in zip(*LINE_DATA.values(), strict=True))
    Path(name).write_text("\n".join([top, *rows]))
    return name


def read_table(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_a_table_under_prose_suggests_both_flags(tilewalk, server):
    write_line("notes.dat", top="A report\nof a run, in, prose")
    before = server.get("/v1/datasets").json()
    refused = tilewalk("run model.tw --data notes.dat")
    assert refused.exit_code == 2
    for words in ("notes.dat: ", "`skip_rows` to 2", "--columns", "--skip-rows"):
        assert words in refused.stderr
    done = tilewalk("run model.tw --data notes.dat --columns x,y --skip-rows 2 --json --seed 7")
    assert_line_posterior(json.loads(done.stdout)["summary"])
    assert server.get("/v1/datasets").json() == before


def test_several_files_with_options_of_their_own(tilewalk):
    Path("model.tw").write_text("param m\nparam b\na_y ~ multi_normal(m * a_x + b, C)")
    np.savetxt("cov.txt", 0.25 * np.eye(10))
    write_line("a.csv")
    done = tilewalk("run model.tw --data a.csv:prefix=a --data cov.txt:array=C --json --seed 7")
    assert_line_posterior(json.loads(done.stdout)["summary"])


@pytest.mark.slow
def test_jobs_show_download_and_cancel(tilewalk, server):
    done = server.run(line() | {"group": "listed", "name": "\x1b[2Jfirst"})
    running = server.submit(endless() | {"group": "listed"})
    listed = tilewalk("jobs --group listed").stdout
    assert [row.split()[0] for row in listed.splitlines()] == ["id", running, done]
    assert "\x1b" not in listed
    assert "more" in tilewalk("jobs --group listed --limit 1").stderr
    assert f"Job {running} is" in tilewalk("cancel --group listed").stdout
    assert "Cancelled" in tilewalk(f"show {running} --wait").stdout
    assert "had already succeeded" in tilewalk(f"cancel {done}").stdout
    assert json.loads(tilewalk(f"show {done} --json").stdout)["summary"] == server.summary(done)
    tilewalk(f"download {done} --names b --thin 2")
    assert Path(f"{done}.npz").read_bytes() == server.npz(done, names="b", thin=2)
    made = json.loads(tilewalk(f"download {done} --plots figures --out c.nc --json").stdout)[
        "files"
    ]
    assert made == ["c.nc", "figures/corner.png", "figures/trace.png", "figures/fit.png"]
    assert all(Path(name).stat().st_size > 10_000 for name in made)
    for unknown in ("nothing", "..", "../devices"):
        assert tilewalk(f"show {unknown}").exit_code == 1


def test_each_file_gets_its_rows_and_only_changed_ones_are_fitted_again(tilewalk, server):
    names = [write_line(f"{shift}.csv", shift) for shift in range(3)]
    Path("=bad.csv").write_text("x,y\n1,2\n3")
    Path("text.csv").write_text("x,y\n1,2\n3,<4\n5,6")
    command = f"run model.tw --each {' '.join(names)} =bad.csv text.csv --group each --out all.csv"
    first = tilewalk(command)
    assert first.exit_code == 2
    assert "3 converged, 2 refused" in first.stderr
    rows = read_table("all.csv")
    assert [row["name"] for row in rows] == [*np.repeat(names, 2), "'=bad.csv", "text.csv"]
    assert np.allclose(
        [float(row["mean"]) for row in rows[1:6:2]], 1.1364 + np.arange(3), atol=0.03
    )
    assert "Line 3" in rows[6]["error"]
    assert "'<4' on line 3" in rows[7]["error"]
    served = server.get("/v1/summaries", group="each", format="csv").text
    assert Path("all.csv").read_text().startswith(served)

    for name in ("=bad.csv", "text.csv", "0.csv"):
        write_line(name, 9)
    assert tilewalk(command).exit_code == 0
    again = read_table("all.csv")
    assert (again[2:6], float(again[1]["mean"])) == (rows[2:6], pytest.approx(10.14, abs=0.03))
    assert len(server.get("/v1/jobs", group="each").json()["jobs"]) == 6


def test_a_fault_of_the_model_itself_stops_a_batch(tilewalk):
    Path("model.tw").write_text("param m\ny ~ normal(m * x, 1))")
    done = tilewalk(f"run model.tw --each {write_line('a.csv')} {write_line('b.csv')}")
    assert (done.exit_code, done.stdout, done.stderr.count("error")) == (2, "", 1)


@pytest.mark.long
def test_a_batch_waits_out_a_quota_and_goes_on_after_ctrl_c(tilewalk, tmp_path, monkeypatch):
    names = [write_line(f"{shift}.csv", shift) for shift in range(6)]
    command = f"run model.tw --each {' '.join(names)} --steps 20 --group resumed --json"
    token = tilewalk(f"users add ada --data-dir {tmp_path / 'lab'}").stdout.strip()
    with Server(tmp_path / "lab", user_queued_jobs=1, threads=1) as lab:
        monkeypatch.setenv("TILEWALK_SERVER", lab.url)
        monkeypatch.setenv("TILEWALK_TOKEN", token)
        lab.http.headers["Authorization"] = f"Bearer {token}"
        blocker = lab.submit(endless())
        with subprocess.Popen([*TILEWALK, *command.split()], stderr=subprocess.PIPE) as batch:
            eventually(lambda: lab.get("/v1/datasets").json()["datasets"])
            lab.act(blocker, "cancel")
            eventually(lambda: len(lab.get("/v1/jobs", group="resumed").json()["jobs"]) > 1)
            batch.send_signal(signal.SIGINT)
            assert b"Run the same command again" in batch.communicate(timeout=60)[1]
        done = tilewalk(command)
        assert "from an earlier run" in done.stderr
        rows = json.loads(done.stdout)["rows"]
        assert [(row["name"], row["status"]) for row in rows[::2]] == [
            (n, "succeeded") for n in names
        ]


def test_extend_follows_the_advice_of_a_job_that_stopped_short(tilewalk, server):
    job_id = server.run(line(steps=20))
    advice = " ".join(warning["message"] for warning in server.job(job_id)["warnings"])
    command = re.search(r"`tilewalk (extend JOB --steps (\d+))`", advice)
    done = tilewalk(f"{command[1].replace('JOB', job_id)} --out chain.npz")
    assert (done.exit_code, len(np.load("chain.npz")["chain"])) == (0, int(command[2]))
    assert "already" not in done.stderr
    assert "already" in tilewalk(f"extend {job_id}").stderr
    assert tilewalk(f"extend {job_id} --steps 5").exit_code == 2
    found = json.loads(tilewalk(f"extend {job_id} --target-ess 5000 --json").stdout)
    assert found["job"]["converged"]
    assert_line_posterior(found["summary"])


@pytest.mark.long
def test_the_flags_for_a_paper(tilewalk):
    one, two = write_line("one.csv"), write_line("two.csv", shift=10)
    assert tilewalk(f"run model.tw --each {one} {two} --wide --out all.csv").exit_code == 0
    assert [round(float(row["b_q50"])) for row in read_table("all.csv")] == [1, 11]
    saved = "--out c.nc --chains ensembles --log-prior --posterior-predictive"
    plots = "--plots . --plot-format svg --plot-forest m --plot-label x=Time --plot-unit x=d"
    assert tilewalk(f"run model.tw --data {one} {saved} {plots}").exit_code == 0
    assert "Time [d]" in Path("fit.svg").read_text()
    assert Path("forest.svg").exists()
    with h5py.File("c.nc") as file:
        assert len(file["posterior_predictive/y"]) == len(file["log_prior/flat"]) == 4
