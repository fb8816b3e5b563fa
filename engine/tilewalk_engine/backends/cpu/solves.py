"""Compiled code for the NumPy reader's long solves.

A solve is thousands of small steps in a row, over each of which NumPy takes a millisecond. Checks,
predictions and plots would wait minutes for them.
"""

from weakref import WeakKeyDictionary

import numpy as np

from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.backends.cpu.target import host
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.solvers import control
from tilewalk_engine.graph.solvers.subgraph import Subgraph

_kernels: WeakKeyDictionary[Subgraph, Kernel] = WeakKeyDictionary()


def _run(body: Subgraph, operands: dict[int, AnyArray]) -> AnyArray:
    if body not in _kernels:
        inputs = [body.inputs[place] for place in operands]
        _kernels[body] = Kernel(inputs, [body.output], lanes=host().lanes(1))
    walkers = max(array.shape[-1] for array in operands.values())
    given = (np.broadcast_to(x, (*x.shape[:-1], walkers)).astype(float) for x in operands.values())
    return _kernels[body](*given)[0]


def use_compiled_solves() -> None:
    """From now on, in this process. Whatever compiles a model calls it first."""
    control.run_compiled = _run
