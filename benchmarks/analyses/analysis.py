"""An everyday analysis: a recipe of the cookbook, simulated data, and the same model in Stan."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import numpy as np

from benchmarks.problems import Data, Problem

_FOLDER = Path(__file__).parent
_COOKBOOK = _FOLDER.parents[1] / "docs" / "cookbook.md"

Truth = dict[str, Any]  # the simulated values, by the name of a parameter or derived value


@dataclass(frozen=True)
class Analysis:
    name: str
    heading: str  # in the cookbook
    simulate: Callable[[np.random.Generator], tuple[Data, Truth]]
    stan: str
    stan_data: Callable[[Data], Data]  # with sizes, and indices from 1
    recipe: int = 0  # which of the models under that heading

    @property
    def model(self) -> str:
        text = _COOKBOOK.read_text("utf-8").split(f"\n## {self.heading}\n")[1].split("\n## ")[0]
        return str(re.findall(r"```tw\n(.*?)```", text, re.DOTALL)[self.recipe])

    def problem(self, seed: int = 1) -> Problem:
        data, _ = self.simulate(np.random.default_rng(seed))
        return Problem(self.name, self.model, data, stan=self.stan, stan_data=self.stan_data(data))


def analyses() -> list[Analysis]:
    """The `ANALYSIS` of each module in this folder."""
    modules = (import_module(f"{__package__}.{m.name}") for m in iter_modules([str(_FOLDER)]))
    return [module.ANALYSIS for module in modules if hasattr(module, "ANALYSIS")]
