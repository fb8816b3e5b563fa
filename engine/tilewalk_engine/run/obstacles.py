"""Why a kind of accelerator cannot run a job, as far as that is known at submission."""

from tilewalk_engine.backends.accelerator.kinds import Kind
from tilewalk_engine.backends.accelerator.room import obstacle_in
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import Node, building
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.settings import SamplerSettings
from tilewalk_engine.samplers.hmc.program import walkers_gradient
from tilewalk_engine.samplers.noncentring import Noncentring


def density_of(model: Model, settings: SamplerSettings) -> Node:
    return model.prior_density if settings.prior_only else model.density


def hmc_obstacle(kind: Kind, model: Model, settings: SamplerSettings, limits: Limits) -> str | None:
    density = density_of(model, settings)
    if reason := obstacle_in(kind, [density]):
        return reason
    try:
        with building(limits.for_passes()):
            _, gradient = walkers_gradient(Noncentring(model), model.position, density, False)
    except Fault as fault:
        return fault.message.rstrip(".")
    reason = obstacle_in(kind, gradient)
    return reason and f"with `hmc`, {reason}"
