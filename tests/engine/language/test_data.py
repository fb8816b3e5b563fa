"""Reading data, and what a model may do with missing cells and with text."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.model.data import read_data

from tests.engine.language.models import build, fault
from tests.engine.language.references import assert_agrees

GAPS = {"x": [1, 2, None, 4], "y": [1, "NA", 3, 5], "site": ["b", "a", "b", ""]}


def variable(value):
    return read_data({"v": value}, Limits())["v"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (3, 3),
        ([], []),
        ([[], []], [[], []]),
        ([[1, 2.5], [True, 10**20]], [[1, 2.5], [1, 1e20]]),
        ([1, None, "", " NA ", "NaN", float("nan")], [1, *[np.nan] * 5]),
        (np.arange(4, dtype=np.int8).reshape(2, 2), [[0, 1], [2, 3]]),
        ([np.array([1, 2]), [np.float32(0.5), np.int64(4)]], [[1, 2], [0.5, 4]]),
    ],
)
def test_numbers_are_read(value, expected):
    assert variable(value).labels is None
    assert_agrees(variable(value).values, expected)


def test_text_is_coded_in_sorted_order():
    text = variable(["south", 2, None, "north", 2.0, "NA"])
    assert text.labels == ("2", "north", "south")
    assert_agrees(text.values, [2, 0, np.nan, 1, 0, np.nan])


def test_labels_that_look_alike_are_one(compute):
    site = ["s\u00fcd", " su\u0308d ", "S\u00fcd"]
    (found,) = compute(["site == 'su\u0308d'"], {"a": [0]}, site=site)
    assert found[:, 0].tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("value", "code", "words"),
    [
        ([[1, 2], [3]], "ragged", "`v[0]` has length 2, but `v[1]` has length 1"),
        ([[[1], [2]], [[3], 4]], "ragged", "`v[1,1]` is not a list"),
        ({"a": 1}, "data", "only numbers"),
        ([1, 1j], "data", "only numbers"),
        ([10**400], "data", "Rescale"),
        (np.zeros([1] * 17).tolist(), "limit", "16"),
        (np.zeros([1] * 17), "limit", "16"),
    ],
)
def test_bad_data_is_refused_by_name(value, code, words):
    with pytest.raises(Refusal) as refusal:
        variable(value)
    (found,) = refusal.value.faults
    assert (found.code, found.location) == (code, ("data", "v"))
    assert words in found.message


def test_two_spellings_of_one_name_are_refused():
    assert "`lambda_`" in fault("param a", **{"lambda": 1, "lambda_": 2}).message


@pytest.mark.parametrize("flag", [[True, False, True], np.array([True, False, True])])
def test_true_and_false_make_a_mask_and_count_as_numbers(flag, compute):
    found = compute(["v[flag]", "v[~flag]", "v * flag"], {"v": [[1], [2], [3]]}, flag=flag)
    assert [part[:, 0].tolist() for part in found] == [[1, 3], [2], [1, 0, 3]]


@pytest.mark.parametrize(
    ("statement", "cell"),
    [
        ("y ~ normal(a, 1)", "`y[1]` is missing or NaN (row 1"),
        ("1 ~ normal(a * (x == 2), 1)", "`x[2]`"),
        ("1 ~ normal(a - mean(x), 1)", "`x[2]`"),
        ("y[~isnan(y)] ~ normal(a * x[~isnan(y)], 1)", "`x[2]`"),
        ("x[y != 7] ~ normal(a, 1)", "`y[1]`"),
        ("target += a * cumsum(x[::-1])[1]", "`x[2]`"),
        ("target += a * (stack([x, x]) @ ones(4))", "`x[2]`"),
        ("target += [a, 1][site]", "`site[3]`"),
        ("target += a * (site == 'a')", "`site[3]`"),
        ("target += where(a > 0, x, 0)", "`x[2]`"),
        ("param b in (0, y[1])", "`y[1]`"),
        ("target += a * table", "`table[1,0]` is missing or NaN (row 1"),
    ],
)
def test_a_missing_cell_that_the_density_would_use_is_named(statement, cell):
    found = fault(f"param a in (0, 1)\n{statement}", table=[[1, 2], [None, 3]], **GAPS)
    assert (found.code, found.line) == ("missing_data", 2)
    assert cell in found.message


@pytest.mark.parametrize(
    ("statement", "rows"),
    [
        ("y[~isnan(y)] ~ normal(a, 1)", [1, 3, 5]),
        ("keep = (x > 0) & (y > 0)\ny[keep] ~ normal((a + 0 * x)[keep], 1)", [1, 5]),
        ("y[~isnan(y) & ~isnan(site)] ~ normal(a, 1)", [1, 3]),
        ("y[site == 'b'] ~ normal(a, 1)", [1, 3]),
        ("target += where(isnan(y), 0, logpdf(normal(a, 1), y))", [1, 3, 5]),
        ("cumsum(x)[:2] ~ normal(a, 1)", [1, 3]),
    ],
)
def test_missing_cells_can_be_left_out(statement, rows, read):
    model = build(f"param a\n{statement}", **GAPS)
    (density,) = read([model.density], {model.position: np.array([[0.5]])})
    assert_agrees(density[1, 0], stats.norm.logpdf(rows, 0.5).sum())


def test_only_columns_that_the_model_reads_drop_rows():
    text = """
        param site
        y ~ normal(site * x,
        sigma=1)  # not spare
        target += -sum(z)
    """
    gap = [None, 1, 1, 1]
    spare = dict.fromkeys(["sigma", "target", "sum", "spare"], gap)
    model = build(text, drop_missing=True, z=[1, 2], **spare, **GAPS)
    assert [model.data[name].values.tolist() for name in "xyz"] == [[1, 4], [1, 5], [1, 2]]
    assert model.warnings[0].message == "Dropped 2 of 4 rows, for missing values in `x` and `y`."


def test_text_can_index_be_compared_and_be_counted(compute):
    found = compute(
        ["v[site]", "v[site[1:]]", "'b' != site", "site == other", "levels(site) * len(site)"],
        {"v": [[10], [20], [30]]},
        site=["c", "a", "b", "c"],
        other=["c", "b", "b", "z"],
    )
    expected = [[30, 10, 20, 30], [10, 20, 30], [1, 1, 0, 1], [1, 0, 1, 0], 12]
    assert [part[..., 0].tolist() for part in found] == expected


def test_elements_that_levels_sized_have_labels():
    text = (
        "param a[levels(site)] in (0, 1)\nparam b[2, levels(site)] in (0, 1)\nparam c[2] in (0, 1)"
    )
    model = build(text + "\nderived d = exp(a) + c[0]\nderived e = a[::-1]", site=["s", "n"])
    labels = ["n", "s", "0,n", "0,s", "1,n", "1,s", None, None, "n", "s", None, None]
    assert model.value_labels == labels
