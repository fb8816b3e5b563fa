"""The functions that turn text into numbers, label by label."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np

from tilewalk_engine.common.faults import Fault, listing, suggestion
from tilewalk_engine.graph.maths import isnan, where
from tilewalk_engine.graph.node import Node, constant, make
from tilewalk_engine.model import values
from tilewalk_engine.model.data import as_label
from tilewalk_engine.model.values import Items, Text, Value

_SECONDS_A_DAY = 86_400
# Offered when a date is not ISO's, and never guessed: 01/02/2024 is a date under two of them.
_USUAL_FORMATS = [
    day + time
    for day in [
        *["%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y-%m-%d"],
        *["%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y"],
        *["%b %d, %Y", "%B %d, %Y", "%b %Y", "%B %Y", "%Y-%m", "%Y"],
    ]
    for time in ["", " %H:%M", " %H:%M:%S"]
]
_SAMPLED_DATES = 100


def days(date: Value, format: Value = None) -> Node:
    """Since 1970 began, so that two columns, or a fit and its predictions, share their origin."""
    if not isinstance(format, str | None):
        raise Fault("argument", '`format` is text, such as "%d/%m/%Y".')
    text = _as_text(date, "days")

    def unreadable(label: str) -> str:
        found = f"{_subject(text)} has {label[:40]!r}, which is not a date"
        sample = text.labels[:: len(text.labels) // _SAMPLED_DATES + 1]
        fitting = [f for f in _USUAL_FORMATS if all(_days(x, f) is not None for x in sample)]
        offers = " or ".join(f'`format="{each}"`' for each in fitting if each != format)
        if offers:
            return f"{found} of the form {format or '2024-01-31'}. Give {offers}."
        if format:
            return f"{found} of the form {format[:40]}. Correct it, or write NA for a gap."
        return f'{found} such as 2024-01-31. Correct it, or give a `format` such as "%d/%m/%Y".'

    return _by_label(text, lambda label: _days(label, format), unreadable)


def _days(label: str, form: str | None) -> float | None:
    try:
        moment = datetime.strptime(label, form) if form else datetime.fromisoformat(label)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _SECONDS_A_DAY
    except (ValueError, re.error):  # the second, for a format that has a field twice
        return None


def codes(text: Value, labels: Value) -> Node:
    if not isinstance(labels, Items) or not labels:
        raise Fault("argument", 'List the labels in order: `codes(size, ["small", "large"])`.')
    places: dict[str, float] = {}
    for item in labels:
        label = as_label(item if isinstance(item, str) else values.integer(item, "A label"))
        if label in places:
            raise Fault("argument", f"{label[:40]!r} is in the list twice. Remove one.")
        places[label] = len(places)
    column = _as_text(text, "codes")

    def unlisted(label: str) -> str:
        listed = listing(repr(each[:40]) for each in places)
        fix = suggestion(label, places) or " Add it in its place, or mask its rows out."
        return f"{_subject(column)} has {label[:40]!r}, but the list has only {listed}.{fix}"

    return _by_label(column, places.get, unlisted)


def _as_text(value: Value, function: str) -> Text:
    """A file's column of digits, such as 20240131, has been read as numbers."""
    if isinstance(value, Text):
        return value
    if isinstance(value, str):
        return Text("", constant(0.0), (as_label(value),), "")
    node = values.array(value)
    numbers = values.known(node, f"The argument of `{function}`").astype(float)
    distinct = np.unique(numbers[~np.isnan(numbers)])
    places = np.where(np.isnan(numbers), np.nan, np.searchsorted(distinct, numbers))
    coded = constant(places, uses_data=node.uses_data, missing=node.missing)
    return Text("", coded, tuple(map(as_label, distinct.tolist())), "")


def _subject(text: Text) -> str:
    return f"`{text.name}`" if text.name else "This"


def _by_label(
    text: Text, number: Callable[[str], float | None], complaint: Callable[[str], str]
) -> Node:
    """A label with no number is a fault, unless a mask has left all its rows out."""
    numbers, cells = [number(label) for label in text.labels], text.codes
    present = range(len(numbers)) if cells.value is None else set(np.unique(cells.value).tolist())
    for code, label in enumerate(text.labels):
        if numbers[code] is None and code in present:
            raise Fault("text", complaint(label))
    table = constant(np.array([*numbers, None], float))
    # The product hands on the marks of missing cells.
    return make("gather", table, where(isnan(cells), len(numbers), cells)) + 0 * cells
