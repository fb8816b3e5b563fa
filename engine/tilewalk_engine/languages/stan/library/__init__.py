"""Stan's functions, operators and distributions, as rows that map onto the shared catalogue."""

from tilewalk_engine.languages.stan.library import (  # noqa: F401  (each fills the table)
    arithmetic,
    containers,
    linear_algebra,
    probability,
    processes,
    solvers,
    special,
    transforms,
)
from tilewalk_engine.languages.stan.library.table import LIBRARY

__all__ = ["LIBRARY", "current_name", "why_refused"]

_RENAMED = {"_lupdf": "_lpdf", "_lupmf": "_lpmf", "_ccdf_log": "_lccdf", "_cdf_log": "_lcdf"}
_DENSITIES = ("_lpdf", "_lpmf")
# By how their names begin.
_REFUSED = {
    "It needs complex numbers.": (
        "to_complex get_real get_imag arg conj norm proj polar fft inv_fft complex_schur "
        "eigenvalues eigenvectors eigendecompose"
    ),
    "Declare the latent values as parameters.": "laplace generate_laplace",
    "Write an ODE whose function calls `solve_newton`.": "dae",
    "Write it as a function of your own.": "wiener_lcdf wiener_lccdf",
}


def current_name(written: str) -> str:
    """Constants are always kept, so `_lupdf` is `_lpdf`. Older versions had `_log` for both."""
    if written in LIBRARY:
        return written
    for old, new in _RENAMED.items():
        if written.endswith(old):
            return written.removesuffix(old) + new
    names = (written.removesuffix("_log") + suffix for suffix in _DENSITIES)
    return next((name for name in names if written.endswith("_log") and name in LIBRARY), written)


def why_refused(name: str) -> str:
    """Empty unless it is one of Stan's that has no row."""
    for reason, words in _REFUSED.items():
        if any(f"{name}_".startswith(f"{word}_") for word in words.split()):
            return reason
    return ""
