from functools import partial

import numpy as np
import pytest
from tilewalk_engine.backends.cpu import native
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.arrays import matmul, reduce, reshape
from tilewalk_engine.graph.node import building, input_node
from tilewalk_engine.graph.numpy_reader import evaluate

from tests.engine import targets
from tests.engine.cpu.instruction_sets import TARGETS
from tests.engine.fitting import errors, finish, prepare

BUSY_MODEL = """param b[3] ~ student_t(4, 0, 2)
param rate in (0, 5)
param shape ~ gamma(2, 1)
eta = X @ b + sin(rate * X[:, 0]) % 0.3 + cumsum(b)[group] + floor(b[0]) + arctan(b[1])
y ~ bernoulli_logit(eta)
abs(X) ~ gamma(shape, rate**shape)"""


def busy_model(rows, text=BUSY_MODEL):
    generator = np.random.default_rng(rows)
    data = {
        "X": generator.normal(size=(rows, 3)),
        "y": generator.integers(0, 2, rows),
        "group": np.arange(rows) % 3,
    }
    return prepare(text, data)[0]


def density_kernel(model, **options):
    return Kernel([model.position], [model.density], **options)


def assert_right(kernel, model):
    points = np.random.default_rng(0).normal(size=(model.dimensions, 45))
    expected = evaluate([model.density], {model.position: points})
    np.testing.assert_allclose(kernel(points), expected, rtol=1e-12)


@pytest.mark.parametrize("target", TARGETS)
def test_each_instruction_set_agrees_with_numpy(target):
    model = busy_model(37)
    assert_right(density_kernel(model, target=target), model)


@pytest.mark.parametrize("target", TARGETS)
def test_each_instruction_set_samples_the_posterior(target):
    line = targets.line()
    result = finish(*prepare(line.text, line.data), target=target)
    assert result.report.converged
    assert max(errors(result, line.exact)) < 0.1


def test_new_data_of_another_length_is_not_compiled_again():
    density_kernel(busy_model(20))
    model = busy_model(333)
    kernel = density_kernel(model)
    assert kernel.was_cached
    assert_right(kernel, model)


@pytest.mark.parametrize(("old", "new"), [("% 0.3", "% 0.35"), ("X[:, 0]", "X[:1, 0]")])
def test_another_literal_or_broadcast_is_compiled_again(old, new):
    density_kernel(busy_model(20))
    model = busy_model(20, BUSY_MODEL.replace(old, new))
    kernel = density_kernel(model)
    assert not kernel.was_cached
    assert_right(kernel, model)


def test_the_cache_on_disk_outlives_the_process_and_survives_damage(tmp_path, monkeypatch):
    model = busy_model(20)

    def compiled_afresh():
        monkeypatch.setattr(native, "_loaded", type(native._loaded)())
        kernel = density_kernel(model, cache=tmp_path)
        assert_right(kernel, model)
        return not kernel.was_cached

    assert compiled_afresh()
    assert not compiled_afresh()
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert compiled_afresh()


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize("size", [1, 2, 7])
def test_products_never_read_above_the_diagonal_of_a_triangular_input(stack, size):
    with building(Limits()):
        x, matrices = input_node("x", (size,)), input_node("matrices", (stack, size, size))
        products = [
            matmul(reshape(matrices, (stack * size, size)), x),
            reduce("add", matrices * x, -1),
        ]
    kernel = Kernel([x], products, triangular=[matrices])
    generator = np.random.default_rng(0)
    lower = np.tril(generator.normal(size=matrices.shape))
    kernel.table = partial(kernel.table, {"matrices": np.where(lower, lower, np.nan)})
    points = generator.normal(size=(size, 5))
    for found in kernel(points):
        np.testing.assert_allclose(found.reshape(stack, size, 5), lower @ points, rtol=1e-12)
