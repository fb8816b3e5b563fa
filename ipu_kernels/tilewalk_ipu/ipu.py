"""Runs the step on one IPU, or on the IPU Model simulator, through PopTorch.

Written against the source of PopTorch 3.4, and never yet run with it.
"""

from __future__ import annotations

import math
import os
import re
import shutil
from pathlib import Path
from typing import Any, Mapping, Sequence

import torch
from torch import Tensor

from tilewalk_ipu import sequence
from tilewalk_ipu.control import Body, Control
from tilewalk_ipu.module import Program
from tilewalk_ipu.runner import Runner, Trouble

_KEPT_EXECUTABLES = 32  # PopTorch never prunes its cache
_OUT_OF_MEMORY = re.compile(r"out of memory|cannot fit|memory.allocation", re.IGNORECASE)
_LONG_MESSAGE = "poptorch_error.log"  # PopTorch puts a long message here, and names the file
_COUNTS = [1.0, 2.0, 3.0, 4.0]


class Probe(torch.nn.Module):
    """Tries two things that the step relies on, and that PopTorch does not promise."""

    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(1))

    def forward(self, zero: Tensor) -> tuple[Tensor, Tensor]:
        count = self.count + 1
        self.count.copy_(count)
        low = torch.log(zero)
        nan = low - low
        infinite = torch.logical_and(low == -math.inf, low < -1e38)
        unordered = torch.logical_not(torch.logical_or(nan < math.inf, nan > 0))
        return count, torch.logical_and(infinite, unordered).to(torch.float32)


class IpuControl(Control):
    def __init__(self, poptorch: Any) -> None:
        self._for_loop, self._cond = poptorch.for_loop, poptorch.cond
        self._dynamic_update = poptorch.dynamic_update

    def repeat(self, count: int, body: Body, carried: list[Tensor]) -> list[Tensor]:
        return list(self._for_loop(count, body, carried))

    def choose(self, test: Tensor, body: Body, otherwise: Body) -> list[Tensor]:
        return list(self._cond(test, body, [], otherwise, []))

    def write(self, table: Tensor, place: Tensor, row: Tensor) -> Tensor:
        written: Tensor = self._dynamic_update(table, row[None], 0, place.to(torch.int32), 1)
        return written


