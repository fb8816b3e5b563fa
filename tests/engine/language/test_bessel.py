"""Bessel functions and `digamma`, over their whole range."""

import mpmath as mp
import numpy as np
from scipy import special

from tests.engine.language.references import assert_agrees

SIZES = [0, 1e-300, 1e-9, *np.linspace(0.1, 30, 47), 4 - 1e-15, 4, 8 - 1e-15, 8, 90.5, 713]
POINTS = np.array([*SIZES, *np.negative(SIZES)])


def exact(function, points):
    with mp.workdps(40):
        return np.array([float(function(mp.mpf(x))) for x in points])


def test_the_ordinary_functions_are_good_to_rounding_beside_their_envelope(compute):
    x = np.array([*POINTS, 1e4 + 0.3, 1e9, -1e15, 1e300])
    for order, found in enumerate(compute(["j0(x)", "j1(x)"], {"x": x})):
        expected = exact(lambda at, order=order: mp.besselj(order, at), x)
        envelope = np.where(abs(x) < 1, abs(expected), np.maximum(abs(x), 1) ** -0.5)
        assert (abs(found - expected) <= 1e-13 * envelope).all()


def test_the_modified_functions_keep_their_digits_until_they_overflow(compute):
    x = np.array([*POINTS, 714, -1e5, 1e300])
    found = compute(["i0(x)", "i1(x)", "i0e(x)", "i1e(x)"], {"x": x})
    for order in (0, 1):
        plain = exact(lambda at, order=order: mp.besseli(order, at), x)
        np.testing.assert_allclose(found[order], plain, 1e-13)
        np.testing.assert_allclose(found[2 + order], [special.i0e, special.i1e][order](x), 1e-13)


def test_digamma_keeps_its_digits_beside_its_poles_and_is_scipys_on_them(compute):
    x = np.array([*POINTS, 1.4616321449683623, -1e9 - 0.25, 1e300, np.inf, -np.inf])
    expected = special.digamma(x)
    expected[np.isfinite(expected)] = exact(mp.digamma, x[np.isfinite(expected)])
    assert_agrees(compute(["digamma(x)"], {"x": x})[0], expected, floor=1e-14)


def test_nan_stays_nan(compute):
    calls = [f"{name}(x)" for name in ["j0", "j1", "i0", "i1", "i0e", "i1e", "digamma"]]
    assert np.isnan(compute(calls, {"x": [np.nan]})).all()
