"""The manual of the language stays true to its tables, and its examples run."""

import re
from pathlib import Path

import numpy as np
import pytest
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.catalogue import DISTRIBUTIONS, signature
from tilewalk_engine.model.functions import FUNCTIONS
from tilewalk_engine.model.prior import draw_positions

from benchmarks.analyses.analysis import analyses
from tests.engine.language.models import build

DOCS = Path(__file__).parents[3] / "docs"
MANUAL, COOKBOOK = (
    (DOCS / f"{n}.md").read_text(encoding="utf-8") for n in ("language", "cookbook")
)
EXAMPLES = re.findall(r"```tw\n(.*?)```", MANUAL + COOKBOOK, re.DOTALL)
DATA = {
    **{name: [0.1, 0.4, 0.9] for name in ["x", "y", "yerr", "t", "z", "response"]},
    **{name: [0, 1, 0] for name in ["limit", "censored", "counts", "template_y"]},
    "site": ["north", "south", "north"],
    "energy": [105, 125, 140],
    "template_x": [0, 1, 2],
    "cov": np.eye(3),
}
ANALYSES = {analysis.model: analysis for analysis in analyses()}


def section(title):
    return MANUAL.split(f"\n## {title}\n")[1].split("\n## ")[0]


def test_it_lists_the_functions_and_distributions():
    assert set(re.findall(r"`(\w+)[`(]", section("Functions"))) == set(FUNCTIONS)
    signatures = {f"{name}({', '.join(signature(name).parameters)})" for name in DISTRIBUTIONS}
    assert set(re.findall(r"`(\w+\(.*?\))`", section("Distributions"))) == signatures


@pytest.mark.parametrize("text", EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_example_compiles_without_warnings_and_has_a_density(text):
    generator = np.random.default_rng(1)
    model = build(text, **(ANALYSES[text].simulate(generator)[0] if text in ANALYSES else DATA))
    assert not model.warnings
    points = draw_positions(model, generator, 50, generator.normal(size=(model.dimensions, 50)))
    assert np.isfinite(evaluate([model.density], {model.position: points})[0].sum(axis=0)).any()
