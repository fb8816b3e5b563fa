"""Accelerators through a real server. Its IPUs are those of the strict PopTorch double."""

import fcntl
import json
import subprocess

import psutil
import pytest

from tests.accelerators.comparing import TOO_COARSE
from tests.accelerators.pythons import KERNEL_PYTHON, SDK_PYTHON, SIMULATED
from tests.service.harness import (
    LINE_DATA,
    LINE_MODEL,
    TILEWALK,
    Server,
    assert_line_posterior,
    environment,
    eventually,
    has_ended,
    line,
    problem,
    reference,
)

ON_IPU = line(steps=128) | {"device": "ipu"}


def device(server, kind):
    return next(d for d in server.get("/v1/devices").json()["devices"] if d["kind"] == kind)


def warnings(job):
    return {warning["code"]: warning["message"] for warning in job["warnings"]}


def ipu_server(folder):
    settings = {"threads": 1, "slice_seconds": 0.05, "lease_seconds": 2}
    return Server(folder / "data", "--device", "ipu:1", ipu_python=KERNEL_PYTHON, **settings)


@pytest.mark.slow
def test_jobs_on_torch_cpu(tmp_path):
    with Server(tmp_path, "--device", "torch-cpu", threads=1) as server:
        spec = reference(fold=False) | {"device": "torch-cpu"}
        first, again = (server.job(server.run(spec)) for _ in range(2))
        assert server.arrays(first["id"])["chain"].shape == (100, 100, 2)
        assert server.npz(first["id"]) == server.npz(again["id"])
        assert (first["device"], again["stats"]["compile_cache_hit"]) == ("torch-cpu", True)
        assert min(first["timings"][phase] for phase in ("compile", "load", "sampling")) > 0
        assert (0 < first["stats"]["density_error"] < 0.01, first["stats"]["cycles"]) == (
            True,
            None,
        )
        assert server.job(server.run(line()))["device"] == "cpu"

        refused = server.job(server.submit({"model": TOO_COARSE, "device": "torch-cpu"}), wait=60)
        assert (refused["status"], refused["error"]["code"]) == ("failed", "float32_too_coarse")

        loop = "param a ~ normal(0, 1)\nv = a\nfor i in range(100000):\n    v = sin(v)\ntarget += v"
        too_long = server.http.post("/v1/jobs", json={"model": loop, "device": "torch-cpu"})
        assert problem(too_long)["type"] == "device_unsupported"

        gradients = line(moves="hmc", temperatures=2, warmup=8, steps=4) | {"device": "torch-cpu"}
        stats = server.job(server.run(gradients))["stats"]
        assert 0.9 * stats["gradients"] < stats["device_gradients"] < stats["gradients"]

        unoffered = problem(server.http.post("/v1/jobs", json=line() | {"device": "cuda"}))
        assert (unoffered["type"], unoffered["loc"][-1]) == ("no_device", "device")
        assert "--device cuda:0" in unoffered["msg"]
        assert "`torch-cpu`" in unoffered["msg"]


@pytest.mark.slow
def test_an_ipu_worker_through_its_failures(double):
    """One server for them all, since each start of torch takes seconds."""
    with ipu_server(double) as server:
        with (double / "ipu1").open("w") as held:  # another program has the IPU
            fcntl.flock(held, fcntl.LOCK_EX)
            waiting = server.submit(ON_IPU)
            told = eventually(lambda: warnings(server.job(waiting)).get("device_busy"))
            assert "Failed to acquire" in told
        undisturbed = server.finished(waiting)
        assert "device_busy" not in warnings(undisturbed)
        assert undisturbed["stats"]["cycles"] > 0
        assert_line_posterior(server.summary(waiting))
        eventually(lambda: (double / "journal").read_text().endswith("detach\n"))

        # Large enough for `auto` to take the IPU, where it then proves too coarse.
        slow = TOO_COARSE + "\ntarget += sum(sin(k * log(x) * 1e-9))"
        sampler = {"steps": 10**6, "walkers": 64, "warmup": 48}
        moved = server.submit({"model": slow, "data": {"k": [1] * 25_000}, "sampler": sampler})
        assert server.job(moved)["device"] == "ipu"
        server.advanced(moved)
        assert server.job(moved)["device"] == "cpu"
        assert "CPU" in warnings(server.job(moved))["float32_too_coarse"]
        server.http.delete(f"/v1/jobs/{moved}")

        reset = server.run(ON_IPU | {"sampler": ON_IPU["sampler"] | {"steps": 50}})
        (double / "fail-call").write_text("IPU_RESET")
        server.act(reset, "extend", steps=128)
        server.finished(reset)
        assert not (double / "fail-call").exists()
        assert server.npz(reset) == server.npz(waiting)

        (double / "fail-call").write_text("unrecoverable")
        stranded = server.submit(ON_IPU)
        eventually(lambda: "no_device" in warnings(server.job(stranded)))
        assert "device_failed" in warnings(server.job(stranded))
        assert device(server, "ipu")["state"] == "out_of_service"
        assert "unrecoverable" in device(server, "ipu")["reason"]
        assert problem(server.http.post("/v1/jobs", json=ON_IPU))["type"] == "no_device"


