"""The integrated autocorrelation time by emcee's estimator, so that scripts see the same numbers.

The walkers' autocorrelation functions are averaged, and summed up to the first lag that is `c`
times the sum so far (Sokal 1997, "Monte Carlo methods in statistical mechanics").
"""

import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewalk.ensemble.errors import invalid
from tilewalk.errors import Error, warn
from tilewalk.tracing.graph import Array


class AutocorrError(Error):
    """The chain is too short for its estimate, which is in `tau`."""

    def __init__(self, tau: Array, message: str) -> None:
        Exception.__init__(self, tau, message)
        self.tau = tau

    def __str__(self) -> str:
        return str(self.args[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return _error, self.args


@cache
def _joined(theirs: type[Exception]) -> type[AutocorrError]:
    return type("AutocorrError", (AutocorrError, theirs), {})


def _error(tau: Array, message: str) -> AutocorrError:
    """A script or library that still imports emcee may be catching emcee's own error."""
    theirs = getattr(sys.modules.get("emcee.autocorr"), "AutocorrError", AutocorrError)
    return (AutocorrError if theirs is AutocorrError else _joined(theirs))(tau, message)


def _autocorrelations(series: Array) -> Array:
    """Of each column."""
    steps = len(series)
    padded = 2 ** (2 * steps - 1).bit_length()
    spectrum = np.fft.rfft(series - series.mean(axis=0), padded, axis=0)
    covariances = np.fft.irfft(np.abs(spectrum) ** 2, padded, axis=0)[:steps]
    with np.errstate(invalid="ignore"):  # a walker that never moved gives NaN
        correlations: Array = covariances / covariances[0]
    return correlations


def function_1d(x: ArrayLike) -> Array:
    """Return the autocorrelation of a series at each lag."""
    if (series := np.atleast_1d(x)).ndim != 1:
        raise invalid(f"The series must have one axis, but has the shape {series.shape}.")
    return _autocorrelations(series)


def _of_one_parameter(series: Array, c: float) -> float:
    times = 2 * np.cumsum(_autocorrelations(series).mean(axis=1)) - 1
    return float(times[np.argmin(np.arange(len(series)) < c * times)])


def integrated_time(
    x: ArrayLike, c: float = 5, tol: float = 50, quiet: bool = False, has_walkers: bool = True
) -> Array:
    """Return each parameter's time, from the axes (steps, walkers, parameters) or the first few.

    Without `has_walkers`, two axes are (steps, parameters).
    """
    if (chain := np.atleast_1d(x)).ndim > 3 or not chain.size:
        raise invalid(f"The shape {chain.shape} is not (steps, walkers, parameters).")
    if chain.ndim < 3:
        chain = chain.reshape((len(chain), -1, 1) if has_walkers else (len(chain), 1, -1))
    tau = np.array([_of_one_parameter(series, c) for series in np.moveaxis(chain, -1, 0)])
    if too_slow := np.count_nonzero(tol * tau > len(chain)):
        message = (
            f"The chain is shorter than {tol:g} times the integrated autocorrelation time for "
            f"{too_slow} parameter(s), so the estimate may be too low. Run a longer chain, or pass "
            f"`quiet=True`. It has {len(chain):,} steps, and tau is {tau}."
        )
        if not quiet:
            raise _error(tau, message)
        warn(message)
    return tau
