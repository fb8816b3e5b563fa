"""Runs a graph, sent as plain data, with torch."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

import torch
from torch import Tensor

from tilewalk_ipu.control import Control
from tilewalk_ipu.operations import ELEMENTWISE, STRUCTURAL

_GIVEN = {"input", "constant", "indices"}
_OWN = {*_GIVEN, "number", "leaf", "scan", "result"}


class UnknownOperation(Exception):
    pass


def operations_of(graph: Mapping[str, Any]) -> set[str]:
    bodies = [node["detail"]["body"] for node in graph["nodes"] if node["operation"] == "scan"]
    return {node["operation"] for each in (graph, *bodies) for node in each["nodes"]}


def constant_shapes(graph: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The graph's constants, each with the two axes of length 1 that walkers share it along."""
    return {
        node["detail"]: (*node["shape"], 1, 1)
        for node in graph["nodes"]
        if node["operation"] in ("constant", "indices")
    }


class Reader:
    def __init__(self, graph: Mapping[str, Any], dtype: torch.dtype, control: Control) -> None:
        if unknown := operations_of(graph) - {*_OWN, *ELEMENTWISE, *STRUCTURAL}:
            raise UnknownOperation(min(unknown))
        self._outputs, self.constants = graph["outputs"], list(constant_shapes(graph))
        nodes = graph["nodes"]
        last_users = {each: place for place, node in enumerate(nodes) for each in node["arguments"]}
        finished: list[list[int]] = [[] for _ in nodes]  # what each node frees
        for argument, place in last_users.items():
            if argument not in self._outputs:
                finished[place].append(argument)
        self._given = [(p, n["detail"]) for p, n in enumerate(nodes) if n["operation"] in _GIVEN]
        # Worked out once: most arrays are so small that choosing their operation takes as long.
        self._steps = [
            (place, function, node["arguments"] or [place], finished[place])
            for place, node in enumerate(nodes)
            if (function := _function(node, dtype, control))
        ]

    def run(self, given: Mapping[str, Tensor], leaves: Sequence[Tensor] = ()) -> list[Tensor]:
        """`given` holds the inputs and the constants by name, all as floats.

        PopTorch would bake an integer or boolean buffer into the executable. The body of a scan
        has `leaves` in their place, as its first nodes.
        """
        values: dict[int, Any] = dict(enumerate(leaves))
        for place, name in self._given:
            values[place] = given[name]
        for place, function, arguments, finished in self._steps:
            values[place] = function(*[values[each] for each in arguments])
            for argument in finished:
                del values[argument]
        return [values[output] for output in self._outputs]


def _function(
    node: Mapping[str, Any], dtype: torch.dtype, control: Control
) -> Callable[..., Any] | None:
    """Of the node's arguments, or of what is given for it. None leaves that as it is."""
    operation, detail, shape = node["operation"], node["detail"], node["shape"]

    def shaped(*operands: Tensor) -> Tensor:
        value = STRUCTURAL[operation](detail, *operands)
        return value.reshape(*shape, *value.shape[-2:])

    if operation == "indices":
        return lambda x: x.to(torch.int32)
    if operation in _GIVEN:
        return (lambda x: x > 0.5) if node["boolean"] else None
    if operation == "number":
        return lambda flags: flags.to(dtype)
    if operation == "scan":
        return _Scan(detail, dtype, control).run
    if operation == "result":
        return lambda results: results[detail] > 0.5 if node["boolean"] else results[detail]
    return shaped if operation in STRUCTURAL else ELEMENTWISE.get(operation)


class _Scan:
    """A loop of the device's own. Its body reads the operands, the states and then the counter."""

    def __init__(self, detail: Mapping[str, Any], dtype: torch.dtype, control: Control) -> None:
        self._detail, self._dtype, self._control = detail, dtype, control
        self._body = Reader(detail["body"], dtype, control)
        outputs = [detail["body"]["nodes"][place] for place in detail["body"]["outputs"]]
        self._shapes = [node["shape"] for node in outputs]  # of the states, and then the records
        self._flags = [node["boolean"] for node in outputs[: len(detail["firsts"])]]

    def run(self, *operands: Tensor) -> list[Tensor]:
        """Return each state's last value, and then each record's table, all as floats."""
        count, states = self._detail["iterations"], len(self._flags)
        batch = [max([each.shape[axis] for each in operands]) for axis in (-2, -1)]
        first, stride = (count - 1, -1) if self._detail["reverse"] else (0, 1)

        def filled(values: Sequence[Tensor]) -> list[Tensor]:
            """What a loop carries must keep its shape and type."""
            return [v.to(self._dtype).expand(*s, *batch) for v, s in zip(values, self._shapes)]

        def body(counter: Tensor, *carried: Tensor) -> list[Tensor]:
            old = [x > 0.5 if is_flag else x for x, is_flag in zip(carried, self._flags)]
            new = filled(self._body.run({}, [*operands, *old, counter]))
            rows = zip(carried[states:], new[states:])
            tables = [self._control.write(table, counter, row) for table, row in rows]
            return [counter + stride, *new[:states], *tables]

        shapes = [[1], *([count, *shape, *batch] for shape in self._shapes[states:])]
        counter, *tables = (
            torch.zeros(shape, dtype=self._dtype, device=operands[0].device) for shape in shapes
        )
        firsts = filled([operands[place] for place in self._detail["firsts"]])
        return self._control.repeat(count, body, [counter + first, *firsts, *tables])[1:]
