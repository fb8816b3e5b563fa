"""What a run asks of a sampler.

The ensembles are shared: a sampler moves their walkers, and may respace their rungs. All else that
it knows is in its own state, a dataclass of numbers and arrays that the checkpoint stores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar, runtime_checkable

from tilewalk_engine.backends.ensemble import Ensemble, Walk
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.streams import Purpose
from tilewalk_engine.samplers.ellipsoid import Ellipsoid


@dataclass(frozen=True)
class Options:
    """The job's settings, as far as samplers need them."""

    seed: int
    walkers: int  # in each ensemble
    warmup: int | None  # steps; None lets the sampler choose
    shares: dict[str, float] | None  # of the steps, for each move; None lets warm-up choose
    stretch_scale: float
    target_accept: float | None = None  # None lets the sampler choose
    is_tempered: bool = False


@dataclass(frozen=True)
class Window:
    """The warm-up steps between two adaptations."""

    start: int
    end: int
    gap: int  # between the steps that its traces record


@dataclass(frozen=True)
class Mixing:
    """What warm-up has shown so far. It sets the thinning, and how wary the checks are."""

    tau: float  # the slowest autocorrelation time, in steps
    settled: bool = False
    far_from_gaussian: bool = True  # until it is measured
    independent_walkers: bool = False  # once warm-up ends, no walker's step uses another walker


class SamplerState(Protocol):
    window: Window | None  # None once warm-up is over
    mixing: Mixing

    @property
    def name(self) -> str:
        """The sampler's key in `SAMPLERS`."""

    @property
    def moves(self) -> dict[str, float]:
        """Each move's share of the steps, for the report."""


@runtime_checkable
class Divisible(Protocol):
    """A sampler's state from which, after warm-up, some ensembles can go on apart."""

    @property
    def carried(self) -> Array:
        """All that a sampling step changes in it, with a row for each ensemble."""

    def part(self, ensembles: slice) -> Self:
        """For those alone, with its own copy of what is `carried`."""


State = TypeVar("State", bound=SamplerState)
Fitted = TypeVar("Fitted", bound=SamplerState, contravariant=True)


class Sampler(Protocol[State]):
    """A method that raises, as at a cancel, must have changed nothing."""

    def prepare(self) -> None:
        """Begin to compile, so that it overlaps the search."""

    def init(
        self, ensembles: Sequence[Ensemble], modes: list[Ellipsoid], long_tailed: bool
    ) -> State:
        """`modes` and `long_tailed` are the search's findings, with the heaviest mode first."""

    def step(
        self, state: State, ensembles: Sequence[Ensemble], purpose: Purpose, steps: range, gap: int
    ) -> tuple[int, list[Walk]]:
        """Take a stride's worth of `steps`, one at least, and return how many, with their walks.

        A trace holds the state after each step that completes a `gap`. How the steps are cut
        into strides must not change the chain.
        """

    def adapt(self, state: State, ensembles: Sequence[Ensemble], disturbed: bool) -> None:
        """Learn from the window that has ended, and open the next or end warm-up.

        A window is `disturbed` if a rescue has just moved walkers or changed the modes.
        """

    def step_work(self, state: State, ensembles: Sequence[Ensemble]) -> int:
        """The cost of one step of them all."""


@runtime_checkable
class TakesShards(Protocol[Fitted]):
    """A sampler whose state is `Divisible`. It can `step` any of a job's batches alone."""

    def stride(self, state: Fitted, ensembles: Sequence[Ensemble]) -> int:
        """The most steps that it takes at once. For fewer ensembles it is no less."""

    def batch(self, ensembles: Sequence[Ensemble]) -> int:
        """How many ensembles move together, and so cannot be parted."""


@runtime_checkable
class TakesArms(Protocol[Fitted]):
    """A sampler that can propose jumps into thin arms, and back."""

    def fit(self, state: Fitted) -> list[Ellipsoid]:
        """Where the first ensemble's proposals go."""

    def add_arms(self, state: Fitted, arms: list[Ellipsoid], weights: Array) -> None: ...


@runtime_checkable
class FitsModes(TakesArms[Fitted], Protocol[Fitted]):
    """A sampler that proposes from a fit to each mode. Only its warm-up has rescue."""

    def refit(self, state: Fitted, modes: list[Ellipsoid]) -> None:
        """Begin the tuning again, from other modes."""
