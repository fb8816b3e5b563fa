"""The one reader of statements. It gives names their values, and hands the rest to its target."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Protocol

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph.node import as_node
from tilewalk_engine.model import values
from tilewalk_engine.model.building import branches
from tilewalk_engine.model.building.calling import Defined
from tilewalk_engine.model.building.evaluator import Evaluator
from tilewalk_engine.model.building.indexing import subscript
from tilewalk_engine.model.building.loops import LoopReader
from tilewalk_engine.model.building.repeated import Repeated
from tilewalk_engine.model.building.scope import AlreadyReported
from tilewalk_engine.model.building.sides import Once
from tilewalk_engine.model.exits import TOO_DEEP
from tilewalk_engine.model.tree import (
    Assignment,
    Break,
    Conditional,
    Continue,
    Declaration,
    Definition,
    Distributed,
    Increment,
    Invocation,
    Local,
    Repetition,
    Return,
    Statement,
    Unpacking,
    Unreadable,
    names_assigned,
)

Problem = Fault | AlreadyReported


class Target(Protocol):
    """What is being built: a model to fit, or a fitted model's predictions."""

    checks_indices: bool  # all those of a loop, and not only those of values that are read

    def declare(self, statement: Declaration, axes: values.Items) -> None:
        """Bind a parameter's name."""

    def assigned(self, statement: Assignment, value: values.Value) -> None:
        """The name now has this value: in a loop, the value of one iteration."""

    def block_ended(self, block: Repetition | Conditional) -> None:
        """It has bound its names. An outermost loop's terms come next."""

    def add_term(self, sides: Once | Repeated) -> None:
        """A statement adds to the log density."""

    def failed(self, statement: Statement, problem: Problem) -> bool:
        """Take note of a statement that cannot be built, and return whether to go on."""


class Builder:
    def __init__(self, evaluator: Evaluator, target: Target) -> None:
        self._evaluator, self._scope, self._target = evaluator, evaluator.scope, target
        self._loops = LoopReader(evaluator, self._read_block)

    def read(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            try:
                self._read_block([statement])
                continue
            except RecursionError:
                problem: Problem = statement.span.fault("limit", TOO_DEEP)
            except (Fault, AlreadyReported) as found:
                problem = found
            self._scope.hazards.clear()
            if not self._target.failed(statement, problem):
                return

    def _read_block(self, statements: Sequence[Statement]) -> None:
        scope = self._scope
        for statement in statements:
            scope.span = statement.span
            try:
                self._add(statement)
            except Fault as fault:
                raise statement.span.locate(fault) from None
            while scope.hazards and not scope.open_loop:
                cause, conditions, _ = scope.hazards.pop(0)
                spoiler = self._loops.spoiler(cause, can_wait=self._target.checks_indices)
                self._target.add_term(Once(spoiler, self._evaluator, conditions))

    def _add(self, statement: Statement) -> None:
        evaluate = self._evaluator
        match statement:
            case Declaration():
                self._check_is_certain("`param`")
                axes = evaluate.items(statement.shape) if statement.shape else values.Items()
                self._target.declare(statement, axes)
            case Assignment():
                self._assign(statement, evaluate.value(statement.value))
            case Unpacking(targets=targets):
                items = self._unpacked(evaluate.value(statement.value), len(targets))
                for target, item in zip(targets, items, strict=True):
                    self._assign(target, item)
            case Distributed() | Increment():
                self._add_term(statement)
            case Invocation(call=call):
                evaluate.invoke(call)
            case Repetition():
                self._repeat(statement)
            case Conditional():
                self._branch(statement)
            case Definition():
                self._define(statement)
            case Return() | Break() | Continue():  # those in their places are rewritten by now
                where = "function" if isinstance(statement, Return) else "loop"
                word = type(statement).__name__.lower()
                raise Fault("syntax", f"`{word}` is outside any {where}. Check the indentation.")
            case Unreadable():
                raise Fault(statement.code, statement.message)

    def _check_is_certain(self, word: str) -> None:
        scope = self._scope
        if scope.open_loop:
            raise Fault(
                "syntax",
                "`param`, `derived` and `def` cannot be inside a loop. Declare a vector before it, "
                "or fill one with `v[i] = ...` and write `derived NAME = v` after it.",
            )
        if scope.calling or scope.conditions:
            place = "in a function" if scope.calling else "under a condition on parameters"
            raise Fault("syntax", f"{word} cannot be {place}. Move it outside.")

    def _define(self, definition: Definition) -> None:
        self._check_is_certain("`def`")
        scope, name = self._scope, definition.name
        defaults = tuple(map(self._evaluator.value, definition.defaults))
        read = self._read_block
        scope.bind(name, Defined(name, definition.arguments, definition, defaults, scope, read))
        scope.declared[name] = definition.span.line

    def _assign(self, statement: Assignment, value: values.Value) -> None:
        if statement.derived:
            self._check_is_certain("`derived`")
        if statement.element or statement.derived:
            with statement.value.span.located():
                value = values.array(value)
            if statement.element:
                value = self._evaluator.with_element(statement.element, value)
        self._scope.bind(statement.name, value, whole=not statement.element)
        self._target.assigned(statement, value)

    def _unpacked(self, value: values.Value, count: int) -> list[values.Value]:
        shape = (len(value),) if isinstance(value, values.Items) else values.cells(value).shape
        if shape[:1] != (count,):
            found = f"{shape[0]} values" if shape else "a single number"
            raise Fault("shapes", f"The left side names {count}, and the right side has {found}.")
        if isinstance(value, values.Items):
            return list(value)
        return [subscript(value, [as_node(place)], self._scope) for place in range(count)]

    def _add_term(self, statement: Distributed | Increment) -> None:
        scope = self._scope
        if scope.isolated:
            message = "A function that is given to a solver cannot add to the log density."
            raise Fault("syntax", f"{message} Move this line outside it.")
        if scope.open_loop:
            self._loops.add_term(statement)
        else:
            self._target.add_term(Once(statement, self._evaluator, scope.conditions))

    def _repeat(self, loop: Repetition) -> None:
        terms = self._loops.read(loop, check_indices=self._target.checks_indices)
        self._target.block_ended(loop)
        for sides in terms:
            self._scope.span = sides.statement.span
            with sides.statement.span.located():
                self._target.add_term(sides)

    def _branch(self, conditional: Conditional) -> None:
        scope = self._scope
        if isinstance(test := self._evaluator.test(conditional.test), bool):
            self._read_block(conditional.body if test else conditional.otherwise)
        else:
            branches.read_both(conditional, test, scope, self._read_block)
            for name in [] if scope.open_loop else names_assigned([conditional]):
                if name in scope.own and not isinstance(name, Local):
                    with suppress(Fault):  # it is one only if the name is read
                        scope.read(name)
        self._target.block_ended(conditional)
