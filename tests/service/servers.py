"""Real Redis, PostgreSQL and S3 servers of a test's own, on loopback."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest
import redis

from tests.service.harness import eventually, has_ended


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def program(name, required_in_ci=True):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))  # which is not on the PATH
    found = shutil.which(name) or (debian and str(debian[-1]))
    if not found and required_in_ci and os.environ.get("CI"):
        pytest.fail(f"{name} is not installed")
    return found or pytest.skip(f"{name} is not installed")


class _Daemon:
    """Runs for the length of a `with` block, and can be killed and started again within it."""

    user = None
    refusals = ()

    def __init__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="tilewalk-test-"))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self._folder)

    def _run(self, command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(list(map(str, command)), cwd=self._folder, user=self.user, **quiet)

    def start(self):
        self.process = self._run(self._command())

        def answers():
            assert self.process.poll() is None, f"{self.process.args} ended at its start"
            with suppress(*self.refusals):
                return self._ping()

        eventually(answers)

    def kill(self):
        """As `kill -9` of the server and each of its children."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)  # so that it starts no more of them
            children = psutil.Process(self.process.pid).children()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            eventually(lambda: all(map(has_ended, children)))
            self.process.kill()
        self.process.wait()


class Redis(_Daemon):
    """It saves nothing, so it loses its data whenever it is killed."""

    refusals = (redis.ConnectionError,)

    def __init__(self):
        self._program = program("redis-server")
        super().__init__()
        (self._port,) = free_ports(1)
        self.url = f"redis://127.0.0.1:{self._port}/0"

    def _command(self):
        return [self._program, "--bind", "127.0.0.1", "--port", self._port, "--save", ""]

    def _ping(self):
        return redis.from_url(self.url).ping()


class Postgres(_Daemon):
    refusals = (psycopg.OperationalError,)
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root

    def __init__(self, connections=100):
        initdb, self._program = program("initdb"), program("postgres")
        self._connections = connections
        super().__init__()
        if self.user:
            shutil.chown(self._folder, self.user)
        (self.port,) = free_ports(1)
        options = ["--no-sync", "--auth=trust", "--username=tilewalk", "--encoding=UTF8"]
        assert self._run([initdb, *options, "--locale=C", "data"]).wait() == 0

    def _command(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", f"port={self.port}"]
        # These keep its memory where a `kill -9` leaves none behind, and its recovery short.
        settings += ["dynamic_shared_memory_type=mmap", "shared_buffers=64MB"]
        settings += [f"max_connections={self._connections}"]
        return [self._program, "-D", "data", *(f"--{setting}" for setting in settings)]

    def _url(self, name):
        return f"postgresql://tilewalk@127.0.0.1:{self.port}/{name}"

    def _execute(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(statement)
        return True

    def _ping(self):
        return self._execute("SELECT 1")

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        self._execute(f"CREATE DATABASE {name}")
        return self._url(name)


def _aws_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "tilewalk",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_REGION": "us-east-1",
    }


class S3(_Daemon):
    """SeaweedFS, which makes a bucket when an admin first writes to it."""

    refusals = (httpx.TransportError,)

    def __init__(self):
        self._program = program("weed")
        super().__init__()
        names = [
            f"{part}.port{kind}"
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.environment = _aws_environment(self._ports["s3.port"])
        keys = {
            "accessKey": self.environment["AWS_ACCESS_KEY_ID"],
            "secretKey": self.environment["AWS_SECRET_ACCESS_KEY"],
        }
        admin = {
            "name": "admin",
            "credentials": [keys],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self._folder / "s3.json").write_text(json.dumps({"identities": [admin]}))

    def _command(self):
        options = {
            **{"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": ".", "master.telemetry": "false"},
            **{"master.peers": "none", "master.volumeSizeLimitMB": 64, "volume.max": 100},
            **{"s3": "true", "s3.config": "s3.json", "s3.port.iceberg": 0},
            **{"s3.localSocket": "s3.sock", "filer.localSocket": "filer.sock"},
        }
        return [self._program, "server", *(f"-{k}={v}" for k, v in (options | self._ports).items())]

    def _ping(self):
        url = f"{self.environment['AWS_ENDPOINT_URL']}/status"
        return httpx.get(url, trust_env=False).is_success

    def new_store(self):
        return f"s3://chains/{secrets.token_hex(4)}"


class MinIO(S3):
    """For machines without SeaweedFS. It takes each folder of its drive for a bucket."""

    def __init__(self):
        self._program = program("minio", required_in_ci=False)
        _Daemon.__init__(self)
        (port,) = free_ports(1)
        self._address = f"127.0.0.1:{port}"
        self.environment = _aws_environment(port)
        (self._folder / "drive" / "chains").mkdir(parents=True)

    def _command(self):
        settings = {
            "ROOT_USER": self.environment["AWS_ACCESS_KEY_ID"],
            "ROOT_PASSWORD": self.environment["AWS_SECRET_ACCESS_KEY"],
            "BROWSER": "off",
            "UPDATE": "off",
        }
        start = ["env", *(f"MINIO_{name}={value}" for name, value in settings.items())]
        return [
            *start,
            self._program,
            "server",
            "drive",
            "--address",
            self._address,
            "--certs-dir",
            "certs",
        ]

    def _ping(self):
        return httpx.get(f"http://{self._address}/minio/health/cluster", trust_env=False).is_success
