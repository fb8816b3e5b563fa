"""A job's results so far, as the plots read them."""

from collections.abc import Iterable
from typing import Any

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.diagnostics.circular import CentredChain
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.tables import Job

from tilewalk_api.dashboard.outline import Outline
from tilewalk_api.dashboard.reduction.densities import sample
from tilewalk_api.exports.selection import choose_values

MOST_PLOTTED = 8
PLOTTED_AT_FIRST = 6


class Stored:
    def __init__(self, catalogue: Catalogue, job: Job, outline: Outline) -> None:
        self.names, stored = catalogue.chain(job.id)
        self.all_walkers = job.ensembles * job.walkers
        self.summary = catalogue.summary(job.id) or {}
        self.chain: Chain = stored
        if outline.angles and len(stored):  # or an angle near its cut would seem to have two modes
            self.chain = CentredChain(stored, stored.draw_shape, outline.angles)

    def columns(self, asked: list[str], first: int) -> list[int]:
        """The places of the values to plot. With none asked for, so many of the first."""
        chosen = choose_values(self.names, asked)[: MOST_PLOTTED if asked else first]
        return chosen if len(self.chain) else []

    def titled(self, columns: list[int], plots: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """Each value's numbers, with its name and label."""
        rows, names = self.summary.get("parameters", {}), (self.names[c] for c in columns)
        return [
            {"name": name, "label": rows.get(name, {}).get("label")} | plot
            for name, plot in zip(names, plots, strict=True)
        ]

    def sample(self, columns: list[int]) -> Array:
        return sample(self.chain, self.all_walkers, columns)
