"""Answers the host's requests. Each public method is one, and returns its fields and arrays."""

from __future__ import annotations

import hashlib
import json
import logging
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Dict, Iterator, Mapping, Tuple

import numpy as np
import torch

from tilewalk_ipu.reader import UnknownOperation
from tilewalk_ipu.runner import Runner, Trouble
from tilewalk_ipu.sequence import Sequence
from tilewalk_ipu.step import Step

Message = Tuple[Dict[str, Any], Dict[str, Any]]

INPUTS = ("choices", "uniforms", "partners", "thresholds")

logger = logging.getLogger(__name__)


def program_key(program: dict[str, Any]) -> str:
    """Covers this package's source too, whose numbers become constants of an executable."""
    digest = hashlib.sha256(json.dumps(program, sort_keys=True).encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


class Session:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._key: str | None = None  # of the program that is compiled
        self._next_key: str | None = None
        self._rungs, self._moves = 1, 0
        self._shown: Mapping[str, torch.Tensor] = {}  # by the last `follow`

    def describe(self) -> Message:
        return self._runner.describe(), {}

    def check(self) -> Message:
        with self._unless_explained("unusable", "the device cannot run a trial program"):
            return self._runner.check(), {}

    @contextmanager
    def _unless_explained(self, code: str, failure: str) -> Iterator[None]:
        """Trying these again would only fail again. Tracing raises torch's own errors too."""
        try:
            yield
        except Trouble:
            raise
        except Exception as error:
            if known := self._runner.explain(error):
                raise known from None
            logger.exception("In the walker program, %s", failure)
            raise Trouble(code, f"{failure} ({type(error).__name__}: {error!s:.500})") from None

    def prepare(self, program: dict[str, Any], **arrays: Any) -> Message:
        """Take a job's program and buffers, and say whether `compile` will have little to do."""
        self._next_key, self._rungs = program_key(program), program.get("rungs", 1)
        self._moves = len(program.get("moves", ()))
        cached, runner = self._next_key == self._key, self._runner
        if not cached:
            try:
                module = (Sequence if "blocks" in program else Step)(program, runner.control)
            except UnknownOperation as name:
                raise Trouble("unsupported", f"torch devices have no `{name}`") from None
            self._key, self._shown = None, {}
            self.check()
            cached = runner.prepare(module, self._next_key, program["iterations"])
        self.fill(**arrays)
        return {"cached": cached}, {}

    def fill(self, sizes: dict[str, int] | None = None, packed: Any = (), **arrays: Any) -> Message:
        """Buffers may come `packed` end to end, since each array of a message takes time."""
        if sizes:
            arrays.update(zip(sizes, np.split(packed, np.cumsum(list(sizes.values())))))
        self._runner.step.fill(arrays)
        return {}, {}

    def compile(self) -> Message:
        if self._key is None:
            with self._unless_explained("unsupported", "the model could not be compiled"):
                self._runner.compile()
            self._key = self._next_key
        return {}, {}

    def load(self) -> Message:
        """The first call is slow, so it is made here, with steps that change nothing."""
        runner = self._runner
        runner.upload()
        if isinstance(runner.step, Step):
            runner.call(runner.step.idle_inputs(runner.iterations))
        return {}, {}

    def walk(self, first_record: int, gap: int, **arrays: Any) -> Message:
        """Take a step for each row of the inputs. A last, short call is filled with idle steps.

        Other arrays are buffers to begin from, which must then include the state.
        """
        runner, size, choices = self._runner, self._runner.iterations, arrays["choices"]
        inputs, steps = [torch.from_numpy(arrays.pop(name)) for name in INPUTS], len(choices)
        if arrays:
            runner.step.fill(arrays)
            runner.upload()
        if steps % size:
            idle = runner.step.idle_inputs(-steps % size)
            inputs = [torch.cat(parts) for parts in zip(inputs, idle)]
        records, tallies, cycles = [], [], []
        faults = _Faults(self._rungs)
        for first in range(0, steps, size):
            outputs = runner.call([tensor[first : first + size] for tensor in inputs])
            states, tried, sums = (output.numpy()[: steps - first] for output in outputs)
            records.append(states[(first_record - first) % gap :: gap].copy())
            tallies.append(sums)
            cycles.append(runner.cycles())
            faults.add(tried)
        return {"cycles": None if None in cycles else sum(filter(None, cycles))}, {
            "trace": np.concatenate(records),
            "tallies": _by_move(np.concatenate(tallies), choices[..., 0], self._moves),
            "state": states[-1],
            "tried": tried[-1],
            **faults.arrays,
        }

    def follow(self, order: Any, records: int, **arrays: Any) -> Message:
        """Take a sequence's blocks in this order, and return only what they have recorded."""
        runner, program = self._runner, self._runner.step
        assert isinstance(program, Sequence)
        program.begin(arrays)
        runner.upload()
        self._shown = runner.follow(program, order.tolist())
        return {"cycles": runner.cycles()}, {"trace": _copied(self._shown["trace"][:records])}

    def read(self, cells: list[str], summed: bool) -> Message:
        """As the last `follow` left them, or their sums over each ensemble's walkers."""
        rows = torch.cat([self._shown[cell] for cell in cells])
        return {}, {"rows": _copied(rows.sum(-1, keepdim=True) if summed else rows)}

    def release(self) -> Message:
        self._runner.release()
        return {}, {}


def _by_move(tallies: Any, choices: Any, moves: int) -> Any:
    """Add up the steps' tallies, to the shape (groups, moves, dimensions + 1)."""
    by_group = tallies.swapaxes(1, 2).astype(np.float64)
    chosen = [np.where(choices[..., None] == move, by_group, 0) for move in range(moves)]
    return np.stack([each.sum(axis=0) for each in chosen], axis=1)


def _copied(tensor: torch.Tensor) -> Any:
    return tensor.to("cpu", copy=True).numpy()


class _Faults:
    """For NaN, +inf and -inf densities on each cold rung: their count, and the last proposal."""

    def __init__(self, rungs: int) -> None:
        self._rungs = rungs
        self.arrays: dict[str, Any] = {}

    def add(self, tried: Any) -> None:
        cold = tried[:, :, :: self._rungs]  # (steps, rows, ensembles, walkers)
        if not self.arrays:
            self.arrays["fault_counts"] = np.zeros((3, cold.shape[2]), np.int64)
            self.arrays["faults"] = np.zeros((3, *cold.shape[1:3]), cold.dtype)
        with np.errstate(all="ignore"):
            total = cold[:, -3:].sum(axis=1)
        if np.isfinite(total).all():
            return
        for kind, found in enumerate([np.isnan(total), total == np.inf, total == -np.inf]):
            self.arrays["fault_counts"][kind] += found.sum(axis=(0, 2))
            for ensemble in np.flatnonzero(found.any(axis=(0, 2))):
                step, walker = np.argwhere(found[:, ensemble])[-1]
                self.arrays["faults"][kind, :, ensemble] = cold[step, :, ensemble, walker]