@pytest.mark.parametrize(
    "reset",
    [
        pytest.param("LINK_RESET", marks=pytest.mark.slow),
        pytest.param("PARTITION_RESET", marks=pytest.mark.long),
        pytest.param("FULL_RESET", marks=pytest.mark.long),
    ],
)
def test_an_ipu_waits_for_its_reset_and_a_new_worker_takes_over_and_releases_it(double, reset):
    with ipu_server(double) as server:
        undisturbed = server.run(ON_IPU)
        stranded = server.run(ON_IPU | {"sampler": ON_IPU["sampler"] | {"steps": 50}})
        (double / "fail-call").write_text(reset)
        server.act(stranded, "extend", steps=128)
        eventually(lambda: device(server, "ipu")["state"] == "out_of_service")
        assert reset in device(server, "ipu")["reason"]
        assert reset in warnings(server.job(stranded))["device_failed"]
    assert "attach in vain" not in (double / "journal").read_text()
    ended = command(double, "serve", "--port=0", "--device", "ipu:1", ipu_python=KERNEL_PYTHON)
    assert (ended.returncode, reset in ended.stderr.splitlines()[-1]) == (1, True)
    (double / "needs-reset").unlink()
    with ipu_server(double) as server:
        server.finished(stranded)
        assert server.npz(stranded) == server.npz(undisturbed)
        server.advanced(server.submit(line(steps=10**6, max_seconds=60) | {"device": "ipu"}))
        processes = psutil.Process(server.process.pid).children(recursive=True)
    assert all(map(has_ended, processes))
    assert (double / "journal").read_text().endswith("detach\n")


def command(folder, *arguments, **settings):
    return subprocess.run(
        [*TILEWALK, *arguments],
        env=environment(data_dir=folder / "data", **settings),
        capture_output=True,
        text=True,
        timeout=1200,
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ipu:0,0", "twice"),
        ("cuda:0,1", "Use cpu, torch-cpu"),
        pytest.param("ipu", "TILEWALK_IPU_PYTHON", marks=pytest.mark.long),
    ],
)
def test_a_device_that_cannot_be_had_stops_the_server(tmp_path, name, words):
    ended = command(tmp_path, "serve", "--port=0", "--device", name, ipu_python=tmp_path / "none")
    assert (ended.returncode, words in ended.stderr, "Traceback" in ended.stderr) == (
        1,
        True,
        False,
    )


@pytest.mark.long
def test_an_ipu_number_that_the_host_lacks_stops_the_server(double):
    ended = command(double, "serve", "--port=0", "--device", "ipu:7", ipu_python=KERNEL_PYTHON)
    last_line = ended.stderr.splitlines()[-1]
    assert (ended.returncode, "ipu:7" in last_line, "gc-info" in last_line) == (1, True, True)


@pytest.mark.slow
def test_doctor_on_the_cpu(tmp_path):
    ended = command(tmp_path, "doctor")
    assert (ended.returncode, ended.stdout.count("sd off by")) == (0, 2), ended.stdout


@pytest.mark.long
def test_doctor_with_no_hardware(double):
    (double / "no-hardware").touch()
    ended = command(double, "doctor", "--device", "ipu:0", ipu_python=KERNEL_PYTHON)
    assert (ended.returncode, "FAIL sdk" in ended.stdout, "gc-info" in ended.stdout) == (1, 1, 1)


@pytest.mark.long
def test_doctor_on_two_ipus(double):
    ended = command(double, "doctor", "--device", "ipu:0,1", ipu_python=KERNEL_PYTHON)
    assert (ended.returncode, "ipu:1 counted 1, 2, 3, 4" in ended.stdout) == (0, True), ended.stdout


@pytest.mark.ipu
@pytest.mark.skipif(not SDK_PYTHON or SIMULATED, reason="it needs TILEWALK_IPU_PYTHON and an IPU")
def test_doctor_on_a_real_ipu(tmp_path):
    ended = command(tmp_path, "doctor", "--device", "ipu:0", ipu_python=SDK_PYTHON)
    assert ended.returncode == 0, ended.stdout


@pytest.mark.long
def test_run_starts_the_device_that_it_is_given(tmp_path):
    (tmp_path / "line.tw").write_text(LINE_MODEL)
    (tmp_path / "line.json").write_text(json.dumps(LINE_DATA))
    files = [str(tmp_path / "line.tw"), "--data", str(tmp_path / "line.json")]
    ended = command(tmp_path, "run", *files, "--device", "torch-cpu", "--json", "--seed", "1")
    assert json.loads(ended.stdout)["job"]["device"] == "torch-cpu"
    assert_line_posterior(json.loads(ended.stdout)["summary"])
