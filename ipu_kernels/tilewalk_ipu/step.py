"""One step of whole ensembles, on every rung, as a module that never imports PopTorch.

It is the CPU kernel's step, without a branch: every move proposes, and an input picks one.
A group is one rung of one ensemble. A walker's rows are its position, and then its log prior,
log likelihood and log Jacobian.
"""

from __future__ import annotations

import math
from typing import Any, Mapping

import torch
from torch import Tensor

from tilewalk_ipu.control import Control
from tilewalk_ipu.module import Program
from tilewalk_ipu.reader import Reader, constant_shapes, operations_of


class Step(Program):
    state: Tensor  # (rows, groups, walkers)
    inverse_temperatures: Tensor  # (groups, 1)

    def __init__(self, program: Mapping[str, Any], control: Control) -> None:
        super().__init__(program)
        self._dimensions, self._rungs = program["dimensions"], program["rungs"]
        self._groups, self._half = program["ensembles"] * self._rungs, program["half"]
        self._density = Reader(program["density"], self.dtype, control)
        # `series.beta_fraction` asks in float64 whether it may stop, and a trace cannot ask.
        has_fraction = "beta_fraction" in operations_of(program["density"])
        self.reads_values = self.dtype == torch.float64 and has_fraction
        self._moves = [
            (Reader(move["graph"], self.dtype, control), move["uniforms"])
            for move in program["moves"]
        ]
        shapes = {name: (*shape, self._groups, 1) for name, shape in program["tuned"].items()}
        for graph in (program["density"], *(move["graph"] for move in program["moves"])):
            shapes.update(constant_shapes(graph))
        self._shared = list(shapes)
        shapes["state"] = (self._dimensions + 3, self._groups, 2 * self._half)
        shapes["inverse_temperatures"] = (self._groups, 1)
        self.add_buffers(shapes)

    def idle_inputs(self, iterations: int) -> list[Tensor]:
        """Steps that accept nothing."""
        steps, batch = iterations, (self._groups, self._half)
        uniforms = max(count for _, count in self._moves)
        return [
            torch.zeros(steps, self._groups, 1, dtype=self.dtype),
            torch.full((steps, 2, uniforms, *batch), 0.5, dtype=self.dtype),
            torch.zeros(steps, 2, 2, math.prod(batch), dtype=torch.int32),
            torch.full((steps, 2, 2, *batch), math.inf, dtype=self.dtype),
        ]

    def forward(
        self, choices: Tensor, uniforms: Tensor, partners: Tensor, thresholds: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the state, the proposals with their densities, and each group's tallies.

        Those are (dimensions + 1, groups): the squared jumps, and then the proposals accepted.
        All have a first axis of length 1, along which PopTorch cuts and joins the steps. After it:
        `choices` (groups, 1) is the move's number, or -1 to propose the walkers' own positions;
        `uniforms` (halves, count, groups, half) are the move's;
        `partners` (halves, 2, groups * half) are places in the other half;
        `thresholds` (halves, 2, groups, half) are the log uniforms to accept a move and a swap.
        """
        shared = {name: getattr(self, name) for name in self._shared}
        halves = [self.state[:, :, : self._half], self.state[:, :, self._half :]]
        tried, tallies = [], []
        for side in (0, 1):
            own, others = halves[side], halves[1 - side]
            position, log_factor = self._propose(
                shared, own, others, choices[0], uniforms[0, side], partners[0, side]
            )
            (density,) = self._density.run({**shared, "position": position})
            density = density.expand(3, self._groups, self._half)
            new, accepted = self._accept(own, position, density, log_factor, thresholds[0, side, 0])
            halves[side] = self._swap(new, thresholds[0, side, 1]) if self._rungs > 1 else new
            tried.append(torch.cat([position, density]))
            jump = new[: self._dimensions] - own[: self._dimensions]
            tallies.append(torch.cat([jump * jump, accepted.to(self.dtype)[None]]).sum(-1))
        state = torch.cat(halves, 2)
        self.state.copy_(state)
        return state[None], torch.cat(tried, 2)[None], (tallies[0] + tallies[1])[None]

    def _propose(
        self,
        shared: dict[str, Tensor],
        own: Tensor,
        others: Tensor,
        choices: Tensor,
        uniforms: Tensor,
        partners: Tensor,
    ) -> tuple[Tensor, Tensor]:
        position = own[: self._dimensions]
        pool = others[: self._dimensions].reshape(self._dimensions, -1)
        given = {**shared, "position": position}
        for number in (0, 1):
            picked = pool.index_select(1, partners[number])
            given[f"partner{number}"] = picked.reshape(position.shape)
        log_factor = torch.zeros_like(position[0])
        for number, (move, count) in enumerate(self._moves):
            proposed, factor = move.run({**given, "uniforms": uniforms[:count]})
            chosen = choices == number
            position = torch.where(chosen, proposed, position)
            log_factor = torch.where(chosen, factor, log_factor)
        return position, log_factor

    def _accept(
        self, own: Tensor, position: Tensor, density: Tensor, log_factor: Tensor, threshold: Tensor
    ) -> tuple[Tensor, Tensor]:
        density = torch.where(density < math.inf, density, torch.full_like(density, -math.inf))
        change = density - own[self._dimensions :]
        beta = self.inverse_temperatures  # at 0, the prior goes where the data forbid
        tempered = torch.where(beta > 0, change[1] * beta, torch.zeros_like(change[1]))
        accepted = threshold < change[0] + tempered + change[2] + log_factor
        return torch.where(accepted, torch.cat([position, density]), own), accepted

    def _swap(self, own: Tensor, threshold: Tensor) -> Tensor:
        """The pairs that have no turn at this step have an infinite threshold."""
        ladders = own.reshape(own.shape[0], -1, self._rungs, self._half)
        likelihood = ladders[self._dimensions + 1]
        beta = self.inverse_temperatures.reshape(-1, self._rungs, 1)
        gain = (likelihood[:, 1:] - likelihood[:, :-1]) * (beta[:, :-1] - beta[:, 1:])
        margin = gain - threshold.reshape(-1, self._rungs, self._half)[:, 1:]
        never = torch.zeros_like(margin[:, :1])
        hotter = torch.cat([ladders[:, :, 1:], ladders[:, :, -1:]], 2)
        colder = torch.cat([ladders[:, :, :1], ladders[:, :, :-1]], 2)
        ladders = torch.where(torch.cat([margin, never], 1) > 0, hotter, ladders)
        ladders = torch.where(torch.cat([never, margin], 1) > 0, colder, ladders)
        return ladders.reshape(own.shape)
