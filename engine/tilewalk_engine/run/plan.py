"""Checks a job's sampler settings against its model, and fills in what can be chosen beforehand."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewalk_engine.backends.accelerator.kinds import KINDS
from tilewalk_engine.common import policy
from tilewalk_engine.common.faults import Fault, Notice, Refusal, listing
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import improper_parameters, why_unclear
from tilewalk_engine.run.choice import Choice, choose
from tilewalk_engine.run.given_start import GivenStart, read_start
from tilewalk_engine.run.memory import Memory, plan_memory
from tilewalk_engine.run.settings import SamplerSettings
from tilewalk_engine.run.storage import Storage, check_storage
from tilewalk_engine.samplers.sampler import Options

_ECHOED_NUMBERS = 1000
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
    storage: Storage
    warnings: list[Notice]
    spare_bytes: int  # of `max_working_bytes`, beside the walkers' own
    most_rungs: int  # that the limits allow a ladder which is chosen
    sampler: str = "ensemble"  # a key of `SAMPLERS`, or `screened` for an `OutsideRun`
    may_switch: bool = False  # to `hmc`, if warm-up shows ensemble moves to cost more

    @property
    def is_outside(self) -> bool:
        return self.sampler == "screened"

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
        """The settings as far as they are known. A large start would burden each poll."""
        chosen = {"walkers", "ensembles", "thin", "max_seconds"}
        large = {
            field
            for field, numbers in [("init", self.start.centre), ("init_scale", self.start.scale)]
            if isinstance(value := getattr(self.settings, field), dict)
            and any(isinstance(each, list) for each in value.values())
            and np.isfinite(numbers).sum() > _ECHOED_NUMBERS
        }
        given = self.settings.model_dump(exclude={"init_walkers", *large})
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
        choice = choose(model, settings, limits, KINDS.get(device), walkers)
        ensembles, walkers = choice.ensembles, choice.walkers
        _check_prior_only(model, settings)
        memory = _check_memory(model, settings, limits, choice)
        open_ended = settings.steps is None
        storage = Storage.of(model.value_names, settings.keep, ensembles, walkers)
        plan = Plan(
            settings=settings,
            limits=limits,
            seed=settings.seed,
            walkers=walkers,
            ensembles=ensembles,
            shares=choice.shares,
            thin=settings.thin or (None if open_ended else 1),
            max_seconds=settings.max_seconds or (policy.DEFAULT_SECONDS if open_ended else None),
            start=read_start(model, settings, ensembles, walkers, choice.sampler == "ensemble"),
            storage=storage,
            warnings=check_storage(model, settings, limits, storage) + memory.warnings,
            spare_bytes=memory.spare_bytes,
            most_rungs=memory.rungs,
            sampler=choice.sampler,
            may_switch=choice.may_switch,
        )
    except Fault as fault:
        raise Refusal(fault) from None
    return plan


def _fault(field: str, message: str) -> Fault:
    return Fault(field, message, ("sampler", field))


def _check_prior_only(model: Model, settings: SamplerSettings) -> None:
    if not settings.prior_only:
        return
    if model.unclear_line:
        raise _fault("prior_only", f"The prior cannot be sampled alone, since {why_unclear(model)}")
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
    model: Model, settings: SamplerSettings, limits: Limits, choice: Choice
) -> Memory:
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
    most = rungs
    if settings.temperatures == "auto":
        most = min(policy.AUTO_RUNGS[1], limits.max_walkers // (ensembles * walkers))
    return plan_memory(model, settings, limits, choice, range(most, rungs - 1, -1))
