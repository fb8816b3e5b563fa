"""Random nests of loops, which copy, swap and overwrite their arrays, against Python."""

import random

import numpy as np
import pytest
from tilewalk_engine.backends.accelerator.unrolling import unrolled
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import building
from tilewalk_engine.graph.numpy_reader import evaluate

from tests.engine.language.models import build
from tests.engine.language.references import assert_agrees
from tests.engine.language.test_loops import DATA, START, in_python

FIRST = ["u = b", "v = zeros(3)", "w = m[0]", "p = a", "q = 1"]
LAST = "r = concatenate([u, v, w, [p, q]])"


def block(choose, counters):
    def index():
        return choose([*counters, *(f"({c} + 1) % 3" for c in counters), "0", "-1"])

    def number():
        plain = ["p", "q", "a", f"x[{index()}]", f"b[{index()}]", index()]
        element = f"{choose('uvw')}[{index()}]"
        return choose([choose(plain), element, element, f"sum({choose('uvw')})"])

    def vector():
        name = choose("uvw")
        return choose(
            [name, name, "b", f"m[{index()}]", f"{name}[::-1]", f"sin({name} + {number()})"]
        )

    for _ in range(choose([1, 2, 3, 4])):
        if len(counters) < 3 and choose([True, not counters, False]):
            counter = "ijk"[len(counters)]
            limits = choose(["3", "1", "2, 0, -1", *counters, *(f"n[{c}]" for c in counters)])
            yield f"for {counter} in range({limits}):"
            yield from (f"  {line}" for line in block(choose, [*counters, counter]))
            continue
        scalar = choose([number(), f"sin({number()} - {number()})"])
        yield choose(
            [
                f"{choose('pq')} = {choose(['', '', 'p + '])}{scalar}",
                f"{choose('uvw')} = {vector()}",
                *[f"{choose('uvw')}[{index()}] = {scalar}"] * 2,
                f"target += {choose([scalar, vector()])} * {number()}",
            ]
        )


@pytest.mark.parametrize(
    "seeds", [range(20), pytest.param(range(20, 600), marks=pytest.mark.long)], ids=str
)
def test_every_reader_does_what_python_does(seeds):
    points = np.random.default_rng(1).normal(size=(4, 2))
    for seed in seeds:
        program = "\n".join([*FIRST, *block(random.Random(seed).choice, []), LAST])
        model = build(f"{START}{program}\nderived out = r", **DATA)
        outputs, given = [model.values, model.density], {model.position: points}
        with building(Limits()):
            flat = list(map(unrolled, outputs))
        expected, target = in_python(program, points[:, 1])
        native = Kernel([model.position], outputs)(points)
        for values, density in (evaluate(outputs, given), evaluate(flat, given), native):
            assert_agrees([*values[4:, 1], density[1, 1]], [*expected, target], program, 1e-12)
