import os
import shutil
from contextlib import closing

import pytest
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.database import Database
from tilewalk_jobs.installation import join
from tilewalk_jobs.settings import Settings

from tests.service.harness import STEPS, Server, endless, slow
from tests.service.lab import Lab
from tests.service.servers import S3, MinIO, Postgres, Redis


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


@pytest.fixture
def broker():
    with Redis() as started:
        yield started


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as started:
        yield started


@pytest.fixture(scope="module")  # a second server must not start with this one's keys set
def s3():
    with (
        (MinIO if shutil.which("minio") else S3)() as started,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in started.environment.items():
            patch.setenv(name, value)
        yield started


@pytest.fixture(scope="session")
def shared_lab(postgres, tmp_path_factory):
    """A server on PostgreSQL, as `.api`, with the user `.admin`. Each test adds its own users."""
    settings = {"database_url": postgres.new_database(), "slice_seconds": 0.1}
    with Lab(tmp_path_factory.mktemp("lab"), **settings) as lab:
        lab.api = lab.server()
        lab.admin = lab.user(lab.api, "admin", admin=True)
        yield lab


@pytest.fixture(params=["sqlite", "postgresql"])
def catalogue(request, tmp_path):
    """The jobs of an empty database of each kind, with no process running."""
    is_local = request.param == "sqlite"
    url = None if is_local else request.getfixturevalue("postgres").new_database()
    settings = Settings(data_dir=tmp_path / "data", database_url=url)
    with closing(Database(settings)) as database:
        join(settings, database, as_server=True)
        yield Catalogue(settings, database)


@pytest.fixture(scope="session")
def undisturbed(server):
    """The chain of `slow(steps=STEPS)` when nothing goes wrong."""
    return server.npz(server.run(slow(steps=STEPS)))
