import json

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.model.data import read_data
from tilewalk_engine.model.distributions.table import FAMILIES
from tilewalk_engine.model.prediction.reply import predict

from tests.engine.language.models import build
from tests.engine.language.references import (
    CONTINUOUS,
    DISCRETE,
    LEAST_P_VALUE,
    REFERENCES,
    cases,
    example,
    follows,
)

X, Y = [0.0, 1, 2, 5], [1.0, 3, 5, 11]
LINE = "param m\nparam b\nline = m * x + b\ny ~ normal(line, yerr)"


class StoredChain:
    def __init__(self, draws):
        self.draws, self.rows_read = draws, set()

    def __len__(self):
        return len(self.draws)

    def read(self, rows, values):
        self.rows_read.update(rows)
        return self.draws[list(rows)][:, :, values].copy()


def at(*point):
    """A chain that never leaves one point."""
    return StoredChain(np.tile(np.array([*point, -99.0])[:, None], (3, 2, 1, 4)))


def ask(model, chain, draws=5, seed=1, names=None, limits=None, **new):
    limits = limits or Limits()
    new_data = read_data(new, limits) if new else None
    reply = predict(
        model, chain, draws=draws, seed=seed, names=names, new_data=new_data, limits=limits
    )
    return json.loads(json.dumps(reply, allow_nan=False))


def refused(*arguments, **options):
    with pytest.raises(Refusal) as refusal:
        ask(*arguments, **options)
    return refusal.value.faults[0]


def line(yerr=1e-9):
    return build(LINE, x=X, y=Y, yerr=yerr)


def replicates(name):
    written, reference = example(name)
    model = build(f"param a in (0, 1)\ny ~ {written}", y=[reference.median()] * 100)
    return np.ravel(ask(model, at(0.5), draws=200)["variables"]["y"]["replicates"]), reference


def test_every_distribution_has_a_reference():
    assert set(FAMILIES) == {*REFERENCES, "von_mises", "dirichlet"}  # those are in test_tails.py


@pytest.mark.parametrize("name", cases(CONTINUOUS))
def test_continuous_replicates_follow_scipy(name):
    draws, reference = replicates(name)
    assert follows(draws, reference.cdf)


@pytest.mark.parametrize("name", cases(DISCRETE))
def test_discrete_replicates_follow_scipy(name):
    draws, reference = replicates(name)
    first, last = int(reference.support()[0]), max(int(reference.ppf(0.995)), 1)
    counts = np.bincount(np.minimum(draws, last).astype(int) - first, minlength=last + 1 - first)
    chances = [*reference.pmf(np.arange(first, last)), reference.sf(last - 1)]
    assert (draws == np.floor(draws)).all()
    assert stats.chisquare(counts, draws.size * np.array(chances)).pvalue > LEAST_P_VALUE


def test_joint_replicates_have_their_covariance():
    cov = np.array([[4, 1.8, 0], [1.8, 1, -0.1], [0, -0.1, 9]])
    model = build("param mu[3]\ny ~ multi_normal(mu, cov)", y=np.zeros((2, 3)), cov=cov)
    draws = np.array(ask(model, at(1, 2, 3), draws=4000)["variables"]["y"]["replicates"])
    offsets = draws.reshape(-1, 3) - [1, 2, 3]
    assert draws.shape == (4000, 2, 3)
    assert follows((offsets @ np.linalg.inv(cov) * offsets).sum(1), stats.chi2(3).cdf)


