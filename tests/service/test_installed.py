"""Tilewalk works outside its checkout. These tests fetch its dependencies."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.service.harness import LINE_DATA, LINE_MODEL, assert_line_posterior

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
