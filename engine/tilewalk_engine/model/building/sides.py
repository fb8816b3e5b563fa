"""The two sides of a statement that adds to the log density, outside any loop."""

from dataclasses import dataclass

from tilewalk_engine.graph.node import Node, as_number
from tilewalk_engine.model.building.evaluator import Evaluator
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.tree import Distributed, Increment


@dataclass(frozen=True)
class Once:
    """Each side is built when it is asked for: at new data, the old left side may not fit."""

    statement: Distributed | Increment
    evaluator: Evaluator
    repeats_data = False

    def left(self) -> Node:
        """What is distributed, or what is added."""
        if isinstance(self.statement, Increment):
            return self.evaluator.array(self.statement.value)
        return as_number(self.evaluator.observed(self.statement))

    def distribution(self) -> Distribution:
        assert isinstance(self.statement, Distributed)
        return self.evaluator.distribution(self.statement.distribution)
