import mpmath
import numpy as np
import pytest
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import building, elementwise, input_node
from tilewalk_engine.graph.operation import ELEMENTWISE

from tests.engine.cpu.instruction_sets import TARGETS

COUNT = 50_000
EDGES = np.array(
    [0, 5e-324, 1e-310, 2.3e-308, 1e-17, 1e-4, 1, 709.78, 709.79, 745.1, 745.2, 1.79e308, np.inf]
)


def spread(generator, low, high):
    return np.exp(generator.uniform(np.log(low), np.log(high), COUNT))


def signed(x):
    return np.concatenate([x, -x])


def angles(generator):
    near_zeros = generator.integers(1, 2**24, COUNT) * (np.pi / 2)
    return signed(
        np.hstack([spread(generator, 1e-10, 1e15), np.arange(99) * np.pi / 2, near_zeros])
    )


ARGUMENTS = {
    "exp": lambda g: np.hstack([g.uniform(-745, 709.7, COUNT), signed(spread(g, 1e-20, 5))]),
    "expm1": lambda g: np.hstack([g.uniform(-50, 709.7, COUNT), signed(spread(g, 1e-20, 5))]),
    "log": lambda g: np.hstack([spread(g, 1e-323, 1e308), 1 + signed(spread(g, 1e-16, 0.9))]),
    "log1p": lambda g: np.hstack([spread(g, 1e-300, 1e308), signed(spread(g, 1e-18, 1))]),
    "softplus": lambda g: signed(spread(g, 1e-10, 700)),
    "sin": angles,
    "cos": angles,
}
EXACT = {"softplus": lambda x: mpmath.log1p(mpmath.exp(x))}


def compiled(name, target):
    with building(Limits()):
        x = input_node("x", ())
        kernel = Kernel([x], [elementwise(name, x)], target=target)
    return lambda values: kernel(values)[0]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ARGUMENTS)
def test_within_four_ulp(name, target):
    x = ARGUMENTS[name](np.random.default_rng(0))
    found = compiled(name, target)(x)
    # NumPy picks out the likeliest failures, and mpmath judges them.
    rough = ELEMENTWISE[name].meaning(x)
    suspects = np.argsort(np.nan_to_num(abs(found - rough) / np.spacing(abs(rough)), nan=np.inf))
    function = EXACT.get(name) or getattr(mpmath, name)
    with mpmath.workdps(50):
        for place in suspects[-100:]:
            exact = function(mpmath.mpf(x[place]))
            assert abs(found[place] - exact) / np.spacing(abs(float(exact))) <= 4, x[place]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ARGUMENTS)
def test_edges_are_those_of_numpy(name, target):
    x = np.append(signed(EDGES), np.nan)
    with np.errstate(all="ignore"):
        expected = ELEMENTWISE[name].meaning(x)
    np.testing.assert_allclose(compiled(name, target)(x), expected, rtol=1e-15, atol=5e-324)


@pytest.mark.parametrize("name", ["sin", "gammaln"])
def test_a_lane_does_not_depend_on_its_neighbours(name):
    function, x = compiled(name, None), np.random.default_rng(0).uniform(0.1, 50, 64)
    beside_odd_ones = np.where(np.arange(64) % 2, x, -1e300)
    assert function(beside_odd_ones)[1::2].tobytes() == function(x)[1::2].tobytes()
