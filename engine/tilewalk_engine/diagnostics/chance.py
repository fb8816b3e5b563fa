"""How far chance alone carries the worst of many noisy estimates.

Each that the checks use (a squared error, or the discord between chains) is a variance, and so
about its true value times χ² over its degrees of freedom.
"""

from scipy.special import chdtri

from tilewalk_engine.common import policy


def worst_of(count: int, freedom: float, probability: float = 0.5) -> float:
    """The largest of so many estimates of 1 stays under this, with that probability."""
    return float(chdtri(freedom, 1 - probability ** (1 / count)) / freedom)


def allowance(count: int, freedom: float) -> float:
    """Widens a limit on a variance, so that many parameters pass it as often as a few would."""
    freedom = max(freedom, policy.LEAST_FREEDOM)
    return max(1, worst_of(count, freedom) / worst_of(policy.FEW_PARAMETERS, freedom))
