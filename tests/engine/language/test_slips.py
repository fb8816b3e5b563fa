"""Models and data that would give a wrong number in silence, and the advice that they get."""

import numpy as np
import pytest
import tilewalk
from scipy import stats
from tilewalk_engine.common.faults import suggestion
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.names import UnknownName, places_of

from tests.engine.language.models import build, fault
from tests.engine.language.references import assert_agrees

ROWS = {"x": [0, 1, 2], "y": [1, 3, 4], "col": [[1], [2], [0]], "X": np.eye(3)[:, :2]}
Y = [1.0, 2, 4, 8]


def told(text, **data):
    return {warning.code: warning.message for warning in build(text, **data).warnings}


def likelihood(text, at=0.5, **data):
    model = build(text, **data)
    point = np.broadcast_to(np.reshape(at, (-1, 1)), (model.dimensions, 1))
    return evaluate([model.density], {model.position: point})[0][1, 0]


@pytest.mark.parametrize(
    ("line", "column", "vector"),
    [
        ("target += logpdf(normal(a * col, 1), y)", "`normal(a * col, 1)`", "`y`"),
        ("target += logcdf(normal(a * x, 1), col)", "`col`", "`normal(a * x, 1)`"),
        ("target += logsf(normal(a * x, 1 + col), 2)", "`1 + col`", "`a * x`"),
        ("m = a * col\ny - m ~ normal(0, 1)", "from `col`", "`y`"),
        ("target += col * logpdf(normal(a, 1), y)", "`col`", "`logpdf(normal(a, 1), y)`"),
        ("target += -(y - a * col + 1)**2", "`a * col`", "`y`"),
        ("target += where(col > 0, a * y, 0)", "`col > 0`", "`a * y`"),
        ("target += a * (col == x)", "`col`", "`x`"),
        ("target += y * (a * x)[col]", "from `col`", "`y`"),
        ("target += y * a * X[:, :1]", "`X[:, :1]`", "`y * a`"),
        ("param b[2, 1] in (0, 1)\ntarget += -(y - X @ b)**2", "from `b`", "`y`"),
        ("target += logpdf(multi_normal(a * col, eye(3)), y)", "`a * col`", "`eye(3)`"),
        ("for i in range(2): target += -(y - a * i * col)**2", "from `col`", "`y`"),
        ("m = zeros([3, 1])\nfor i in range(3): m[i] = a * i\ntarget += y * m", "`m`", "`y`"),
        ("def f(u, v): return u - v\ntarget += a * f(col, y)", "from `col`", "`v`"),
        ("def f(u): return 2 * u\ntarget += a * f(col) * y", "from `col`", "`y`"),
    ],
)
def test_a_column_that_meets_a_vector_is_told_with_both_names(line, column, vector):
    message = told(f"param a in (0, 1)\n{line}", **ROWS)["outer_broadcast"]
    assert column in message
    assert f"and {vector} has" in message


@pytest.mark.parametrize(
    "expression",
    [
        "x[:, None] - y",
        "stored - y",
        "col[:, 0][:, None] - y",
        "reshape(x, [3, 1]) - y",
        "transpose([x]) - y",
        "sum(X, axis=1, keepdims=True) - y",
        "[[1], [2], [3]] * y",
        "col[:, 0] - y",
        "col * X",
        "col * [1, 2]",
        "col @ [x]",
        "col * (x[:, None] - x)",
        "upright(x) - y",
        "pairs(col, y)",
    ],
)
def test_an_outer_form_that_was_asked_for_is_quiet(expression):
    text = "param a in (0, 1)\nderived stored = a * x[:, None]\ndef upright(u): return u[:, None]"
    text += "\ndef pairs(u, v): return upright(u[:, 0]) - v"
    assert told(f"{text}\ntarget += a * ({expression}) * y[0]", **ROWS) == {}


def test_a_traced_function_is_told_only_of_a_column_that_it_was_given():
    def told_of(function, *arguments):
        traced = tilewalk.trace(function, [1.0], args=arguments)
        return list(told(traced.model, **traced.data))

    x = np.array(Y)
    assert told_of(lambda p, x: -np.sum((x[:, None] - p[0] * x) ** 2), x) == []
    found = told_of(lambda p, x, y: -np.sum((y - p[0] * x) ** 2), x[:, None], x + 1)
    assert found == ["outer_broadcast"]


