"""The plain data from which `tilewalk_ipu.sequence.Sequence` is built and filled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from tilewalk_engine.backends.accelerator.centring import splits_of
from tilewalk_engine.backends.accelerator.kinds import Kind
from tilewalk_engine.backends.accelerator.offsets import Split
from tilewalk_engine.backends.accelerator.plain import describe
from tilewalk_engine.backends.accelerator.room import (
    GRADIENT_OVER_MOVE,
    building_for,
    check_memory,
    with_device_loops,
)
from tilewalk_engine.backends.sequences import Call, Draw, Instruction, Listing, Record, Stage
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import Node, constant, in_order
from tilewalk_engine.graph.rewriting import rewrite


def _spans(instruction: Instruction) -> list[slice]:
    """A call's registers are as long as its graph needs."""
    match instruction:
        case Call(stage, registers):
            nodes = zip((*stage.inputs, *stage.outputs), registers, strict=True)
            return [slice(each.start, each.start + node.size) for node, each in nodes]
        case Draw(register) | Record(register):
            return [register]
    return []


class Cells:
    """Registers overlap, so rows are cut at the ends of all of them. A cell is written whole."""

    def __init__(self, listing: Listing) -> None:
        spans = [span for each in listing.instructions for span in _spans(each)]
        spans += listing.shown
        self._edges = sorted({edge for span in spans for edge in (span.start, span.stop)})
        self.rows = {
            name: cell.stop - cell.start for span in spans for name, cell in self.of(span).items()
        }

    def of(self, register: slice) -> dict[str, slice]:
        """By name, each with its rows within the register."""
        edges = [e - register.start for e in self._edges if register.start <= e <= register.stop]
        return {f"cell_{register.start + a}": slice(a, b) for a, b in pairwise(edges)}


@dataclass(frozen=True)
class _Described:
    stage: Stage
    numbers: list[AnyArray]  # all that the constants were computed from
    graph: dict[str, Any]
    constants: dict[str, AnyArray]


class Blocks:
    """Warm-up loads a listing for each window, so a call is described anew only if it changed."""

    def __init__(self, kind: Kind, limits: Limits) -> None:
        self._kind, self._limits = kind, limits
        self._described: dict[int, _Described] = {}
        self._shared: dict[Stage, list[Node]] = {}

    def describe(
        self, listing: Listing, cells: Cells, walkers: int
    ) -> tuple[list[list[dict[str, Any]]], dict[str, AnyArray]]:
        """Return the blocks, and their constants by name. `walkers` counts all ensembles."""
        constants: dict[str, AnyArray] = {}

        def plain(block: list[int]) -> Iterator[dict[str, Any]]:
            recorded: list[str] = []
            for place in block:
                instruction = listing.instructions[place]
                names = [list(cells.of(span)) for span in _spans(instruction)]
                match instruction:
                    case Call(stage):
                        described = self._call(listing, place, instruction, walkers)
                        constants.update(described.constants)
                        inputs = zip(stage.inputs, names, strict=False)
                        yield {
                            "kind": "call",
                            "graph": described.graph,
                            "inputs": {node.detail: (node.shape, each) for node, each in inputs},
                            "outputs": names[len(stage.inputs) :],
                        }
                    case Draw(register, stream):
                        rows = register.stop - register.start
                        draw = {"kind": "draw", "rows": rows, "stream": stream, "outputs": names}
                        yield draw if self._kind.draws_itself else draw | {"table": f"draw_{place}"}
                    case Record():
                        recorded += names[0]
                    case _:
                        yield {"kind": "next"}
            if recorded:
                yield {"kind": "record", "cells": recorded}

        return [list(plain(block)) for block in listing.blocks], constants

    def _call(self, listing: Listing, place: int, call: Call, walkers: int) -> _Described:
        stage = call.stage
        if stage not in self._shared:
            inputs = [node for node in in_order(stage.outputs) if node.operation == "input"]
            self._shared[stage] = [node for node in inputs if node not in stage.inputs]
        shared = {node: call.shared[node.detail] for node in self._shared[stage]}
        origins = []
        if listing.origins is not None and stage in listing.centred:
            origins = [listing.origins[span] for span in _spans(call)]
        numbers = [*shared.values(), *origins]
        known = self._described.get(place)
        if not (known and known.stage is stage and all(map(_same, known.numbers, numbers))):
            outputs = self._outputs(stage, listing.centred.get(stage, ()), shared, origins, walkers)
            numbers = [np.array(each) for each in numbers]
            self._described[place] = _Described(stage, numbers, *describe(outputs, f"call_{place}"))
        return self._described[place]

    def _outputs(
        self,
        stage: Stage,
        forward: Sequence[Node],
        shared: Mapping[Node, Array],
        origins: list[Array],
        walkers: int,
    ) -> list[Node]:
        """The tuning joins the constants, so that the host works on it in float64."""
        with building_for(self._kind, self._limits):
            given = {
                node: constant(np.reshape(each, node.shape), key=node.detail)
                for node, each in shared.items()
            }
            outputs = with_device_loops(
                self._kind, rewrite([*stage.outputs, *forward], given=given)
            )
            count = len(stage.outputs)
            if origins:
                (position,) = stage.inputs
                splits = splits_of(outputs, position, origins[0], gradients=count if forward else 0)
                outputs = list(map(Split.from_origin, splits, origins[1:]))
            check_memory(self._kind, self._limits, outputs, GRADIENT_OVER_MOVE * walkers)
        return outputs[:count]


def _same(a: AnyArray, b: AnyArray) -> bool:
    return np.array_equal(a, b, equal_nan=True)
