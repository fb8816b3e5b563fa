"""The chain's download formats. Each is written in bounded memory."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tilewalk_api.exports.as_csv import write_csv
from tilewalk_api.exports.as_json import write_json
from tilewalk_api.exports.as_npz import write_npz
from tilewalk_api.exports.as_stan_csv import write_stan_csv
from tilewalk_api.exports.selection import Selection


class Format(NamedTuple):
    media_type: str
    ending: str
    # HDF5 cannot be streamed as it is written. For it, this names a module, loaded on first use,
    # whose `build(path, selection, job, catalogue, groups)` makes a temporary file.
    write: Callable[[Selection], Iterator[bytes]] | str
    chains: tuple[str, ...] = ("walkers", "ensembles")  # that it can hold


FORMATS = {
    "json": Format("application/json", "json", write_json),
    "npz": Format("application/octet-stream", "npz", write_npz),
    "csv": Format("text/csv", "csv", write_csv),
    "stan_csv": Format("application/zip", "zip", write_stan_csv, ("ensembles",)),
    "netcdf": Format("application/x-netcdf", "nc", f"{__name__}.as_netcdf"),
    "emcee": Format("application/x-hdf5", "h5", f"{__name__}.as_emcee", ("walkers",)),
}
