import pytest
import tilewalk

from tests.service.harness import LINE_DATA, LINE_MODEL, Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("files"), slice_seconds=0.1, threads=1) as started:
        yield started


@pytest.fixture(scope="session")
def client(server):
    with tilewalk.Client(server.url) as connected:
        yield connected


@pytest.fixture(scope="session")
def line_result(client):
    return client.submit(LINE_MODEL + "line = m * x + b", LINE_DATA, seed=7).wait()
