"""A run whose steps shards take is the run that takes them itself, to the last bit."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from tilewalk_engine.run import divisible
from tilewalk_engine.run.divisible import DivisibleRun
from tilewalk_engine.run.division import decode_piece, encode_piece

from tests.engine import targets
from tests.engine.fitting import MemoryChain, finish, prepare
from tests.engine.sampling import test_same_bytes

JOBS = test_same_bytes.JOBS | {"defaults": (*targets.line()[:2], {"target_ess": 30_000})}
QUICK = ["defaults"]


@pytest.fixture
def at_any_cost(monkeypatch):
    """These models are too cheap to be worth shards, and would need few strides."""
    monkeypatch.setattr(divisible, "_MOST_BYTES_A_SECOND", np.inf)
    monkeypatch.setattr("tilewalk_engine.common.policy.STRIDE_SECONDS", 2e-4)


def offering(model, plan, **options):
    run = DivisibleRun(model, plan, chain := MemoryChain(), **options)
    while not run.report().progress["steps"]:
        run.advance(0)
    return run, chain


def walked(helper, ensembles, offer, until):
    """A stride at a time, each from the bytes that the one before left."""
    strides = []
    while not strides or strides[-1].stop < until:
        latest = strides[-1] if strides else None
        piece = helper.walk_shard(ensembles, latest, offer, until, 0, lambda: False)
        strides += decode_piece(encode_piece(piece))
    return strides


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.long) for name in JOBS]
)
def test_shards_change_no_draw_statistic_or_warning(name, at_any_cost):
    text, data, sampler = JOBS[name]
    assert_same_in_shards(*prepare(text, data, ensembles=4, **sampler))


def assert_same_in_shards(model, plan, **options):
    """The first shard is one batch, and the second all the others."""
    alone, (run, chain) = finish(model, plan, **options), offering(model, plan, **options)
    helper = DivisibleRun(model, plan, MemoryChain(), checkpoint=run.checkpoint(), **options)
    merges = 0
    while offer := run.offer(0):
        helper.restore(run.checkpoint(), MemoryChain())
        until = run.report().progress["steps"] + offer.steps
        parts = slice(offer.batch), slice(offer.batch, None)
        shards = [walked(helper, part, offer, until) for part in parts]
        run.merge([shards[0], shards[1][: len(shards[1]) // 2]])  # one lags behind
        run.merge(shards)
        merges += 1
    assert merges
    assert chain.draws.tobytes() == alone.chain.draws.tobytes()
    report, cached = run.report(), {"compile_cache_hit": None}
    assert report.stats | cached == alone.report.stats | cached
    assert replace(report, timings={}, stats={}) == replace(alone.report, timings={}, stats={})
    return report


def test_strides_that_do_not_fit_are_not_merged(at_any_cost):
    run, _ = offering(*prepare(*targets.line()[:2], ensembles=2, steps=200))
    offer, steps = run.offer(0), run.report().progress["steps"]
    first, second = (walked(run, slice(n, n + 1), offer, 200) for n in (0, 1))
    shorter = walked(run, slice(1, 2), replace(offer, stride=offer.stride - 1), 200)
    too_far = replace(offer, goal=300, stride=300)
    whole = [walked(run, slice(n, n + 1), too_far, 300) for n in (0, 1)]
    for shards in ([first[1:], second[1:]], [first, shorter], whole):
        run.merge(shards)
        assert run.report().progress["steps"] == steps


def test_a_piece_of_another_format_is_not_read():
    tree, piece = json.dumps({"format": 2, "strides": ["anything"]}).encode(), io.BytesIO()
    np.savez(piece, tree=np.frombuffer(tree, np.uint8), numbers=np.zeros(1))
    assert decode_piece(piece.getvalue()) == []


def test_a_run_makes_no_offer_that_would_not_pay(monkeypatch):
    job = prepare(*targets.line()[:2], ensembles=4, walkers=8, steps=10**5)
    run, _ = offering(*job)
    monkeypatch.setattr(divisible, "_MOST_BYTES_A_SECOND", 1e4)
    assert run.offer(0) is None  # its draws would take longer to merge than to make
    monkeypatch.setattr(divisible, "_MOST_BYTES_A_SECOND", np.inf)
    assert run.offer(1e6) is None
    whole = run.offer(0)
    assert run.offer(0.9 * whole.steps * whole.step_seconds).most_shards == 2 < whole.most_shards
    offers = [offering(*job, threads=threads)[0].offer(0) for threads in (1, 2, 4)]
    assert [offer and offer.most_shards for offer in offers] == [4, 2, None]
