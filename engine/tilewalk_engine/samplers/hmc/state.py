"""What a checkpoint keeps of the gradient sampler."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.hmc.tuning import RungTuning
from tilewalk_engine.samplers.moves.fitted import Fitted
from tilewalk_engine.samplers.sampler import Mixing, Window


@dataclass(frozen=True)
class Measurements:
    """Sums over some steps of one rung."""

    steps: int
    chances: Array  # of acceptance, for each walker of all ensembles
    divergences: Array
    walls: Array  # trajectories that ended beyond one
    jumps: Array  # for each coordinate; see `Dynamics.measure`
    growths: Array

    def __add__(self, other: "Measurements") -> "Measurements":
        return Measurements(
            *(a + b for a, b in zip(*(vars(m).values() for m in (self, other)), strict=True))
        )


@dataclass
class HmcState:
    """The tuning is pooled: all ensembles learn it together, and then keep it."""

    rungs: list[RungTuning]
    modes: list[Ellipsoid]  # if there are several, or few dimensions
    target_accept: float
    energies: Array  # (ensembles, walkers): of each cold walker's last step
    window: Window | None
    mixing: Mixing
    jump: Fitted | None = None  # an independent proposal, between modes and into thin arms
    # For warm-up only:
    measured: list[Measurements] = field(default_factory=list)  # in this window, for each rung
    sample: list[Array] = field(default_factory=list)  # of states: (rungs, rows, all walkers)
    fit_gradients: int = 0  # that the last fit took, and no walk has reported
    next_fit: int = 0  # the step at which the metric is fitted again
    end: int | None = None  # once that is known
    divergent_share: float = 0.0  # of the recent steps
    name: Literal["hmc"] = "hmc"

    @property
    def moves(self) -> dict[str, float]:
        return {"hmc": 1.0}

    @property
    def carried(self) -> Array:
        return self.energies

    def part(self, ensembles: slice) -> Self:
        return replace(self, energies=self.energies[ensembles].copy())
