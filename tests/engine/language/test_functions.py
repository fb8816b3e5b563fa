import itertools
import re

import numpy as np
import pytest
from scipy import integrate, special
from tilewalk_engine.model.functions import FUNCTIONS

from tests.engine.language.references import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = [0, 1e-300, 1e-17, 1e-8, 0.1, 0.25, 0.5 - 1e-9, 0.5, 1 - 1e-12, 1, 1 + 1e-12, 1.5]
SIZES += [np.pi / 2, 2, 3, np.pi, 7.3, 19, 26, 40, 700, 710, 1000, 1e6 + 0.3, 1e15, 1e300, np.inf]
POINTS = np.array([*SIZES, *np.negative(SIZES), np.nan])
FEW = [0, 1e-200, 0.1, 0.5, 1, 2, 3, 7.3, 800, 1e200, np.inf]
PAIRS = np.array(list(itertools.product([*FEW, *np.negative(FEW[1:]), np.nan], repeat=2))).T

FROM_NUMPY = "exp log log10 log1p expm1 sqrt abs floor sin cos tan arcsin arccos arctan sinh cosh"
UNARY = {name: getattr(np, name) for name in [*FROM_NUMPY.split(), "tanh", "isnan"]}
UNARY |= {name: getattr(special, name) for name in ["erf", "erfc", "gammaln", "expit", "logit"]}
ON_ARRAYS = "sum prod mean std min max cumsum diff trapezoid concatenate stack zeros ones eye"
ON_ARRAYS += " arange linspace reshape transpose diag interp arctan2 minimum maximum logaddexp"
ON_ARRAYS += " argmax sort"
NUMPY = UNARY | {name: getattr(np, name) for name in [*ON_ARRAYS.split(), "clip", "where"]}
NUMPY |= {"logsumexp": special.logsumexp, "cumulative_trapezoid": integrate.cumulative_trapezoid}
NUMPY |= {"softmax": special.softmax, "log_softmax": special.log_softmax}

OPERATORS = "+ - * / // % ** < <= > >= == !="
BINARY = [f"x {symbol} y" for symbol in OPERATORS.split()]
BINARY += [f"{name}(x, y)" for name in ["arctan2", "minimum", "maximum", "logaddexp"]]
BINARY += ["clip(x, y, 2)", "where(x, y, 5)", "where(x > 0, log(x), y)", "-x + +y"]
BINARY += ["(x > 0) & ~(y > 1) | (x == y)"]

ARRAY_EXPRESSIONS = {
    "reductions": [
        f"{name}(m{axis})"
        for name in ["sum", "prod", "mean", "std", "min", "max", "logsumexp"]
        for axis in ["", ", axis=0", ", axis=-1, keepdims=True", ", axis=(0, 1)"]
    ],
    "hard reductions": [
        *["std(v, ddof=1)", "std(v + 1e4)", "logsumexp(1000 * v)", "logsumexp(v - inf)"],
        *["logsumexp([v[0], inf])", "sum(v > 0)", "mean(v > 0)", "sum(v[:0])", "prod(v[:0])"],
        *["sum(v[0])", "max(log(v))", "min(log(v))", "sum(c, axis=(0, 2))", "len(m) * v"],
    ],
    "along an axis": [
        *["cumsum(m)", "cumsum(m, axis=0)", "cumsum(c, 1)", "cumsum(v > 0)", "diff(m)"],
        *[
            "diff(m, axis=0)",
            "diff(v, 2)",
            "diff(v, 9)",
            "trapezoid(v)",
            "trapezoid(m, v)",
        ],
        *[
            "trapezoid(m, dx=v[0], axis=0)",
            "trapezoid(m, m**2, axis=0)",
            "trapezoid(m, v[:3], axis=0)",
        ],
        *["cumulative_trapezoid(m, v)", "cumulative_trapezoid(c, v[:3], axis=1, initial=0)"],
    ],
    "choosing": [
        *["softmax(v)", "softmax(900 * m, axis=0)", "log_softmax(900 * c, axis=-1)", "argmax(m)"],
        *["argmax(c, axis=1)", "argmax(log(v))", "argmax(v > 0)", "sort(log(m), axis=0)"],
        *["sort(c)", "sort(reshape(c, -1)[:21])", "sort(v[:1])", "sort([3, 1, 2]) * v[0]"],
    ],
    "joining and shaping": [
        *["concatenate([v, [1, v[0]], v[:0]])", "concatenate([m, m[:, :1]], axis=-1)"],
        *["concatenate([m, v], axis=None)", "stack([v, 2 * v])", "stack([m, -m], axis=1)"],
        *["reshape(m, (2, -1))", "reshape(c, -1)", "transpose(c)", "transpose(c, (1, 2, 0))"],
        *["diag(v)", "diag(m)", "diag(transpose(m))", "v + zeros((2, 1))", "v * ones(4)"],
        *["v * eye(4)", "v * arange(4)", "v[0] * arange(1, 2, 0.3)", "v[0] * arange(3, 0, -1)"],
        *[
            "linspace(v[0], v[1], 7)",
            "linspace(0, v, 3)",
            "linspace(v[0], 1, 1)",
            "linspace(0, v[0])",
        ],
        "interp([-9, 0, 0.3, 1, 2.5, 4, inf], [0, 1, 2, 4], v)",
        "interp(0.5, [0, 1, 1, 4], v)",
    ],
    "matrix products": [
        *["m @ v", "v @ v", "v[:3] @ m", "m @ transpose(m)", "c @ v", "c @ transpose(m)"],
        *["v[:3] @ c", "transpose(m) @ c", "c @ transpose(c, (0, 2, 1))", "(m > 0) @ v"],
        *["m[:, :0] @ v[:0]", "eye(3) @ m", "m @ ones((4, 2))"],
    ],
    "indexing": [
        *["m[1]", "m[-1, -2]", "m[::-1, 1::2]", "m[:, None]", "c[..., 0]", "c[1, ..., None]"],
        *[
            "v[[3, 3, -4]]",
            "m[[0, 2], [1, 3]]",
            "c[[0, 1], :, [1, 3]]",
            "c[0, :, [1, 3]]",
            "v[9:]",
        ],
        *["m[arange(3) != 1]", "m[:, [True, False, True, True]]", "c[:, eye(4)[:3] > 0]"],
        *["v[[[0, 1], [2, 3]], None]", "(v > 0)[1:]", "v[-99:99]", "v[len(v) // 2]"],
    ],
}


