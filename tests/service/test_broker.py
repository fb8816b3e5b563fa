"""Redis over TLS, beside another project's Celery, and when it is lost."""

import subprocess

import kombu.exceptions
import pytest
import redis
from tilewalk_jobs.broker import make_celery
from tilewalk_jobs.errors import SetupError
from tilewalk_jobs.redis_access import open_redis, verified_url
from tilewalk_jobs.settings import Settings

from tests.service.harness import Server, line, problem
from tests.service.lab import Lab, await_states, devices
from tests.service.servers import Redis, free_ports, program


class SecureRedis(Redis):
    """It also speaks TLS, with a certificate of its own making that names 127.0.0.1 alone."""

    def __init__(self):
        super().__init__()
        (self.secure_port,), self.certificate = free_ports(1), self._folder / "certificate"
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
        names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", "key", "-out", self.certificate]
        command = [program("openssl"), "req", "-x509", *key, *names, *files]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True)

    def _command(self):
        files = ["--tls-cert-file", self.certificate, "--tls-key-file", "key"]
        tls = ["--tls-port", self.secure_port, "--tls-auth-clients", "no", *files]
        return super()._command() + tls


def test_rediss_checks_the_certificate_and_its_name_unless_told_not_to(tmp_path):
    def through_celery(url):
        app = make_celery(Settings(data_dir=tmp_path, broker_url=url))
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)

    with SecureRedis() as broker:
        place, trusted = f"{broker.secure_port}/0", f"ssl_ca_certs={broker.certificate}"
        for connect in (through_celery, lambda url: open_redis(url, 10).ping()):
            connect(f"rediss://127.0.0.1:{place}?{trusted}")
            connect(f"rediss://127.0.0.1:{place}?ssl_cert_reqs=CERT_NONE")
            for url in (f"rediss://127.0.0.1:{place}", f"rediss://localhost:{place}?{trusted}"):
                refusals = (kombu.exceptions.OperationalError, redis.ConnectionError)
                with pytest.raises(refusals, match="certificate verify failed"):
                    connect(url)


@pytest.mark.parametrize("url", ["rediss://h?ssl_cert_reqs=requried", "redis://h?ssl_ca_certs=a"])
def test_a_slip_in_the_options_does_not_turn_the_check_off(url):
    with pytest.raises(SetupError, match="ssl_"):
        verified_url(url)


@pytest.mark.long
def test_another_projects_celery_settings_are_ignored(tmp_path, monkeypatch, broker):
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        monkeypatch.setenv(f"CELERY_{name}", broker.url)
    for name in ("CELERY_CONFIG_MODULE", "CELERY_LOADER", "DJANGO_SETTINGS_MODULE"):
        monkeypatch.setenv(name, "another_project.settings")
    with redis.from_url(broker.url) as theirs:
        before = theirs.info()["total_connections_received"]
        with Server(tmp_path) as server:
            server.run(line(steps=10))
        assert theirs.info()["total_connections_received"] == before


@pytest.mark.long
def test_a_worker_that_has_lost_redis_says_so_and_still_finds_work(tmp_path, broker):
    with Lab(tmp_path, broker_url=broker.url) as lab:
        server = lab.server()
        await_states(server, "idle")
        broker.kill()
        await_states(server, "disconnected")
        assert "TILEWALK_BROKER_URL" in devices(server)[0]["reason"]
        assert server.job(server.run(line()))["warnings"] == []
        broker.start()
        await_states(server, "idle")


@pytest.mark.long
def test_api_processes_share_a_users_rate_and_keep_one_without_redis(tmp_path, broker):
    with Lab(tmp_path, broker_url=broker.url) as lab:
        first = lab.user(lab.server("--no-worker"), "hasty", requests_per_second=0.001)
        second = lab.signed_in(lab.server("--no-worker"), first.token)
        first.get("/v1/jobs")
        assert 900 < int(second.http.get("/v1/jobs").headers["Retry-After"]) <= 1000
        lab.user(second, "other").get("/v1/jobs")
        broker.kill()
        second.get("/v1/jobs")
        assert problem(second.http.get("/v1/jobs"), 429)["type"] == "requests_per_second"
