"""Runs a program on one GPU: fused by `torch.compile`, and replayed as CUDA graphs.

Never yet run on a GPU.
"""

from __future__ import annotations

import logging
import os
from functools import partial
from pathlib import Path
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from tilewalk_ipu import sequence
from tilewalk_ipu.module import Program
from tilewalk_ipu.runner import Runner, Trouble, one_by_one
from tilewalk_ipu.step import Step

_CALLS_BEFORE_CAPTURE = 3  # libraries make their handles and workspaces on first use
_MOST_BLOCKS = 4096  # `hmc` has nine for each rung, and up to 256 rungs

logger = logging.getLogger(__name__)


Function = Callable[..., Any]


def fuse(function: Function) -> Function:
    # Each block of a sequence is a compile of one method, and torch would refuse the ninth.
    torch._dynamo.config.cache_size_limit = _MOST_BLOCKS
    torch._dynamo.config.accumulated_cache_size_limit = _MOST_BLOCKS
    return torch.compile(function, fullgraph=True, dynamic=False)


class CudaRunner(Runner):
    def __init__(self, number: int, cache: Path | None) -> None:
        if not torch.cuda.is_available():
            raise Trouble("no_hardware", f"torch {torch.__version__} finds no CUDA device")
        if number >= torch.cuda.device_count():
            count = torch.cuda.device_count()
            raise Trouble("no_hardware", f"torch finds {count} CUDA devices, counted from 0")
        if cache:
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache))
        self._device = torch.device("cuda", number)
        self._graphs: list[Any] = []
        self._inputs: list[Tensor] = []
        self._outputs: list[Tensor] = []

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "hardware": torch.cuda.get_device_name(self._device)}

    def check(self) -> dict[str, Any]:
        torch.cuda.set_device(self._device)
        torch.zeros(1, device=self._device).item()
        return {}

    def prepare(self, step: Program, key: str, iterations: int) -> bool:
        self.close()
        # CUDA forbids reading a value while it captures a graph.
        self._is_captured = not (isinstance(step, Step) and step.reads_values)
        self.step, self.iterations = step.to(self._device), iterations if self._is_captured else 1
        return False

    def compile(self) -> None:
        torch._dynamo.reset()
        if isinstance(program := self.step, sequence.Sequence):
            for number in range(len(program.blocks)):
                # A rehearsal must not count its way past the end of a table.
                self._capture(partial(program.take, number), lambda take: take(), program.rewind)
        elif self._is_captured:
            self._inputs = [idle.to(self._device) for idle in program.idle_inputs(self.iterations)]
            self._outputs = self._capture(program, self._run, lambda: None)

    def _run(self, step: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
        # Fused code assumes aligned inputs, which a step's slice of a batch need not be.
        return one_by_one(lambda *inputs: step(*(part.clone() for part in inputs)), self._inputs)

    def _capture(self, plain: Function, use: Function, reset: Function) -> Any:
        """Add the graph of `use(function)`, where the function is fused if it can be."""
        try:
            function = fuse(plain)
            self._rehearse(partial(use, function), reset)
        except torch._dynamo.exc.TorchDynamoException as error:
            # Triton needs a C compiler, which a worker's host need not have.
            logger.warning("The step runs unfused, since torch.compile failed: %s", error)
            function = plain
            self._rehearse(partial(use, function), reset)
        # Blocks leave their results in buffers, so all can work in one pool of memory.
        graph, pool = torch.cuda.CUDAGraph(), self._graphs[0].pool() if self._graphs else None
        with torch.cuda.graph(graph, pool=pool):
            outputs = use(function)
        self._graphs.append(graph)
        return outputs

    def _rehearse(self, run: Function, reset: Function) -> None:
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_CALLS_BEFORE_CAPTURE):
                reset()
                run()
        torch.cuda.synchronize()

    def call(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if not self._is_captured:
            outputs = self.step(*(given.to(self._device) for given in inputs))
            return [output.cpu() for output in outputs]
        for captured, given in zip(self._inputs, inputs):
            captured.copy_(given)
        self._graphs[0].replay()
        return [output.cpu() for output in self._outputs]

    def take(self, program: sequence.Sequence, number: int) -> None:
        """The host only queues it, and waits for nothing until the stride's end."""
        self._graphs[number].replay()

    def close(self) -> None:
        self._graphs, self._inputs, self._outputs = [], [], []
        vars(self).pop("step", None)
        torch.cuda.empty_cache()

    def explain(self, error: Exception) -> Trouble | None:
        message = str(error)[:500]
        if isinstance(error, torch.cuda.OutOfMemoryError):
            return Trouble("device_memory", "it does not fit in the GPU's free memory")
        if "busy or unavailable" in message:
            return Trouble("busy", message)
        if "ECC error" in message:
            return Trouble("unrecoverable", message)
        if "CUDA error" in message:  # it spoils the process's context, and a new one may work
            return Trouble("recoverable", message)
        return super().explain(error)
