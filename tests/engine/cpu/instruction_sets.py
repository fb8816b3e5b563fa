"""The instruction sets that this processor can run, the host's own first."""

import platform

import pytest
from tilewalk_engine.backends.cpu.target import Target, host


def _case(name, target, needs):
    runs = platform.machine() == "x86_64" and all(map(host().has, needs))
    return pytest.param(target, id=name, marks=pytest.mark.skipif(not runs, reason=f"no {name}"))


TARGETS = [
    pytest.param(host(), id="host"),
    _case("avx2", Target("haswell", "+avx,+avx2,+fma"), ["avx2", "fma", "bmi2"]),
    _case("baseline", Target("x86-64", "+sse2"), []),
]
