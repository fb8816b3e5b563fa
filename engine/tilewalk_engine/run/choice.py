"""Chooses a job's sampler, and its numbers of ensembles and walkers."""

import math
from dataclasses import dataclass

from tilewalk_engine.backends.accelerator.kinds import Kind
from tilewalk_engine.backends.accelerator.room import largest_array
from tilewalk_engine.common import policy
from tilewalk_engine.common.faults import Fault, listing, suggestion
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.model.hierarchy import levels_of
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.given_start import count_given_walkers
from tilewalk_engine.run.obstacles import density_of, hmc_obstacle
from tilewalk_engine.run.settings import SamplerSettings
from tilewalk_engine.samplers.moves import MOVES

_WALKER_MULTIPLE = 64  # two halves of whole blocks, on every instruction set


@dataclass(frozen=True)
class Choice:
    sampler: str
    ensembles: int
    walkers: int
    shares: dict[str, float] | None = None  # as in `Plan`
    may_switch: bool = False


def _fault(field: str, message: str) -> Fault:
    return Fault(field, message, ("sampler", field))


def choose(
    model: Model, settings: SamplerSettings, limits: Limits, kind: Kind | None, walkers: int | None
) -> Choice:
    """`kind` is the accelerator that the job asks for."""
    least = max(4, 2 * model.dimensions)
    ensembles, walkers = _given_sizes(settings, walkers or settings.walkers, least)
    if model.program.is_outside and not settings.prior_only:
        return _screened(model, settings, ensembles, walkers)
    is_free = settings.moves == "auto" and settings.warmup != 0
    too_few = walkers is not None and walkers < least
    prefers_hmc = is_free and (too_few or suits_hmc(model))
    if prefers_hmc and kind:  # whose program for `hmc` has a copy of the model for each rung
        prefers_hmc = settings.temperatures == 1 and not hmc_obstacle(kind, model, settings, limits)
    if _asks_for_hmc(settings) or prefers_hmc:
        wanted = _device_walkers(model, settings, kind) if kind else policy.HMC_WALKERS
        return Choice("hmc", ensembles, _independent_walkers(ensembles, walkers, wanted))
    if walkers is None:
        wanted = policy.WALKERS_PER_DIMENSION * model.dimensions
        walkers = math.ceil(wanted / _WALKER_MULTIPLE) * _WALKER_MULTIPLE
    _check_walkers(walkers, least, f"With ensemble moves in {model.dimensions} dimensions it")
    may_switch = is_free and not kind and settings.warmup is None and settings.temperatures == 1
    may_switch &= model.dimensions >= policy.LEAST_HMC_DIMENSIONS and not model.has_jumps
    return Choice("ensemble", ensembles, walkers, _shares(settings, walkers), may_switch)


def _device_walkers(model: Model, settings: SamplerSettings, kind: Kind) -> int:
    """In all ensembles. More cost a device little until it is full, and each needs fewer steps."""
    filling = kind.elements // largest_array([density_of(model, settings)])
    most = min(filling, kind.most_walkers, policy.DEVICE_DRAW_NUMBERS // model.values.size)
    return 1 << max(most, policy.HMC_WALKERS).bit_length() - 1


def _independent_walkers(ensembles: int, walkers: int | None, wanted: int) -> int:
    if walkers is None:
        return math.ceil(wanted / (ensembles * policy.HMC_BLOCK)) * policy.HMC_BLOCK
    _check_walkers(walkers, 4, "It")
    return walkers


def _screened(
    model: Model, settings: SamplerSettings, ensembles: int, walkers: int | None
) -> Choice:
    if settings.moves not in ("auto", "screened"):
        message = "With an outside likelihood the move is `screened`, which saves calls."
        raise _fault("moves", f"{message} Leave `moves` out.")
    if settings.warmup == 0:
        message = "With an outside likelihood the proposal is learnt in warm-up."
        raise _fault("warmup", f"{message} Leave `warmup` out.")
    if model.dimensions > (most := policy.MOST_OUTSIDE_DIMENSIONS):
        message = (
            f"An outside likelihood can have {most} dimensions, and this model has "
            f"{model.dimensions:,}. Use fewer, or write the likelihood in the model."
        )
        raise Fault("limit", message, ("likelihood",))
    return Choice(
        "screened", ensembles, _independent_walkers(ensembles, walkers, policy.HMC_WALKERS)
    )


def suits_hmc(model: Model) -> bool:
    if model.has_jumps:
        return model.dimensions > policy.JUMPY_DIMENSIONS
    return model.dimensions > policy.ENSEMBLE_DIMENSIONS or bool(levels_of(model))


def _asks_for_hmc(settings: SamplerSettings) -> bool:
    weights = {settings.moves: 1.0} if isinstance(settings.moves, str) else settings.moves
    if not weights.get("hmc"):
        return False
    if sum(map(bool, weights.values())) > 1 or weights["hmc"] < 0:
        raise _fault("moves", '`hmc` takes all the steps. Write `"hmc"` alone, or leave it out.')
    if settings.warmup == 0:
        raise _fault("moves", "`hmc` is tuned in warm-up. Leave `warmup` out, or use another move.")
    return True


def _given_sizes(
    settings: SamplerSettings, walkers: int | None, least: int
) -> tuple[int, int | None]:
    ensembles, usual = settings.ensembles, 1 if settings.steps else policy.DEFAULT_ENSEMBLES
    if (given := count_given_walkers(settings)) is not None:
        if walkers:
            ensembles = ensembles or max(1, given // walkers)
        else:
            divisible = given % (2 * usual) == 0 and given // usual >= max(2 * least, 32)
            ensembles = ensembles or (usual if divisible else 1)
            walkers = given // ensembles
    return ensembles or usual, walkers


def _check_walkers(walkers: int, least: int, subject: str) -> None:
    if walkers < least or walkers % 2:
        message = f"{subject} needs an even number, and at least {least}."
        raise _fault("walkers", f"An ensemble cannot have {walkers} walkers. {message}")


def _shares(settings: SamplerSettings, walkers: int) -> dict[str, float] | None:
    if settings.moves == "auto":
        return {"stretch": 1.0} if settings.warmup == 0 else None
    weights = {settings.moves: 1.0} if isinstance(settings.moves, str) else settings.moves
    for name in weights:
        if name not in (known := [*MOVES, "hmc"]):
            hint = suggestion(name, [*known, "auto"])
            raise _fault("moves", f"There is no move `{name[:60]}`: use {listing(known)}.{hint}")
    if not weights or min(weights.values()) < 0 or not 0 < sum(weights.values()) < math.inf:
        raise _fault("moves", "The moves' weights must not be negative, and one must be above 0.")
    shares = {name: weights[name] / sum(weights.values()) for name in MOVES if weights.get(name)}
    for name in shares:
        if MOVES[name].needs_warmup and settings.warmup == 0:
            message = f"`{name}` is tuned in warm-up. Leave `warmup` out, or choose another move."
            raise _fault("moves", message)
    if all(MOVES[name].partners == walkers // 2 for name in shares):
        message = (
            f"With {walkers} walkers, `{listing(shares)}` has no choice of partners and cannot "
            f"reach every point. Use at least {walkers + 2}."
        )
        raise _fault("walkers", message)
    return shares