class IpuRunner(Runner):
    def __init__(self, number: int, simulated: bool, cache: Path | None) -> None:
        # These would overrule Tilewalk's settings, or wait for an IPU with no deadline.
        for name in ("IPU_MODEL", "SMALL_IPU_MODEL", "WAIT_FOR_IPU", "CACHE_DIR"):
            os.environ.pop(f"POPTORCH_{name}", None)
        try:
            import poptorch
        except (ImportError, AssertionError) as error:  # it asserts its version of torch
            raise Trouble("no_sdk", f"PopTorch cannot be imported ({error})") from None
        self._poptorch, self._number, self._simulated = poptorch, number, simulated
        self._cache = None if simulated else cache  # the simulator cannot use one
        self._executor: Any = None
        self.control, self._cycles = IpuControl(poptorch), 0
        self._checked: dict[str, Any] | None = None
        if not simulated and not poptorch.ipuHardwareIsAvailable():
            raise Trouble("no_hardware", "PopTorch finds no IPU")

    def describe(self) -> dict[str, Any]:
        poptorch = self._poptorch
        hardware = "IPU Model" if self._simulated else f"IPU {poptorch.ipuHardwareVersion()}"
        return {**super().describe(), "poptorch": poptorch.__version__, "hardware": hardware}

    def _options(self, key: str, iterations: int, returns_all: bool = True) -> Any:
        options, modes = self._poptorch.Options(), self._poptorch.OutputMode
        options.deviceIterations(iterations).outputMode(modes.All if returns_all else modes.Final)
        options.showCompilationProgressBar(False).useIpuModel(self._simulated)
        if not self._simulated:
            # Attached from the start, so a busy IPU is known before minutes of compiling.
            options.useIpuId(self._number).connectionType(self._poptorch.ConnectionType.Always)
            options.logCycleCount(True)
        if self._cache:
            # PopTorch's own key leaves out the values of constants, so each program has a folder.
            options.enableExecutableCaching(str(self._cache / key))
        return options

    def check(self) -> dict[str, Any]:
        if self._checked is None:
            probe = self._poptorch.inferenceModel(Probe(), self._options("probe", len(_COUNTS)))
            try:
                counts, sound = probe(torch.zeros(len(_COUNTS)))
            finally:
                probe.destroy()
            if not sound.all():
                raise Trouble("unrecoverable", "infinity and NaN do not behave as in IEEE 754")
            self._checked = {"counter": counts.tolist(), "counter_ok": counts.tolist() == _COUNTS}
        return self._checked

    def prepare(self, step: Program, key: str, iterations: int) -> bool:
        self.close()
        # Graphcore does test that a buffer lasts from call to call, so one step a call is safe.
        self.step, self.iterations = step, iterations if self.check()["counter_ok"] else 1
        key = f"{key}-{self.iterations}"
        options = self._options(key, self.iterations, step.returns_every_iteration)
        self._executor = self._poptorch.inferenceModel(step, options)
        if not self._cache:
            return False
        folder = self._cache / key
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        for oldest in sorted(self._cache.iterdir(), key=os.path.getmtime)[:-_KEPT_EXECUTABLES]:
            shutil.rmtree(oldest, ignore_errors=True)
        return any(folder.iterdir())

    def compile(self) -> None:
        self._executor.compile(*self.step.idle_inputs(self.iterations))

    def upload(self) -> None:
        if self._executor.isAttachedToDevice():
            self._executor.copyWeightsToDevice()
        else:
            self._executor.attachToDevice()  # which uploads

    def call(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        outputs = list(self._executor(*inputs))
        self._cycles = 0 if self._simulated else int(self._executor.cycleCount())
        return outputs

    def follow(self, program: sequence.Sequence, order: list[int]) -> Mapping[str, Tensor]:
        masks, cycles = program.masks(order), 0
        (idle,) = program.idle_inputs(-len(masks) % self.iterations)
        for piece in torch.split(torch.cat([masks, idle]), self.iterations):
            outputs = self.call([piece])
            cycles += self._cycles
        self._cycles = cycles
        return dict(zip(program.shown, outputs))

    def cycles(self) -> int | None:
        return None if self._simulated else self._cycles

    def release(self) -> None:
        if self._executor is not None and self._executor.isAttachedToDevice():
            self._executor.detachFromDevice()

    def close(self) -> None:
        executor, self._executor = self._executor, None
        if executor is not None:
            executor.destroy()

    def explain(self, error: Exception) -> Trouble | None:
        poptorch = self._poptorch
        if not isinstance(error, poptorch.Error):
            return super().explain(error)
        message = _message(error)
        if isinstance(error, poptorch.RecoverableError):
            action = str(error.recovery_action)
            # Attaching again resets the IPU. Its links, partition or power take a person.
            code = "recoverable" if action == "IPU_RESET" else "unrecoverable"
            return Trouble(code, f"{message[:500]} (PopTorch asks for {action})")
        if isinstance(error, poptorch.UnrecoverableError):
            return Trouble("unrecoverable", message[:500])
        if "Failed to acquire" in message:
            return Trouble("busy", message[:500])
        if _OUT_OF_MEMORY.search(message):
            return Trouble("device_memory", "it does not fit in the memory of the IPU's tiles")
        return None


def _message(error: Any) -> str:
    """PopTorch keeps an error's fields on its class, where the next error overwrites them."""
    message, log = str(getattr(error, "message", error)), Path(_LONG_MESSAGE)
    return log.read_text(errors="replace") if log.name in message and log.exists() else message
