"""Which draws follow a divergent trajectory. The job's checkpoint has the list."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.run.checkpoint import decode
from tilewalk_engine.run.state import Sampling
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.store import JobFolder
from tilewalk_jobs.tables import Job

from tilewalk_api.exports.selection import Selection

_TRIES = 5  # a running job's next slice removes its checkpoint


def _divergent_draws(job: Job, catalogue: Catalogue) -> AnyArray | None:
    if not job.stats.get("divergences"):
        return np.zeros(0, int)
    for _ in range(_TRIES):
        name = catalogue.get(job.id).checkpoint
        with suppress(FileNotFoundError):
            phase = decode(JobFolder(catalogue.settings, job.id).read(name or "")).phase
            assert isinstance(phase, Sampling)
            seen = phase.record.trajectories
            known = seen.divergent_draws
            return known if known is not None and len(known) == seen.divergences else None
    return None


def diverging(selection: Selection, job: Job, catalogue: Catalogue) -> Iterator[AnyArray] | None:
    """Blocks of flags, or None if they are not known. A draw answers for those thinned out."""
    if job.sampler.get("moves") != "hmc" or (found := _divergent_draws(job, catalogue)) is None:
        return None
    rows, (stored, walkers) = selection.rows, np.divmod(found, selection.walkers)
    draws = -((rows.start - stored) // rows.step)
    inside = (draws >= 0) & (draws < len(rows))
    chains, turns = np.divmod(walkers[inside], selection.walkers // selection.chains)
    draws, step = turns * len(rows) + draws[inside], selection.block_draws(1)

    def block(start: int) -> AnyArray:
        flags = np.zeros((min(step, selection.draws - start), selection.chains), bool)
        own = (draws >= start) & (draws < start + step)
        flags[draws[own] - start, chains[own]] = True
        return flags

    return map(block, range(0, selection.draws, step))
