"""The names of `emcee.autocorr`."""

from tilewalk.ensemble.autocorrelation import AutocorrError, function_1d, integrated_time

__all__ = ["AutocorrError", "function_1d", "integrated_time"]
