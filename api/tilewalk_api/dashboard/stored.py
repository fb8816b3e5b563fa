"""A job's results so far, as the plots read them."""

from typing import Any

from tilewalk_engine.array_types import Array
from tilewalk_engine.chain import Chain
from tilewalk_engine.diagnostics.circular import CentredChain
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.tables import Job

from tilewalk_api.dashboard.outline import Outline
from tilewalk_api.dashboard.reduction.densities import sample
from tilewalk_api.exports.selection import choose_values

MOST_PLOTTED = 8
PLOTTED_AT_FIRST = 5


class Stored:
    def __init__(self, catalogue: Catalogue, job: Job, outline: Outline) -> None:
        self.names, stored = catalogue.chain(job.id)
        self.all_walkers = job.ensembles * job.walkers
        self.summary = catalogue.summary(job.id) or {}
        self.chain: Chain = stored
        if outline.angles and len(stored):  # or an angle near its cut would seem to have two modes
            self.chain = CentredChain(stored, stored.draw_shape, outline.angles)

    def columns(self, asked: list[str]) -> list[int]:
        """The places of the values to plot. With none asked for, the first few."""
        return choose_values(self.names, asked)[: MOST_PLOTTED if asked else PLOTTED_AT_FIRST]

    def title(self, column: int) -> dict[str, Any]:
        name = self.names[column]
        return {
            "name": name,
            "label": self.summary.get("parameters", {}).get(name, {}).get("label"),
        }

    def sample(self, columns: list[int]) -> Array:
        return sample(self.chain, self.all_walkers, columns)
