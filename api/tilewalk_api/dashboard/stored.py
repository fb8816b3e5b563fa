"""A job's results so far, as the plots read them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.diagnostics.circular import CentredChain
from tilewalk_engine.model.angles import Angles
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.tables import Job

from tilewalk_api.dashboard.outline import Outline
from tilewalk_api.dashboard.reduction.densities import sample
from tilewalk_api.exports.selection import choose_values, default_values

MOST_PLOTTED = 8
PLOTTED_AT_FIRST = 6


class Stored:
    def __init__(self, catalogue: Catalogue, job: Job, outline: Outline) -> None:
        self.names, self.draws = catalogue.draws(job.id)
        self.all_walkers = job.ensembles * job.walkers
        self.summary = catalogue.summary(job)
        self._angles = outline.angles

    def chain(self, columns: list[int]) -> Chain:
        """With each angle centred, or one near its cut would seem to have two modes."""
        stored, angles = self.draws.covering(columns), self._angles
        if not angles or not len(stored):
            return stored
        shown = np.isin(angles.columns, columns)
        parts = (angles.rows, angles.columns, angles.low, angles.period)
        return CentredChain(stored, stored.draw_shape, Angles(*(part[shown] for part in parts)))

    def period(self, column: int) -> float | None:
        """Of an angle."""
        periods = self._angles.period[self._angles.columns == column] if self._angles else []
        return next(map(float, periods), None)

    def columns(self, asked: list[str], first: int) -> list[int]:
        """The places of the values to plot. With none asked for, so many of the foremost."""
        chosen = choose_values(self.names, asked)[:MOST_PLOTTED]
        if not len(self.draws):
            return []
        return chosen or default_values(
            self.names, self.draws, self.summary.get("parameters", {}), first
        )

    def titled(self, columns: list[int], plots: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """Each value's numbers, with its name and label."""
        rows, names = self.summary.get("parameters", {}), (self.names[c] for c in columns)
        return [
            {"name": name, "label": rows.get(name, {}).get("label")} | plot
            for name, plot in zip(names, plots, strict=True)
        ]

    def sample(self, columns: list[int]) -> Array:
        return sample(self.chain(columns), self.all_walkers, columns)
