"""A checkpoint of each released format opens, and its job goes on."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from tilewalk_engine.common.faults import RunFailure
from tilewalk_engine.run.checkpoint import decode

from tests.engine import targets
from tests.engine.fitting import MemoryChain, assert_right, finish, prepare

# Each release that changed the format wrote these. `format_N` holds the checkpoints of JOB in
# warm-up and in sampling, with the draws so far. `moments_N` holds those of PLAIN_JOB at each
# moment that is stored in its own way; the two that had ended took 10 steps.
STORED = Path(__file__).with_name("checkpoints")
RELEASED = sorted(int(path.stem.removeprefix("format_")) for path in STORED.glob("format_*.npz"))
JOB = {"walkers": 12, "ensembles": 2, "temperatures": 3, "thin": 2}
PLAIN_JOB = {"walkers": 12, "ensembles": 2, "thin": 2}
MOMENTS = {
    "new": "start",
    "searched": "start",
    "in_a_window": "warmup",
    "warmed_up": "warmup",
    "no_warmup": "warmup",
    "ended": "sampling",
    "on_a_device": "sampling",
}


def stored(name):
    with np.load(STORED / f"{name}.npz") as file:
        return dict(file)


def at_moment(version, moment):
    arrays, chain = stored(f"moments_{version}"), MemoryChain()
    if f"{moment}_draws" in arrays:
        chain.append(arrays[f"{moment}_draws"])
    return arrays[moment].tobytes(), chain


def test_the_first_release_is_among_them():
    assert RELEASED[0] == 1


@pytest.mark.parametrize("phase", ["warmup", "sampling"])
@pytest.mark.parametrize("version", RELEASED)
def test_a_stored_job_goes_on(version, phase):
    text, data, exact = targets.two_modes()
    arrays, chain = stored(f"format_{version}"), MemoryChain()
    if phase == "sampling":
        chain.append(arrays["draws"])
    checkpoint = arrays[phase].tobytes()
    assert decode(checkpoint).phase.name == phase
    assert_right(finish(*prepare(text, data, **JOB), chain, checkpoint=checkpoint), exact)


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("version", RELEASED)
def test_a_job_stored_at_any_moment_goes_on(version, moment):
    text, data, exact = targets.line()
    checkpoint, chain = at_moment(version, moment)
    assert decode(checkpoint).phase.name == MOMENTS[moment]
    job = prepare(text, data, **PLAIN_JOB, warmup=0 if moment == "no_warmup" else None)
    assert_right(finish(*job, chain, checkpoint=checkpoint, extension=1), exact)


def test_an_ended_job_reports_what_it_did():
    """The figures are those that the release itself reported."""
    checkpoint, chain = at_moment(1, "ended")
    job = prepare(*targets.line()[:2], **PLAIN_JOB, steps=10)
    report = finish(*job, chain, checkpoint=checkpoint).report
    assert (len(chain), report.sampler["warmup"]) == (5, 48)
    assert report.stats["acceptance"] == 190 / 240


def test_a_later_format_is_refused_by_name():
    buffer = io.BytesIO()
    np.savez(buffer, tree=np.frombuffer(json.dumps({"version": 99}).encode(), np.uint8))
    with pytest.raises(RunFailure, match="format 99"):
        decode(buffer.getvalue())
