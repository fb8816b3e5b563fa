"""`days` and `codes`."""

import numpy as np
import pytest

from tests.engine.language.models import build, fault
from tests.engine.language.references import assert_agrees

SIZES = '["small", "medium", "large"]'


def value(expression, **data):
    return build(f"param a in (0, 1)\nv = {expression}", **data).named["v"].value


@pytest.mark.parametrize(
    ("expression", "cells", "expected"),
    [
        ("days(d)", ["2024-03-01", None, "1969-12-31T12:00"], [19783, np.nan, -0.5]),
        ("days(d)", ["1970-01-02T08:00+02:00", "1970-01-01 06:00:00.000000000"], [1.25, 0.25]),
        ("days(d) - days('2024-02-28')", ["2024-03-01", "2023-02-28"], [2, -365]),
        ("days(d, '%d/%m/%Y')", ["01/02/1970", "2/1/1970"], [31, 1]),
        ("days(d)", [19700201, None, 19700102], [31, np.nan, 1]),
        ("days(d[d != 'never'])", ["never", "1970-01-03"], [2]),
        (f"codes(d, {SIZES})", ["large", " small", "", "large"], [2, 0, np.nan, 2]),
        ("codes(d, [30, 'x', 10])", [10, 30, 10], [2, 0, 2]),
    ],
)
def test_text_becomes_numbers(expression, cells, expected):
    assert_agrees(value(expression, d=cells), expected)


@pytest.mark.parametrize(
    ("expression", "cells", "words"),
    [
        ("days(d)", ["01/02/2024"], 'Give `format="%d/%m/%Y"` or `format="%m/%d/%Y"`.'),
        ("days(d)", ["01/02/2024", "01/13/2024"], 'Give `format="%m/%d/%Y"`.'),
        ("days(d)", ["2024-02-28", "2024-02-30"], "`d` has '2024-02-30', which is not a date"),
        ("days(d, '%d%d')", ["x"], "not a date of the form %d%d"),
        ("days(d, 3)", ["x"], "`format` is text"),
        ("days(a)", [], "cannot depend on parameters"),
        (f"codes(d, {SIZES})", ["small", "Large"], "Did you mean `large`?"),
        ("codes(d, ['x', 'x'])", ["x"], "'x' is in the list twice"),
        ("codes(d, 'x')", ["x"], "List the labels in order"),
        ("days(d)", ["2024-01-01", None], "`d[1]` is missing"),
    ],
)
def test_what_cannot_be_read_is_quoted(expression, cells, words):
    assert words in fault(f"param a in (0, 1)\ntarget += a * {expression}", d=cells).message


def test_they_work_on_one_cell_in_a_loop(read):
    text = "param a\nfor i in range(2): target += a * days(d[i]) * codes(s[i], ['z', 'y', 'x'])"
    model = build(text, d=["1970-01-11", "1970-01-04"], s=["x", "y"])
    assert read([model.density], {model.position: np.ones((1, 1))})[0][1, 0] == 23
