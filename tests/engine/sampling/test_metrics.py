"""Every form of metric against the covariance that it stands for."""

from typing import get_args

import numpy as np
import pytest
from tilewalk_engine.run.checkpoint import decode, encode
from tilewalk_engine.run.state import State
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.metric import AnyMetric, Dense, Diagonal, LowRank
from tilewalk_engine.samplers.mode import Mode

SCALES = np.logspace(-20, 20, 6)
VECTORS = np.random.default_rng(0).normal(size=(2, 3, 6))
AXES = np.random.default_rng(1).normal(size=(6, 8))
DIRECTIONS, STRETCHES = np.linalg.qr(AXES[:, :2])[0].T, np.array([0.1, 30])
# Each form, and its covariance in units of the scales.
EXAMPLES = {
    Diagonal: (Diagonal(SCALES), np.eye(6)),
    LowRank: (
        LowRank(SCALES, DIRECTIONS, STRETCHES),
        np.eye(6) + DIRECTIONS.T @ np.diag(STRETCHES**2 - 1) @ DIRECTIONS,
    ),
    Dense: (Dense.from_axes(SCALES[:, None] * AXES), AXES @ AXES.T),
}
pytestmark = pytest.mark.parametrize("form", get_args(AnyMetric))


def assert_stands_for(metric, covariance, scales):
    factor = metric.colour(np.eye(6)).T / scales[:, None]
    np.testing.assert_allclose(factor @ factor.T, covariance, atol=1e-10)
    np.testing.assert_allclose(metric.whiten(metric.colour(VECTORS)), VECTORS)
    np.testing.assert_allclose(metric.whiten_gradient(VECTORS / scales), VECTORS @ factor)
    log_volume = np.linalg.slogdet(covariance).logabsdet / 2 + np.log(scales).sum()
    assert metric.log_volume == pytest.approx(log_volume, abs=1e-10)
    precisions = np.linalg.inv(covariance).diagonal()
    np.testing.assert_allclose(metric.conditional_sds, scales / np.sqrt(precisions))


def test_it_stands_for_its_covariance(form):
    assert_stands_for(*EXAMPLES[form], SCALES)


@pytest.mark.parametrize("factors", [3.0, np.arange(1.0, 7)])
def test_scaling(form, factors):
    metric, covariance = EXAMPLES[form]
    assert_stands_for(metric.scaled(factors), covariance, factors * SCALES)


def test_its_dense_form_is_triangular(form):
    metric, covariance = EXAMPLES[form]
    assert_stands_for(metric.dense, covariance, SCALES)
    assert not np.triu(metric.dense.factor, 1).any()
    assert not np.triu(metric.dense.whitener, 1).any()


def test_it_survives_a_checkpoint(form):
    metric, covariance = EXAMPLES[form]
    state = State()
    state.search.modes.found.append(Mode(Ellipsoid(np.zeros(6), metric), 0, 0, 1))
    stored = decode(encode(state)).search.modes.found[0].extent.metric
    assert type(stored) is form
    assert_stands_for(stored, covariance, SCALES)
