"""The one reader of statements. It gives names their values, and hands the rest to its target."""

from collections.abc import Iterable
from typing import Protocol

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.model import values
from tilewalk_engine.model.building.evaluator import Evaluator
from tilewalk_engine.model.building.loops import LoopReader, Repeated
from tilewalk_engine.model.building.scope import AlreadyReported
from tilewalk_engine.model.building.sides import Once
from tilewalk_engine.model.tree import (
    Assignment,
    Declaration,
    Distributed,
    Increment,
    Repetition,
    Statement,
    Unreadable,
)

Problem = Fault | AlreadyReported


class Target(Protocol):
    """What is being built: a model to fit, or a fitted model's predictions."""

    checks_indices: bool  # all those of a loop, and not only those of values that are read

    def declare(self, statement: Declaration, axes: values.Items) -> None:
        """Bind a parameter's name."""

    def assigned(self, statement: Assignment, value: values.Value) -> None:
        """The name now has this value: in a loop, the value of one iteration."""

    def loop_ended(self, loop: Repetition) -> None:
        """An outermost loop has bound its names. Its terms come next."""

    def add_term(self, sides: Once | Repeated) -> None:
        """A statement adds to the log density."""

    def failed(self, statement: Statement, problem: Problem) -> bool:
        """Take note of a statement that cannot be built, and return whether to go on."""


class Builder:
    def __init__(self, evaluator: Evaluator, target: Target) -> None:
        self._evaluator, self._scope, self._target = evaluator, evaluator.scope, target

    def read(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            self._scope.line = statement.span.line
            try:
                self._add(statement)
                continue
            except RecursionError:
                message = "This is nested too deeply to compile. Use fewer levels of brackets."
                problem: Problem = statement.span.fault("limit", message)
            except Fault as fault:
                problem = statement.span.locate(fault)
            except AlreadyReported as consequence:
                problem = consequence
            if not self._target.failed(statement, problem):
                return

    def _add(self, statement: Statement) -> None:
        match statement:
            case Declaration():
                axes = self._evaluator.items(statement.shape) if statement.shape else values.Items()
                self._target.declare(statement, axes)
            case Assignment():
                self._assign(statement)
            case Distributed() | Increment():
                self._target.add_term(Once(statement, self._evaluator))
            case Repetition():
                self._repeat(statement)
            case Unreadable():
                raise Fault(statement.code, statement.message)

    def _assign(self, statement: Assignment) -> None:
        evaluate = self._evaluator
        value: values.Value
        if statement.element:
            value = evaluate.with_element(statement.element, evaluate.array(statement.value))
        else:
            value = (evaluate.array if statement.derived else evaluate.value)(statement.value)
        self._scope.bind(statement.name, value)
        self._target.assigned(statement, value)

    def _repeat(self, loop: Repetition) -> None:
        reader = LoopReader(self._evaluator, self._assign)
        with reader.read(loop, check_indices=self._target.checks_indices) as terms:
            self._target.loop_ended(loop)
            for sides in terms:
                self._scope.line = sides.statement.span.line
                with sides.statement.span.located():
                    self._target.add_term(sides)
