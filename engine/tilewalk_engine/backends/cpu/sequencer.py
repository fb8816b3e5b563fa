"""Runs a sampler's sequence of kernels in native code, for one block of walkers in each call."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from llvmlite import ir

from tilewalk_engine.backends.cpu import native
from tilewalk_engine.backends.cpu.code import NOTHING, POINTER, WHOLE, Code, Value, Variable
from tilewalk_engine.backends.cpu.kernel import Kernel, Table
from tilewalk_engine.backends.cpu.machine import Machine
from tilewalk_engine.backends.cpu.random_bits import threefry, to_uniform
from tilewalk_engine.backends.cpu.scratch import Scratch, aligned_zeros
from tilewalk_engine.backends.cpu.target import Target
from tilewalk_engine.backends.cpu.threads import run_all
from tilewalk_engine.backends.sequences import (
    Call,
    Draw,
    Instruction,
    NextStep,
    Record,
    Registers,
    Stage,
)
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.stopwatch import Stopwatch
from tilewalk_engine.graph.work import WORTH_A_THREAD

# An instruction is a kernel's address and table, a count, and that many registers' first rows. In
# place of an address it may have one of these, and then a stream, a count of rows and the first.
_DRAW, _RECORD, _NEXT_STEP = range(3)
_MOST_REGISTERS = 21
_WORDS = 3 + _MOST_REGISTERS


def _emit(code: Code) -> None:
    count, seed, stream, first_step, first_walker, width, *pointers = code.arguments
    instructions, order, registers, trace, scratch = pointers
    step, recorded = Variable(first_step), Variable(code.whole(0))
    buffers, lanes = code.stack_words(2 * _MOST_REGISTERS), code.lanes

    def row(place: Value) -> Value:
        return registers.at(place * lanes)

    with code.repeat(count) as place:
        words = instructions.at(order.at(place).load(WHOLE) * _WORDS)
        kind, second, length, first = (words.at(k).load(WHOLE) for k in range(4))
        with code.when(kind > _NEXT_STEP):
            with code.repeat(length) as k:
                buffers.at(2 * k).store(row(words.at(3 + k).load(WHOLE)))
                buffers.at(2 * k + 1).store(code.whole(lanes))
            code.call_address(kind, words.at(1).load(POINTER), buffers, scratch)
        with code.when(kind.equals(_DRAW)), code.repeat(length >> 1) as pair:
            counter = step.get().spread(), ((code.lane_numbers() + first_walker) << 32) | pair
            for half, bits in enumerate(threefry((seed, stream + second), counter)):
                row(first + 2 * pair + half).store(to_uniform(bits))
        with code.when(kind.equals(_RECORD)):
            with code.repeat(length) as k:
                trace.at((recorded.get() + k) * width).store(row(first + k).load(code.reals))
            recorded.set(recorded.get() + length)
        with code.when(kind.equals(_NEXT_STEP)):
            step.set(step.get() + 1)
    code.builder.ret_void()


@cache
def _library(target: Target, lanes: int, folder: Path | None) -> native.Library:
    module = ir.Module()
    _emit(Code(module, "sequence", NOTHING, [WHOLE] * 6 + [POINTER] * 5, target, lanes))
    return native.load(str(module), ["sequence"], target, folder)


class BlockRegisters:
    """A block's rows lie together, so that they stay in one core's cache."""

    def __init__(self, rows: int, walkers: int, lanes: int) -> None:
        self._walkers, self.blocks = walkers, aligned_zeros(-(-walkers // lanes), rows, lanes)
        self._padding = np.arange(len(self.blocks) * lanes) % walkers

    def __getitem__(self, register: slice) -> Array:
        return np.concatenate(list(self.blocks[:, register]), axis=1)[:, : self._walkers]

    def __setitem__(self, register: slice, values: Array | float) -> None:
        if isinstance(values, np.ndarray):
            padded = values if len(self._padding) == self._walkers else values[:, self._padding]
            values = padded.reshape(len(values), len(self.blocks), -1).swapaxes(0, 1)
        self.blocks[:, register] = values


class CpuSequencer:
    def __init__(
        self,
        compiled: Callable[[Stage], Kernel],
        walkers: int,
        seed: int,
        machine: Machine,
        watch: Stopwatch,
        scratch: Scratch,
    ) -> None:
        self._compiled, self._walkers, self._seed = compiled, walkers, seed
        self._machine, self._watch, self._scratch = machine, watch, scratch
        self.width = -(-walkers // machine.lanes) * machine.lanes
        address = _library(machine.target, machine.lanes, machine.cache).address("sequence")
        self._function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 11)(address)
        self._words = np.zeros((0, _WORDS), np.int64)
        self._tables: list[Table] = []  # that the words point into
        self._scratch_words = 0

    def prepare(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            self._compiled(stage)

    def registers(self, rows: int) -> BlockRegisters:
        return BlockRegisters(rows, self._walkers, self._machine.lanes)

    def load(self, instructions: Sequence[Instruction]) -> None:
        with self._watch.timing("compile"):
            kernels = [self._compiled(i.stage) for i in instructions if isinstance(i, Call)]
            for kernel in kernels:
                kernel.wait()
        self._scratch_words = max(kernel.scratch_words for kernel in kernels)
        self._words, self._tables = np.zeros((len(instructions), _WORDS), np.int64), []
        for row, instruction in zip(self._words, instructions, strict=True):
            words = self._encoded(instruction)
            row[: len(words)] = words

    def _encoded(self, instruction: Instruction) -> list[int]:
        match instruction:
            case Call(stage, registers, shared):
                kernel = self._compiled(stage)
                self._tables.append(table := kernel.table(shared))
                return [
                    kernel.address,
                    table.address,
                    len(registers),
                    *(r.start for r in registers),
                ]
            case Draw(register, stream):
                return [_DRAW, stream, register.stop - register.start, register.start]
            case Record(register):
                return [_RECORD, 0, register.stop - register.start, register.start]
            case NextStep():
                return [_NEXT_STEP]

    def run(
        self,
        order: AnyArray,
        ensembles: Sequence[tuple[Registers, int]],
        first_step: int,
        work: int,
    ) -> list[Array]:
        order, lanes = np.ascontiguousarray(order, np.int64), self._machine.lanes
        rows = int(np.where(self._words[:, 0] == _RECORD, self._words[:, 2], 0)[order].sum())
        traces, calls = np.empty((len(ensembles), rows, self.width)), []
        program = self._words.ctypes.data, order.ctypes.data
        for trace, (registers, stream) in zip(traces, ensembles, strict=True):
            assert isinstance(registers, BlockRegisters)
            memory, start = registers.blocks.ctypes.data, trace.ctypes.data
            for first in range(0, self.width, lanes):
                numbers = len(order), self._seed, stream, first_step, first, self.width
                own = memory + first // lanes * registers.blocks.strides[0], start + 8 * first
                calls.append(partial(self._call, *numbers, *program, *own))
        run_all(calls, self._machine.threads if work >= WORTH_A_THREAD else 1)
        return list(traces[..., : self._walkers])

    def _call(self, *arguments: int) -> None:
        self._scratch.call(self._function, self._scratch_words, *arguments)
