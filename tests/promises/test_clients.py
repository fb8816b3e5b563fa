"""A release's own client works with today's server, and its programs with today's client."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.promises.release import releases
from tests.promises.scenario import FILES
from tests.service.harness import LINE_MODEL, TILEWALK, assert_line_posterior, environment
from tests.service.lab import Lab

PROGRAM = [sys.executable, Path(__file__).with_name("client_program.py")]


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("server")) as lab:
        yield lab.user(lab.server(), "ada")


def run(user, folder, release, *command, status=0):
    """Run it with the release's client, or else today's, and return what it prints."""
    (folder / "model.tw").write_text(LINE_MODEL)
    (folder / "line.csv").write_bytes(FILES["line.csv"])
    settings = environment(server=user.url, token=user.token)
    if release:
        if not (client := folder / "client").exists():
            release.unpack(folder)
        paths = filter(None, [str(client), settings.get("PYTHONPATH")])
        settings["PYTHONPATH"] = os.pathsep.join(paths)
    done = subprocess.run(
        command, cwd=folder, env=settings, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == status, done.stderr
    return done.stdout


@pytest.mark.parametrize("release", [*releases(), None], ids=lambda each: str(each or "today"))
@pytest.mark.slow
def test_a_python_program(user, release, tmp_path):
    found = json.loads(run(user, tmp_path, release, *PROGRAM))
    assert Path(found["client"]).is_relative_to(tmp_path) == bool(release)
    assert found["refusal"].startswith("Line 2: `z`")
    for summary in found["summaries"]:
        assert_line_posterior(summary)


@pytest.mark.parametrize("release", releases(), ids=str)
def test_the_command(user, release, tmp_path):
    def tilewalk(*arguments, status=0):
        return run(user, tmp_path, release, *TILEWALK, *arguments, status=status)

    found = json.loads(tilewalk("run", "model.tw", "--data", "line.csv", "--seed", "1", "--json"))
    assert_line_posterior(found["summary"])
    job_id = found["job"]["id"]
    assert job_id in tilewalk("jobs")
    assert f"{found['summary']['parameters']['m']['mean']:.4f}" in tilewalk("show", job_id)
    tilewalk("download", job_id, "--out", "chain.npz")
    chain = np.load(tmp_path / "chain.npz")["chain"]
    np.testing.assert_array_equal(chain, user.arrays(job_id)["chain"])
    assert "cpu" in tilewalk("devices")
    assert "stored" in tilewalk("usage").lower()
    tilewalk("run", "model.tw", status=2)


@pytest.mark.long
@pytest.mark.parametrize("release", releases(), ids=str)
def test_a_pickled_sampler_goes_on(user, release, tmp_path):
    start = "import pickle, numpy as np, tilewalk\ndef log_prob(x): return -x @ x, 2 * x[0]\n"
    save = (
        "sampler = tilewalk.EnsembleSampler(8, 2, log_prob, moves='de')\n"
        "sampler.run_mcmc(np.random.randn(8, 2), 20)\n"
        "pickle.dump(sampler, open('sampler.pickle', 'wb'))\n"
    )
    load = "sampler = pickle.load(open('sampler.pickle', 'rb'))\n"
    show = "print(sampler.get_chain(), sampler.get_blobs(), sampler.acceptance_fraction)"
    go_on = "sampler.run_mcmc(None, 5); print(sampler.get_blobs().shape)"
    then, now, later = (
        run(user, tmp_path, client, sys.executable, "-c", start + code)
        for client, code in ((release, save + show), (None, load + show), (None, load + go_on))
    )
    assert (now, later) == (then, "(25, 8)\n")
