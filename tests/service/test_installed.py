"""Tilewalk works outside its checkout. These tests fetch its dependencies."""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.service.harness import LINE_DATA, LINE_MODEL, Server, assert_line_posterior

ROOT = Path(__file__).parents[2]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    (path,) = folder.glob("*.whl")
    packages = {name.split("/")[0] for name in zipfile.ZipFile(path).namelist()}
    assert all(name.startswith("tilewalk") for name in packages)
    return path


def repository(_folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.long
@pytest.mark.parametrize("source", [wheel, repository])
def test_run_works_once_installed(source, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    programs = tmp_path / "venv" / "bin"
    subprocess.run([programs / "pip", "install", "--quiet", source(tmp_path)], check=True)
    (tmp_path / "model.tw").write_text(LINE_MODEL)
    (tmp_path / "data.json").write_text(json.dumps(LINE_DATA))
    command = [programs / "tilewalk", "run", "model.tw", "--data", "data.json", "--json"]
    output = subprocess.check_output([*command, "--seed", "1"], cwd=tmp_path)
    assert_line_posterior(json.loads(output)["summary"])


def test_the_client_declares_what_it_always_imports():
    light, whole = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"]
        for folder in (ROOT / "client", ROOT)
    )
    assert set(light) <= set(whole)
    imported = set()
    for path in (ROOT / "client").rglob("*.py"):
        for statement in ast.parse(path.read_text()).body:
            if isinstance(statement, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                imported.add(statement.module.partition(".")[0])
    declared = {re.match(r"\w+", requirement)[0] for requirement in light}
    assert imported - sys.stdlib_module_names == {"tilewalk", *declared}


LIGHT_PROGRAM = """
import json, math, sys, numpy as np, tilewalk
x, y = map(np.array, json.load(open("data.json")).values())
def log_likelihood(m, b):
    return -2 * np.sum((y - m * x - b) ** 2)
def log_prob(p):
    return log_likelihood(p[0], p[1]) - math.lgamma(3 + p[2] ** 2)
client = tilewalk.Client(sys.argv[1])
priors = "param m ~ normal(0, 100)\\nparam b ~ normal(0, 100)"
rows = client.submit(tilewalk.trace(log_prob, [2, 1, 0.1]), seed=1).wait().summary
print(json.dumps([
    client.submit("model.tw", "data.json", seed=1).wait().summary,
    client.submit(priors, likelihood=log_likelihood, seed=1).wait().summary,
    {"parameters": {"m": rows["theta[0]"], "b": rows["theta[1]"]}},
]))
"""


@pytest.mark.long
def test_the_client_alone_is_small_and_uses_a_server(tmp_path):
    def run(program, *arguments):
        settings = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
        command = [tmp_path / "venv" / "bin" / program, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)

    def size():
        return sum(path.lstat().st_size for path in (tmp_path / "venv").rglob("*"))

    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, ROOT / "client"], check=True)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    bare = size()
    run("pip", "install", *tmp_path.glob("tilewalk_client-*-any.whl")).check_returncode()
    assert size() - bare < 100 * 10**6
    (tmp_path / "model.tw").write_text(LINE_MODEL)
    (tmp_path / "data.json").write_text(json.dumps(LINE_DATA))
    for command in (["serve"], ["run", "model.tw"]):
        assert "pip install ." in run("tilewalk", *command).stderr
    with Server(tmp_path / "data") as server:
        done = run("python", "-c", LIGHT_PROGRAM, server.url)
    assert done.returncode == 0, done.stderr
    for summary in json.loads(done.stdout):
        assert_line_posterior(summary)
