"""Runs the step on one GPU: fused by `torch.compile`, and replayed as one CUDA graph.

Never yet run on a GPU.
"""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from tilewalk_ipu.runner import Runner, Trouble, one_by_one
from tilewalk_ipu.step import Step

_CALLS_BEFORE_CAPTURE = 3  # libraries make their handles and workspaces on first use

logger = logging.getLogger(__name__)


def fuse(step: Step) -> Callable[..., Sequence[Tensor]]:
    torch._dynamo.reset()  # it would refuse to compile one `forward` for a ninth program
    return torch.compile(step, fullgraph=True, dynamic=False)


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
        self._graph: Any = None
        self._inputs: list[Tensor] = []
        self._outputs: list[Tensor] = []

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "hardware": torch.cuda.get_device_name(self._device)}

    def check(self) -> dict[str, Any]:
        torch.cuda.set_device(self._device)
        torch.zeros(1, device=self._device).item()
        return {}

    def prepare(self, step: Step, key: str, iterations: int) -> bool:
        self.close()
        self.step, self.iterations = step.to(self._device), 1 if step.reads_values else iterations
        return False

    def compile(self) -> None:
        if self.step.reads_values:  # which CUDA forbids while it captures a graph
            return
        self._inputs = [idle.to(self._device) for idle in self.step.idle_inputs(self.iterations)]
        try:
            step = fuse(self.step)
            self._rehearse(step)
        except torch._dynamo.exc.TorchDynamoException as error:
            # Triton needs a C compiler, which a worker's host need not have.
            logger.warning("The step runs unfused, since torch.compile failed: %s", error)
            step = self.step
            self._rehearse(step)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._outputs = self._run(step)

    def _run(self, step: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
        # Fused code assumes aligned inputs, which a step's slice of a batch need not be.
        return one_by_one(lambda *inputs: step(*(part.clone() for part in inputs)), self._inputs)

    def _rehearse(self, step: Callable[..., Sequence[Tensor]]) -> None:
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_CALLS_BEFORE_CAPTURE):
                self._run(step)
        torch.cuda.synchronize()

    def call(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if self.step.reads_values:
            outputs = self.step(*(given.to(self._device) for given in inputs))
            return [output.cpu() for output in outputs]
        for captured, given in zip(self._inputs, inputs):
            captured.copy_(given)
        self._graph.replay()
        return [output.cpu() for output in self._outputs]

    def close(self) -> None:
        self._graph, self._inputs, self._outputs = None, [], []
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
