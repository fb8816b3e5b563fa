"""A checkpoint of each released format opens, and its job goes on."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from tilewalk_engine.common.faults import RunFailure
from tilewalk_engine.run.checkpoint import FORMAT_VERSION, decode

from tests.engine import targets
from tests.engine.fitting import MemoryChain, assert_right, finish, prepare

# Each holds the checkpoints of this job in warm-up and in sampling, with the draws so far.
STORED = Path(__file__).with_name("checkpoints")
JOB = {"walkers": 12, "ensembles": 2, "temperatures": 3, "thin": 2}


def stored(version):
    with np.load(STORED / f"format_{version}.npz") as file:
        return dict(file)


@pytest.mark.parametrize("phase", ["warmup", "sampling"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION))
def test_a_stored_job_goes_on(version, phase):
    text, data, exact = targets.two_modes()
    arrays, chain = stored(version), MemoryChain()
    if phase == "sampling":
        chain.append(arrays["draws"])
    checkpoint = arrays[phase].tobytes()
    assert decode(checkpoint).phase.name == phase
    assert_right(finish(*prepare(text, data, **JOB), chain, checkpoint=checkpoint), exact)


def test_a_later_format_is_refused_by_name():
    buffer = io.BytesIO()
    np.savez(buffer, tree=np.frombuffer(json.dumps({"version": 99}).encode(), np.uint8))
    with pytest.raises(RunFailure, match="format 99"):
        decode(buffer.getvalue())
