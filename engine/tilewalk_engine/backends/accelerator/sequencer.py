"""Runs a sampler's instructions on a worker's accelerators, and holds them to the CPU's results."""

from collections.abc import Sequence

import numpy as np

from tilewalk_engine.backends.accelerator.accuracy import Comparison
from tilewalk_engine.backends.accelerator.attachment import Attachment
from tilewalk_engine.backends.accelerator.blocks import Blocks, Cells
from tilewalk_engine.backends.accelerator.device_state import Standardisation
from tilewalk_engine.backends.accelerator.link import Message
from tilewalk_engine.backends.accelerator.randoms import below_one, draw_uniforms
from tilewalk_engine.backends.accelerator.room import largest_array
from tilewalk_engine.backends.accelerator.trouble import Inaccurate
from tilewalk_engine.backends.backend import Density
from tilewalk_engine.backends.cpu.backend import CpuBackend
from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.backends.sequences import Listing, Outcome, Record
from tilewalk_engine.backends.state_rows import DENSITY, POSITION
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.faults import RunFailure
from tilewalk_engine.graph.work import PER_SECOND

_MOST_STEPS, _STRIDE_NUMBERS = 64, 2**21  # which size the device's tables of draws and records
_STRIDE_SECONDS = 4 * policy.STRIDE_SECONDS  # each has round trips and checks, unlike the CPU's


