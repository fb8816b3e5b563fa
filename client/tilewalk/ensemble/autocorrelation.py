"""The integrated autocorrelation time by emcee's estimator, so that scripts see the same numbers.

The walkers' autocorrelation functions are averaged, and summed up to the first lag that is `c`
times the sum so far (Sokal 1997, "Monte Carlo methods in statistical mechanics").
"""

import sys

import numpy as np

from tilewalk.errors import Error, warn
from tilewalk.tracing.graph import Array


class AutocorrError(Error):
    """The chain is too short for its estimate, which is in `tau`."""

    def __init__(self, tau: Array, message: str) -> None:
        super().__init__(tau, message)  # so that it can leave a process pool
        self.tau = tau

    def __str__(self) -> str:
        return str(self.args[1])


def _of_one_parameter(series: Array, c: float) -> float:
    steps = len(series)
    padded = 2 ** (2 * steps - 1).bit_length()
    spectrum = np.fft.rfft(series - series.mean(axis=0), padded, axis=0)
    covariances = np.fft.irfft(np.abs(spectrum) ** 2, padded, axis=0)[:steps]
    with np.errstate(invalid="ignore"):  # a walker that never moved gives NaN
        times = 2 * np.cumsum((covariances / covariances[0]).mean(axis=1)) - 1
    return float(times[np.argmin(np.arange(steps) < c * times)])


def integrated_time(chain: Array, c: float = 5, tol: float = 50, quiet: bool = False) -> Array:
    tau = np.array([_of_one_parameter(series, c) for series in np.moveaxis(chain, -1, 0)])
    if too_slow := np.count_nonzero(tol * tau > len(chain)):
        message = (
            f"The chain is shorter than {tol:g} times the integrated autocorrelation time for "
            f"{too_slow} parameter(s), so the estimate may be too low. Run a longer chain, or pass "
            f"`quiet=True`. It has {len(chain):,} steps, and tau is {tau}."
        )
        if not quiet:
            # A script that still imports emcee may be catching emcee's own error.
            raise getattr(sys.modules.get("emcee.autocorr"), "AutocorrError", AutocorrError)(
                tau, message
            )
        warn(message)
    return tau
