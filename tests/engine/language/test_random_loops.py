"""Random loops, branches and calls, which copy, swap and overwrite their arrays, against Python."""

import random

import numpy as np
import pytest
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import building
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.unrolling import unrolled

from tests.engine.language.models import build
from tests.engine.language.references import assert_agrees
from tests.engine.language.test_loops import DATA, START, in_python

FIRST = ["u = b", "v = zeros(3)", "w = m[0]", "p = a", "q = 1"]
LAST = "r = concatenate([u, v, w, [p, q]])"


def block(choose, counters, exits=(), depth=0, functions=""):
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

    def test():
        on_data = choose([f"x[{index()}] > 0", f"{index()} == 1", f"n[{index()}]"])
        other = f"{number()} > 0.13"
        return choose(
            [on_data, on_data, other, f"{on_data} and {other}", f"{other} or not {on_data}"]
        )

    def inner(counters, exits):
        return (f"  {line}" for line in block(choose, counters, exits, depth + 1, functions))

    for _ in range(choose([1, 2, 3, 4] if depth < 2 else [1, 2])):
        if depth < 4 and choose([True, False, False, False]):
            for head in [f"if {test()}", *choose([[], ["else"], [f"elif {test()}", "else"]])]:
                yield f"{head}:"
                yield from inner(counters, exits)
                if exits and choose([True, False, False]):
                    yield f"  {choose(exits)}"
            continue
        if functions and choose([True, *[False] * 5]):
            yield f"{choose('pq')}, {choose('uvw')} = f({vector()}, v, w, {number()}, q)"
            continue
        if len(counters) < 3 and choose([True, not counters, False]):
            counter = "ijk"[len(counters)]
            limits = choose(["3", "1", "2, 0, -1", *counters, *(f"n[{c}]" for c in counters)])
            yield f"for {counter} in range({limits}):"
            yield from inner([*counters, counter], (*exits, "break", "continue"))
            continue
        scalar = choose([number(), f"sin({number()} - {number()})"])
        scalar = choose([*[scalar] * 5, f"({scalar} if {test()} else {number()})"])
        yield choose(
            [
                f"{choose('pq')} = {choose(['', '', 'p + '])}{scalar}",
                f"{choose('uvw')} = {vector()}",
                *[f"{choose('uvw')}[{index()}] = {scalar}"] * 2,
                f"target += {choose([scalar, vector()])} * {number()}",
            ]
        )


def random_program(seed):
    choose = random.Random(seed).choice
    body = [*block(choose, [], ("return p, u", "return q, w"), 2), "return p + q, v"]
    function = ["def f(u, v, w, p, q):", *(f"  {line}" for line in body)]
    return "\n".join([*function, *FIRST, *block(choose, [], functions="f"), LAST])


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 300), marks=pytest.mark.long)], ids=str
)
def test_every_reader_does_what_python_does(seeds):
    points = np.random.default_rng(1).normal(size=(4, 2))
    for seed in seeds:
        program = random_program(seed)
        model = build(f"{START}{program}\nderived out = r", **DATA)
        outputs, given = [model.values, model.density], {model.position: points}
        with building(Limits()):
            flat = list(map(unrolled, outputs))
        expected, target = in_python(program, points[:, 1])
        native = Kernel([model.position], outputs)(points)
        for values, density in (evaluate(outputs, given), evaluate(flat, given), native):
            assert_agrees([*values[4:, 1], density[1, 1]], [*expected, target], program, 1e-12)
