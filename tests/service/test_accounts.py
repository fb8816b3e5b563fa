"""Tokens, privacy, quotas, and the server that has no users."""

import json
import os

import pytest
from sqlalchemy import select
from tilewalk_jobs.tables import Token

from tests.service.harness import Server, endless, eventually, line, problem, slow
from tests.service.lab import Lab, await_states, devices


@pytest.fixture
def new_user(shared_lab, request):
    def add(name, **quotas):
        return shared_lab.user(shared_lab.api, f"{name}.{request.node.name[5:50]}", **quotas)

    return add


def ids(user, **query):
    return [job["id"] for job in user.get("/v1/jobs", **query).json()["jobs"]]


def usage(user):
    return user.get("/v1/usage").json()


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"Host": "pages.example"}, "host"),
        ({"Host": "127.0.0.1.pages.example:80"}, "host"),
        ({"Origin": "http://pages.example"}, "origin"),
        ({"Origin": "http://127.0.0.1:1"}, "origin"),
        ({"Origin": "null"}, "origin"),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, "origin"),
        ({"X-Forwarded-For": "192.0.2.1"}, "no_users"),
    ],
)
@pytest.mark.slow
def test_with_no_users_a_web_page_cannot_drive_the_server(server, headers, cause):
    for method, path in (("GET", "/v1/jobs"), ("POST", "/v1/jobs"), ("GET", "/metrics")):
        reply = server.http.request(method, path, headers=headers, json=line())
        assert problem(reply, 403)["type"] == cause


def test_with_no_users_the_server_takes_its_own_pages(server):
    for host in ("localhost:8000", "[::1]:8000", "127.0.0.1"):
        headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
        server.http.get("/v1/jobs", headers=headers).raise_for_status()


# So that a server takes its address for a public one, and yet no other machine can reach it.
_NO_LOOPBACK = "import ipaddress\nipaddress.IPv4Address.is_loopback = False"


@pytest.mark.slow
def test_a_server_gets_its_first_users(tmp_path, monkeypatch):
    with Lab(tmp_path) as lab:
        with Server(tmp_path, "--no-worker") as local:
            early = local.submit(line(steps=10))
            assert local.job(early)["owner"] is None
            stored = usage(local)["stored_bytes"]
        (tmp_path / "sitecustomize.py").write_text(_NO_LOOPBACK)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        server = lab.signed_in(lab.server("--no-worker"), "none")
        server.get("/healthz")
        for path in ("/v1/jobs", f"/v1/jobs/{early}", "/v1/anything", "/metrics"):
            refusal = problem(server.http.get(path), 403)
            assert (refusal["type"], "tilewalk users add" in refusal["msg"]) == ("no_users", True)

        student = lab.user(server, "student")
        problem(server.http.get("/v1/jobs"), 401)
        assert ids(student) == []
        (token,) = lab.command("users", "add", "first", "--admin").stdout.splitlines()
        first, second = lab.signed_in(server, token), lab.user(server, "second", admin=True)
        assert second.job(early)["owner"] == "first"
        assert (usage(first)["stored_bytes"], usage(second)["stored_bytes"]) == (stored, 0)


@pytest.mark.slow
def test_tokens_are_stored_hashed_and_can_be_revoked(shared_lab):
    lab, user = shared_lab, shared_lab.user(shared_lab.api, "leaver")
    job_id = user.run(line(steps=10))
    with lab.database().reading() as session:
        assert user.token[3:] not in str(session.execute(select(Token.__table__)).all())
    spare = lab.signed_in(lab.api, lab.accounts().new_token("leaver"))
    assert ids(spare) == ids(user) == [job_id]
    assert lab.command("users", "revoke", "leaver").returncode == 0
    for holder in (user, spare):
        assert "revoked" in problem(holder.http.get("/v1/jobs"), 401)["msg"]
    back = lab.signed_in(lab.api, lab.command("users", "token", "leaver").stdout.strip())
    assert ids(back) == [job_id]


@pytest.mark.slow
def test_the_commands_set_and_show_quotas(shared_lab):
    lab, user = shared_lab, shared_lab.user(shared_lab.api, "counted")
    flags = ["--stored-bytes", "2GB", "--queued-jobs", "none", "--device-hours", "1.5"]
    assert "2,000,000,000" in lab.command("users", "quota", "counted", *flags).stdout
    quotas = {"stored_bytes": 2e9, "queued_jobs": None, "device_hours": 1.5}
    assert usage(user)["quotas"] == quotas | {"requests_per_second": 500}
    assert "2,000,000,000" in lab.command("usage", server=user.url, token=user.token).stdout
    listed = json.loads(lab.command("users", "list", "--json").stdout)["users"]
    assert {"name": "counted", "admin": False, "tokens": 1, "usage": usage(user)} in listed
    refused = lab.command("users", "quota", "counted", "--device-hours", "nan")
    assert (refused.returncode, "finite" in refused.stderr) == (2, True)


