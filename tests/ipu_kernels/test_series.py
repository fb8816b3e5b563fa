"""Our own float32 series, against Python's functions in float64."""

import math

import numpy as np
import torch
from tilewalk_ipu import series


def both(ours, theirs, values):
    x = np.array(values, np.float32)
    return ours(torch.from_numpy(x)).numpy(), np.array([theirs(float(value)) for value in x])


def test_gammaln():
    values = [*np.logspace(-30, 30, 500), *np.linspace(0.01, 12, 500), *np.arange(-9.47, 0, 0.1)]
    np.testing.assert_allclose(*both(series.gammaln, math.lgamma, values), rtol=1e-6, atol=3e-6)


def test_gammaln_at_its_poles():
    found = series.gammaln(torch.tensor([0.0, -1, -7, math.inf, math.nan]))
    np.testing.assert_array_equal(found, [math.inf] * 4 + [math.nan])


def test_erfc_keeps_its_tail():
    # Rounding x squared alone costs 81 times the precision of float32 at x = 9.
    np.testing.assert_allclose(*both(series.erfc, math.erfc, np.linspace(-6, 9, 1500)), rtol=1e-5)
    edges = series.erfc(torch.tensor([-math.inf, math.inf, math.nan]))
    np.testing.assert_array_equal(edges, [2, 0, math.nan])
