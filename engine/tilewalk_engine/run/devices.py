"""Which kinds of accelerator can run a job, and which are worth it."""

from tilewalk_engine.backends.accelerator.kinds import KINDS
from tilewalk_engine.backends.accelerator.room import GRADIENT_OVER_MOVE, obstacle_in, working_bytes
from tilewalk_engine.common import policy
from tilewalk_engine.graph.folding.rewrite import fold
from tilewalk_engine.graph.work import PER_SECOND, work_of
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.obstacles import density_of, hmc_obstacle
from tilewalk_engine.run.plan import Plan


def obstacle(model: Model, plan: Plan, kind: str) -> str | None:
    """Why that kind cannot run this job, where that is known at submission."""
    if plan.sampler == "hmc":
        return hmc_obstacle(KINDS[kind], model, plan.settings, plan.limits)
    return obstacle_in(KINDS[kind], [density_of(model, plan.settings)])


def worthwhile(model: Model, plan: Plan) -> list[str]:
    """The kinds that should hold this job and repay their compile time, the best first."""
    settings, is_hmc = plan.settings, plan.sampler == "hmc"
    density = density_of(model, settings)
    kinds = [k for k in KINDS.values() if k.compile_seconds and not obstacle_in(k, [density])]
    if kinds and settings.fold:
        density = fold(density, plan.limits)
    rungs = policy.USUAL_RUNGS if settings.temperatures == "auto" else settings.temperatures
    walkers = plan.ensembles * rungs * plan.walkers
    # The density alone counts: the host judges the draws anyway.
    batch_seconds = walkers * work_of(density) / PER_SECOND
    if batch_seconds < policy.LEAST_DEVICE_STEP_SECONDS:
        return []
    batches = settings.steps or policy.USUAL_STEPS
    if is_hmc:
        batches *= policy.GRADIENTS_PER_DRAW
        walkers *= GRADIENT_OVER_MOVE
    seconds = min(batch_seconds * batches, plan.max_seconds or float("inf"))
    compiles = rungs if is_hmc else 1  # each rung has its own copy of the gradient
    return [
        kind.name
        for kind in kinds
        if seconds > policy.WORTH_OVER_COMPILE * compiles * (kind.compile_seconds or 0)
        and working_bytes(kind, [density], walkers) < kind.memory
        and not obstacle(model, plan, kind.name)
    ]
