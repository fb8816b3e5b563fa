"""What the runners of all devices share, and the one that runs on CPU torch."""

from __future__ import annotations

import platform
from typing import Any, Callable, Mapping, Sequence

import torch
from torch import Tensor

from tilewalk_ipu import sequence
from tilewalk_ipu.control import Control
from tilewalk_ipu.module import Program


class Trouble(Exception):
    """A failure with a known cause. docs/ipu.md lists what the worker does about each code."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def one_by_one(step: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> list[Tensor]:
    """What `deviceIterations` does: cut the inputs along their first axis, and join the outputs."""
    results = [step(*pieces) for pieces in zip(*(torch.split(tensor, 1) for tensor in inputs))]
    return [torch.cat(outputs) for outputs in zip(*results)]


class Runner:
    """Runs a `Program` on CPU torch. Other devices override what they do differently."""

    step: Program
    control = Control()
    iterations = 1  # of `forward` in one call, which a device fixes when it compiles

    def describe(self) -> dict[str, Any]:
        return {"python": platform.python_version(), "torch": str(torch.__version__)}

    def check(self) -> dict[str, Any]:
        """Attach, and return what was found of the rules that the program relies on."""
        return {}

    def prepare(self, step: Program, key: str, iterations: int) -> bool:
        """Take a program in place of the last. Return whether its executable is on disk."""
        self.step = step
        return True

    def compile(self) -> None:
        """Build the executable, or read it from disk."""

    def upload(self) -> None:
        """Attach if need be, and copy the step's buffers to the device."""

    def call(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return list(self.step(*inputs))

    def follow(self, program: sequence.Sequence, order: list[int]) -> Mapping[str, Tensor]:
        """Take these blocks of the prepared program, and return what it shows."""
        with torch.inference_mode():  # which spares each small operation some bookkeeping
            for number in order:
                self.take(program, number)
        return {name: getattr(program, name) for name in program.shown}

    def take(self, program: sequence.Sequence, number: int) -> None:
        program.take(number)

    def cycles(self) -> int | None:
        """Of the last `call` or `follow`, where the hardware counts them."""
        return None

    def release(self) -> None:
        """Let others have the device, and keep the executable."""

    def close(self) -> None:
        """Free the device and the executable."""

    def explain(self, error: Exception) -> Trouble | None:
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            return Trouble("device_memory", "torch could not allocate its arrays")
        return None
