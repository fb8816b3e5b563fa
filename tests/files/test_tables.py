"""The summary as arrays, as a data frame and as LaTeX, and a catalogue of many jobs."""

import numpy as np
import pytest
from tilewalk import TilewalkWarning
from tilewalk.catalogue import widened
from tilewalk.summary import Summary

from tests.service.harness import LINE_DATA, LINE_MODEL


def row(low, median, high, **rest):
    return {"q16": low, "q50": median, "q84": high} | rest


@pytest.mark.parametrize("first", [0, 1])
def test_an_arrays_statistics_have_its_shape(first):
    rows = {
        f"A[{i + first},{j + first}]": {"mean": 3 * i + j, "ess": None, "label": f"{'ab'[i]},{j}"}
        for i in range(2)
        for j in range(3)
    }
    summary = Summary({"parameters": rows | {"AB": {"mean": 9}}})
    assert summary["A"]["mean"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert np.isnan(summary["A"]["ess"]).all()
    assert (summary["A"]["label"][1, 2], summary["A[b,2]"]["mean"]) == ("b,2", 5)
    assert summary.to_frame(["AB", "A"])["mean"].tolist() == [9, *range(6)]
    with pytest.raises(KeyError):
        summary["B"]


@pytest.mark.parametrize(
    ("quantiles", "text"),
    [
        ((1.498, 1.535, 1.573), "$1.535^{+0.038}_{-0.037}$"),
        ((0.9004, 1.0, 1.0996), r"$1.00 \pm 0.10$"),
        ((0.0128, 0.05, 0.195), "$0.050^{+0.145}_{-0.037}$"),
        ((2459000.49988, 2459000.5, 2459000.50012), r"$2459000.50000 \pm 0.00012$"),
        ((1.88e30, 2e30, 2.13e30), r"$(2.00^{+0.13}_{-0.12})\times10^{30}$"),
        ((-1350.0, -20.0, 1180.0), "$0^{+1200}_{-1300}$"),
        ((2e-9, 2e-9, 2e-9), r"$2\times10^{-9}$"),
        ((None, None, None), "--"),
    ],
)
def test_latex_is_rounded_to_the_errors(quantiles, text):
    assert f"\nx & {text} \\\\\n" in Summary({"parameters": {"x": row(*quantiles)}}).to_latex()


def test_latex_escapes_all_but_the_users_own_labels():
    rows = {"a_b[0]": row(0, 1, 2, label=r"R&D \input"), "c[0]": row(0, 1, 2, label="north")}
    text = Summary({"parameters": rows}).to_latex(labels={"c": "$c_0$"}, units={"c[north]": "km"})
    assert text.splitlines()[4:6] == [
        r"a\_b[R\&D \textbackslash{}input] & $1.0 \pm 1.0$ & \\",
        r"$c_0$[north] & $1.0 \pm 1.0$ & km \\",
    ]


@pytest.mark.parametrize(
    ("label", "cell"),
    [
        ("[Fe/H]", "{}[Fe/H]"),
        ("dry_mass (%)", r"dry\_mass (\%)"),
        (r"$f_b$ in % or \% \& R&D", r"$f_b$ in \% or \% \& R\&D"),
    ],
)
def test_a_plots_label_stays_within_its_cell(label, cell):
    text = Summary({"parameters": {"x": row(0, 1, 2)}}).to_latex(labels={"x": label})
    assert text.splitlines()[4] == rf"{cell} & $1.0 \pm 1.0$ \\"


def test_latex_says_when_it_is_not_a_converged_posterior(client, line_result):
    assert "multicolumn" not in line_result.summary.to_latex()
    job = client.submit("param a ~ normal(0, 1)", prior_only=True, steps=5)
    with pytest.warns(TilewalkWarning):
        text = job.wait().summary.to_latex()
    assert "Prior only" in text
    assert r"\multicolumn{2}{l}{Not converged.} \\" in text


def test_a_catalogue_has_a_row_for_each_job(client):
    jobs = [client.submit(LINE_MODEL, LINE_DATA, group="stars", name="same") for _ in range(2)]
    medians = [job.wait().summary["b"]["q50"] for job in jobs]
    assert client.catalogue("stars")["b_q50"].tolist() == medians


def test_a_catalogue_matches_elements_by_label_and_keeps_refused_files(server):
    columns = server.get("/v1/summaries", group="none").json()["columns"]
    given = [("one", "a[0]", "north", 1), ("one", "a[1]", "south", 2), ("two", "a[0]", "south", 3)]
    rows = [
        dict.fromkeys(columns)
        | dict(zip(("name", "parameter", "label", "mean"), cells, strict=True))
        for cells in [*given, ("refused", None, None, None)]
    ]
    wide = widened({"columns": columns, "rows": rows})["rows"]
    found = [(each["name"], each["a[north]_mean"], each["a[south]_mean"]) for each in wide]
    assert found == [("one", 1, 2), ("two", None, 3), ("refused", None, None)]
