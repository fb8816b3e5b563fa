"""The PopTorch runner's calls and failures. With `poptorch`, a test also runs on the real SDK."""

import fcntl
import io
import json
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from tilewalk_ipu import ipu, serve
from tilewalk_ipu.runner import Trouble
from tilewalk_ipu.session import Session

from tests.ipu_kernels.programs import assert_walks_rightly, expected, inputs, job, load


@pytest.fixture
def start(tmp_path):
    """Starts a runner on IPU 0, or on the simulator where the SDK has no hardware."""
    with ExitStack() as stack:

        def started(poptorch, simulated=False):
            simulated = simulated or not poptorch.ipuHardwareIsAvailable()
            runner = ipu.IpuRunner(0, simulated, tmp_path / "cache")
            stack.callback(runner.close)
            return runner, Session(runner)

        yield started


def journal(folder):
    return (folder / "journal").read_text().splitlines()


def trouble_of(runner, session, request, **arguments):
    """The failure as the host hears of it."""
    arrays = {k: v for k, v in arguments.items() if isinstance(v, np.ndarray)}
    fields = {k: v for k, v in arguments.items() if k not in arrays}
    text, buffer = json.dumps({"request": request, **fields}).encode(), io.BytesIO()
    np.savez(buffer, fields=np.frombuffer(text, np.uint8), **arrays)
    return serve.answer(session, runner, buffer.getvalue())[0]


def test_the_counter_counts(poptorch, start):
    assert start(poptorch)[0].check() == {"counter": [1, 2, 3, 4], "counter_ok": True}


def test_steps_carry_on_from_call_to_call(poptorch, start):
    runner, session = start(poptorch)
    load(session)
    assert runner.iterations == 4
    assert_walks_rightly(session)


def test_thinning_spans_calls(poptorch, start):
    _, session = start(poptorch)
    load(session)
    walk = {**inputs(14), "first_record": 5, "gap": 6}
    trace = session.walk(**walk)[1]["trace"][:, 0, 0]
    np.testing.assert_allclose(trace, expected([walk])[5::6], atol=1e-5)


@pytest.mark.parametrize("released", [False, True])
def test_new_data_is_uploaded_with_no_new_compile(poptorch, start, released):
    _, session = start(poptorch)
    assert not load(session)
    session.walk(**inputs(4))
    if released:
        session.release()
        session.release()
    assert load(session, mean=3.0)
    assert_walks_rightly(session, mean=3.0)


def test_a_new_runner_reads_the_executable_from_disk(poptorch, start):
    if not poptorch.ipuHardwareIsAvailable():
        pytest.skip("the simulator has no cache")
    first, session = start(poptorch)
    load(session)
    first.close()
    _, session = start(poptorch)
    assert load(session, mean=-2.0)
    assert_walks_rightly(session, mean=-2.0)
    assert not load(session, fall="abs")


def test_the_calls_in_order(double, start, tmp_path):
    runner, session = start(double)
    load(session)
    assert session.walk(**inputs(10))[0]["cycles"] == 3 * double.CYCLES_IN_A_CALL
    session.release()
    load(session, mean=1.0)
    runner.close()
    runner.close()
    assert journal(tmp_path) == [
        *("attach 0", "compile Probe", "detach"),
        *("attach 0", "compile Step", "detach"),
        *("attach 0", "detach"),
    ]


def test_the_simulator_counts_no_cycles_and_keeps_no_cache(poptorch, start, tmp_path):
    runner, session = start(poptorch, simulated=True)
    load(session)
    assert_walks_rightly(session)
    assert session.walk(**inputs(4))[0]["cycles"] is None
    assert runner.describe()["hardware"] == "IPU Model"
    assert not (tmp_path / "cache").exists()


def test_a_device_that_forgets_within_a_call_takes_one_step_a_call(double, start, tmp_path):
    (tmp_path / "forgets").touch()
    runner, session = start(double)
    assert runner.check() == {"counter": [1, 1, 1, 1], "counter_ok": False}
    load(session)
    assert_walks_rightly(session)


def test_old_executables_are_pruned(double, start, tmp_path, monkeypatch):
    monkeypatch.setattr(ipu, "_KEPT_EXECUTABLES", 2)
    _, session = start(double)
    for iterations in (1, 2, 4):
        load(session, iterations=iterations)
    assert sorted(path.name[-2:] for path in (tmp_path / "cache").iterdir()) == ["-2", "-4"]


def test_no_sdk(monkeypatch):
    monkeypatch.setitem(sys.modules, "poptorch", None)
    with pytest.raises(Trouble, match="cannot be imported") as raised:
        ipu.IpuRunner(0, False, None)
    assert raised.value.code == "no_sdk"


def test_no_hardware(double, tmp_path):
    (tmp_path / "no-hardware").touch()
    with pytest.raises(Trouble, match="no IPU"):
        ipu.IpuRunner(0, False, None)


@pytest.mark.parametrize(("request_name", "arguments"), [("check", {}), ("prepare", job())])
def test_an_ipu_number_that_the_host_lacks(double, request_name, arguments):
    runner = ipu.IpuRunner(double.IPUS, False, None)
    found = trouble_of(runner, Session(runner), request_name, **arguments)
    assert (found["trouble"], "Invalid device id" in found["message"]) == ("unusable", True)


def test_a_busy_ipu_can_be_tried_again(double, start, tmp_path):
    runner, session = start(double)
    with (tmp_path / "ipu0").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert trouble_of(runner, session, "prepare", **job())["trouble"] == "busy"
    load(session)
    session.release()
    with (tmp_path / "ipu0").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert trouble_of(runner, session, "load")["trouble"] == "busy"
    load(session)
    assert_walks_rightly(session)


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ("Out of memory on tile 7: 700000 bytes used", "device_memory"),
        ("See poptorch_error.log for details", "device_memory"),
        ("Unsupported ops found in compiled model", "unsupported"),
        ("torch cannot trace this", "unsupported"),
        ("unrecoverable", "unrecoverable"),
    ],
)
def test_failures_in_compiling(double, start, tmp_path, monkeypatch, error, code):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "poptorch_error.log").write_text("a long profile\n" * 99 + "Out of memory")
    (tmp_path / "fail-compile").write_text(error)
    runner, session = start(double)
    session.prepare(**job())
    assert trouble_of(runner, session, "compile")["trouble"] == code
    assert not load(session)
    assert_walks_rightly(session)


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ("IPU_RESET", "recoverable"),
        ("LINK_RESET", "unrecoverable"),
        ("PARTITION_RESET", "unrecoverable"),
        ("FULL_RESET", "unrecoverable"),
        ("unrecoverable", "unrecoverable"),
        ("something new", "unknown"),
    ],
)
def test_failures_in_running(double, start, tmp_path, error, code):
    runner, session = start(double)
    load(session)
    (tmp_path / "fail-call").write_text(error)
    found = trouble_of(runner, session, "walk", **inputs(4))
    assert (found["trouble"], error in found["message"]) == (code, True)
    runner.close()
    assert journal(tmp_path)[-1] == "detach"


def test_an_unknown_primitive_is_named(double, start):
    found = trouble_of(*start(double), "prepare", **job(fall="digamma"))
    assert (found["trouble"], "`digamma`" in found["message"]) == ("unsupported", True)
