"""A line fit, as emcee's users write it."""

import numpy as np

from tests.service.harness import LINE_DATA, LINE_POSTERIOR

X, Y = np.array(LINE_DATA["x"]), np.array(LINE_DATA["y"])
BALL = [2, 1] + 0.01 * np.random.default_rng(0).standard_normal((16, 2))


def line(theta, y=Y):
    if not 0 < theta[0] < 5:
        return -np.inf
    return -2 * np.sum((y - theta[0] * X - theta[1]) ** 2)


def assert_line(sampler):
    chain = sampler.get_chain(discard=200, flat=True)
    means, widths = np.transpose(list(LINE_POSTERIOR.values()))
    error = np.sqrt(sampler.get_autocorr_time(discard=200) / len(chain))
    assert np.all(np.abs(chain.mean(axis=0) - means) < 4 * error * widths)
    assert np.all(np.abs(chain.std(axis=0) / widths - 1) < 4 * error)


def hidden_line(theta, y=Y):
    """The same, in a form that cannot be traced."""
    return line(np.frombuffer(theta.tobytes()), y)
