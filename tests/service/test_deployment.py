"""The Dockerfile and the compose file, as far as they can be checked with no Docker engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from tests.service.harness import eventually, line
from tests.service.servers import free_ports

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def instructions(name):
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{name} (.*)$", text, re.MULTILINE)


def test_only_the_api_is_published_and_nothing_has_a_default_password():
    assert [name for name, service in SERVICES.items() if "ports" in service] == ["api"]
    assert not any("network_mode" in service for service in SERVICES.values())
    settings = [item for each in SERVICES.values() for item in each.get("environment", {}).items()]
    passwords = [value for name, value in settings if "PASSWORD" in name]
    assert passwords
    assert all(value.startswith("${POSTGRES_PASSWORD:?") for value in passwords)
    assert int(instructions("USER")[-1]) != 0


def test_accelerator_workers_get_a_compiler_and_every_device_file():
    assert "gcc" in SERVICES["cuda-worker"]["build"]["args"]["PACKAGES"].split()
    assert any("install" in step and "$PACKAGES" in step for step in instructions("RUN"))
    endings = [file.partition("}")[2] for file in SERVICES["ipu-worker"]["devices"]]
    assert endings == ["", "_ex", "_mem"]


def test_compose_accepts_the_file_only_with_a_password():
    for compose in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(compose[0]):
            found = subprocess.run([*compose, "version", "--short"], capture_output=True, text=True)
            if found.returncode == 0 and not found.stdout.startswith("1."):
                break
    else:
        pytest.skip("Docker Compose 2 or later is not installed")

    def config(password):
        command = [*compose, "--env-file", os.devnull, "--profile", "*", "config", "--format=json"]
        settings = os.environ | {"POSTGRES_PASSWORD": password}
        return subprocess.run(command, cwd=ROOT, env=settings, capture_output=True, text=True)

    assert "Put POSTGRES_PASSWORD in .env" in config("").stderr
    services = json.loads(config("p@ss/word").stdout)["services"]
    assert services.keys() == SERVICES.keys()
    assert services["api"]["ports"][0]["host_ip"] == "127.0.0.1"
    assert services["ipu-worker"]["environment"]["PGPASSWORD"] == "p@ss/word"


@pytest.mark.long
def test_the_images_install_step_gives_what_the_services_commands_need(postgres, broker, tmp_path):
    """Addresses are changed to those of this test's servers. It fetches the dependencies."""
    source, programs = tmp_path / "source", tmp_path / "venv" / "bin"
    source.mkdir()
    for *names, target in map(str.split, instructions("COPY")):
        for name in names:
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, source / target)
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    settings = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "EXTRAS": ""}
    subprocess.run(instructions("RUN")[0], shell=True, cwd=source, env=settings, check=True)
    shutil.rmtree(source)

    (port,) = free_ports(1)
    places = {"TILEWALK_BROKER_URL": broker.url, "TILEWALK_DATABASE_URL": postgres.new_database()}
    assert {*places, "PGPASSWORD"} == SERVICES["api"]["environment"].keys()
    options = {
        "cwd": tmp_path,
        "env": settings | places | {"TILEWALK_DATA_DIR": str(tmp_path / "d")},
    }
    entry = json.loads(instructions("ENTRYPOINT")[0])
    check = instructions("HEALTHCHECK")[0].partition("CMD")[2].replace(":8000", f":{port}")

    def is_healthy():
        return subprocess.run(json.loads(check), capture_output=True, **options).returncode == 0

    assert not is_healthy()
    with ExitStack() as stack:
        for name, more in (("api", ["--host", "127.0.0.1", "--port", str(port)]), ("worker", [])):
            process = subprocess.Popen([*entry, *SERVICES[name]["command"], *more], **options)
            stack.enter_context(process)
            stack.callback(process.terminate)
        eventually(is_healthy)
        http = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False)
        )
        token = subprocess.check_output([*entry, "users", "add", "ada"], text=True, **options)
        headers = {"Authorization": f"Bearer {token.strip()}"}
        job = http.post("/v1/jobs?wait=60", json=line(), headers=headers, timeout=90).json()
        assert (job["status"], job["converged"]) == ("succeeded", True)
