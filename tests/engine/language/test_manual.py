"""The manual of the language stays true to its tables."""

import re
from pathlib import Path

from tests.engine.language.models import build

MANUAL = (Path(__file__).parents[3] / "docs" / "language.md").read_text(encoding="utf-8")


def section(title):
    return MANUAL.split(f"\n## {title}\n")[1].split("\n## ")[0]


def test_its_examples_compile_without_warnings():
    data = {"x": [1, 2], "y": [3, 4], "yerr": [1, 1], "site": ["north", "south"]}
    examples = re.findall(r"```tw\n(.*?)```", MANUAL, re.DOTALL)
    assert examples
    assert [build(text, **data).warnings for text in examples] == [[]] * len(examples)
