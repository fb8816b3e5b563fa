"""As near to the CUDA runner as a CPU can come: the whole step under `torch.compile`."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from tilewalk_engine.accelerator.kinds import KINDS
from tilewalk_ipu import cuda
from tilewalk_ipu.runner import Runner, one_by_one
from tilewalk_ipu.session import Session

from tests.accelerators.comparing import STEP_CASES, assert_same_steps


class Fused(Runner):
    def prepare(self, step, key, iterations):
        self.step, self.iterations, self._fused = step, iterations, cuda.fuse(step)
        return False

    def call(self, inputs):
        return one_by_one(self._fused, inputs)


class LinkInProcess:
    kind, numbers = replace(KINDS["cuda"], most_iterations=4), (0,)

    def __init__(self):
        self._session = Session(Fused())

    def ask(self, request, messages, waiting=None):
        arguments = {
            name: value if isinstance(value, np.ndarray) else json.loads(json.dumps(value))
            for name, value in messages[0].items()
        }
        with torch.no_grad():
            fields, arrays = getattr(self._session, request)(**arguments)
        return [fields | arrays]


@pytest.mark.long  # and it needs a C++ compiler
def test_the_fused_step_is_one_graph_and_the_cpus_step():
    assert_same_steps(LinkInProcess(), 1e-9, steps=6, **STEP_CASES["tempered mixture"])
