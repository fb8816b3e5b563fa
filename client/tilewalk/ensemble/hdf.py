"""Steps in an HDF5 file, in emcee's layout, so that either can read and extend the other's."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tilewalk.ensemble.backend import Backend, check_blobs, check_shapes
from tilewalk.ensemble.errors import BadUse, invalid
from tilewalk.ensemble.state import Steps
from tilewalk.installed import optional
from tilewalk.tracing.graph import Array

_RANDOM = "random_state_"  # and a number, for each part of the generator's state


class HDFBackend(Backend):
    """Keeps the steps in the group `name` of a file, which is open only while it is used."""

    def __init__(
        self,
        filename: str | os.PathLike[str],
        name: str = "mcmc",
        read_only: bool = False,
        dtype: DTypeLike | None = None,
        compression: Any = None,
        compression_opts: Any = None,
    ) -> None:
        optional("h5py", "HDFBackend")
        super().__init__(dtype)
        self.filename, self.name, self.read_only = filename, name, read_only
        self.compression, self.compression_opts = compression, compression_opts

    def open(self, mode: str = "r") -> Any:
        """Return the `h5py.File`."""
        if self.read_only and mode != "r":
            raise invalid(f"{self.filename} was opened with `read_only=True`.", BadUse)
        return optional("h5py", "HDFBackend").File(self.filename, mode)

    def _attributes(self, *names: str) -> list[int]:
        with self.open() as file:
            return [int(file[self.name].attrs[name]) for name in names]

    @property
    def initialized(self) -> bool:  # type: ignore[override]
        """A file that is locked or damaged raises, since a sampler would reset an empty one."""
        if not ((path := Path(self.filename)).exists() and path.stat().st_size):
            return False
        with self.open() as file:
            return self.name in file

    @property
    def shape(self) -> tuple[int, int]:
        walkers, dimensions = self._attributes("nwalkers", "ndim")
        return walkers, dimensions

    @property
    def iteration(self) -> int:  # type: ignore[override]
        return self._attributes("iteration")[0]

    @property
    def accepted(self) -> Array:  # type: ignore[override]
        return self._read("accepted", slice(None))

    @property
    def random_state(self) -> Any:
        with self.open() as file:
            found = file[self.name].attrs
            return [found[key] for key in sorted(found) if key.startswith(_RANDOM)] or None

    def has_blobs(self) -> bool:
        return bool(self._attributes("has_blobs")[0])

    def reset(self, nwalkers: int, ndim: int) -> None:
        with self.open("a") as file:
            if self.name in file:
                del file[self.name]
            group = file.create_group(self.name)
            group.attrs.update(
                version="3.1", nwalkers=nwalkers, ndim=ndim, has_blobs=False, iteration=0
            )
            group["accepted"] = np.zeros(nwalkers)
            self._create(group, "chain", (nwalkers, ndim), self.dtype)
            self._create(group, "log_prob", (nwalkers,), self.dtype)

    def _create(self, group: Any, name: str, shape: tuple[int, ...], dtype: Any) -> None:
        packing = {"compression": self.compression, "compression_opts": self.compression_opts}
        group.create_dataset(name, (0, *shape), dtype, maxshape=(None, *shape), **packing)

    def grow(self, ngrow: int, blobs: Array | None) -> None:
        with self.open("a") as file:
            self._make_room(file[self.name], ngrow, blobs)

    def _make_room(self, group: Any, steps: int, blobs: Array | None) -> int:
        """Return the number of steps that are stored."""
        stored = int(group.attrs["iteration"])
        if blobs is not None and (blobs.dtype.hasobject or blobs.dtype.kind == "U"):
            raise invalid("HDF5 cannot hold these blobs. Give a `blobs_dtype` of numbers or bytes.")
        if not stored:
            group.pop("blobs", None)
            if blobs is not None:
                self._create(group, "blobs", blobs.shape[:1], (blobs.dtype, blobs.shape[1:]))
            group.attrs["has_blobs"] = blobs is not None
        old = group.get("blobs")
        check_blobs(None if old is None else (old.shape[1], *old.dtype.shape), blobs)
        if blobs is not None and not np.can_cast(blobs.dtype, old.dtype.base, "same_kind"):
            kinds = f"The stored blobs are {old.dtype.base}, and the new ones {blobs.dtype}."
            raise invalid(f"{kinds} Give a `blobs_dtype` that holds both, from the first step.")
        for dataset in (group["chain"], group["log_prob"], old):
            if dataset is not None and len(dataset) < stored + steps:
                dataset.resize(stored + steps, axis=0)
        return stored

    def save_steps(self, steps: Steps, random_state: Any) -> None:
        with self.open("a") as file:
            group = file[self.name]
            check_shapes(steps, group["chain"].shape[1:])
            first = None if steps.blobs is None else steps.blobs[0]
            stored = self._make_room(group, len(steps), first)
            for name in ("chain", "log_prob", "blobs"):
                if (values := getattr(steps, name)) is not None:
                    group[name][stored : stored + len(steps)] = values
            group["accepted"][:] += steps.accepted.sum(axis=0)
            for place, part in enumerate(random_state or ()):
                group.attrs.modify(f"{_RANDOM}{place}", part)
            group.attrs.modify("iteration", stored + len(steps))  # last, so that it counts no gap

    def _read(self, name: str, rows: slice) -> Array:
        with self.open() as file:
            part: Array = file[self.name][name][rows]
            return part
