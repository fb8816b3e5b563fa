"""Blocks of instructions, and the device's own loops. With `poptorch`, also on the real SDK."""

import numpy as np
import pytest
import torch
from tilewalk_ipu import ipu, operations
from tilewalk_ipu.runner import Runner
from tilewalk_ipu.session import Session

from tests.ipu_kernels.programs import node

WALKERS, MOST_STEPS = 3, 5
DRAW, DECAY, RECORD, NEXT = range(4)


def decay():
    """From `x` (2,): the sum of r^k x over k from 0 to 3 by a loop, where r is a constant."""
    body = [node("leaf", [2]), node("leaf", []), node("leaf", [2]), node("leaf", [])]
    body.append(node("multiply", [2], [2, 1]))
    loop = {"iterations": 4, "reverse": True, "firsts": [0]}
    nodes = [
        node("input", [2], detail="x"),
        node("input", [2], detail="noise"),
        node("constant", [], detail="rate"),
        node("add", [2], [0, 1]),
        node("scan", [], [3, 2], {**loop, "body": {"nodes": body, "outputs": [4, 2]}}),
        node("result", [4, 2], [4], 1),
        node("reduce", [2], [5], ["add", [0]]),
    ]
    return {"nodes": nodes, "outputs": [6]}


def started(runner, rate):
    draw = {"kind": "draw", "rows": 2, "stream": 0, "table": "drawn", "outputs": [["noise"]]}
    inputs = {"x": ([2], ["a", "b"]), "noise": ([2], ["noise"])}
    call = {"kind": "call", "graph": decay(), "inputs": inputs, "outputs": [["a", "b"]]}
    program = {
        "precision": "float32",
        "iterations": 4,
        "draws_itself": False,
        "ensembles": 1,
        "walkers": WALKERS,
        "most_steps": MOST_STEPS,
        "recorded_rows": 1,
        "cells": {"a": 1, "b": 1, "noise": 2},
        "shown": ["a", "b"],
        "blocks": [[draw], [call], [{"kind": "record", "cells": ["b"]}], [{"kind": "next"}]],
    }
    session = Session(runner)
    session.prepare(program, rate=np.array(rate, np.float32))
    session.compile()
    session.load()
    return session


def assert_follows_rightly(session, rate):
    """Steps of 1, 3, 1 and 2 calls, which fill no whole number of the device's own calls."""
    drawn = np.random.default_rng(0).random((4, 2, 1, WALKERS)).astype(np.float32)
    x, order, records = np.array([1.0, 0])[:, None, None] * np.ones((1, WALKERS)), [], []
    start = x[:1].astype(np.float32)
    for step, calls in enumerate([1, 3, 1, 2]):
        order += [DRAW, *[DECAY] * calls, *[RECORD] * (step % 2), NEXT]
        for _ in range(calls):
            x = (x + drawn[step]) * (1 - rate**4) / (1 - rate)
        records += [x[1:]] * (step % 2)
    trace = session.follow(np.array(order), 2, a=start, drawn=drawn)[1]["trace"]
    np.testing.assert_allclose(trace, records, rtol=1e-5)
    np.testing.assert_allclose(session.read(["a", "b"], False)[1]["rows"], x, rtol=1e-5)
    summed = session.read(["b"], True)[1]["rows"]
    np.testing.assert_allclose(summed, x[1:].sum(-1, keepdims=True), rtol=1e-5)


def assert_takes_new_numbers(runner):
    session = started(runner, 0.5)
    assert_follows_rightly(session, 0.5)
    session.fill({"rate": 1}, np.array([-0.25], np.float32))
    assert_follows_rightly(session, -0.25)
    runner.close()


def test_on_cpu_torch():
    assert_takes_new_numbers(Runner())


def test_through_poptorch(poptorch):
    assert_takes_new_numbers(ipu.IpuRunner(0, not poptorch.ipuHardwareIsAvailable(), None))


def test_on_a_device_that_forgets_within_a_call(double, tmp_path):
    (tmp_path / "forgets").touch()
    assert_takes_new_numbers(ipu.IpuRunner(0, False, None))


@pytest.mark.parametrize("x", [-1e20, -3e3, 0.5, 1e4])
def test_arctan_keeps_its_digits_through_poptorch(poptorch, x):
    """PopART's own would be off by 1e-4 at 1e4, and give 0 at 1e20. The double refuses it."""

    class Arctan(torch.nn.Module):
        def forward(self, x):
            return (operations.ELEMENTWISE["arctan"](x),)

    options = poptorch.Options().useIpuModel(not poptorch.ipuHardwareIsAvailable())
    run = poptorch.inferenceModel(Arctan(), options)
    assert run(torch.tensor([x]))[0].item() == pytest.approx(np.arctan(x), abs=3e-7)
    run.destroy()
