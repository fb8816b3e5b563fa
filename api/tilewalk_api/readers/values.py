"""Arrays and nested lists that come with their types, as from JSON and NumPy's files."""

from dataclasses import replace
from typing import Any

import numpy as np
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.model.data import read_data, spells_number

from tilewalk_api.readers.doubts import warn_of_placeholder, warn_of_rounding
from tilewalk_api.readers.reading import Reading, identifier


def add_value(heading: str, value: Any, reading: Reading, member: str = "") -> None:
    """Read as a job's own `data` is, so that both ways of sending it give the same."""
    name = identifier(heading) or "column"
    name += member
    try:
        (variable,) = read_data({name: value}, reading.limits).values()
    except Refusal as refusal:
        raise replace(refusal.faults[0], location=()) from None
    if variable.labels and any(map(spells_number, variable.labels)):
        reading.warn("text_among_numbers", f"`{name}` is read as text: {variable.first_text}.")
    if variable.labels is None:
        warn_of_placeholder(name, variable.values, reading)
        if (large := np.abs(variable.values) >= 2.0**53).any():
            cells = np.asarray(value, object if isinstance(value, list) else None)[large]
            rounded = (c for c in cells[:100].tolist() if isinstance(c, int) and c != float(c))
            if integer := next(rounded, None):
                warn_of_rounding(name, str(integer), reading)
    reading.add(heading, variable, member=member)
