import pytest
import tilewalk

from tests.service.harness import Server


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    with (
        Server(tmp_path_factory.mktemp("tracing"), threads=1) as server,
        tilewalk.Client(server.url) as connected,
    ):
        yield connected
