"""A traced function, and the comparisons that it goes through on its way to a posterior."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewalk.errors import Json, warn
from tilewalk.tracing.checking import Mismatch, Reference
from tilewalk.tracing.errors import refusal
from tilewalk.tracing.graph import Array

_CHECKED_DRAWS = 48
# The sampler may fold sums over the data, and accelerators compute in float32.
_SLACK, _FLOAT32_SLACK = 1e-4, 0.05


class Traced:
    """Made by `tilewalk.trace`, for `Client.submit`. `model` is `.tw` text, `data` its arrays."""

    def __init__(
        self,
        model: str,
        data: dict[str, Array],
        names: Sequence[str] | None,
        start: Array,
        reference: Reference,
    ) -> None:
        self._model, self._data = model, data
        self._names, self._start, self._reference = names, start, reference

    @property
    def model(self) -> str:
        return self._model

    @property
    def data(self) -> dict[str, Array]:
        return dict(self._data)

    def __repr__(self) -> str:
        return self._model

    def _by_name(self, points: Array) -> dict[str, Any]:
        if self._names is None:
            return {"theta": points.tolist()}
        return dict(zip(self._names, points.T.tolist(), strict=True))

    def _sampler(self, given: dict[str, Any]) -> dict[str, Any]:
        """The `sampler` fields of a job, with the start unless another is given."""
        for field in ("prior_only", "evidence"):
            if given.get(field):
                raise refusal(
                    f"A traced model cannot tell prior from likelihood, so it has no `{field}`.",
                    "Write the model in the .tw language. `traced.model` is a start.",
                    None,
                )
        if given.get("keep") is not None:
            raise refusal(
                "A traced model's draws are checked against its function, which needs them whole.",
                "Leave `keep` out, or submit `traced.model` and `traced.data`.",
                None,
            )
        own: dict[str, Any] = {"evidence": False}
        if given.get("init") is None and given.get("init_walkers") is None:
            if self._start.ndim == 1:
                own["init"] = self._by_name(self._start)
            elif given.get("init_scale") is None:
                own["init_walkers"] = self._by_name(self._start)
            else:
                own["init"] = self._by_name(self._reference.points[0])
        return own | {field: value for field, value in given.items() if value is not None}

    def _points(self) -> dict[str, Any]:
        return self._by_name(self._reference.points)

    def _check_server(self, log_prob: list[float | None]) -> None:
        """`log_prob` is what a server makes of the text at `_points`."""
        if mismatch := self._reference.mismatch(log_prob):
            raise refusal(
                f"The server's reading of the traced model differs from the function: {mismatch}.",
                "No job was made. If the function loses many digits to rounding, rescale its data.",
                self._reference.original.place,
            )

    def _mismatch_at_draws(self, draws: Array, log_prob: Array, job: Json) -> Mismatch | None:
        """Compare the sampler's own log densities, at a sample of its draws."""
        earlier = self._reference
        picks = np.random.default_rng(0).choice(log_prob.size, min(log_prob.size, _CHECKED_DRAWS))
        points, found = draws.reshape(log_prob.size, -1)[picks], log_prob.ravel()[picks]
        at = dict(zip(map(bytes, points), found.tolist(), strict=True))
        # No draw lies where the density has underflowed.
        later = Reference.at(earlier.original, points, replace(earlier.leeway, underflow=-np.inf))
        slack = _SLACK if str(job["device"]).startswith("cpu") else _FLOAT32_SLACK
        mismatch = later.mismatch((at[bytes(point)] for point in later.points), slack)
        if (mismatch or later.errors) and not earlier.still_holds():
            warn("The function or its data changed after tracing, so the draws were not checked.")
            return None
        if later.errors:
            warn("The function raises an error at draws of the traced model. Check its bounds.")
        return mismatch
