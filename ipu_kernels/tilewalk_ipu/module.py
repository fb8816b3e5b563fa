"""What the programs of both samplers share. Neither imports PopTorch."""

from __future__ import annotations

from typing import Any, Mapping

import torch
from torch import Tensor


class Program(torch.nn.Module):
    """Every number of a job is in a float buffer, which can be uploaded with no new compile."""

    returns_every_iteration = True  # of a call, or only the last

    def __init__(self, program: Mapping[str, Any]) -> None:
        super().__init__()
        self.dtype: torch.dtype = getattr(torch, program["precision"])

    def add_buffers(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=self.dtype))

    def fill(self, arrays: Mapping[str, Any]) -> None:
        """Write in place, since an executor holds these very tensors."""
        for name, array in arrays.items():
            buffer = getattr(self, name)
            buffer.copy_(torch.from_numpy(array).reshape(buffer.shape))

    def idle_inputs(self, iterations: int) -> list[Tensor]:
        """Inputs for iterations that change nothing."""
        raise NotImplementedError
