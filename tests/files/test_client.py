"""The Python client."""

import gc
import subprocess
import sys

import numpy as np
import psutil
import pytest
import tilewalk

from tests.service.harness import LINE_DATA, LINE_MODEL, assert_line_posterior, endless

pytestmark = pytest.mark.filterwarnings("error::tilewalk.TilewalkWarning")


def submit_endless(client):
    spec = endless()
    return client.submit(spec["model"], spec["data"], **spec["sampler"])


def test_the_public_names_are_few_and_load_none_of_the_server():
    code = (
        "import sys, tilewalk; print(*{'numpy', 'httpx'} & set(sys.modules));"
        "from tilewalk import *; print(*[name for name in sys.modules if 'tilewalk_' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n\n"
    assert dir(tilewalk) == sorted(tilewalk.__all__)


@pytest.mark.slow
def test_a_private_server_lasts_as_long_as_a_result_needs_it():
    before = set(psutil.Process().children())
    result = tilewalk.Client().submit(LINE_MODEL, LINE_DATA, seed=1).wait()
    (server,) = set(psutil.Process().children()) - before
    gc.collect()
    assert_line_posterior(result.summary)
    assert result.draws["m"].mean() == pytest.approx(result.summary["m"]["mean"])
    del result
    gc.collect()
    assert not server.is_running()


@pytest.mark.slow
def test_draws_outlive_a_closed_private_server():
    with tilewalk.Client() as client:
        result = client.submit(LINE_MODEL, LINE_DATA, seed=1).wait()
    assert result.draws["b"].mean() == pytest.approx(result.summary["b"]["mean"])
    with pytest.raises(tilewalk.Error, match="closed"):
        result.predict()


def test_the_chain_is_cut_as_emcee_cuts_it(line_result, server):
    served = server.arrays(line_result.info["id"], discard=3, thin=4)
    assert np.array_equal(line_result.get_chain(discard=3, thin=4), served["chain"])
    flat = line_result.get_log_prob(flat=True, discard=3, thin=4)
    assert np.array_equal(flat, served["log_prob"].ravel())
    assert line_result.names == ["m", "b"]


def test_draws_have_their_values_shapes(client):
    centres = np.arange(6).reshape(2, 3) * 10
    result = client.submit(
        "param a[2, 3] ~ normal(c, 1)\nderived s = sum(a)", {"c": centres}
    ).wait()
    assert list(result.draws) == ["a", "s"]
    assert np.allclose(result.draws["a"].mean(axis=0), centres, atol=0.2)
    assert np.allclose(result.draws["a"].sum(axis=(1, 2)), result.draws["s"])
    assert np.array_equal(result.draws["a[1,0]"], result.draws["a"][:, 1, 0])


def test_the_summary_prints_as_a_table_and_labels_stay_text(client):
    model = "param a[levels(site)]\n5 ~ normal(a[0], 1)\n6 ~ normal(a[1], 1)"
    summary = client.submit(model, {"site": np.array(["<b>", "\x1b[2J"])}).wait().summary
    heading, *rows = str(summary).splitlines()
    assert heading.split() == ["name", "mean", "sd", "5%", "50%", "95%", "ess", "rhat"]
    assert rows[1].startswith("a[1] (<b>)")
    assert "\x1b" not in rows[0]
    assert "&lt;b&gt;" in summary._repr_html_()


def test_predictions_at_new_values(line_result):
    found = line_result.predict({"x": np.array([0, 100])}, names=["line"], draws=2000, seed=1)
    assert list(found) == ["line"]
    assert np.allclose(found["line"].mean(axis=0), [1.1364, 198.106], atol=[0.05, 0.6])
    assert line_result.predict(draws=5)["y"].shape == (5, 10)


def test_a_fault_shows_its_line(client, tmp_path):
    (path := tmp_path / "model.tw").write_text("param m\ny ~ normal(m * z, 1)")
    with pytest.raises(tilewalk.Refused) as refused:
        client.submit(str(path), LINE_DATA)
    _, text, caret = str(refused.value).splitlines()
    assert text[caret.index("^") :] == "z, 1)"
    with pytest.raises(tilewalk.Refused, match=r"step: .*Did you mean `steps`"):
        client.submit(LINE_MODEL, LINE_DATA, step=10)


def test_a_failed_job_raises(client):
    job = client.submit("param a ~ normal(0, 1)\ntarget += where(a > 0, inf, 0)")
    with pytest.raises(tilewalk.JobFailed, match="failed") as failed:
        job.wait()
    assert failed.value.job is job


def test_an_unconverged_job_warns_at_the_users_line_and_can_be_extended(client):
    job = client.submit(LINE_MODEL, LINE_DATA, steps=np.int64(10), thin=2)
    with pytest.warns(tilewalk.TilewalkWarning) as warned:
        short = job.wait()
    assert (short.converged, warned[0].filename) == (False, __file__)
    with pytest.warns(tilewalk.TilewalkWarning):
        longer = job.extend(steps=30).wait()
    assert np.array_equal(short.get_chain(), longer.get_chain()[:5])


def test_a_time_out_leaves_the_job_running_and_cancel_keeps_its_draws(client, server):
    job = submit_endless(client)
    server.advanced(job.id)
    with pytest.raises(TimeoutError):
        job.wait(timeout=0)
    assert job.id in [found.id for found in client.jobs(status="running")]
    with pytest.warns(tilewalk.TilewalkWarning) as warned:
        result = client.job(job.id).cancel().wait()
    assert "cancelled" in str(warned[0].message)
    assert np.array_equal(result.get_chain(), server.arrays(job.id)["chain"])
    job.delete()
    with pytest.raises(tilewalk.Error, match="no such job"):
        job.refresh()
