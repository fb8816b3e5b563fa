"""The two sides of a statement that adds to the log density, outside any loop."""

import operator
from dataclasses import dataclass
from functools import reduce

from tilewalk_engine.graph.node import Node, as_number
from tilewalk_engine.model.building.evaluator import Evaluator
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.tree import Distributed, Increment


@dataclass(frozen=True)
class Once:
    """Each side is built when it is asked for: at new data, the old left side may not fit."""

    statement: Distributed | Increment
    evaluator: Evaluator
    conditions: tuple[Node, ...] = ()
    repeats_data = False

    def mask(self) -> Node | None:
        """Whether it counts, if that depends on parameters."""
        return reduce(operator.and_, self.conditions) if self.conditions else None

    def left(self) -> Node:
        """What is distributed, or what is added."""
        if isinstance(self.statement, Increment):
            return self.evaluator.array(self.statement.value)
        return as_number(self.evaluator.observed(self.statement))

    def distribution(self) -> Distribution:
        assert isinstance(self.statement, Distributed)
        return self.evaluator.distribution(self.statement.distribution)
