"""Loops that are run once for all iterations give what they would one iteration at a time."""

import random

import numpy as np
import pytest
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import building, in_order
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.languages.stan.execution.control import Control

from tests.engine.stan.programs import DATA, PROGRAMS, compiled, points, program, target, values


def written_out(text, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Control, "_outermost", lambda *given: given[-1]())
        return compiled(text)


def gradient(model, positions):
    with building():
        _, (slopes,) = value_and_gradient(model.totals[0] + model.totals[1], [model.position])
    return evaluate([slopes], {model.position: positions})[0]


def assert_same(text, monkeypatch, with_gradient=True):
    model, plain = compiled(text), written_out(text, monkeypatch)
    positions = points(model)
    expected = target(plain, positions)
    np.testing.assert_allclose(target(model, positions), expected, 1e-11)
    mine, theirs = (np.array([*values(each, positions).values()]) for each in (model, plain))
    np.testing.assert_allclose(mine, theirs, 1e-11, 1e-12)
    if not with_gradient:
        return
    allowed = positions[:, np.isfinite(expected)]
    assert allowed.size
    np.testing.assert_allclose(gradient(model, allowed), gradient(plain, allowed), 1e-9, 1e-11)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_means_what_it_does_written_out(name, monkeypatch):
    assert_same(PROGRAMS[name], monkeypatch, with_gradient=False)


@pytest.mark.long
@pytest.mark.parametrize("name", PROGRAMS)
def test_and_has_the_same_gradient(name, monkeypatch):
    assert_same(PROGRAMS[name], monkeypatch)


class RandomProgram:
    """Nested loops and conditions that read and write a few variables, at any places."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), 0

    def pick(self, *makers):
        chosen = self.random.choice(makers)
        return chosen() if callable(chosen) else chosen

    def index(self, loops):
        i = self.random.choice(loops)
        return self.pick(
            i, i, i, f"9 - {i}", f"max({i} - 1, 1)", f"g[{i}]", f"k[{i}] + 1", "3", "c"
        )

    def element(self, loops):
        first, second = self.index(loops), self.index(loops)
        return self.pick("t", "u", f"v[{first}]", f"w[{first}]", f"M[{first}, {second}]")

    def number(self, loops):
        def place():
            return self.index(loops)

        return self.pick(
            *[lambda: self.element(loops)] * 3,
            lambda: f"b[{place()}] * x[{place()}]",
            lambda: f"sin({self.number(loops)} - {self.number(loops)})",
            lambda: f"sum(v[1:{place().replace('c', '4')}]) / 9",
            lambda: f"({self.test(loops)} ? {self.number(loops)} : a)",
            lambda: f"softmax(M[{place()}]')[{place()}]",
        )

    def test(self, loops):
        place = self.index(loops)
        return self.pick(f"k[{place}] > 1", f"x[{place}] > 0", f"b[{place}] > 0", "c > 2", "t > u")

    def loop(self, loops):
        self.names += 1
        name = f"i{self.names}"
        stop = self.pick("8", "5", "2", lambda: self.index(loops)) if loops else "8"
        stop = "6" if stop == "c" else stop
        return f"for ({name} in {self.pick('1', '1', '2')}:{stop}) {self.block([*loops, name])}"

    def block(self, loops, depth=0):
        count = self.random.randint(1, 3)
        return "{ " + " ".join(self.statement(loops, depth) for _ in range(count)) + " }"

    def statement(self, loops, depth):
        def inner():
            return self.block(loops, depth + 1)

        simple = [
            *[lambda: f"{self.element(loops)} {self.pick('=', '+=')} {self.number(loops)};"] * 5,
            lambda: f"M[{self.index(loops)}] = 0.5 * w';",
            lambda: "c = c % 8 + 1;",
            lambda: f"target += cos({self.number(loops)});",
            lambda: f"if ({self.test(loops)}) {self.pick('break', 'continue')};",
        ]
        nested = [
            lambda: f"if ({self.test(loops)}) {inner()}",
            lambda: f"if ({self.test(loops)}) {inner()} else {inner()}",
            *[lambda: self.loop(loops)] * 2,
        ]
        return self.pick(*simple, *nested * (len(loops) + depth < 3))

    def text(self):
        start = "real t = a; real u = 1; int c = 1; vector[8] v = b; vector[8] w = x[1:8];"
        end = "target += sin(t) + cos(u) + c + sin(v') * x[1:8] + cos(w') * y[1:8];"
        end += "target += x[9:16]' * M * b;"
        return program(f"{start} matrix[8, 8] M = b * y[1:8]'; {self.loop([])} {end}")


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.long) for n in range(4, 300))]
)
def test_random_loops(seed, monkeypatch):
    assert_same(RandomProgram(seed).text(), monkeypatch)


def longer(times):
    rows = {name: DATA[name] * times for name in ("x", "y", "k", "g")}
    return DATA | rows | {"N": DATA["N"] * times}


@pytest.mark.parametrize(
    ("name", "scans"),
    [
        *[(name, 0) for name in ("condition on data", "group effects", "mixture", "growing sums")],
        *[(name, 0) for name in ("temporaries from outside", "sums by group", "counter")],
        *[(name, 1) for name in ("recurrence", "convolution")],
    ],
)
def test_a_loop_is_compiled_once_and_only_a_recurrence_is_a_scan(name, scans):
    nodes, more = (in_order([compiled(PROGRAMS[name], longer(n)).density]) for n in (2, 8))
    assert len(more) < 1.2 * len(nodes)
    assert sum(node.operation == "scan" for node in more) == scans


def test_a_loop_over_rows_gives_the_graph_of_its_vectorised_form():
    looped = "vector[N] m = rep_vector(a, N); for (n in 1:N) m[n] += b[g[n]] * x[n];"
    looped += "for (n in 1:N) target += normal_lpdf(y[n] | m[n], s);"
    whole = "y ~ normal(rep_vector(a, N) + b[g] .* x, s);"
    first, second = (in_order([compiled(program(text)).density]) for text in (looped, whole))
    assert [(n.operation, n.shape) for n in first] == [(n.operation, n.shape) for n in second]