@pytest.mark.parametrize("gap", [None, "NA", "", float("nan")])
@pytest.mark.parametrize("drop_missing", [False, True])
def test_flags_with_a_gap_stay_a_mask(gap, drop_missing):
    data = {"y": Y, "ok": [False, True, gap, True], "drop_missing": drop_missing}
    text = "param a\ny[ok] ~ normal(a, 1)"
    assert_agrees(likelihood(text, **data), stats.norm(0.5).logpdf([2, 8]).sum())
    assert set(told(text, **data)) == {"dropped_rows" if drop_missing else "masked_rows"}


def test_a_gap_among_flags_is_not_false():
    data = {"y": Y, "ok": [False, True, None, True]}
    assert "`ok[2]` is missing" in fault("param a\ny[~ok] ~ normal(a, 1)", **data).message
    assert "`ok[2]` is missing" in fault("param a\ny ~ normal(a * ok, 1)", **data).message
    doubled = build("param a in (0, 1)\nderived d = 2 * ok", **data).derived[0].value.value
    assert_agrees(doubled, [0, 2, np.nan, 2])
    assert likelihood("param a\ntarget += a * y[isnan(ok)]", **data) == 2
    looped = "param a\nfor i in range(4): target += a * where(isnan(ok[i]), y[i], 0)"
    assert likelihood(looped, **data) == 2
    picked = "param a[2]\ntarget += a[ok] * y"
    assert likelihood(picked, [1, 10], drop_missing=True, **data) == 101


@pytest.mark.parametrize(
    ("mask", "c"),
    [
        ("c == 0", [0, None, 1, None]),
        ("c == 'u'", ["u", "", "v", "NA"]),
        ("c > y", [9, None, 0, None]),
    ],
)
def test_rows_that_a_gap_takes_out_of_a_mask_are_counted(mask, c):
    text = "param a\ny[{}] ~ normal(a, 1)"
    message = told(text.format(mask), y=Y, c=c)["masked_rows"]
    assert "Line 2: `c` is missing in 2 of 4 rows (1 and 3," in message
    assert told(text.format(f"({mask}) & ~isnan(c)"), y=Y, c=c) == {}
    assert told(text.format(mask) + "\ny[isnan(c)] ~ normal(a, 2)", y=Y, c=c) == {}


@pytest.mark.parametrize("cov_has_gaps", [False, True])
def test_a_covariance_loses_the_columns_of_its_dropped_rows(cov_has_gaps):
    cov = np.diag([1.0, 2, 3, 4]) + 0.5
    kept = stats.multivariate_normal([0.5] * 3, cov[[0, 2, 3]][:, [0, 2, 3]]).logpdf([1, 2, 3])
    if cov_has_gaps:
        cov[1], cov[:, 1] = np.nan, np.nan
    data = {"y": [1, None, 2, 3], "C": cov, "drop_missing": True}
    text = "param m\nK = 1 * C\ny ~ multi_normal(m, K)"
    assert_agrees(likelihood(text, **data), kept)
    assert "Dropped 1 of 4 rows" in told(text, **data)["dropped_rows"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("y ~ multi_normal(m, C + eye(4))", "`C` from (4, 4) to (3, 3) and `y` from (4,) to (3,)"),
        ("y ~ multi_normal_cholesky(m, L)", "`L` from (4, 4) to (3, 4)"),
        ("y[3] ~ normal(m, 1)", "`y` from (4,) to (3,)"),
        ("y ~ normal(m, s)", None),
    ],
)
def test_a_size_that_dropped_rows_have_changed_is_explained(line, words):
    data = {"y": [1, None, 2, 3], "C": np.eye(4), "L": np.tri(4), "drop_missing": True}
    message = fault(f"param m\n{line}", **data).message
    assert words in message if words else "drop_missing" not in message


def test_a_square_design_keeps_its_columns():
    text = "param b[3] ~ normal(0, 1)\ny ~ normal(X @ b, 1)"
    assert build(text, drop_missing=True, X=np.eye(3), y=[1, None, 2]).data["X"].values.shape == (
        2,
        3,
    )


def test_labels_that_differ_only_in_case_are_told():
    text = "param a[levels(g)]\ny ~ normal(a[g], 1)"
    assert "`g` has 'M' and 'm'" in told(text, y=Y, g=["M", "f", "m", "f"])["near_labels"]
    assert told(text, y=Y, g=["M", "f", "M", "f"], unused=["x", "X"]) == {}


