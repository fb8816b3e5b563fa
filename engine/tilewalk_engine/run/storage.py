"""What a job stores of its draws, and whether that fits.

With `keep`, the chain holds only those values. Beside it is a sample of every value: each n-th
draw, where n doubles whenever the sample outgrows its bound.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass

from tilewalk_engine.common import policy
from tilewalk_engine.common.faults import Fault, Notice
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.names import UnknownName, places_of
from tilewalk_engine.run.settings import SamplerSettings

_KEEP = 'list in `keep` the values whose draws you need, as in `"keep": ["{name}"]`'


@dataclass(frozen=True)
class Storage:
    draw_shape: tuple[int, int, int]  # ensembles, values + 1, walkers
    kept: list[int] | None  # the places of the values in the chain; None for all

    @classmethod
    def of(
        cls, names: list[str], keep: list[str] | None, ensembles: int, walkers: int
    ) -> "Storage":
        try:
            kept = None if keep is None else sorted(places_of(names, keep))
        except UnknownName as unknown:
            hint = unknown.hint or " Name a `param` or a `derived` value."
            message = f"The model has no parameter or derived value `{unknown.name}`.{hint}"
            raise Fault("unknown_name", message, ("sampler", "keep")) from None
        is_all = kept is None or len(kept) == len(names)
        return cls((ensembles, len(names) + 1, walkers), None if is_all else kept)

    @property
    def draw_bytes(self) -> int:
        """With every value."""
        return 8 * math.prod(self.draw_shape)

    @property
    def sample_draws(self) -> int:
        """The most that the sample holds. It always has over half as many, or else all."""
        ensembles, _, walkers = self.draw_shape
        wanted = policy.SAMPLE_POINTS // (ensembles * walkers)
        return max(policy.LEAST_SAMPLE_DRAWS, min(wanted, policy.SAMPLE_BYTES // self.draw_bytes))

    def bytes_of(self, draws: int) -> int:
        """At most."""
        if self.kept is None:
            return draws * self.draw_bytes
        each = self.draw_bytes // self.draw_shape[1] * (len(self.kept) + 1)
        return draws * each + min(draws, self.sample_draws) * self.draw_bytes

    def draws_within(self, size: int) -> int:
        return bisect_right(range(size // 8 + 1), size, key=self.bytes_of) - 1


def _size_text(size: float) -> str:
    units = ["bytes", "kB", "MB", "GB", "TB", "PB", "EB"]
    power = min(int(math.log10(size)) // 3, len(units) - 1)
    return f"{size / 1000**power:,.3g} {units[power]}"


def _excess(size: int, limits: Limits) -> str:
    limit = _size_text(limits.max_stored_bytes)
    return f"{_size_text(size)}, over the limit of {limit} (TILEWALK_MAX_STORED_BYTES)"


def _keep_advice(model: Model, storage: Storage) -> str:
    if storage.kept is not None:
        return "list fewer values in `keep`"
    return _KEEP.format(name=min(model.parameters, key=lambda p: p.value.size).name)


def check_storage(
    model: Model, settings: SamplerSettings, limits: Limits, storage: Storage
) -> list[Notice]:
    """Refuse a chain that is sure not to fit, and warn of one that a limit is likely to end."""
    fewer = "Use fewer walkers."
    limits.check("max_stored_bytes", storage.bytes_of(1), "Bytes in one draw", fewer, ("sampler",))
    steps, thin = settings.steps, settings.thin or 1
    if steps is None:
        ensembles, _, walkers = storage.draw_shape
        draws = max(policy.LEAST_DRAWS, math.ceil(settings.target_ess / (ensembles * walkers)))
        if (size := storage.bytes_of(draws)) <= limits.max_stored_bytes:
            return []
        message = (
            f"Even independent draws would need {_excess(size, limits)}, so the job is likely to "
            f"stop before it converges. Lower `target_ess`, or {_keep_advice(model, storage)}."
        )
        return [Notice("large_chain", message)]
    if thin > steps:
        message = f"With `thin` above `steps` ({steps:,}) nothing is stored. Lower it."
        raise Fault("thin", message, ("sampler", "thin"))
    # With a time limit, `steps` is only a ceiling, and the run stops when its storage is full.
    size = storage.bytes_of(steps // thin)
    if size > limits.max_stored_bytes and settings.max_seconds is None:
        fitting = math.ceil(steps / storage.draws_within(limits.max_stored_bytes))
        raise Fault(
            "limit",
            f"The chain would take {_excess(size, limits)}. A `thin` of {fitting} would fit. "
            f"Or take fewer steps, set `max_seconds`, or {_keep_advice(model, storage)}.",
            ("sampler", "steps"),
        )
    return []
