"""Each example finds the values that its data was simulated from."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from click.testing import CliRunner
from tilewalk.commands import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    "name", ["outliers", "hierarchical", "spectral_line", "radial_velocity", "mass_peak"]
)
def test_an_example_finds_the_truth(name, server):
    folder = EXAMPLES / name
    arguments = ["run", folder / "model.tw", "--data", folder / "data.csv", "--server", server.url]
    done = CliRunner().invoke(main, [*map(str, arguments), "--seed", "1", "--json"])
    assert (done.exit_code, done.stderr) == (0, "")
    found = json.loads(done.stdout)["summary"]["parameters"]
    for parameter, truth in runpy.run_path(folder / "simulate.py")["TRUTH"].items():
        assert abs(found[parameter]["mean"] - truth) < 3.5 * found[parameter]["sd"]
        assert found[parameter]["sd"] < 0.6 * abs(truth)


def test_the_bayes_factor_is_the_exact_one(server, monkeypatch, capsys):
    monkeypatch.setenv("TILEWALK_SERVER", server.url)
    runpy.run_path(EXAMPLES / "evidence" / "compare.py")
    found, error = map(float, re.findall(r"-?\d+\.\d+", capsys.readouterr().out))
    x, y, yerr = np.loadtxt(EXAMPLES / "evidence" / "data.csv", delimiter=",", skiprows=1).T
    straight, curved = (
        scipy.stats.multivariate_normal.logpdf(y, cov=9 * design @ design.T + np.diag(yerr**2))
        for design in (np.vander(x, 2), np.vander(x, 3))
    )
    assert abs(found - (curved - straight)) < 4 * error < 0.5


@pytest.mark.parametrize(
    "script", sorted(EXAMPLES.glob("*/simulate.py")), ids=lambda path: path.parent.name
)
def test_the_data_is_what_its_script_writes(script, tmp_path):
    runpy.run_path(shutil.copy(script, tmp_path), run_name="__main__")
    (written,) = tmp_path.glob("data.*")
    assert written.read_text() == script.with_name(written.name).read_text()
