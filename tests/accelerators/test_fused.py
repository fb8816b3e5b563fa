"""As near to the CUDA runner as a CPU can come: the step fused, and with no values to read."""

import copy
import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from tilewalk_engine.backends.accelerator.kinds import KINDS
from tilewalk_ipu import cuda
from tilewalk_ipu.runner import Runner, one_by_one
from tilewalk_ipu.session import Session

from tests.accelerators import expressions
from tests.accelerators.comparing import (
    MODEL,
    STEP_CASES,
    assert_same_steps,
    assert_same_trajectories,
)
from tests.engine.fitting import finish, prepare


class Fused(Runner):
    def prepare(self, step, key, iterations):
        torch._dynamo.reset()
        self.step, self.iterations, self._fused = step, iterations, cuda.fuse(step)
        return False

    def call(self, inputs):
        return one_by_one(self._fused, inputs)


class FusedBlocks(Runner):
    def compile(self):
        torch._dynamo.reset()
        self._fused = [cuda.fuse(partial(self.step.take, n)) for n in range(len(self.step.blocks))]

    def take(self, program, number):
        self._fused[number]()


class ValuelessBlocks(Runner):
    def compile(self):
        program = copy.deepcopy(self.step).to("meta")
        for number in range(len(program.blocks)):
            program.take(number)


class OnTheCpu(cuda.CudaRunner):
    """It fails where it would fuse or capture a step."""

    def __init__(self):
        self._device = torch.device("cpu")

    def check(self):
        return {}


class Valueless(Runner):
    """Tensors on `meta` have no values, so reading one fails, as it does in a CUDA graph."""

    def compile(self):
        assert not self.step.reads_values
        copy.deepcopy(self.step).to("meta")(*(x.to("meta") for x in self.step.idle_inputs(1)))


class LinkInProcess:
    kind, numbers = replace(KINDS["cuda"], most_iterations=1), (0,)

    def __init__(self, runner, **changes):
        self._session, self.kind = Session(runner), replace(self.kind, **changes)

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
    link = LinkInProcess(Fused(), most_iterations=4)
    assert_same_steps(link, 1e-9, steps=6, **STEP_CASES["tempered mixture"])


@pytest.mark.long
@pytest.mark.parametrize(
    ("runner", "case"), [(FusedBlocks, "groups"), (ValuelessBlocks, "vectors")]
)
def test_each_block_of_a_trajectory_is_one_graph_that_reads_no_value(runner, case):
    assert_same_trajectories(LinkInProcess(runner()), 1e-8, case)


def test_a_step_that_reads_values_is_not_captured():
    censored = MODEL + "\ntarget += logcdf(student_t(4, b[1], scale), 1)"
    assert_same_steps(LinkInProcess(OnTheCpu(), most_iterations=4), 1e-9, text=censored)


@pytest.mark.long
def test_no_other_step_reads_a_value():
    texts = [t for t in expressions.EXPRESSIONS if "(gamma(" not in t and "(student_t(" not in t]
    run = prepare(expressions.sum_of(texts), expressions.DATA, **expressions.TWO_STEPS)
    assert finish(*run, link=LinkInProcess(Valueless())).report.stats["density_error"] < 1e-9
