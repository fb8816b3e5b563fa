"""The names of `emcee.backends`."""

from tilewalk.ensemble.backend import Backend
from tilewalk.ensemble.hdf import HDFBackend

__all__ = ["Backend", "HDFBackend"]
