"""Which kinds of accelerator can run a job, and which are worth it."""

from tilewalk_engine.backends.accelerator.kinds import KINDS, too_long, working_bytes
from tilewalk_engine.common import policy
from tilewalk_engine.graph.folding.rewrite import fold
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.work import PER_SECOND, work_of
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.plan import Plan


def _density(model: Model, plan: Plan) -> Node:
    return model.prior_density if plan.settings.prior_only else model.density


def obstacle(model: Model, plan: Plan) -> str | None:
    """Why no accelerator can run this job, where that is known at submission."""
    return too_long(_density(model, plan))


def worthwhile(model: Model, plan: Plan) -> list[str]:
    """The kinds that should hold this job and repay their compile time, the best first."""
    if plan.sampler == "hmc" or obstacle(model, plan):
        return []
    settings, density = plan.settings, _density(model, plan)
    if settings.fold:
        density = fold(density, plan.limits)
    rungs = policy.USUAL_RUNGS if settings.temperatures == "auto" else settings.temperatures
    walkers = plan.ensembles * rungs * plan.walkers
    # The density alone counts: the host draws the random numbers and judges the draws anyway.
    step_seconds = walkers * work_of(density) / PER_SECOND
    if step_seconds < policy.LEAST_DEVICE_STEP_SECONDS:
        return []
    seconds = min(
        step_seconds * (settings.steps or policy.USUAL_STEPS), plan.max_seconds or float("inf")
    )
    return [
        kind.name
        for kind in KINDS.values()
        if kind.compile_seconds is not None
        and seconds > policy.WORTH_OVER_COMPILE * kind.compile_seconds
        and working_bytes(kind, density, walkers) < kind.memory
    ]
