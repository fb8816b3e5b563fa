"""`interpn`."""

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator
from tilewalk_engine.backends.accelerator import room
from tilewalk_engine.backends.accelerator.kinds import KINDS
from tilewalk_engine.graph.fusion import stored_elements
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import building
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.work import work_of
from tilewalk_engine.model.bad_density import culprit

from tests.engine.language.models import build, fault
from tests.engine.language.references import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # SciPy's, at infinity

GENERATOR = np.random.default_rng(5)


@pytest.mark.parametrize(
    ("lengths", "kept"), [((2,), ()), ((5, 3), (1, 4)), ((4, 2, 7), (9,)), ((3, 2, 4, 2, 2, 3), ())]
)
def test_it_is_scipys_on_uneven_axes_of_either_direction(lengths, kept, compute):
    axes = [np.sort(GENERATOR.normal(size=n))[:: (-1) ** k] for k, n in enumerate(lengths)]
    values = GENERATOR.normal(size=lengths + kept)
    points = np.array([GENERATOR.uniform(a.min(), a.max(), (2, 7)) for a in axes])
    points[:, 0, :3] = [[a[0], a[1], a[-1]] for a in axes]
    points[0, 1, :3] = [axes[0][0] - 1e-9, np.inf, np.nan]
    listed = f"[{', '.join(f'a{k}' for k in range(len(axes)))}]"
    rows = f"[{', '.join(f'p[{k}]' for k in range(len(axes)))}]"
    both, one, of_data = compute(
        [
            f"interpn({listed}, values, {rows})",
            f"interpn({listed}, values, p[:, 0])",
            f"interpn({listed}, values * (1 + 0 * p[0, 0]), known)",
        ],
        {"p": points},
        values=values,
        known=points[:, 0, 5],
        **{f"a{k}": axis for k, axis in enumerate(axes)},
    )
    exact = RegularGridInterpolator(axes, values, bounds_error=False)(np.moveaxis(points, 0, -1))
    expected = np.moveaxis(exact, 1, -1)
    assert_agrees(both, expected, floor=1e-14)
    assert_agrees(one, expected[0], floor=1e-14)
    assert_agrees(of_data[..., 0], expected[0, ..., 5], floor=1e-14)


def test_a_point_outside_is_rejected_unless_that_branch_is_not_taken(read):
    def likelihood(mean):
        model = build(f"param a\nparam b\ntarget += {mean} + sqrt(b)", v=[0, 1, 4])
        points = np.array([[1.5, 2.5, 1], [0, 0, -1]])
        return read([model.density], {model.position: points})[0][1]

    lookup = "interpn([[0, 1, 2]], v, [a])"
    assert_agrees(likelihood(lookup), [2.5, -np.inf, np.nan])  # another NaN is still a mistake
    assert_agrees(likelihood(f"where(a > 2, 7, {lookup})"), [2.5, 7, np.nan])


_AFTER = "z = 0\nfor i in range(2):\n  z = tanh(z) + {}\ntarget += z"


@pytest.mark.parametrize("found", ["interpn([[0, 2]], [0, 2], [a])", "root(f, 0, 2, a)"])
@pytest.mark.parametrize(
    ("lines", "inside", "outside"),
    [
        ("target += X > 1", [0, 1], None),
        ("target += where(~(X < 1), 3, 4)", [4, 3], None),
        ("target += ([X, a] > 1)[0]", [0, 1], None),
        ("target += ([X, a] > 1)[1]", [0, 1], 1),
        ("if X > 1:\n  target += 3", [0, 3], None),
        ("if X:\n  target += 3", [3, 3], None),
        ("for i in range(2):\n  if X > i:\n    target += 3", [3, 6], None),
        (_AFTER.format("(X > z + 1)"), [0, np.tanh(1)], None),
        ("target += where(a < 2, X > 1, 7)", [0, 1], 7),
        ("target += 3 if a < 2 and X > 1 else 4", [4, 3], 4),
        ("target += (X < 1) | (a > 2)", [1, 0], 1),
        ("target += isnan(X)", [0, 0], 1),
    ],
)
def test_a_comparison_does_not_hide_a_failure(found, lines, inside, outside):
    model = build("param a\ndef f(x, a):\n  return x - a\n" + lines.replace("X", found))
    values = evaluate([model.density], {model.position: np.array([[0.5, 1.5, 3]])})[0][1]
    assert values[:2] == pytest.approx(inside)
    assert values[2] == outside if outside else not np.isfinite(values[2])


