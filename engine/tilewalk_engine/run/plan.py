"""Checks a job's sampler settings against its model, and fills in what can be chosen beforehand."""

import math
from dataclasses import dataclass
from typing import Any

from tilewalk_engine.common import policy
from tilewalk_engine.common.faults import Fault, Refusal, listing
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.fusion import stored_elements
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import improper_parameters
from tilewalk_engine.run.choice import Choice, choose
from tilewalk_engine.run.given_start import GivenStart, read_start
from tilewalk_engine.run.settings import SamplerSettings
from tilewalk_engine.samplers.sampler import Options

_WIDEST_BLOCK = 32
_HMC_VECTORS, _HMC_RUNG_VECTORS = 16, 8  # for each walker: its registers, and warm-up's sample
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
    may_switch: bool = False  # to `hmc`, if warm-up shows ensemble moves to cost more

    @property
    def options(self) -> Options:
        settings = self.settings
        return Options(
            self.seed,
            self.walkers,
            settings.warmup,
            self.shares,
            settings.stretch_scale,
            settings.target_accept,
            is_tempered=settings.temperatures != 1,
        )

    def resolved(self) -> dict[str, Any]:
        """The settings as far as they are known, without the start, which may be large."""
        chosen = {"walkers", "ensembles", "thin", "max_seconds"}
        given = self.settings.model_dump(exclude={"init_walkers"})
        return given | {name: getattr(self, name) for name in chosen}


def make_plan(
    model: Model,
    settings: SamplerSettings,
    limits: Limits,
    *,
    device: str = "cpu",
    walkers: int | None = None,
) -> Plan:
    """Raise a `Refusal` if the job cannot run. `settings` must have their seed.

    A job that exists has its `walkers`, which an earlier release may have chosen otherwise.
    """
    assert settings.seed is not None
    try:
        choice = choose(model, settings, device in ("auto", "cpu"), walkers)
        ensembles, walkers = choice.ensembles, choice.walkers
        _check_prior_only(model, settings)
        _check_memory(model, settings, limits, choice)
        open_ended = settings.steps is None
        plan = Plan(
            settings=settings,
            limits=limits,
            seed=settings.seed,
            walkers=walkers,
            ensembles=ensembles,
            shares=choice.shares,
            thin=settings.thin or (None if open_ended else 1),
            max_seconds=settings.max_seconds or (policy.DEFAULT_SECONDS if open_ended else None),
            start=read_start(model, settings, ensembles, walkers, choice.sampler != "hmc"),
            draw_bytes=8 * ensembles * walkers * (model.values.size + 1),
            sampler=choice.sampler,
            may_switch=choice.may_switch,
        )
        _check_storage(plan)
    except Fault as fault:
        raise Refusal(fault) from None
    return plan


def _fault(field: str, message: str) -> Fault:
    return Fault(field, message, ("sampler", field))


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


def _check_memory(model: Model, settings: SamplerSettings, limits: Limits, choice: Choice) -> None:
    ensembles, walkers = choice.ensembles, choice.walkers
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
    block = min(walkers, _WIDEST_BLOCK)
    scratch = block * max(map(stored_elements, (model.density, model.values)))
    padded = math.ceil(walkers / block) * block
    fits = 4 * rungs * model.dimensions**2
    if choice.sampler == "hmc":
        fits = padded * model.dimensions * (_HMC_VECTORS + _HMC_RUNG_VECTORS * rungs)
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
