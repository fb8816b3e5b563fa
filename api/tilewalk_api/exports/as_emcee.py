"""The HDF5 layout that `emcee.backends.HDFBackend` reads."""

from pathlib import Path

import h5py
import numpy as np
from tilewalk_engine.common.faults import Fault, Refusal
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.tables import Job

from tilewalk_api.exports.groups import Groups
from tilewalk_api.exports.selection import Selection


def build(
    path: Path, selection: Selection, job: Job, _catalogue: Catalogue, _groups: Groups
) -> None:
    if not selection.values:
        message = "The job's `keep` is empty, and emcee's format needs a value. Choose another."
        raise Refusal(Fault("not_kept", message, ("format",)))
    draws, walkers = len(selection.rows), selection.walkers
    with h5py.File(path, "w") as file:
        group = file.create_group("mcmc")
        group.attrs.update(
            version="3.1",  # of the layout
            nwalkers=walkers,
            ndim=len(selection.values),
            has_blobs=False,
            iteration=draws,
            tilewalk_version=job.version,
        )
        group["names"] = np.array(selection.names, h5py.string_dtype())
        # Acceptance is not kept by walker, so each has the job's own rate.
        group["accepted"] = np.full(walkers, (job.stats.get("acceptance") or 0.0) * draws)
        for name, values, shape in (
            ("chain", selection.values, (walkers, len(selection.values))),
            ("log_prob", [selection.log_prob], (walkers,)),
        ):
            # Resizable, as emcee's own are, so that emcee can add to the file.
            chunk = (max(1, min(draws, selection.block_draws(len(values)))), *shape)
            stored = group.create_dataset(
                name, (draws, *shape), "f8", maxshape=(None, *shape), chunks=chunk
            )
            start = 0
            for block in selection.blocks(values):
                stored[start : start + len(block)] = block.reshape(-1, *shape)
                start += len(block)
