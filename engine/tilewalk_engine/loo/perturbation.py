"""Tests observations for dependence where marks cannot follow them, by compiling with others."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.model import Model, Term


def are_apart(model: Model, observations: Sequence[Term]) -> bool:
    """Whether the likelihood's distributions are known to be the same, whatever is observed."""
    assert model.rerun is not None
    changed = {}
    for term in observations:
        name = next((word for word in re.findall(r"\w+", term.text) if word in model.data), None)
        if name is None:
            return False
        cells = model.data[name].values
        # The least value is in every support that each one was, such as a binomial's.
        changed[name] = replace(model.data[name], values=np.full(cells.shape, cells.min()))
    try:
        other = model.rerun(model.data | changed)
    except Refusal:
        return False
    ours, theirs = _arguments(model), _arguments(other)
    return [x.shape for x in ours] == [x.shape for x in theirs] and all(
        map(np.array_equal, ours, theirs)
    )


def _arguments(model: Model) -> list[AnyArray]:
    """At a point with no zero, which would hide what it multiplies."""
    each = (term.distribution for term in model.terms if not term.is_prior)
    nodes = [node for distribution in each if distribution for node in distribution.arguments]
    return evaluate(nodes, {model.position: np.linspace(0.1, 0.3, model.dimensions)[:, None]})
