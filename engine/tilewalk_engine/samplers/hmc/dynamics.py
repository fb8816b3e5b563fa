"""The stages of a trajectory that are the same for every model, so that they are compiled once.

The metric's covariance is D (I + Uᵀ (S² - I) U) D, with the scales in D, orthonormal rows in U and
their stretches in S. A walker's velocity is kept in units of the scales.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from tilewalk_engine.backends.sequences import Stage
from tilewalk_engine.backends.state_rows import DENSITY_ROWS
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array, Shape
from tilewalk_engine.graph.arrays import index, matmul, reduce, stack
from tilewalk_engine.graph.maths import (
    cos,
    equal,
    exp,
    isnan,
    log,
    minimum,
    power,
    sin,
    sqrt,
    square,
    where,
)
from tilewalk_engine.graph.node import Node, as_node, as_number, building, input_node
from tilewalk_engine.samplers.metric import Diagonal, LowRank

CHOICE_UNIFORMS = 2  # for the step's jitter, and to accept
# A walker's sums over a stride, and its last energy.
TALLIES = (
    "accepted", "chances", "divergences", "walls", "nan_proposals", "infinities",
    "energies", "squared_energies", "squared_changes", "changes", "last_energy", "energy_origin",
)  # fmt: skip


def metric_arrays(metric: Diagonal | LowRank) -> dict[str, Array]:
    if isinstance(metric, Diagonal):
        return {"scales": metric.scales}
    columns, stretches = np.ascontiguousarray(metric.directions.T), metric.stretches
    gains = {"colour": stretches - 1, "covary": stretches**2 - 1, "precision": stretches**-2 - 1}
    return {"scales": metric.scales, "directions": columns, **gains}


def general_stage(function: Callable[..., list[Node]], **shapes: Shape) -> Stage:
    with building():
        inputs = [input_node(name, shape) for name, shape in shapes.items()]
        return Stage(inputs, function(*inputs), is_general=True)


def tempered(parts: Node) -> Node:
    """The prior goes where the data forbids, on the hottest rung."""
    weight = input_node("inverse_temperature", ())
    return index(parts, 0) + index(parts, 2) + where(weight > 0, weight * index(parts, 1), 0)


class Dynamics:
    """For a metric with so many stretched directions."""

    def __init__(self, dimensions: int, rank: int) -> None:
        self._dimensions, self._rank = dimensions, rank
        self.pairs, self._scales = (dimensions + 1) // 2, input_node("scales", (dimensions,))
        vector, parts = (dimensions,), (DENSITY_ROWS,)
        self.normals = general_stage(self._normals, radii=(self.pairs,), angles=(self.pairs,))
        self.launch = general_stage(
            self._launch, start=vector, normals=vector, choices=(CHOICE_UNIFORMS,)
        )
        self.leap = general_stage(
            self._leap, position=vector, velocity=vector, gradient=vector, step=(), time=()
        )
        self.judge = general_stage(
            self._judge,
            velocity=vector,
            kinetic=(),
            old=parts,
            new=parts,
            jacobians=(2,),
            choices=(CHOICE_UNIFORMS,),
            tallies=(len(TALLIES),),
        )
        self.measure = general_stage(
            self._measure,
            start=vector,
            end=vector,
            velocity=vector,
            chance=(),
            time=(),
            jumps=vector,
            growths=vector,
        )

    def _along_directions(self, vector: Node) -> Node:
        return matmul(vector, input_node("directions", (self._dimensions, self._rank)))

    def _stretched(self, vector: Node, gains: str) -> Node:
        if not self._rank:
            return vector
        added = input_node(gains, (self._rank,)) * self._along_directions(vector)
        return vector + matmul(input_node("directions", (self._dimensions, self._rank)), added)

    def _first_velocity(self, normals: Node) -> Node:
        return self._stretched(normals, "colour")

    def _force(self, gradient: Node) -> Node:
        return self._stretched(self._scales * gradient, "covary")

    def _speed(self, velocity: Node) -> Node:
        return self._scales * velocity

    def _measured(self, offset: Node) -> Node:
        return offset

    def _normals(self, radii: Node, angles: Node) -> list[Node]:
        """Box and Muller's."""
        radius, angle = sqrt(-2 * log(radii)), 2 * math.pi * angles
        return [radius * cos(angle), radius * sin(angle)]

    def _launch(self, start: Node, normals: Node, choices: Node) -> list[Node]:
        """Draw the velocity and the step, and drift. Short steps get a walker out of a neck."""
        shrinking = policy.STEP_JITTER * power(index(choices, 0), as_node(policy.STEP_JITTER_POWER))
        step, velocity = input_node("step", ()) * (1 - shrinking), self._first_velocity(normals)
        position = start + (step * input_node("drift", ())) * self._speed(velocity)
        return [position, velocity, step, as_node(0), 0.5 * reduce("add", square(normals))]

    def _leap(
        self, position: Node, velocity: Node, gradient: Node, step: Node, time: Node
    ) -> list[Node]:
        """A kick, and then a drift."""
        force = self._force(gradient)
        kick, drift = (step * input_node(name, ()) for name in ("kick", "drift"))
        velocity = velocity + kick * force
        return [position + drift * self._speed(velocity), velocity, time + kick]

    def _kinetic(self, velocity: Node) -> Node:
        total = reduce("add", square(velocity))
        if self._rank:
            along = self._along_directions(velocity)
            total = total + reduce("add", input_node("precision", (self._rank,)) * square(along))
        return 0.5 * total

    def _judge(
        self,
        velocity: Node,
        kinetic: Node,
        old: Node,
        new: Node,
        jacobians: Node,
        choices: Node,
        tallies: Node,
    ) -> list[Node]:
        """Return whether it is accepted, divergent or the model's fault; its chance; the sums."""
        gained, density = self._kinetic(velocity) - kinetic, tempered(new)
        energy = kinetic - (tempered(old) + index(jacobians, 0))
        error = gained - ((density - tempered(old)) + (index(jacobians, 1) - index(jacobians, 0)))
        is_stable, is_finite = gained < policy.DIVERGENT_ENERGY, abs(density) < math.inf
        # A stable trajectory that ends beyond a wall is only rejected.
        diverged = ~is_stable | (is_finite & ~(error < policy.DIVERGENT_ENERGY))
        chance = where(is_finite & (abs(error) < math.inf), exp(minimum(-error, 0)), 0)
        accepted = index(choices, 1) < chance
        is_nan, is_infinite = is_stable & isnan(density), is_stable & equal(density, math.inf)
        sums = dict(zip(TALLIES, (index(tallies, k) for k in range(len(TALLIES))), strict=True))
        energy = where(accepted, energy + error, energy) - sums["energy_origin"]
        follows = ~isnan(sums["last_energy"])
        added = {
            "accepted": accepted,
            "chances": chance,
            "divergences": diverged,
            "walls": is_stable & ~is_finite,
            "nan_proposals": is_nan,
            "infinities": is_infinite,
            "energies": energy,
            "squared_energies": square(energy),
            "squared_changes": where(follows, square(energy - sums["last_energy"]), 0),
            "changes": follows,
        }
        is_fault = (is_nan | is_infinite) & equal(sums["infinities"], 0)
        sums |= {name: sums[name] + term for name, term in added.items()} | {"last_energy": energy}
        flags = [as_number(flag) for flag in (accepted, diverged, is_fault)]
        return [*flags, chance, stack(list(sums.values()))]

    def _measure(
        self,
        start: Node,
        end: Node,
        velocity: Node,
        chance: Node,
        time: Node,
        jumps: Node,
        growths: Node,
    ) -> list[Node]:
        """Add up each coordinate's squared jump, and its derivative by the log of the time."""
        jump = self._measured(end - start)
        growth = (2 * time) * (jump * self._measured(self._speed(velocity)))
        return [
            jumps + where(chance > 0, chance * square(jump), 0),
            growths + where(chance > 0, chance * growth, 0),
        ]


dynamics_for = lru_cache(maxsize=64)(Dynamics)


@lru_cache(maxsize=64)
def choice(rows: int) -> Stage:
    """The first array where the flag is set, and otherwise the second."""
    return general_stage(lambda flag, a, b: [where(flag > 0, a, b)], flag=(), a=(rows,), b=(rows,))


@lru_cache(maxsize=1)
def swap_test() -> Stage:
    def test(cold: Node, hot: Node, uniform: Node) -> list[Node]:
        gain = (index(hot, 1) - index(cold, 1)) * input_node("gap", ())
        return [as_number(log(uniform) < gain)]

    return general_stage(test, cold=(DENSITY_ROWS,), hot=(DENSITY_ROWS,), uniform=())


@lru_cache(maxsize=1)
def jump_test() -> Stage:
    """Metropolis and Hastings' test, for a proposal that is no trajectory's."""

    def test(old: Node, new: Node, log_factor: Node, uniform: Node) -> list[Node]:
        gain = tempered(new) - tempered(old) + log_factor
        return [as_number((log(uniform) < gain) & (gain < math.inf))]

    return general_stage(test, old=(DENSITY_ROWS,), new=(DENSITY_ROWS,), log_factor=(), uniform=())