@pytest.mark.parametrize(
    ("text", "line", "fix"),
    [
        ("param a\ny = normal(a, 1)", 2, "`y ~ normal(...)`"),
        ("param a\ny = normal(a * mean(y), 1)", 2, "`y ~ normal(...)`"),
        ("param a\na = normal(0, 1)\ny ~ normal(a, 1)", 2, "`a ~ normal(...)`"),
        ("a = normal(0, 1)\ny ~ normal(a, 1)\ntarget += a", 1, "`param a ~ normal(...)`"),
        ("param a\nfor i in range(4):\n    y[i] = normal(a, 1)", 3, "rite `~`"),
        ("param a\nlog(y) = normal(a, 1)", 2, "`log(y) ~ normal(...)`"),
        ("param a = normal(0, 1)", 1, "`param a ~ normal(...)`"),
    ],
)
def test_an_equals_sign_for_a_tilde_is_marked_on_its_own_line(text, line, fix):
    found = fault(text, y=Y)
    assert found.line == line
    assert "write `~`" in found.message.lower()
    assert fix in found.message


def test_an_equals_sign_for_a_tilde_is_told_where_the_model_still_runs():
    text = "param a ~ normal(0, 1)\nz ~ normal(a, 1)\ny = normal(a, 1)"
    assert told(text, y=Y, z=1)["unused_distribution"].startswith("Line 3:")
    assert told(text + "\n2 ~ y", z=1) == {}


def test_a_function_may_return_a_distribution():
    text = "param a ~ normal(0, 1)\ndef noise(m):\n  return normal(m, 1)\ny ~ noise(a)"
    assert told(text, y=Y) == {}
    assert told(text + "\nz = noise(a)", y=Y)["unused_distribution"].startswith("Line 5:")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("param L[2, 2] ~ lkj_corr_cholesky(2)\nv ~ multi_normal(0, L)", "`L @ transpose(L)`"),
        ("param R[2, 2] ~ lkj_corr(2)\nv ~ multi_normal_cholesky(0, R)", "`cholesky(R)`"),
        ("param a\nv ~ censored(normal(a, 1), v == 1)", "not flags"),
        ("param a\nderived z = normal_rng(a, 1)", "`draw(normal(...))`"),
        ("param a\ntarget += arctanh(a)", "`0.5 * (log1p(x) - log1p(-x))`"),
        ("param a\ntarget += gammainc(a, 1)", "reference lists them"),
        ("param a ~ half_student_t(3, 1)", "`truncated(student_t(...), 0, inf)`"),
        ("param a ~ half_normal(1)", "`halfnormal(...)`"),
        ("param a\ntarget += odeint(a)", "`ode(f, y0, t0, times)`"),
    ],
)
def test_a_habit_from_elsewhere_is_refused_with_its_fix(text, words):
    assert words in fault(text, v=[1, 2]).message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("param a ~ normal(0, n)\nn = 3", "`n` is not defined until line 2. Move"),
        ("y ~ normal(beta, 1)\nparam beta", "`beta` is not defined until line 2. Move"),
        ("param a\ns = s + a", "until line 2 has run. Give it a first value"),
        ("param a\nfor i in range(2):\n  target += s\n  s = a", "until line 4 has run"),
        ("param a ~ normal(0, n)", "give it in the data, which has `y`."),
        ("param a in (0, Inf)", "Did you mean `inf`?"),
    ],
)
def test_an_unknown_name_gets_true_advice(text, words):
    assert words in fault(text, y=Y).message


def test_only_a_near_name_is_suggested():
    known = ["sigma", "tau", "x", "theta", "A[b]", "A[1]", "y[a]", "slope1"]
    for name, nearest in {"sgima": "sigma", "Sig": "sigma", "tua": "tau", "xx": "x"}.items():
        assert f"`{nearest}`" in suggestion(name, known)
    for name in ["y", "beta", "gamma", "mu", "A[a]", "A[2]", "y[b]", "slope2"]:
        assert suggestion(name, known) == ""


def test_names_take_labels_and_a_bare_integer_is_a_position():
    text = "param A[levels(g)] in (0, 1)\nparam B[2, levels(g)] in (0, 1)"
    names = build(text, g=["b", "1", "New York, NY", "0a"]).value_names
    asked = ["A[b], A[1]", "A[New York, NY]", 'B[1, "New York, NY"],B[0,0a]', "B[0, '1']"]
    found = [names[place] for place in places_of(names, asked)]
    assert found == ["A[3]", "A[1]", "A[2]", "B[1,2]", "B[0,0]", "B[0,1]"]
    names = build(text, g=["b", "7"]).value_names
    assert places_of(names, ['A["7"]']) == [0]
    for name, hint in {"A[7]": "a number in quotes", "A[c]": "labels are '7' and 'b'"}.items():
        with pytest.raises(UnknownName) as unknown:
            places_of(names, [name])
        assert hint in unknown.value.hint


def test_ragged_rows_are_shown_in_the_long_form():
    message = fault("param a", y=[[5, 7], [6]]).message
    assert '`"y": [5, 7, 6], "group": [0, 0, 1]`' in message
