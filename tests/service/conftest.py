import os
import shutil
import socket
import subprocess

import pytest
import redis

from tests.service.harness import Server, endless, eventually


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests that leave a server as they found it."""
    with Server(tmp_path_factory.mktemp("server"), slice_seconds=0.1, threads=1) as started:
        yield started


@pytest.fixture
def running_job(server):
    """A job that has some draws, and is far from its end."""
    job_id = server.submit(endless())
    server.advanced(job_id)
    yield job_id
    server.http.delete(f"/v1/jobs/{job_id}")


class Redis:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._folder = folder

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def _answers(self):
        try:
            return redis.from_url(self.url).ping()
        except redis.ConnectionError:
            return False

    def kill(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def broker(tmp_path):
    if not shutil.which("redis-server") and not os.environ.get("CI"):
        pytest.skip("redis-server is not installed")
    started = Redis(tmp_path)
    started.start()
    yield started
    started.kill()
