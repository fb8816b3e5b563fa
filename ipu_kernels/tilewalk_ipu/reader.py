"""Runs a graph, sent as plain data, with torch."""

from __future__ import annotations

from typing import Any, Mapping

import torch
from torch import Tensor

from tilewalk_ipu.operations import STRUCTURAL, compute


def constant_shapes(graph: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The graph's constants, each with the two axes of length 1 that walkers share it along."""
    return {
        node["detail"]: (*node["shape"], 1, 1)
        for node in graph["nodes"]
        if node["operation"] in ("constant", "indices")
    }


class Reader:
    def __init__(self, graph: Mapping[str, Any], dtype: torch.dtype) -> None:
        self._nodes, self._outputs, self._dtype = graph["nodes"], graph["outputs"], dtype
        last_users = {
            argument: place
            for place, node in enumerate(self._nodes)
            for argument in node["arguments"]
        }
        self._finished: list[list[int]] = [[] for _ in self._nodes]  # what each node frees
        for argument, place in last_users.items():
            if argument not in self._outputs:
                self._finished[place].append(argument)

    def run(self, given: Mapping[str, Tensor]) -> list[Tensor]:
        """`given` holds the inputs and the constants by name, all as floats.

        PopTorch would bake an integer or boolean buffer into the executable.
        """
        values: dict[int, Tensor] = {}
        for place, node in enumerate(self._nodes):
            operation, detail = node["operation"], node["detail"]
            if operation == "indices":
                value = given[detail].to(torch.int32)
            elif operation in ("input", "constant"):
                value = given[detail] > 0.5 if node["boolean"] else given[detail]
            else:
                operands = [values[argument] for argument in node["arguments"]]
                value = compute(operation, detail, operands, self._dtype)
                if operation in STRUCTURAL:
                    value = value.reshape(*node["shape"], *value.shape[-2:])
            values[place] = value
            for argument in self._finished[place]:
                del values[argument]
        return [values[output] for output in self._outputs]