@pytest.mark.parametrize(
    ("declared", "coordinate", "is_wall"),
    [
        ("~ normal(1, 1)", "a", True),
        ("in (0, 2)", "a", False),
        ("in (0, 2.1)", "a", True),
        ("in (0, 2)", "a[0] - a[1]", True),
        ("in (0, [2, 9])", "a[0]", False),
        ("~ normal(1, 1)", "2 * expit(a)", False),
    ],
)
def test_an_edge_that_can_be_reached_is_a_wall(declared, coordinate, is_wall):
    model = build(f"param a[2] {declared}\ntarget += interpn([[0, 2]], [0, 1], [{coordinate}])")
    assert model.has_jumps == is_wall


def test_a_loop_looks_up_as_whole_arrays_do(read):
    head = "param a\nparam b\n"
    data = {"x": [0.1, 0.5, 0.9], "u": [0, 0.3, 1], "v": GENERATOR.normal(size=(3, 3, 2))}
    looped = "for i in range(3):\n  target += interpn([u, u], v, [a * x[i], b])"
    models = [build(head + s, **data) for s in (looped, "target += interpn([u, u], v, [a * x, b])")]
    points = GENERATOR.uniform(0, 1.3, (2, 20))
    assert_agrees(*(read([m.density], {m.position: points})[0] for m in models))


@pytest.mark.parametrize("lookup", ["interpn([u, u], v, [a, a])", "interp(a, u, v[0, :, 0])"])
def test_a_lookup_and_its_gradient_do_not_cost_the_size_of_the_grid(lookup):
    def costs(size):
        data = {"u": np.linspace(0, 1, size), "v": np.ones((size, size, 3))}
        model = build(f"param a in (0, 1)\ntarget += {lookup}", **data)
        with building():
            value, (gradient,) = value_and_gradient(model.totals[1], [model.position])
        return work_of(value, gradient), stored_elements(value, gradient)

    assert costs(300) == costs(3)


def test_nor_does_each_pass_of_a_recurrence_cost_a_table_of_parameters():
    def work(size, passes):
        loop = f"z = 0.5\nfor t in range({passes}):\n  z = expit(interp(z, u, v))\ntarget += z"
        model = build(f"param v[{size}] ~ normal(0, 1)\n{loop}", u=np.linspace(0, 1, size))
        with building():
            return work_of(*value_and_gradient(model.totals[1], [model.position])[1])

    assert work(3000, 20) - work(3000, 10) == work(3, 20) - work(3, 10)


def test_a_table_too_long_for_single_precision_is_kept_from_accelerators(monkeypatch):
    text = "param a in (0, 1)\ntarget += interpn([u, u], v, [a, a])"
    density = build(text, u=[0, 1, 2], v=np.eye(3)).density
    assert room.obstacle_in(KINDS["ipu"], [density]) is None
    monkeypatch.setattr(room, "_LONGEST_TABLE", 8)
    assert "a table has 9 points" in room.obstacle_in(KINDS["ipu"], [density])


def test_a_search_that_finds_no_start_is_told_of_the_grid():
    model = build("param a\ntarget += interpn([[0, 1]], [0, 1], [a])")
    assert "line 2 looks outside its grid" in culprit(model, np.array([2.0]))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("[u, u, u, u, u, u, u], v, [a]", "from 1 to 6 axes"),
        ("u, u, a", "`axes` is a list"),
        ("[u], u, a", "`coordinates` is a list"),
        ("[0, 1, 2], u, [a]", "vector of two or more"),
        ("[u, u], v, [a]", "as many coordinates"),
        ("[u[:2], u], v, [a, a]", "`transpose`"),
        ("[[0, 1, 1]], v, [a]", "must increase or decrease"),
        ("[u], v, [u + 1]", "The coordinate 3 is outside axis 0"),
        ("[u], [1, gap, 2], [a]", "`gap` is missing"),
    ],
)
def test_faults(arguments, words):
    text = f"param a in (0, 1)\ntarget += interpn({arguments})"
    assert words in fault(text, u=[0, 1, 2], v=np.ones((3, 2)), gap=None).message