def by_numpy(expression, **values):
    return eval(expression, NUMPY | {"inf": np.inf}, values)  # only this file's own text


def test_every_function_is_compared():
    written = " ".join([*BINARY, *itertools.chain(*ARRAY_EXPRESSIONS.values())])
    elsewhere = {"levels", "logpdf", "logcdf", "logsf", "kepler", "voigt", "convolve"}
    elsewhere |= {"state_probabilities"}
    elsewhere |= {"j0", "j1", "i0", "i1", "i0e", "i1e", "digamma", "interpn"}
    elsewhere |= {"draw", "days", "codes"}
    elsewhere |= {"solve", "solve_triangular", "inv", "det", "logdet", "expm", "cholesky", "outer"}
    assert set(FUNCTIONS) == {*UNARY, *re.findall(r"(\w+)\(", written), *elsewhere}


@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_one_value(name, compute):
    varying, folded = compute([f"{name}(x)", f"{name}(known)"], {"x": POINTS}, known=POINTS)
    # SciPy's gammaln is itself off by 2e-16 beside its zero at 1, by mpmath's account.
    floor = 1e-15 if name == "gammaln" else 1e-300
    assert_agrees(varying, UNARY[name](POINTS), floor=floor)
    assert_agrees(folded[:, 0], UNARY[name](POINTS), floor=floor)


@pytest.mark.parametrize("expression", BINARY)
def test_a_function_of_two_values(expression, compute):
    x, y = PAIRS
    known = re.sub(r"\b([xy])\b", r"known_\1", expression)
    varying, folded = compute([expression, known], {"x": x, "y": y}, known_x=x, known_y=y)
    assert_agrees(varying, by_numpy(expression, x=x, y=y))
    assert_agrees(folded[:, 0], by_numpy(expression, x=x, y=y))


def test_the_short_ways_to_a_power(compute):
    powers = [f"x ** {n}" for n in [0, 1, 2, 3, 7, 16, 17, -1, -2, -5, 0.5, -0.5, 1.5]]
    powers += [f"{base} ** x" for base in [0, 0.5, 1, 2, 10, "(-2)"]]
    for expression, found in zip(powers, compute(powers, {"x": POINTS}), strict=True):
        assert_agrees(found, by_numpy(expression, x=POINTS), expression)


def test_a_chain_of_comparisons_and_booleans_as_numbers(compute):
    between, counted = compute(["0 < x <= 2", "(x > 0) + (x > 1) - True"], {"x": [-1, 1, 2, 3]})
    assert between.tolist() == [False, True, True, False]
    assert counted.tolist() == [-1, 0, 1, 1]


def test_whole_powers_of_ten_in_the_data_have_whole_logarithms(compute):
    (found,) = compute(["floor(log10(k)) + x"], {"x": [0]}, k=10.0 ** np.arange(16))
    assert found[:, 0].tolist() == list(range(16))


@pytest.mark.parametrize("group", ARRAY_EXPRESSIONS)
def test_functions_of_arrays(group, compute):
    generator = np.random.default_rng(3)
    shapes = {"v": (4,), "m": (3, 4), "c": (2, 3, 4)}
    arrays = {name: generator.normal(size=(*shape, 5)) for name, shape in shapes.items()}
    walkers = [{name: array[..., w] for name, array in arrays.items()} for w in range(5)]
    expressions = ARRAY_EXPRESSIONS[group]
    varying = compute(expressions, arrays)
    folded = compute(expressions, {"unused": [0]}, **walkers[0])
    for expression, found, known in zip(expressions, varying, folded, strict=True):
        expected = np.stack([by_numpy(expression, **walker) for walker in walkers], axis=-1)
        assert_agrees(found, expected, expression)
        assert_agrees(known, expected[..., :1], expression)
