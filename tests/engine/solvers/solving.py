"""A model's `result` and its derivatives, from NumPy and from compiled code."""

from unittest import mock

import numpy as np
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import building, constant
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.solvers import control

from tests.engine.language.models import build


class Solved:
    """The text reads the vector `p`, and assigns `result`."""

    def __init__(self, text, size, **data):
        self.model = build(f"param p[{size}] ~ normal(0, 1)\n{text}", **data)
        result = self.model.named["result"]
        self.weights = np.random.default_rng(0).uniform(0.5, 1.5, result.shape)
        with building():
            total = arrays.reduce("add", result * constant(self.weights))
            self.outputs = [result, *value_and_gradient(total, [self.model.position])[1]]

    def at(self, point, compiled=False, gradient=True):
        columns, outputs = np.array(point, float)[:, None], self.outputs[: 1 + gradient]
        if compiled:
            found = Kernel([self.model.position], outputs, lanes=8)(columns)
        else:
            with mock.patch.object(control, "run_compiled", None):
                found = evaluate(outputs, {self.model.position: columns})
        return [array[..., 0] for array in found]

    def differences(self, exact, point):
        """The gradient of the weighted sum, by a rule of the fourth order."""
        steps = 1e-3 * np.diag(np.abs(point))
        rule = {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12}
        return [
            sum(w * np.sum(self.weights * exact(*(point + k * step))) for k, w in rule.items())
            / step.sum()
            for step in steps
        ]


def check(text, point, exact, rtol, *, compiled, gradient_rtol=None, **data):
    """`exact` takes the elements of `p`."""
    solved, point = Solved(text, len(point), **data), np.array(point, float)
    value, gradient = solved.at(point, compiled)
    wanted = np.asarray(exact(*point))
    np.testing.assert_allclose(value, wanted, rtol=rtol, atol=1e-3 * rtol * np.abs(wanted).max())
    slopes = solved.differences(exact, point) * point
    rtol = gradient_rtol or max(rtol, 1e-8)
    np.testing.assert_allclose(gradient * point, slopes, rtol=rtol, atol=rtol * abs(slopes).max())
