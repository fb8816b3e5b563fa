import numpy as np
import pytest
import tilewalk

from tests.service.harness import Server
from tests.tracing.lines import line


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    with (
        Server(tmp_path_factory.mktemp("tracing"), threads=1) as server,
        tilewalk.Client(server.url) as connected,
    ):
        yield connected


@pytest.fixture
def make(client):
    def seeded(function=line, shape=(16, 2), **options):
        np.random.seed(1)
        return tilewalk.EnsembleSampler(*shape, function, server=client, **options)

    return seeded
