"""`kepler`, `voigt`, `convolve`, `interp` and Gaussian processes."""

import mpmath
import numpy as np
import pytest
from scipy import special, stats

from tests.engine.language.models import fault
from tests.engine.language.references import assert_agrees

GENERATOR = np.random.default_rng(8)


def test_kepler_inverts_keplers_equation(compute):
    anomalies = [0, 1e-200, 1e-9, 1e-3, *np.linspace(-7, 7, 57), np.pi, 2 * np.pi - 0.01, 1000.3]
    anomaly, e = (x.ravel() for x in np.meshgrid(anomalies, [0, 1e-9, 0.1, 0.5, 0.9, 0.99, 0.999]))
    with mpmath.workdps(40):
        mean = [float(x - k * mpmath.sin(x)) for x, k in zip(anomaly, e, strict=True)]
    assert_agrees(compute(["kepler(m, e)"], {"m": mean, "e": e})[0], anomaly)
    assert np.isnan(compute(["kepler(1, e)"], {"e": [-0.1, 1, 2, np.nan]})).all()


def test_voigt_agrees_with_scipy_from_its_core_to_its_wings(compute):
    xs = [0, 1e-9, *np.linspace(-12, 12, 49), *np.sqrt(0.125) * np.arange(9), 30, 1e4, -1e9]
    gammas = [0, 1e-30, 1e-8, 1e-3, 0.3, 2, 8.8, 8.9, 50, 1e7]
    x, sigma, gamma = (a.ravel() for a in np.meshgrid(xs, [0, 1e-12, 1, 3e5], gammas))
    (found,) = compute(["voigt(x, s, g)"], {"x": x, "s": sigma, "g": gamma})
    assert_agrees(found, special.voigt_profile(x, sigma, gamma))


@pytest.mark.parametrize("sizes", [(7, 3), (4, 7), (6, 6), (1, 5), (2, 2)])
def test_convolve_is_numpys(sizes, compute):
    a, v = (GENERATOR.normal(size=(size, 2)) for size in sizes)
    modes = ["full", "same", "valid"]
    found = compute([f'convolve(a, v, "{mode}")' for mode in modes], {"a": a, "v": v})
    for mode, ours in zip(modes, found, strict=True):
        assert_agrees(ours[:, 1], np.convolve(a[:, 1], v[:, 1], mode), mode, floor=1e-14)


def test_a_long_convolution_needs_no_window_for_each_result(compute):
    x, v = GENERATOR.normal(size=9001), GENERATOR.normal(size=8000)
    (found,) = compute(['convolve(a * x, v, mode="same")'], {"a": [2]}, x=x, v=v)
    assert_agrees(found[:, 0], np.convolve(2 * x, v, "same"), floor=1e-11)


@pytest.mark.parametrize("size", [1, 2, 5, 64])
def test_interp_takes_parameters_anywhere(size, compute):
    xp, fp = np.sort(GENERATOR.normal(size=(size, 3)), 0), GENERATOR.normal(size=(size, 3))
    x = np.concatenate([2 * GENERATOR.normal(size=(9, 3)), xp[[0, -1]], [[np.inf, -np.inf, 0]]])
    found = compute(
        ["interp(x, xp, fp)", "interp(x, xd, fd)", "interp(d, xp, fd, left=7, right=x[0])"],
        {"x": x, "xp": xp, "fp": fp},
        d=x[:, 0],
        xd=xp[:, 0],
        fd=fp[:, 0],
    )
    for k in range(3):
        expected = [
            np.interp(x[:, k], xp[:, k], fp[:, k]),
            np.interp(x[:, k], xp[:, 0], fp[:, 0]),
            np.interp(x[:, 0], xp[:, k], fp[:, 0], 7, x[0, k]),
        ]
        assert_agrees(np.array(found)[..., k], expected, floor=1e-14)


def test_interp_gives_nan_for_nan_and_for_points_out_of_order(compute):
    (found,) = compute(["interp(x, [0, a, 2], [0, 1, 4])"], {"x": [np.nan, 1, 1], "a": [1, 3, 1]})
    assert_agrees(found, [np.nan, np.nan, 1])


def test_a_gaussian_process_on_100_points(compute):
    t, y = np.sort(GENERATOR.uniform(0, 10, 100)), GENERATOR.normal(size=100)
    heights, scales = np.array([0.5, 2, 1, -1, np.nan]), np.array([0.3, 1.5, 4, 1, 1])
    (found,) = compute(
        ["logpdf(multi_normal(h, h * exp(-((t[:, None] - t) / s)**2) + 0.1 * eye(100)), y)"],
        {"h": heights, "s": scales},
        t=t,
        y=y,
    )
    expected = [
        stats.multivariate_normal(
            np.full(100, h), h * np.exp(-(((t[:, None] - t) / s) ** 2)) + 0.1 * np.eye(100)
        ).logpdf(y)
        for h, s in zip(heights[:3], scales, strict=False)
    ]
    assert_agrees(found, [*expected, -np.inf, np.nan])


def test_a_varying_covariance_broadcasts_and_is_checked(compute):
    x, errors = GENERATOR.normal(size=(5, 3, 2)), GENERATOR.uniform(0.1, 1, (3, 1, 1)) * np.eye(2)
    shared, each, single, lopsided = compute(
        [
            "logpdf(multi_normal([0, 1], [[1, r], [r, 1]]), x)",
            "logpdf(multi_normal([0, 1], [[1, r], [r, 1]] + errors), x)",
            "logpdf(multi_normal(0, [[r]]), [0.3])",
            "logpdf(multi_normal(0, [[1, 0], [r, 1]]), x[0, 0])",
        ],
        {"r": [0.6, 1, -3]},
        x=x,
        errors=errors,
    )
    cov = np.array([[1, 0.6], [0.6, 1]])
    assert_agrees(shared[..., 0], stats.multivariate_normal([0, 1], cov).logpdf(x))
    expected = [
        stats.multivariate_normal([0, 1], cov + errors[k]).logpdf(x[:, k]) for k in range(3)
    ]
    assert_agrees(each[..., 0], np.transpose(expected))
    assert_agrees(single, [*stats.norm(0, np.sqrt([0.6, 1])).logpdf(0.3), -np.inf])
    assert np.isneginf(shared[..., 1:]).all()
    assert np.isnan(lopsided).all()


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ('convolve(y, y, "circular")', '"same"'),
        ("convolve(eye(2), y)", "two vectors"),
        ("interp(a, [2, 1], y)", "must increase"),
        ("interp(a, y, [1, 2, 3])", "one length"),
    ],
)
def test_faults(expression, words):
    assert words in fault(f"param a in (0, 1)\nb = {expression}", y=[1, 2]).message