def test_each_draw_is_one_distinct_point_of_the_chain_and_few_rows_are_read():
    slopes = np.arange(500 * 2 * 4.0).reshape(500, 2, 1, 4)
    chain = StoredChain(np.concatenate([slopes, -3 * slopes, 0 * slopes], axis=2))
    reply = ask(line(), chain, draws=40, names=["m", "b", "line"])
    m, b, fitted = map(np.array, reply["values"].values())
    assert len(set(m)) == 40
    assert follows(m, stats.uniform(0, 4000).cdf)
    assert b.tolist() == (-3 * m).tolist()
    assert fitted.tolist() == (m[:, None] * X + b[:, None]).tolist()
    assert np.allclose(reply["variables"]["y"]["replicates"], fitted, rtol=0, atol=1e-7)
    assert chain.rows_read == {0, *(m // 8)}


def test_the_seed_decides_the_replicates_and_names_do_not():
    first = ask(line(1), at(2, 1), draws=100)["variables"]
    assert first == ask(line(1), at(2, 1), draws=100, names=["y", "m"])["variables"]
    assert first != ask(line(1), at(2, 1), draws=100, seed=2)["variables"]


def test_observations_are_named_and_replicated_as_written():
    text = (
        "param a in (0, inf)\nlog(y) ~ normal(a, 1e-9)\nlog(y) ~ normal(2 * a, 1e-9)\n"
        "y - a ~ normal(0, 1)\ntarget += -a\na ~ normal(0, 1)\nderived gap = [log(a - 9), 1 / 0]"
    )
    reply = ask(build(text, y=Y), at(3, 0, 0), draws=1)
    assert list(reply["variables"]) == ["log(y)", "log(y) (line 3)"]
    assert reply["variables"]["log(y)"]["observed"] == pytest.approx(np.log(Y))
    assert reply["variables"]["log(y) (line 3)"]["replicates"][0] == pytest.approx([6] * 4)
    assert [reason[:6] for reason in reply["skipped"]] == ["Line 4", "Line 5"]
    assert reply["values"] == {"gap": [[None, None]]}


@pytest.mark.parametrize("x", [[10, 20], [7], [4, 3, 2, 1], [[1, 2], [3, 4]], 3, []])
def test_new_values_need_no_new_observations(x):
    reply = ask(line(), at(2, 1), x=x)
    assert reply["values"]["line"] == [(2 * np.array(x) + 1).tolist()] * 5
    assert reply["variables"]["y"]["observed"] is None
    assert np.array(reply["variables"]["y"]["replicates"]) == pytest.approx(
        np.array(reply["values"]["line"])
    )
    assert reply["skipped"] == reply["notes"] == []


def test_new_observations_are_returned_with_their_gaps():
    reply = ask(line(), at(2, 1), x=[1, None, 3], y=[None, 5, 6])["variables"]["y"]
    assert reply["observed"] == [None, 5, 6]
    assert reply["replicates"][0] == pytest.approx([3, None, 7])


def test_a_missing_cell_does_not_pass_for_false():
    model = build("param a\nfit = a * (x == 2)\ny ~ normal(fit, 1)", x=X, y=Y)
    assert ask(model, at(3), x=[2, None, 1])["values"]["fit"][0] == [3, None, 0]


def test_what_keeps_the_old_length_is_skipped_with_the_fix():
    reply = ask(line([1] * 4), at(2, 1), x=[1, 2, 3])
    assert reply["values"]["line"][0] == [3, 5, 7]
    assert reply["variables"] == {}
    (reason,) = reply["skipped"]
    assert "Line 4" in reason
    assert "`yerr`" in reason
    assert refused(line([1] * 4), at(2, 1), names=["y"], x=[1, 2, 3]).message == reason


def test_an_observation_that_the_new_values_do_not_touch_keeps_its_data():
    model = build(LINE + "\nz ~ normal(b, 1)", x=X, y=Y, yerr=1, z=[8, 9])
    variables = ask(model, at(2, 1), x=[1, 2, 3])["variables"]
    assert variables["z"]["observed"] == [8, 9]
    assert np.shape(variables["z"]["replicates"]) == (5, 2)


def test_a_masked_observation_follows_the_new_mask():
    model = build("param m\ny[x > 0] ~ normal(m * x[x > 0], 1e-9)", x=X, y=Y)
    reply = ask(model, at(2), x=[-1, 4, -2, 3])["variables"]["y[x > 0]"]
    assert reply["observed"] is None
    assert reply["replicates"][0] == pytest.approx([8, 6])


def test_labels_keep_their_codes():
    text = "param a[levels(site)]\nfit = a[site] + 100 * (site == 'b')\ny ~ normal(fit, 1)"
    model = build(text, site=["a", "b", "c", 7], y=Y)
    chain = at(1, 2, 3, 4)
    assert ask(model, chain, site=["c", "b"])["values"]["fit"][0] == [4, 103]
    assert ask(model, chain, site=[7.0])["values"]["fit"][0] == [1]
    unseen = refused(model, chain, site=["a", "d"])
    assert (unseen.code, unseen.location) == ("unknown_label", ("data", "site"))
    assert refused(model, chain, y=["a"]).code == "text"


def test_a_parameter_keeps_its_shape():
    text = "param m\nparam e[len(x)] ~ normal(0, 1)\nline = m * x\ny ~ normal(line + e, 1)"
    reply = ask(build(text, x=X, y=Y), at(2, 0, 0, 0, 0), x=[1, 2])
    assert reply["values"] == {"line": [[2, 4]] * 5}
    assert "`e` was fitted with the shape (4,)" in reply["skipped"][0]
    model = build("param e[n]\ny ~ normal(e, 1)", n=4, y=Y)
    assert "cannot become (2,)" in refused(model, at(0, 0, 0, 0), n=2).message


def test_new_bounds_do_not_move_a_parameter():
    model = build("param a in (0, max(x))\nfit = a * x\ny ~ normal(fit, 1)", x=X, y=Y)
    assert ask(model, at(4), x=[1])["values"]["fit"][0] == [4]


@pytest.mark.parametrize("new", [[10.0, 30], [10.0, 30, 20, 60]])
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("x - mean(x)", lambda x: x - 2),
        ("(x - centre) / std(x)", lambda x: (x - 2) / np.std(X)),
        ("x - sum(x) / len(x)", lambda x: x - 2),
        ("sum(x) / len(x) * x", lambda x: 2 * x),
        ("x - sum(x) / n", lambda x: x - 2),
        ("(x - x[1]) / max(x)", lambda x: (x - 1) / 5),
        ("(pair - mean(pair, axis=0))[:, 1]", lambda x: 2 * x - 4),
        ("x - mean(x) + setting[0] * shift", lambda x: x - 2 + 7 * 11),
    ],
)
def test_summaries_of_the_data_keep_their_fitted_values(written, expected, new):
    text = f"param a\ncentre = mean(x)\npair = stack([x, 2 * x], axis=1)\nfit = a * ({written})"
    model = build(text + "\ny ~ normal(fit, 1)", x=X, y=Y, n=4, setting=[1, 2], shift=0)
    reply = ask(model, at(3), x=new, n=len(new), setting=[7, 8], shift=11)
    assert reply["values"]["fit"][0] == pytest.approx(3 * expected(np.array(new)))
    assert "Line 2: `mean(x)` keeps the value that it had in the fit." in reply["notes"]