def test_jobs_are_private_and_an_admin_sees_all(shared_lab, new_user):
    owner, other, admin = new_user("owner"), new_user("other"), shared_lab.admin
    name, key = usage(owner)["user"], {"Idempotency-Key": "same"}
    job_id = owner.http.post("/v1/jobs", json=endless(), headers=key).json()["id"]
    assert ids(owner) == ids(admin, owner=name) == [job_id]
    assert ids(other) == ids(other, owner=name) == []
    for allowed in (owner, admin):
        eventually(lambda user=allowed: devices(user)[0]["job"] == job_id)
    busy = eventually(lambda: [each for each in devices(other) if each["state"] == "busy"])
    assert busy[0]["job"] is None
    theirs = other.http.post("/v1/jobs?wait=60", json=line(steps=2), headers=key).json()
    assert theirs["id"] != job_id
    problem(other.http.get("/v1/usage", params={"user": name}), 404)
    assert admin.get("/v1/usage", user=name).json()["queued_jobs"] == 1
    assert admin.act(job_id, "cancel").json()["status"] == "cancelled"


@pytest.mark.slow
def test_an_admin_drains_a_device_and_queued_jobs_show_their_places(shared_lab, new_user):
    lab, busy, other = shared_lab, new_user("busy", queued_jobs=3), new_user("other")
    name, as_admin = devices(busy)[0]["name"], {"server": busy.url, "token": lab.admin.token}
    problem(busy.http.post(f"/v1/devices/{name}/drain"), 403)
    problem(lab.admin.http.post("/v1/devices/none/drain"), 404)
    assert "drain" in lab.command("devices", "drain", name, **as_admin).stdout
    try:
        await_states(busy, "drained")
        queued = [busy.submit(line(steps=2)) for _ in range(3)]
        refused = busy.http.post("/v1/jobs", json=line(steps=2))
        assert problem(refused, 429)["type"] == "queued_jobs"
        assert refused.headers["Retry-After"]
        late = other.submit(line(steps=2))
        places = {job: lab.admin.job(job)["queue_position"] for job in (*queued, late)}
        assert sorted(places.values()) == [1, 2, 3, 4]
        assert places[late] <= 2
    finally:
        assert lab.command("devices", "enable", name, **as_admin).returncode == 0
    ended = [lab.admin.finished(job) for job in sorted(places, key=places.get)]
    assert ended[0]["started_at"] == min(job["started_at"] for job in ended)
    assert {job["queue_position"] for job in ended} == {None}
    busy.run(line(steps=2))


def test_stored_bytes_are_counted_limited_and_given_back(shared_lab, new_user):
    user = new_user("user", stored_bytes=300_000)
    too_long = user.http.post("/v1/jobs", json=line(steps=1000, walkers=32))
    assert "300 kB" in problem(too_long, 429)["msg"]
    assert "Retry-After" not in too_long.headers
    job = user.job(user.submit(endless()), wait=60)  # whose size is not known beforehand
    assert (job["status"], job["error"]["code"]) == ("failed", "quota")
    assert len(user.arrays(job["id"])["chain"]) == job["progress"]["steps"] > 0
    folder = shared_lab.data_dir / "jobs" / job["id"]
    assert usage(user)["stored_bytes"] == sum(path.stat().st_size for path in folder.iterdir())
    assert problem(user.act(job["id"], "extend", steps=2_000_000), 429)["type"] == "stored_bytes"
    user.http.delete(f"/v1/jobs/{job['id']}").raise_for_status()
    assert usage(user)["stored_bytes"] == 0
    user.run(line(steps=10))


def test_device_hours_stop_a_job_that_goes_on_once_they_are_raised(shared_lab, new_user):
    user = new_user("user", device_hours=0.2 / 3600)
    job = user.job(user.submit(endless()), wait=60)
    assert (job["status"], job["error"]["code"]) == ("failed", "quota")
    assert problem(user.http.post("/v1/jobs", json=line()), 429)["type"] == "device_hours"
    shared_lab.accounts().set_quotas(job["owner"], {}, reset=True)
    steps = job["progress"]["steps"] + 10
    user.act(job["id"], "extend", steps=steps).raise_for_status()
    assert user.npz(user.finished(job["id"])["id"]) == user.npz(user.run(slow(steps=steps)))
    used = usage(user)["device_seconds"]
    user.http.delete(f"/v1/jobs/{job['id']}").raise_for_status()
    assert usage(user)["device_seconds"] == used >= 0.2


def test_the_rate_limit_holds_one_user_alone(new_user):
    hasty, other = new_user("hasty", requests_per_second=0.01), new_user("other")
    hasty.get("/v1/jobs")
    refused = hasty.http.get("/v1/jobs")
    assert problem(refused, 429)["type"] == "requests_per_second"
    assert 1 <= int(refused.headers["Retry-After"]) <= 100
    other.get("/v1/jobs")


@pytest.mark.slow
def test_large_specs_are_read_apart_and_behave_the_same(shared_lab, new_user):
    user, small = new_user("user"), line(steps=20)
    large = small | {"model": small["model"] + "# a long comment\n" * 1000}
    large["data"] = small["data"] | {"unused": list(range(800_000))}
    job_id = user.run(large)
    user.act(job_id, "extend", steps=30).raise_for_status()
    assert user.npz(user.finished(job_id)["id"]) == user.npz(user.run(line(steps=30)))
    assert user.get(f"/v1/jobs/{job_id}/spec").json()["model"] == large["model"]
    for change in ({"model": "param a\na ~ nrml(0, 1)"}, {"stesp": 1}):
        replies = [user.http.post("/v1/jobs", json=spec | change) for spec in (small, large)]
        assert problem(replies[0]) == problem(replies[1])
    eventually(lambda: not any(shared_lab.settings.scratch.iterdir()))
