"""One job over several accelerators, with the bytes that one would give."""

from contextlib import closing
from dataclasses import replace
from queue import SimpleQueue
from threading import Timer

import numpy as np
import pytest
from tilewalk_engine.backends.accelerator.kinds import KINDS
from tilewalk_engine.backends.accelerator.link import Link
from tilewalk_engine.common import policy
from tilewalk_engine.run import divisible
from tilewalk_worker import device_program

from tests.accelerators.comparing import DATA, MODEL, TRAJECTORY_CASES
from tests.accelerators.pythons import KERNEL_PYTHON
from tests.engine.fitting import MemoryChain, finish, prepare
from tests.engine.sampling.test_division import assert_same_in_shards, offering

# Float64 rounds this one's offsets, and NaN proposals must be counted alike.
AWKWARD = "\nparam t ~ normal(2459000.5, 1e-4)\nparam root\n0.3 ~ normal(sqrt(root), 0.25)"
MOVES = {"walkers": 22, "temperatures": 2, "thin": 3, "warmup": 16, "steps": 18}
GRADIENTS = {"moves": "hmc", "walkers": 6, "warmup": 8, "steps": 20}


@pytest.fixture
def at_any_cost(monkeypatch):
    monkeypatch.setattr(divisible, "_MOST_BYTES_A_SECOND", np.inf)
    monkeypatch.setattr(policy, "WORTH_OVER_COMPILE", 0)
    monkeypatch.setattr("tilewalk_engine.backends.accelerator.stepper._MOST_STEPS", 4)
    monkeypatch.setattr("tilewalk_engine.backends.accelerator.sequencer._MOST_STEPS", 3)


@pytest.mark.slow
def test_shards_of_ensemble_moves(link, at_any_cost):
    link.kind = replace(link.kind, elements=1)
    report = assert_same_in_shards(*prepare(MODEL + AWKWARD, DATA, ensembles=3, **MOVES), link=link)
    assert report.stats["nan_proposals"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "rungs"), [("float32", 2), ("float64", 1)])
def test_shards_of_trajectories(link, at_any_cost, precision, rungs):
    link.kind = replace(link.kind, elements=1, precision=precision)
    settings = GRADIENTS | {"ensembles": 3, "temperatures": rungs}
    job = prepare(TRAJECTORY_CASES["groups"] + AWKWARD, DATA, **settings)
    stats = assert_same_in_shards(*job, link=link).stats
    assert stats["device_gradients"] > 0.7 * stats["gradients"]


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [MOVES, GRADIENTS | {"warmup": 2, "steps": 5}])
def test_all_shards_run_on_the_jobs_one_executable(
    ipu_link, double_folder, at_any_cost, monkeypatch, sampler
):
    if len(ipu_link.numbers) < 2:
        pytest.skip("it reads the double's journal")
    monkeypatch.setattr(ipu_link, "kind", replace(ipu_link.kind, elements=1))
    (journal := double_folder / "journal").write_text("")
    job = prepare("param x[3] ~ normal(0, 1)", ensembles=6, **sampler)
    assert assert_same_in_shards(*job, link=ipu_link).stats["cycles"] > 0
    built = [e for e in journal.read_text().splitlines() if e.startswith(("compile S", "read S"))]
    assert len(built) == len(ipu_link.numbers)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [MOVES, GRADIENTS | {"warmup": 2, "steps": 5}])
def test_an_idle_worker_lets_go_of_its_ipu_and_its_job_can_go_on(
    ipu_link, double_folder, at_any_cost, monkeypatch, sampler
):
    """Its job may have ended on another worker, and it would never hear of that."""
    if len(ipu_link.numbers) < 2:
        pytest.skip("it reads the double's journal")
    job = prepare("param x[3] ~ normal(0, 1)", ensembles=2, **sampler)
    undisturbed, (run, chain) = finish(*job, link=ipu_link), offering(*job, link=ipu_link)
    (journal := double_folder / "journal").write_text("")
    monkeypatch.setattr(device_program, "_HOLDING_SECONDS", 0)
    orders = SimpleQueue()
    Timer(0.1, orders.put, ["an order"]).start()
    assert device_program._next(orders, ipu_link) == "an order"
    assert (journal.read_text(), run.finished) == ("detach\n" * 2, False)
    run.advance(60)
    assert chain.draws.tobytes() == undisturbed.chain.draws.tobytes()


def test_an_offer_needs_two_full_batches_and_more_work_than_compiling(link, monkeypatch):
    """The model's largest array has 20 elements, and 4 walkers of an ensemble move at once."""
    monkeypatch.setattr(divisible, "_MOST_BYTES_A_SECOND", np.inf)
    job = prepare(MODEL, DATA, ensembles=6, walkers=8, warmup=0, steps=10**7)

    def offer(**changes):
        link.kind = replace(KINDS["torch-cpu"], speed=1e-4, **changes)
        found = offering(*job, link=link)[0].offer(0)
        return found and (found.batch, found.most_shards)

    assert [offer(elements=n * 80) for n in (2, 3, 4)] == [(2, 3), (3, 2), None]
    assert offer(elements=160, compile_seconds=1e6) is None


@pytest.mark.long
def test_a_cancel_ends_the_compile_of_a_device_that_joins(link, double, at_any_cost):
    link.kind = replace(link.kind, elements=1)
    job = prepare(MODEL, DATA, ensembles=2, **MOVES)
    run, _ = offering(*job, link=link)
    (double / "fail-compile").write_text("hang")
    (journal := double / "journal").touch()
    with closing(Link(replace(KINDS["ipu"], elements=1), python=KERNEL_PYTHON)) as other:
        helper = divisible.DivisibleRun(
            *job, MemoryChain(), checkpoint=run.checkpoint(), link=other
        )
        shard = slice(1), None, run.offer(0), 18, 600
        assert helper.walk_shard(*shard, lambda: "hang" in journal.read_text()) == []
        assert journal.read_text().endswith("hang\ndetach\n")