class AcceleratorSequencer:
    """Until `settle`, it changes nothing of the run's but the centre."""

    _listing: Listing
    _batch: slice  # of the last run

    def __init__(
        self, host: CpuBackend, attachment: Attachment, density: Density, walkers: int, seed: int
    ) -> None:
        self._attachment, self._link, self._device = attachment, attachment.link, attachment.device
        self._host, self._density, self._walkers, self._seed = host, density, walkers, seed
        self._kind, self._blocks = self._link.kind, Blocks(self._link.kind, attachment.limits)
        self._on_host = host.compile([density.position], [density.parts])
        self._elements = largest_array([density.parts]) * walkers  # of one ensemble
        self._held: tuple[list[Message], dict[str, AnyArray]] | None = None  # by the devices
        self._bits: dict[int, AnyArray] = {}  # of the states read last, by their first ensemble
        self._cycles: int | None = None

    @property
    def centre(self) -> Array | None:
        found = self._device.standardisation
        return found.origin if found else None

    @property
    def took_last_stride(self) -> bool:
        return self._device.walkers is not None

    def centre_on(self, ensembles: Sequence[Ensemble]) -> None:
        if self._kind.precision == "float32":
            origin = Standardisation.around(ensembles).origin
            origin[DENSITY] = self._on_host(origin[POSITION, None])[0][:, 0]
            self._device.standardisation = Standardisation(origin, np.ones_like(origin))

    def batches(self, ensembles: int) -> list[slice]:
        return self._attachment.batches(ensembles, self._elements)

    def _most_steps(self, ensembles: int, recorded_rows: int) -> int:
        return min(_MOST_STEPS, _STRIDE_NUMBERS // (ensembles * self._walkers * recorded_rows) or 1)

    def stride(self, work: int, operations: int, ensembles: int, recorded_rows: int) -> int:
        kind, most = self._kind, self._most_steps(ensembles, recorded_rows)
        seconds = work / (PER_SECOND * kind.speed) + operations * kind.operation_seconds
        return max(1, min(int(_STRIDE_SECONDS / seconds), most))

    def load(self, listing: Listing, ensembles: int) -> None:
        held, self._held, watch = self._held, None, self._host.watch
        self._listing, self._cells = listing, Cells(listing)
        self._shares, walkers = self._attachment.shares(ensembles), ensembles * self._walkers
        self._origins = np.zeros(listing.rows) if listing.origins is None else listing.origins
        records = [each.register for each in listing.instructions if isinstance(each, Record)]
        self._recorded = np.concatenate([self._origins[register] for register in records])
        self._block_at = np.full(len(listing.instructions), -1)
        self._block_at[[block[0] for block in listing.blocks]] = range(len(listing.blocks))
        with watch.timing("load"):
            blocks, constants = self._blocks.describe(listing, self._cells, walkers)
            program: Message = {
                "precision": self._kind.precision,
                "iterations": self._kind.most_iterations,
                "draws_itself": self._kind.draws_itself,
                "walkers": self._walkers,
                "most_steps": self._most_steps(ensembles, len(self._recorded)),
                "recorded_rows": len(self._recorded),
                "cells": self._cells.rows,
                "shown": [name for each in listing.shown for name in self._cells.of(each)],
                "blocks": blocks,
            }
            programs = [program | {"ensembles": s.stop - s.start} for s in self._shares]
            if not held or held[0] != programs:
                packed = self._packed(constants)
                self._attachment.install([{"program": p, **packed} for p in programs], watch)
            elif new := {k: v for k, v in constants.items() if v is not held[1][k]}:
                self._link.ask("fill", [self._packed(new)] * len(self._shares))
        self._held, self._plain_blocks = (programs, constants), blocks

    def _packed(self, constants: dict[str, AnyArray]) -> Message:
        packed = np.concatenate([self._rounded(each).ravel() for each in constants.values()])
        return {"sizes": {name: each.size for name, each in constants.items()}, "packed": packed}

    def _rounded(self, array: AnyArray) -> AnyArray:
        with np.errstate(over="ignore"):  # the checks tell whether it matters
            return np.array(array, self._kind.precision, order="C")

    def _ask(self, request: str, messages: list[Message]) -> list[Message]:
        """After a failure the devices hold nothing."""
        held, self._held = self._held, None
        replies = self._link.ask(request, messages)
        self._held = held
        return replies

    def run(
        self,
        order: AnyArray,
        given: Sequence[tuple[slice, Array]],
        batch: slice,
        streams: Sequence[int],
        steps: range,
    ) -> Array:
        self._batch, order = batch, self._block_at[order]
        order, blocks = order[order >= 0], self._plain_blocks
        records = int(np.array([block[-1]["kind"] == "record" for block in blocks])[order].sum())
        cells: Message = {}
        for register, values in given:
            offsets = self._offsets(register, values).swapaxes(0, 1)
            cells |= {name: offsets[rows] for name, rows in self._cells.of(register).items()}
        messages = [
            {"order": order, "records": records, **self._randoms(streams[share], steps)}
            | {name: rows[:, share] for name, rows in cells.items()}
            for share in self._shares
        ]
        replies = self._ask("follow", messages)
        if None not in (cycles := [reply["cycles"] for reply in replies]):
            self._cycles = (self._cycles or 0) + max(cycles)  # the devices run side by side
        trace = np.concatenate([reply["trace"] for reply in replies], axis=2)
        return np.asarray(np.moveaxis(trace, 2, 0) + self._recorded[:, None])

    def _offsets(self, register: slice, values: Array) -> AnyArray:
        """Float64 may have rounded the device's own bits, and a stride's end must not show."""
        origins, bits = self._origins[register, None], self._device.walkers
        if register == self._listing.states and bits is not None:
            own = bits[self._batch].reshape(values.shape)
            if np.array_equal(origins + own, values, equal_nan=True):
                return self._rounded(own)
        return self._rounded(values - origins)

    def _randoms(self, streams: Sequence[int], steps: range) -> dict[str, AnyArray]:
        if self._kind.draws_itself:
            keys = [[self._seed] * len(streams), streams, [steps.start] * len(streams)]
            return {"keys": np.array(keys, np.int64)[..., None]}
        tables, machine = {}, self._host.machine
        draws = [each for block in self._plain_blocks for each in block if "table" in each]
        for draw in draws if steps else ():
            own = [stream + draw["stream"] for stream in streams]
            drawn = draw_uniforms(self._seed, own, steps, draw["rows"], self._walkers, machine)
            tables[draw["table"]] = below_one(self._rounded(np.moveaxis(drawn, 0, 2)))
        return tables

    def read(self, register: slice, *, summed: bool = False) -> Array:
        message = {"cells": list(self._cells.of(register)), "summed": summed}
        replies = self._ask("read", [message] * len(self._shares))
        offsets = np.concatenate([reply["rows"] for reply in replies], axis=1).swapaxes(0, 1)
        if register == self._listing.states:
            self._bits[self._batch.start] = offsets[:, None]
        return np.asarray(self._origins[register, None] + offsets)

    def _comparison(self, states: Array, inverse_temperatures: Array) -> Comparison:
        ladders = np.tile(inverse_temperatures, (len(states), 1))
        return Comparison(self._kind, self._density, self._on_host, ladders, states)

    def check_chances(self, states: Array, found: Array, expected: Array) -> RunFailure | None:
        try:
            self._comparison(states[:, None], np.ones(1)).check_chances(found, expected)
        except Inaccurate as why:
            return why
        return None

    def settle(self, outcomes: Sequence[Outcome]) -> RunFailure | None:
        device = self._device
        comparisons = [self._comparison(o.states, o.inverse_temperatures) for o in outcomes]
        try:
            with self._host.watch.timing("diagnose"):
                for comparison, outcome in zip(comparisons, outcomes, strict=True):
                    tried = np.broadcast_to(outcome.proposals[:, None], outcome.states.shape)
                    comparison.check_sample(tried, outcome.step)
                    comparison.check_rejected(outcome.rejected)
        except Inaccurate as why:
            return why
        device.walkers = np.concatenate([self._bits[each.batch.start] for each in outcomes])
        device.gradients += sum(each.gradients for each in outcomes)
        error = max(each.largest_error for each in comparisons) if outcomes[0].is_stored else None
        device.count(self._cycles, error)
        self._cycles = None
        return None

    def count_gradients(self, gradients: int) -> None:
        self._device.gradients += gradients

    def give_way(self) -> None:
        self._device.walkers = None
