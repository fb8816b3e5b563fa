"""Settings that are refused before a job is made."""

import re

import numpy as np
import pytest
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits

from tests.engine import targets
from tests.engine.fitting import fit, prepare

LINE = targets.line()[:2]
BOUNDED = "param a in (0, 1) ~ normal(0.5, 0.1)\nparam b in (0, 1) ~ normal(0.5, 0.1)"
SIX = "param x[6] ~ normal(0, 1)"
SCATTER = np.random.default_rng(0).uniform(0.4, 0.6, (2, 32))


def refusal(*model, **sampler):
    with pytest.raises(Refusal) as caught:
        prepare(*model, **sampler)
    (fault,) = caught.value.faults
    assert fault.location[0] == "sampler"
    return fault.message


def test_walkers_outside_a_bound_are_named_with_it():
    a = np.where(np.isin(np.arange(32), [3, 4, 20, 31]), 20.5, SCATTER[0])
    message = refusal(BOUNDED, init_walkers={"a": a.tolist(), "b": SCATTER[1].tolist()})
    assert "`a` is outside its bounds in walkers 3, 4, 20 and 31: 20.5" in message
    assert "between 0 and 1" in message


def test_generated_starts_are_redrawn_inside_the_bounds():
    result = fit(BOUNDED, init={"a": 0.999, "b": 0.5}, init_scale=5, warmup=0, steps=1)
    assert np.all((result.samples > 0) & (result.samples < 1))
    assert len(np.unique(result.samples[:, 0])) == 64


@pytest.mark.parametrize(("slope", "named"), [(0, "same `b`"), (2, "in `m` and `b`")])
def test_walkers_that_do_not_span_the_space_are_refused(slope, named):
    walkers = {"m": SCATTER[0].tolist(), "b": (slope * SCATTER[0]).tolist()}
    assert named in refusal(*LINE, init_walkers=walkers)


@pytest.mark.parametrize(
    ("sampler", "said"),
    [
        ({"walkers": 2}, "at least 4"),
        ({"walkers": 33}, "even"),
        ({"walkers": 4, "moves": "de"}, "at least 6"),
        ({"walkers": 10_000}, "TILEWALK_MAX_WALKERS"),
        ({"moves": "strech"}, "Did you mean `stretch`?"),
        ({"moves": {"de": -1, "stretch": 2}}, "negative"),
        ({"moves": {}}, "above 0"),
        ({"moves": "fitted", "warmup": 0}, "tuned in warm-up"),
        ({"steps": 5, "thin": 6}, "nothing is stored"),
        ({"prior_only": True}, "`m` and `b` is not known to be proper"),
        ({"temperatures": 1000}, "at most 256"),
        ({"init": {"M": 1}}, "Did you mean `m`?"),
        ({"init": {"m": [1, 2]}}, "needs a number"),
        ({"init": {"m": "1"}}, "finite number"),
        ({"init": {"m": 10**400}}, "finite number"),
        ({"init": {"m": 1e200, "b": 0}}, "line 3 gives -inf"),
        ({"init_scale": {"b": 0}}, "`b` must be above 0"),
        ({"init": {"m": 2459000.5}, "init_scale": 1e-10}, "lost to rounding beside `m`"),
        ({"init_walkers": {"m": SCATTER[0].tolist()}}, "`b` needs a value for every walker"),
        ({"init_walkers": {"m": [1, [2], 3, 4]}}, "lists of them of one length"),
        ({"init_walkers": {"m": [1] * 8}, "walkers": 8, "ensembles": 2}, "needs (16,)"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(sampler, said):
    assert said in refusal(*LINE, **sampler)


def test_a_start_is_checked_against_bounds_that_depend_on_it():
    text = "param low ~ normal(0, 1)\nparam high in (low, inf) ~ normal(0, 1)"
    assert "`high` is outside its bounds" in refusal(text, init={"low": 1, "high": 0.5})


def test_a_chain_too_large_is_refused_with_a_thin_that_fits():
    message = refusal(SIX, walkers=200, steps=10**9)
    assert "11.2 TB" in message
    thin = int(re.search(r"`thin` of (\d+)", message)[1])
    assert prepare(SIX, walkers=200, steps=10**9, thin=thin)[1].thin == thin
    assert "TB" not in refusal(SIX, walkers=200, steps=10**9, thin=thin - 1)


def test_with_a_time_limit_it_runs_and_stops():
    result = fit(SIX, walkers=200, steps=10**9, thin=100, max_seconds=1.5)
    assert 0 < result.report.progress["steps"] < 10**9


def test_a_run_stops_when_its_storage_is_full():
    result = fit(SIX, limits=Limits(max_stored_bytes=100_000), target_ess=1e6)
    assert 80_000 < result.chain.draws.nbytes <= 100_000
    assert result.report.converged is False
    assert "TILEWALK_MAX_STORED_BYTES" in result.warnings["not_converged"]


@pytest.mark.parametrize("search", [True, False])
def test_a_job_says_if_no_search_was_made(search):
    result = fit(*LINE, search=search, steps=10)
    assert ("no_search" in result.warnings) != search
