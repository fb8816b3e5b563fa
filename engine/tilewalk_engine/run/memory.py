"""What a job's own arrays take at their peak, worked out before any of them exists.

The multiples were measured with `tracemalloc`, and tests/engine/test_memory.py holds them to it.
"""

import math
from dataclasses import dataclass

from tilewalk_engine.backends.state_rows import DENSITY_ROWS
from tilewalk_engine.common import policy
from tilewalk_engine.common.faults import Fault, Notice
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.fusion import stored_elements
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.choice import Choice
from tilewalk_engine.run.settings import SamplerSettings
from tilewalk_engine.samplers import windows
from tilewalk_engine.samplers.hmc.warmup import sample_records

_WIDEST_BLOCK = 32
_SEARCH_VECTORS = 2100  # of a round's climbers, with their histories
_LADDER_VECTORS = 3900  # of the prior's draws that set the hottest temperature
_STEP_STATES = 10  # the walkers, and a call's copy, record, tallies and faults
_DRAW_COPIES = 10  # a draw, and the series behind its autocorrelations, with their checkpoint
_CHECKPOINT_COPIES = 2.5  # an array, and its bytes in a buffer that grows
_FIT_MATRICES, _REFIT_MATRICES = 6, 24  # for each rung's fit, and for the one being renewed
_HMC_VECTORS, _HMC_RUNG_VECTORS = 16, 8  # for each walker: its registers
_HMC_FIT_COPIES = 6  # of one rung's sample: its gradients, offsets and their projections


@dataclass(frozen=True)
class Memory:
    rungs: int  # the most that the ladder may have
    spare_bytes: int  # of `max_working_bytes`, which threads, draws and checks share
    warnings: list[Notice]


def plan_memory(
    model: Model, settings: SamplerSettings, limits: Limits, choice: Choice, ladders: range
) -> Memory:
    """For the first number of rungs in `ladders` that fits on one thread. Or raise a `Fault`."""
    block = min(choice.walkers, _WIDEST_BLOCK)
    scratch = 8 * block * max(map(stored_elements, (model.density, model.values)))
    width, limit = math.ceil(choice.walkers / block) * block, limits.max_working_bytes
    # Below the default, the operator has said what the machine has. From there up, no job that
    # earlier releases took is refused, and they counted only its lasting arrays.
    lasting = _lasting_bytes(model, choice, width, ladders[-1])
    was_taken = scratch + lasting <= Limits().max_working_bytes <= limit
    for rungs in ladders:
        own = _peak_bytes(model, settings, choice, width, rungs)
        if scratch + own <= limit:
            return Memory(rungs, limit - own, [])
        if was_taken:
            break
    what = "Bytes that the walkers and the model's intermediate arrays need"
    advice = _advice(model, settings, choice, scratch > own)
    try:
        limits.check("max_working_bytes", scratch + own, what, advice)
    except Fault as fault:
        if not was_taken:
            raise
        message = f"The job may run out of memory. {fault.message}"
    return Memory(rungs, limit - lasting, [Notice("large_job", message)])


def _lasting_bytes(model: Model, choice: Choice, width: int, rungs: int) -> int:
    numbers = 4 * rungs * model.dimensions**2
    if choice.sampler == "hmc":
        numbers = _registers(model, width, rungs)
    return 8 * choice.ensembles * (numbers + 3 * width * model.values.size)


def _registers(model: Model, width: int, rungs: int) -> int:
    return width * model.dimensions * (_HMC_VECTORS + _HMC_RUNG_VECTORS * rungs)


def _peak_bytes(
    model: Model, settings: SamplerSettings, choice: Choice, width: int, rungs: int
) -> int:
    """Of the largest phase."""
    if choice.sampler == "screened":
        return _lasting_bytes(model, choice, width, rungs)
    phases = [model.dimensions * (_SEARCH_VECTORS if rungs == 1 else _LADDER_VECTORS)]
    draws = _DRAW_COPIES * choice.ensembles * width * model.values.size
    if choice.sampler == "ensemble":
        phases.append(_ensemble_numbers(model, settings, choice, width, rungs, draws))
    if choice.sampler == "hmc" or choice.may_switch:
        phases.append(_hmc_numbers(model, choice.ensembles, width, rungs, draws))
    return 8 * max(phases)


def _ensemble_numbers(
    model: Model, settings: SamplerSettings, choice: Choice, width: int, rungs: int, draws: int
) -> int:
    ladders, rows = choice.ensembles * rungs, model.dimensions + DENSITY_ROWS
    states, matrix = ladders * rows * width, model.dimensions**2
    sampling = max(_STEP_STATES * states + draws // 2, 3 * states + draws)
    if settings.warmup == 0:
        return sampling + _FIT_MATRICES * ladders * matrix
    traced = rows * min(choice.walkers, policy.TRACED_WALKERS)
    trace = traced * windows.most_records(settings.warmup, rungs * traced)  # of one rung
    warming = max(
        _STEP_STATES * states + ladders * trace,
        int(_CHECKPOINT_COPIES * ladders * trace) + 3 * states,
        (2 * ladders + 3) * trace + _REFIT_MATRICES * matrix + states,  # joined, then fitted
    )
    return max(warming, sampling) + _FIT_MATRICES * ladders * matrix


def _hmc_numbers(model: Model, ensembles: int, width: int, rungs: int, draws: int) -> int:
    walkers, rows = ensembles * width, model.dimensions + DENSITY_ROWS
    records = sample_records(rungs * rows, walkers)
    sample = (records + min(records, policy.HMC_WINDOW)) * rows * walkers  # with a window's more
    fitting = sample * max(2 * rungs + _HMC_FIT_COPIES, int(_CHECKPOINT_COPIES * rungs))
    return ensembles * _registers(model, width, rungs) + max(fitting, draws)


def _advice(model: Model, settings: SamplerSettings, choice: Choice, mostly_data: bool) -> str:
    if mostly_data:
        return "Use less data, or smaller arrays in the model."
    ways = []
    if choice.sampler == "ensemble" and model.dimensions > policy.ENSEMBLE_DIMENSIONS:
        ways.append('set `moves` to "hmc", whose memory is linear in the dimensions')
    if model.values.size > 2 * model.dimensions:
        ways.append("derive fewer values")
    if settings.temperatures not in (1, "auto"):
        ways.append("use fewer `temperatures`")
    if choice.ensembles > 1:
        ways.append(f"use fewer `ensembles` than {choice.ensembles:,}")
    if choice.walkers > max(4, 2 * model.dimensions * (choice.sampler == "ensemble")):
        ways.append(f"use fewer `walkers` than {choice.walkers:,}")
    return f"To need less, {', or '.join(ways or ['use fewer parameters'])}."
