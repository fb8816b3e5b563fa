"""The command line."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from tilewalk.commands import main
from tilewalk.commands.run import run as run_command
from tilewalk.commands.serve import _listen
from tilewalk.digits import rounded
from tilewalk_engine.run.settings import SamplerSettings

from tests.service.harness import (
    LINE_DATA,
    LINE_MODEL,
    TILEWALK,
    assert_line_posterior,
    endless,
    environment,
    eventually,
    line,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "line"


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    """`tilewalk run` on the shared server, in a folder that holds a model and its data."""
    monkeypatch.chdir(tmp_path)
    Path("model.tw").write_text(LINE_MODEL)
    Path("data.json").write_text(json.dumps(LINE_DATA))
    start = ["run", "model.tw", "--data", "data.json", "--server", server.url]
    return lambda *flags: CliRunner().invoke(main, [*start, *flags], catch_exceptions=False)


@pytest.mark.slow
def test_the_example_runs_on_a_private_server_that_leaves_nothing(tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('a user file was imported')")
    (scratch := tmp_path / "scratch").mkdir()
    command = [Path(sys.executable).with_name("tilewalk"), "run", EXAMPLE / "model.tw"]
    done = subprocess.run(
        [*command, "--data", EXAMPLE / "data.json", "--seed", "1"],
        cwd=tmp_path,
        env=environment(data_dir=scratch / "own") | {"TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (done.returncode, done.stderr) == (0, "")
    rows = {cells[0]: cells[1:] for cells in map(str.split, done.stdout.splitlines()) if cells}
    assert "Converged" in rows
    for name, truth in {"m": 1.5, "b": -3, "scatter": 0.6, "x_intercept": 2}.items():
        mean, sd = map(float, rows[name][:2])
        assert abs(mean - truth) < 3 * sd < abs(truth)
    assert list(scratch.iterdir()) == []


def test_json_and_out(run, server):
    result = run("--json", "--out", "chain.npz", "--seed", "7")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["job"]["name"]) == (0, "model")
    assert_line_posterior(found["summary"])
    assert Path("chain.npz").read_bytes() == server.npz(server.run(line()))


def test_flags_reach_the_sampler(run, server):
    assert set(SamplerSettings.model_fields) <= {flag.name for flag in run_command.params}
    Path("start.json").write_text('{"m": 2, "b": 1}')
    flags = "--steps 1e2 --init start.json --init-scale .5 --no-fold --moves"
    result = run("--json", *flags.split(), '{"de": 1}')
    assert result.exit_code == 0  # unconverged, but it has the steps that were asked for
    spec = server.get(f"/v1/jobs/{json.loads(result.stdout)['job']['id']}/spec").json()
    given = {"steps": 100, "init": {"m": 2, "b": 1}, "init_scale": 0.5, "fold": False}
    assert spec["sampler"] == spec["sampler"] | given | {"moves": {"de": 1}}


def test_files_saved_on_windows_read_the_same(run):
    run("--seed", "7", "--steps", "10", "--out", "clean.csv")
    for name, text in (("model.tw", LINE_MODEL), ("data.json", json.dumps(LINE_DATA, indent=1))):
        Path(name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    run("--seed", "7", "--steps", "10", "--out", "windows.csv")
    assert Path("windows.csv").read_bytes() == Path("clean.csv").read_bytes()


def test_a_fault_is_shown_under_its_line(run):
    Path("model.tw").write_text("param m\n\ty ~ normal(m * x[bold], 1)")
    result = run()
    assert result.exit_code == 2
    heading, text, caret = result.stderr.splitlines()
    assert heading.startswith("error: model.tw:2:19:")
    assert text[caret.index("^") :] == "bold], 1)"


def test_labels_cannot_drive_the_terminal(run):
    Path("model.tw").write_text("param a[levels(site)] ~ normal(0, 1)")
    Path("data.json").write_text(json.dumps({"site": ["[red]north", "\x1b[2Jsouth"]}))
    shown = run("--steps", "10").stdout
    assert "[red]north" in shown
    assert "south" in shown
    assert "\x1b" not in shown


def test_unconverged_and_failed_jobs_have_their_exit_codes(run):
    result = run("--target-ess", "1e11", "--max-seconds", "0.5", "--out", "chain.npz")
    assert (result.exit_code, "Not converged" in result.stdout) == (3, True)
    assert len(np.load("chain.npz")["chain"]) > 0
    Path("model.tw").write_text("param a ~ normal(0, 1)\ntarget += where(a > 0, inf, 0)")
    assert run().exit_code == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--walkers 3", "--walkers"),
        ("--init m=2", "--init is not JSON"),
        ("--out chain.txt", ".npz"),
        ("--out nowhere/chain.npz", "Cannot write"),
        ("--out data.json", "overwrite"),
        ("--data data.json", "`y` is in both"),
        ("--data nothing.csv", "no data file"),
    ],
)
def test_refused_input(run, flags, cause):
    result = run(*flags.split())
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_server_that_is_down(run):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = run("--server", f"127.0.0.1:{deaf.getsockname()[1]}")
    assert result.exit_code == 1
    assert "No answer" in result.stderr


def test_ctrl_c_cancels_the_job_and_keeps_its_draws(run, server):
    spec = endless()
    Path("model.tw").write_text(spec["model"])
    Path("data.json").write_text(json.dumps(spec["data"]))
    flags = "run model.tw --data data.json --steps 1e6 --group stopped --out chain.npz --server"
    command = [*TILEWALK, *flags.split(), server.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        (job,) = eventually(lambda: server.get("/v1/jobs", group="stopped").json()["jobs"])
        server.advanced(job["id"])
        client.send_signal(signal.SIGINT)
        assert b"Cancelled" in client.communicate(timeout=60)[0]
    assert client.returncode == 1
    assert Path("chain.npz").read_bytes() == server.npz(job["id"])


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        ("serve --host example.invalid", {}, "Give an IP address"),
        ("serve --port 0", {"threads": 0}, "TILEWALK_THREADS"),
        ("serve --port 0", {"store_url": "chains"}, "TILEWALK_STORE_URL"),
        ("users list", {"database_url": "postgresql://a:b@127.0.0.1:c/d"}, "PGPASSWORD"),
        ("users list", {}, "There is no database"),
        ("worker", {}, "TILEWALK_BROKER_URL"),
    ],
)
@pytest.mark.slow
def test_a_bad_set_up_is_named(arguments, settings, cause, tmp_path):
    command, env = [*TILEWALK, *arguments.split()], environment(data_dir=tmp_path, **settings)
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_the_command_line_loads_none_of_the_server():
    code = "import sys, tilewalk.commands; print([m for m in sys.modules if 'tilewalk_' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("mean", "sd", "expected"),
    [
        (1.969697, 0.055048, ["1.9697", "0.0550"]),
        (2459000.5000012, 1.0e-4, ["2459000.500001", "0.000100"]),
        (3.0012e-17, 1.004e-18, ["3.001e-17", "1.00e-18"]),
        (2.0004e30, 9.87e28, ["2.0004e30", "9.87e28"]),
        (-61234.5, 9876.5, ["-61230", "9880"]),
        (-0.0001, 1.0, ["0.00", "1.00"]),
        (1e-40, 1e-20, ["0", "1.00e-20"]),
        (1e300, 1e-300, ["1.0000000000000000e300", "0"]),
        (2.5, 0.0, ["2.5", "0"]),
        (None, None, ["-", "-"]),
    ],
)
def test_digits_suit_the_sd(mean, sd, expected):
    assert rounded([mean, sd], sd) == expected


def test_a_connection_made_while_the_server_loads_does_not_delay_its_replies():
    with (
        _listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
