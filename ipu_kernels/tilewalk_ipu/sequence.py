"""Runs the instructions of a sampler whose walkers are independent, such as `hmc`.

The engine's `backends/sequences.py` says what they mean. Here they come in blocks, which run whole,
and registers are made of cells, which are written whole. A cell is (rows, ensembles, walkers).
"""

from __future__ import annotations

from typing import Any, Iterable, Mapping

import torch
from torch import Tensor

from tilewalk_ipu import threefry
from tilewalk_ipu.control import Control
from tilewalk_ipu.module import Program
from tilewalk_ipu.reader import Reader, constant_shapes

_WRITTEN = {"record": ["trace", "recorded"], "next": ["steps"]}


class Sequence(Program):
    steps: Tensor  # so far in this stride
    recorded: Tensor

    returns_every_iteration = False

    def __init__(self, program: Mapping[str, Any], control: Control) -> None:
        super().__init__(program)
        self._control, self._cells = control, program["cells"]
        self._batch = batch = (program["ensembles"], program["walkers"])
        self.shown: list[str] = ["trace", *program["shown"]]
        shapes: dict[str, tuple[int, ...]] = {"steps": (1,), "recorded": (1,)}
        shapes.update({name: (rows, *batch) for name, rows in self._cells.items()})
        shapes["trace"] = (program["most_steps"], program["recorded_rows"], *batch)
        self.blocks = [[dict(each) for each in block] for block in program["blocks"]]
        for instruction in (each for block in self.blocks for each in block):
            if instruction["kind"] == "call":
                instruction["reader"] = Reader(instruction["graph"], self.dtype, control)
                shapes.update(constant_shapes(instruction["graph"]))
            elif "table" in instruction:
                shapes[instruction["table"]] = (program["most_steps"], instruction["rows"], *batch)
        self.add_buffers(shapes)
        if program["draws_itself"]:  # from each ensemble's seed, stream and first step
            self.register_buffer("keys", torch.zeros(3, batch[0], 1, dtype=torch.int64))
        self._written = [list(dict.fromkeys(_written_by(block))) for block in self.blocks]

    def rewind(self) -> None:
        self.steps.zero_()
        self.recorded.zero_()

    def begin(self, arrays: Mapping[str, Any]) -> None:
        """Start a stride. Cells that are not given are 0, and tables may be given in part."""
        self.rewind()
        for name in self._cells:
            getattr(self, name).zero_()
        for name, array in arrays.items():
            getattr(self, name)[: len(array)].copy_(torch.from_numpy(array))

    def idle_inputs(self, iterations: int) -> list[Tensor]:
        return [torch.zeros(iterations, len(self.blocks), dtype=self.dtype)]

    def masks(self, order: Iterable[int]) -> Tensor:
        """The inputs of `forward` for these blocks. One iteration takes any that ascend."""
        rows: list[list[float]] = []
        last = len(self.blocks)
        for number in order:
            if number <= last:
                rows.append([0.0] * len(self.blocks))
            rows[-1][number], last = 1.0, number
        return torch.tensor(rows, dtype=self.dtype).reshape(-1, len(self.blocks))

    def forward(self, mask: Tensor) -> tuple[Tensor, ...]:
        """For a device that holds one program: take each block whose flag is set."""
        changed: dict[str, Tensor] = {}
        for number, names in enumerate(self._written):
            results = self._control.choose(
                mask[:, number] > 0.5,
                lambda number=number: self._results(number, changed),
                lambda names=names: [self._value(name, changed) for name in names],
            )
            changed.update(zip(names, results))
        self._commit(changed.items())
        return tuple(changed[name] for name in self.shown)

    def take(self, number: int) -> None:
        """For a device that is told of each block."""
        self._commit(zip(self._written[number], self._results(number, {})))

    def _commit(self, values: Iterable[tuple[str, Tensor]]) -> None:
        for name, value in values:
            if value is not (buffer := getattr(self, name)):
                buffer.copy_(value)

    def _value(self, name: str, changed: Mapping[str, Tensor]) -> Tensor:
        value: Tensor = changed[name] if name in changed else getattr(self, name)
        return value

    def _joined(self, cells: list[str], changed: Mapping[str, Tensor]) -> Tensor:
        parts = [self._value(cell, changed) for cell in cells]
        return torch.cat(parts) if parts[1:] else parts[0]

    def _results(self, number: int, before: Mapping[str, Tensor]) -> list[Tensor]:
        changed = dict(before)
        for instruction in self.blocks[number]:
            kind = instruction["kind"]
            if kind == "next":
                changed["steps"] = self._value("steps", changed) + 1
            elif kind == "record":
                trace, place = (self._value(name, changed) for name in _WRITTEN[kind])
                row = self._joined(instruction["cells"], changed)
                changed.update(trace=self._control.write(trace, place, row), recorded=place + 1)
            else:
                results = (self._call if kind == "call" else self._draw)(instruction, changed)
                for cells, result in zip(instruction["outputs"], results):
                    changed.update(self._cut(result, cells))
        return [changed[name] for name in self._written[number]]

    def _cut(self, result: Tensor, cells: list[str]) -> dict[str, Tensor]:
        """Copied, since a result may be a view of a cell that the block goes on to change."""
        rows = result.reshape(-1, *result.shape[-2:]).expand(-1, *self._batch)
        parts, first = {}, 0
        for cell in cells:
            parts[cell] = rows[first : first + self._cells[cell]].clone()
            first += self._cells[cell]
        return parts

    def _call(self, call: Mapping[str, Any], changed: Mapping[str, Tensor]) -> list[Tensor]:
        reader: Reader = call["reader"]
        given: dict[str, Any] = {name: self._buffers[name] for name in reader.constants}
        for name, (shape, cells) in call["inputs"].items():
            given[name] = self._joined(cells, changed).reshape(*shape, *self._batch)
        return reader.run(given)

    def _draw(self, draw: Mapping[str, Any], changed: Mapping[str, Tensor]) -> list[Tensor]:
        steps = self._value("steps", changed)
        if "table" in draw:
            return [getattr(self, draw["table"]).index_select(0, steps.to(torch.int32))]
        seed, stream, first = self.get_buffer("keys")
        counts = draw["rows"], self._batch[1]
        return [threefry.uniforms(seed, stream + draw["stream"], first + steps.long(), *counts)]


def _written_by(block: list[dict[str, Any]]) -> list[str]:
    lists = [names for each in block for names in each.get("outputs") or [_WRITTEN[each["kind"]]]]
    return [name for names in lists for name in names]
