"""The random inputs of a device's steps: the very numbers that the CPU kernel would draw.

An IPU has no 64-bit integers for a counter-based generator, so there they come from the host.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from llvmlite import ir

from tilewalk_engine.backends.cpu import native
from tilewalk_engine.backends.cpu.code import NOTHING, POINTER, WHOLE, Code, Value
from tilewalk_engine.backends.cpu.machine import Machine
from tilewalk_engine.backends.cpu.random_bits import threefry, to_uniform
from tilewalk_engine.backends.cpu.scratch import aligned_zeros
from tilewalk_engine.backends.cpu.target import Target
from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.backends.move_steps import MOST_PARTNERS, OWN_UNIFORMS, Assignment, Proposal
from tilewalk_engine.common import streams
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.streams import Purpose


@cache
def _library(target: Target, folder: Path | None) -> native.Library:
    module = ir.Module()
    code = Code(module, "fill", NOTHING, [WHOLE] * 6 + [POINTER], target, target.lanes())
    seed, stream, first_step, steps, pairs, blocks, table = code.arguments
    lane_numbers = Value(code, ir.Constant(code.wholes, list(range(code.lanes))))
    with code.repeat(steps) as step, code.repeat(pairs) as pair, code.repeat(blocks) as block:
        walkers = lane_numbers + block * code.lanes
        words = threefry((seed, stream), ((first_step + step).spread(), (walkers << 32) | pair))
        for place, bits in enumerate(words):
            row = (step * pairs + pair) * 2 + place
            table.at((row * blocks + block) * code.lanes).store(to_uniform(bits))
    code.builder.ret_void()
    return native.load(str(module), ["fill"], target, folder)


def draw_uniforms(
    seed: int, keys: Sequence[int], steps: range, count: int, walkers: int, machine: Machine
) -> Array:
    """Of shape (keys, steps, count, walkers), where each key is a stream."""
    address, lanes = _library(machine.target, machine.cache).address("fill"), machine.target.lanes()
    fill = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(address)
    pairs, blocks = -(-count // 2), -(-walkers // lanes)
    table = aligned_zeros(len(keys), len(steps), 2 * pairs, blocks * lanes)
    for stream, rows in zip(keys, table, strict=True):
        fill(seed, stream, steps.start, len(steps), pairs, blocks, rows.ctypes.data)
    return table[:, :, :count, :walkers]


def below_one(uniforms: AnyArray) -> AnyArray:
    """Rounding to float32 may have made some 1."""
    return np.asarray(np.minimum(uniforms, 1 - np.finfo(uniforms.dtype).epsneg))


class Randoms:
    def __init__(
        self, seed: int, proposals: Sequence[Proposal], precision: str, machine: Machine
    ) -> None:
        self._seed, self._proposals, self._precision = seed, proposals, np.dtype(precision)
        self._machine = machine

    def _uniforms(self, ensemble: Ensemble, purpose: Purpose, steps: range, count: int) -> Array:
        """Of shape (steps, halves, count, rungs, half)."""
        rungs, _, walkers = ensemble.state.shape
        stream = streams.stream(purpose, ensemble.number)
        keys = range(stream, stream + rungs)
        table = draw_uniforms(self._seed, keys, steps, count, walkers, self._machine)
        return table.reshape(rungs, len(steps), count, 2, -1).transpose(1, 3, 2, 0, 4)

    def inputs(
        self, assignments: Sequence[Assignment], purpose: Purpose, steps: range
    ) -> dict[str, AnyArray]:
        """The arguments of `tilewalk_ipu.step.Step.forward`, for each of `steps`."""
        rungs, _, walkers = assignments[0].ensemble.state.shape
        count, half = max(proposal.uniforms for proposal in self._proposals), walkers // 2
        batch = (len(assignments) * rungs, half)
        choices = np.empty((len(steps), batch[0], 1), self._precision)
        uniforms = np.empty((len(steps), 2, count, *batch), self._precision)
        partners = np.empty((len(steps), 2, MOST_PARTNERS, *batch), np.int32)
        thresholds = np.empty((len(steps), 2, OWN_UNIFORMS, *batch), self._precision)
        resting = np.add.outer(steps, np.arange(rungs)) % 2 == 1  # pairs take turns to swap
        for place, assignment in enumerate(assignments):
            groups = slice(place * rungs, (place + 1) * rungs)
            rows = OWN_UNIFORMS + MOST_PARTNERS + count
            drawn = self._uniforms(assignment.ensemble, purpose, steps, rows)
            schedule = assignment.schedule[: len(steps)]
            choices[:, groups] = schedule[:, None, None]
            for number, proposal in enumerate(self._proposals):
                chosen, first = schedule == number, OWN_UNIFORMS + proposal.partners
                uniforms[chosen, :, :, groups] = drawn[chosen, :, first : first + count]
            logs = np.log(drawn[:, :, :OWN_UNIFORMS])
            logs[:, :, 1] = np.where(resting[:, None, :, None], np.inf, logs[:, :, 1])
            thresholds[:, :, :, groups] = logs
            one = (drawn[:, :, OWN_UNIFORMS] * half).astype(np.int32)
            other = (drawn[:, :, OWN_UNIFORMS + 1] * (half - 1)).astype(np.int32)
            partners[:, :, :, groups] = np.stack([one, other + (other >= one)], axis=2)
        partners += half * np.arange(batch[0], dtype=np.int32)[:, None]
        return {
            "choices": choices,
            "uniforms": below_one(uniforms),
            "partners": partners.reshape(len(steps), 2, MOST_PARTNERS, -1),
            "thresholds": thresholds,
        }

    def standing_inputs(self, assignments: Sequence[Assignment]) -> dict[str, AnyArray]:
        """One step in which no walker moves, and each takes the device's own density."""
        inputs = self.inputs(assignments, Purpose.SAMPLING, range(1))
        inputs["choices"][:] = -1
        inputs["thresholds"][:, :, 0], inputs["thresholds"][:, :, 1] = -np.inf, np.inf
        return inputs
