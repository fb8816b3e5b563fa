"""The forward and backward recursions of a hidden Markov model (Rabiner 1989, Proc. IEEE 77, 257).

Time is the last axis but one of the weights, and states are the last. A transition matrix has a
time axis too, which may be 1 long: the matrix at time t leads there from t - 1.
"""

import math

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.choices import logsumexp
from tilewalk_engine.graph.logarithms import log_of
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.loops.batching import Batching
from tilewalk_engine.graph.maths import equal, exp, log, stop_gradient, where
from tilewalk_engine.graph.node import Node, broadcast_shape, in_order, make
from tilewalk_engine.graph.numpy_reader import evaluate

# While every transition has at least this chance, what underflows is negligible, in float32 too.
_LEAST_CHANCE = 1e-14


class Sweep:
    """Passes a message through time: the weight of each state, given all the times before.

    It is rescaled at each step, which then needs no exponential and no logarithm. But if some
    transitions cannot happen, a state whose weight has underflowed may be all that later data
    allows: such a chain is run in logarithms.
    """

    def __init__(self, log_weights: Node, transition: Node, *, backward: bool = False) -> None:
        if log_weights.loop or transition.loop:
            message = "In a loop, an `hmm` can only follow `~`. Give it all the series at once:"
            raise Fault("not_constant", f"{message} they lie along the leading axes.")
        shape = broadcast_shape(log_weights.shape, (*transition.shape[:-2], 1))
        log_weights = arrays.broadcast_to(log_weights, shape)
        self._times = np.arange(shape[-2])[:: -1 if backward else 1]
        self._loop = Loop(None, np.array([0, shape[-2]]))
        self._batching = Batching(lambda _: None)
        self._in_logs = _has_gaps(transition)
        largest = arrays.reduce("maximum", log_weights, -1, keepdims=True)
        self._shift = stop_gradient(largest)
        shifted = where(largest <= -math.inf, 0, log_weights - self._shift)
        table = log_of(transition) if self._in_logs else transition
        first = arrays.filled((*shape[:-2], shape[-1]), not self._in_logs)
        self._message = self._loop.state_like(first)
        step = self._step_in_logs if self._in_logs else self._scaled_step
        weights = self._at(shifted if self._in_logs else exp(shifted), -2, self._times)
        self._total, following = step(weights, self._matrix(table, backward))
        self._batching.recurrences.carry(self._message, first, following)

    def log_total(self) -> Node:
        """Of the weights of all paths."""
        totals = self._batching.every(self._total, self._loop)
        totals = arrays.reduce("add", totals if self._in_logs else log(totals), (0, -1))
        return totals + arrays.reduce("add", self._shift, (-2, -1))

    def log_messages(self) -> Node:
        """As they arrive at each time, up to a constant for each."""
        stack = self._batching.every(self._message, self._loop)
        stack = arrays.take(stack, np.moveaxis(_places(stack)[self._times], 0, -2))
        return stack if self._in_logs else log(stack)

    def _scaled_step(self, weights: Node, matrix: Node) -> tuple[Node, Node]:
        joint = self._message * weights
        total = arrays.reduce("add", joint, -1, keepdims=True)
        moved = arrays.reduce("add", arrays.index(joint, ..., None) * matrix, -2)
        return total, moved * (1 / (total + equal(total, 0)))

    def _step_in_logs(self, weights: Node, matrix: Node) -> tuple[Node, Node]:
        joint = self._message + weights
        total = logsumexp(joint, -1, keepdims=True)
        moved = logsumexp(arrays.index(joint, ..., None) + matrix, -2)
        return total, where(total <= -math.inf, 0, moved - total)

    def _matrix(self, table: Node, backward: bool) -> Node:
        if backward:
            table = arrays.take(table, _places(table).swapaxes(-1, -2))
        if table.shape[-3] == 1:
            return arrays.reshape(table, (*table.shape[:-3], *table.shape[-2:]))
        return self._at(table, -3, self._times if backward else np.roll(self._times, -1))

    def _at(self, x: Node, axis: int, times: AnyArray) -> Node:
        return make("take", x, self._loop.row(np.moveaxis(_places(x), axis, 0)[times]))


def _places(x: Node) -> AnyArray:
    return np.arange(x.size).reshape(x.shape)


def _has_gaps(transition: Node) -> bool:
    """A zero that the model's form implies is there at any point, so one point shows it."""
    chances = transition.value
    if chances is None:
        leaves = [n for n in in_order([transition]) if not n.arguments and n.value is None]
        (chances,) = evaluate([transition], {n: np.full((*n.shape, 1), 0.1) for n in leaves})
    return not (chances >= _LEAST_CHANCE).all()