@pytest.mark.parametrize("new", [[10.0, 30], [10.0, 30, 20, 60]])
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("sum(x[:, None] * [1, 2, 3, 4], axis=1)", lambda x: 10 * x),
        ("sum(stack([x, 2 * x]), axis=0)", lambda x: 3 * x),
        ("sum([x, 2 * x], axis=0)", lambda x: 3 * x),
        ("x + ones(len(x))", lambda x: x + 1),
        ("concatenate([[0], diff(x)])", lambda x: [0, *np.diff(x)]),
    ],
)
def test_work_within_each_row_is_done_again(written, expected, new):
    model = build(f"param a\nfit = a * ({written})\ny ~ normal(fit, 1)", x=X, y=Y)
    reply = ask(model, at(1), x=new)
    assert reply["values"]["fit"][0] == pytest.approx(expected(np.array(new)))
    assert reply["notes"] == []


def test_a_summary_that_uses_parameters_is_taken_anew_with_a_note():
    model = build("param a\nfit = a * x / sum(a * x)\ny ~ normal(fit, 1)", x=X, y=Y)
    reply = ask(model, at(2), x=[1, 3])
    assert reply["values"]["fit"][0] == [0.25, 0.75]
    assert "`sum(a * x)` uses parameters" in reply["notes"][0]


def test_unknown_names_are_met_with_the_nearest():
    fault = refused(line(), at(2, 1), names=["lien"])
    assert fault.location == ("names",)
    assert "`line`" in fault.message
    fault = refused(line(), at(2, 1), X=[1])
    assert fault.location == ("data", "X")
    assert "Did you mean `x`" in fault.message
    assert "`yerr`" in ask(line(), at(2, 1), x=[1], y_err=[1])["notes"][0]


def test_the_size_of_a_reply_is_bounded():
    limits = Limits(max_elements=8 * 4 * 10)
    fault = refused(line(), at(2, 1), draws=11, limits=limits)
    assert (fault.code, fault.location) == ("limit", ("draws",))
    assert "room for 10 draws" in fault.message
    reply = ask(line(), at(2, 1), draws=10, limits=limits)
    assert (list(reply["variables"]), reply["values"]) == (["y"], {})
    assert "`line`" in reply["skipped"][0]
    assert refused(line(), at(2, 1), draws=10**12).code == "limit"


def test_the_work_of_a_reply_is_bounded():
    model = build(
        "param a\nderived t = sum(exp(a * x[:, None] * x))\n1 ~ normal(a, 1)", x=[1] * 5000
    )
    assert refused(model, at(1, 0), draws=1000, names=["t"]).code == "limit"


def test_an_empty_chain_is_refused():
    assert refused(line(), StoredChain(np.zeros((0, 1, 3, 4)))).code == "no_draws"
