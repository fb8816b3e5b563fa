"""Checks a job's sampler settings against its model, and fills in what can be chosen beforehand."""

import math
from dataclasses import dataclass
from typing import Any

from tilewalk_engine.common import policy
from tilewalk_engine.common.faults import Fault, Refusal, listing, suggestion
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.fusion import stored_elements
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import improper_parameters
from tilewalk_engine.run.given_start import GivenStart, count_given_walkers, read_start
from tilewalk_engine.run.settings import SamplerSettings
from tilewalk_engine.samplers.moves import MOVES
from tilewalk_engine.samplers.sampler import Options

_WALKER_MULTIPLE = 64  # two halves of whole blocks, on every instruction set
_WIDEST_BLOCK = _WALKER_MULTIPLE // 2
MOST_RUNGS = 256


@dataclass(frozen=True)
class Plan:
    settings: SamplerSettings
    limits: Limits
    seed: int
    walkers: int
    ensembles: int
    shares: dict[str, float] | None  # of the steps, for each move; None lets warm-up choose
    thin: int | None  # None lets warm-up choose
    max_seconds: float | None
    start: GivenStart
    draw_bytes: int
    sampler: str = "ensemble"  # a key of `SAMPLERS`

    @property
    def options(self) -> Options:
        warmup, stretch_scale = self.settings.warmup, self.settings.stretch_scale
        return Options(self.seed, self.walkers, warmup, self.shares, stretch_scale)

    def resolved(self) -> dict[str, Any]:
        """The settings as far as they are known, without the start, which may be large."""
        chosen = {"walkers", "ensembles", "thin", "max_seconds"}
        given = self.settings.model_dump(exclude={"init_walkers"})
        return given | {name: getattr(self, name) for name in chosen}


def make_plan(model: Model, settings: SamplerSettings, limits: Limits) -> Plan:
    """Raise a `Refusal` if the job cannot run. `settings` must have their seed."""
    assert settings.seed is not None
    try:
        ensembles, walkers = _sizes(model, settings)
        shares = _shares(settings, walkers)
        _check_prior_only(model, settings)
        _check_memory(model, settings, limits, ensembles, walkers)
        open_ended = settings.steps is None
        plan = Plan(
            settings=settings,
            limits=limits,
            seed=settings.seed,
            walkers=walkers,
            ensembles=ensembles,
            shares=shares,
            thin=settings.thin or (None if open_ended else 1),
            max_seconds=settings.max_seconds or (policy.DEFAULT_SECONDS if open_ended else None),
            start=read_start(model, settings, ensembles, walkers),
            draw_bytes=8 * ensembles * walkers * (model.values.size + 1),
        )
        _check_storage(plan)
    except Fault as fault:
        raise Refusal(fault) from None
    return plan


def _fault(field: str, message: str) -> Fault:
    return Fault(field, message, ("sampler", field))


def _sizes(model: Model, settings: SamplerSettings) -> tuple[int, int]:
    least = max(4, 2 * model.dimensions)
    ensembles, walkers = settings.ensembles, settings.walkers
    usual = 1 if settings.steps else policy.DEFAULT_ENSEMBLES
    if (given := count_given_walkers(settings)) is not None:
        if walkers:
            ensembles = ensembles or max(1, given // walkers)
        else:
            divisible = given % (2 * usual) == 0 and given // usual >= max(2 * least, 32)
            ensembles = ensembles or (usual if divisible else 1)
            walkers = given // ensembles
    if walkers is None:
        wanted = policy.WALKERS_PER_DIMENSION * model.dimensions
        walkers = math.ceil(wanted / _WALKER_MULTIPLE) * _WALKER_MULTIPLE
    if walkers < least or walkers % 2:
        raise _fault(
            "walkers",
            f"An ensemble cannot have {walkers} walkers. With {model.dimensions} dimensions it "
            f"needs an even number, and at least {least}.",
        )
    return ensembles or usual, walkers


def _shares(settings: SamplerSettings, walkers: int) -> dict[str, float] | None:
    if settings.moves == "auto":
        return {"stretch": 1.0} if settings.warmup == 0 else None
    weights = {settings.moves: 1.0} if isinstance(settings.moves, str) else settings.moves
    for name in weights:
        if name not in MOVES:
            hint = suggestion(name, [*MOVES, "auto"])
            raise _fault("moves", f"There is no move `{name[:60]}`: use {listing(MOVES)}.{hint}")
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


def _check_prior_only(model: Model, settings: SamplerSettings) -> None:
    if not settings.prior_only:
        return
    if names := improper_parameters(model):
        raise _fault(
            "prior_only",
            f"The prior of {listing(f'`{name}`' for name in names)} is not known to be proper, so "
            "it cannot be sampled. Give each a distribution, or two finite bounds.",
        )
    if settings.temperatures != 1:
        message = "Tempering heats the likelihood, which `prior_only` drops. Leave one of them out."
        raise _fault("temperatures", message)


def _check_memory(
    model: Model, settings: SamplerSettings, limits: Limits, ensembles: int, walkers: int
) -> None:
    rungs = 2 if settings.temperatures == "auto" else settings.temperatures
    if rungs > MOST_RUNGS:
        raise _fault("temperatures", f"A ladder has at most {MOST_RUNGS} rungs. Use fewer.")
    limits.check(
        "max_walkers",
        ensembles * walkers * rungs,
        "Walkers in all ensembles and temperatures",
        "Use fewer.",
        ("sampler", "walkers"),
    )
    scratch = _WIDEST_BLOCK * max(map(stored_elements, (model.density, model.values)))
    padded = math.ceil(walkers / _WALKER_MULTIPLE) * _WALKER_MULTIPLE
    fits = 4 * rungs * model.dimensions**2
    limits.check(
        "max_working_bytes",
        8 * (scratch + ensembles * (fits + 3 * padded * model.values.size)),
        "Bytes that the walkers and the model's intermediate arrays need",
        "Use fewer walkers, ensembles or derived values, or less data.",
    )


def _size_text(size: float) -> str:
    units = ["bytes", "kB", "MB", "GB", "TB", "PB", "EB"]
    power = min(int(math.log10(size)) // 3, len(units) - 1)
    return f"{size / 1000**power:,.3g} {units[power]}"


def _check_storage(plan: Plan) -> None:
    steps, limit = plan.settings.steps, plan.limits.max_stored_bytes
    plan.limits.check(
        "max_stored_bytes", plan.draw_bytes, "Bytes in one draw", "Use fewer walkers.", ("sampler",)
    )
    if steps is None or plan.thin is None:
        return
    if plan.thin > steps:
        raise _fault("thin", f"With `thin` above `steps` ({steps:,}) nothing is stored. Lower it.")
    # With a time limit, `steps` is only a ceiling, and the run stops when its storage is full.
    size = steps // plan.thin * plan.draw_bytes
    if size > limit and plan.max_seconds is None:
        fitting = math.ceil(steps / (limit // plan.draw_bytes))
        raise Fault(
            "limit",
            f"The chain would take {_size_text(size)}, over the limit of {_size_text(limit)} "
            f"(TILEWALK_MAX_STORED_BYTES). A `thin` of {fitting} would fit. "
            "Or take fewer steps, or set `max_seconds`.",
            ("sampler", "steps"),
        )
