"""Keeps a model's meaning at new data: in `x - mean(x)`, the mean stays that of the fit.

The parameters were fitted relative to the old mean, so a new one would shift every prediction.
The same holds for `t - t[0]`, `x / max(x)` and `X - mean(X, axis=0)`.
"""

from collections import Counter

import numpy as np

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.graph.drawing import KEY
from tilewalk_engine.graph.node import Node, in_order
from tilewalk_engine.model.building.calling import Defined
from tilewalk_engine.model.building.evaluator import Evaluator, bound_arguments
from tilewalk_engine.model.building.indexing import Written
from tilewalk_engine.model.building.scope import Scope
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prediction.origins import Origins
from tilewalk_engine.model.prediction.restarts import Restarts
from tilewalk_engine.model.tree import (
    Built,
    Call,
    Declaration,
    Definition,
    Distributed,
    Expression,
    Indexed,
    Invalid,
    ListOf,
    Literal,
    Name,
    Unary,
    flattened,
    names_assigned,
    parts,
)
from tilewalk_engine.model.values import Text, Value

_REDUCTIONS = {"sum", "prod", "mean", "std", "min", "max", "logsumexp", "trapezoid"}
_OF_TEXT = {"days", "codes"}
_READ_SIZES_ONLY = {"len", "levels"}


class KeepingSummaries(Evaluator):
    """Watches one building of a model: the fit's, or with `fit` given, one at `changed` data."""

    def __init__(
        self, scope: Scope, model: Model, changed: Data, fit: "KeepingSummaries | None"
    ) -> None:
        super().__init__(scope, model.program.hints)
        self.restarts = Restarts(model.data, changed)
        self.indices: set[str] = set()  # the data that picks elements, and that is no mask
        self.converted: set[str] = set()  # the text that becomes numbers, whatever its labels
        statements = flattened(model.program.statements)
        sizes = (s.shape for s in statements if isinstance(s, Declaration) and s.shape)
        self._sizes = set(Origins(model.program).behind(*sizes))
        self.notes: list[str] = []
        self.sources: dict[str, frozenset[str]] = {}  # the data behind each of the model's names
        self.fixed_subscripts: dict[Indexed, list[Written]] = {}  # of those outside loops
        self._changed, self._fit = changed, fit
        self._observed: Expression | None = None
        self._summaries: dict[Expression, Node] = {}
        self._distributions: dict[Expression, Distribution] = {}
        self._own_calls: set[Call] = set()  # of the model's functions
        self._whole_uses: Counter[str] = Counter()  # those not of one element
        self._shapes: dict[Expression, Shape] = {}
        self._reads: dict[Expression, frozenset[str]] = {}

    def reads(self, *expressions: Expression) -> frozenset[str]:
        """The names of the data on whose values, and not only sizes, expressions depend."""
        found: set[str] = set()
        waiting, entered = list(expressions), set()
        while waiting:
            match part := waiting.pop():
                case _ if part in self._reads:
                    found |= self._reads[part]
                case Name(name=name) | Call(function=name) if isinstance(
                    function := self.scope.own.get(name), Defined
                ):
                    waiting += parts(part)
                    if function.definition not in entered:
                        entered.add(function.definition)
                        waiting += _from_outside(function.definition)
                case Built():
                    found |= part.reads
                case Name(name=name):
                    found.update(self.sources.get(name, [name] if name in self.scope.data else []))
                case Call(function=name) if name in _READ_SIZES_ONLY:
                    pass
                case _:
                    waiting.extend(parts(part))
        return frozenset(found)

    def location(self, written: Expression) -> Expression:
        """The part of a distribution that moves it, or all of it, if no one part does."""
        if not isinstance(written, Call) or written not in self._distributions:
            return written
        if written in self._own_calls:
            return written
        arguments = list(bound_arguments(written).values())
        family = self._distributions[written].family
        if not family.depth:
            return (
                written if family.location is None or not arguments else arguments[family.location]
            )
        for argument in arguments:  # it is made of others, of which the first speaks for all
            first = (
                argument.items[0] if isinstance(argument, ListOf) and argument.items else argument
            )
            if first in self._distributions:
                return self.location(first)
        return written

    def value(self, expression: Expression) -> Value:
        try:
            return super().value(expression)
        except Fault as fault:
            lengths = {new.values.shape[:1] for new in self._changed.values()} | {()}
            data = self.scope.data
            old = [n for n in self.reads(expression) if data[n].values.shape[:1] not in lengths]
            if old and fault.code == "shapes":
                fault.message = (
                    f"{fault.message.split('. ')[0]}. The old lengths remain in "
                    f"{listing(f'`{name}`' for name in sorted(old))}: give new values there too."
                )
            raise

    def observed(self, statement: Distributed) -> Node:
        self._observed = statement.left  # a new `y[0]` is an observation, and no summary
        return super().observed(statement)

    def _apply(self, function: Defined, call: Call) -> Value:
        self._own_calls.add(call)
        return super()._apply(function, call)

    def _entering(self, copy: Definition, written: dict[str, Expression]) -> None:
        for name in copy.arguments:
            if argument := written.get(str(name)):
                self.sources[name] = self.reads(argument)

    def with_element(self, element: Indexed | Invalid, value: Node) -> Node:
        whole = super().with_element(element, value)
        if isinstance(element, Indexed):
            self.restarts.see_written(element)
        return whole

    def _subscripts(self, expression: Indexed) -> list[Written]:
        written = super()._subscripts(expression)
        for item, value in zip(expression.subscripts, written, strict=True):
            is_index = isinstance(value, Text) or (isinstance(value, Node) and not value.boolean)
            if is_index and isinstance(item, Expression):
                self.indices |= self.reads(item)
        if not self.scope.open_loop:
            self.fixed_subscripts[expression] = written
        return written

    def _reviewed(self, expression: Expression, value: Value) -> Value:
        # Now, while its names mean what they do here.
        reads = self._reads[expression] = self.reads(expression)
        if isinstance(value, Node):
            self.restarts.see(expression, value, reads, self.scope)
        if isinstance(expression, Call) and expression.function in _OF_TEXT:
            self.converted |= reads
        if expression is self._observed:
            return value
        if isinstance(expression, Name):
            self._whole_uses[expression.name] += 1
        if isinstance(value, Distribution):
            self._distributions[expression] = value
        if not isinstance(value, Node) or value.loop:
            return value
        self._shapes[expression] = value.shape
        if expression in self._own_calls:  # its body has kept its own
            return value
        if isinstance(expression, Name) or (value.ndim and not _is_reduction(expression)):
            return value
        if isinstance(expression, Indexed) and isinstance(expression.target, Name):
            self._whole_uses[expression.target.name] -= 1
        self._summaries[expression] = value
        kept = self._fit._summaries.get(expression) if self._fit else None
        if kept is None or kept.shape != value.shape:
            return value
        subject = f"Line {self.scope.line}: `{expression.span.text[:60]}`"
        if self._is_over_new_groups(expression, reads):
            self.notes.append(f"{subject} is taken over the fitted groups alone.")
            return kept
        if not self._summarises(expression, reads):
            return value
        if self._counts_more_groups(expression, kept, value):
            if _is_reduction(expression):
                self.notes.append(f"{subject} gives a size, so it grows with the new groups.")
            return value
        if kept.value is None or value.value is None:
            if _is_reduction(expression):
                self.notes.append(f"{subject} uses parameters, and is taken over the new values.")
            return value
        if not np.array_equal(kept.value, value.value, equal_nan=True):
            self.notes.append(f"{subject} keeps the value that it had in the fit.")
        return kept

    def _is_over_new_groups(self, expression: Expression, reads: frozenset[str]) -> bool:
        """As `mean(a)` is in `a - mean(a)`, where a new group must not move the others."""
        assert self._fit is not None
        if not _is_reduction(expression) or not reads.isdisjoint(self._changed):
            return False
        operand = parts(expression)[0]
        is_larger = self._shapes.get(operand) != self._fit._shapes.get(operand)
        behind = in_order([self._summaries[expression]])
        return is_larger and any(n.operation == "input" and n is not KEY for n in behind)

    def _counts_more_groups(self, expression: Expression, kept: Node, new: Node) -> bool:
        """As `max(group)` does in `param a[max(group) + 1]`."""
        assert self._fit is not None
        is_largest = isinstance(expression, Call) and expression.function == "max"
        is_count = expression in self._sizes and self.reads(expression) <= self._fit.indices
        is_largest |= not _is_reduction(expression)  # but arithmetic on one
        return is_largest and is_count and not new.ndim and bool((new > kept).value)

    def _summarises(self, expression: Expression, reads: frozenset[str]) -> bool:
        assert self._fit is not None
        arrays = {name: self._changed[name].values for name in reads.intersection(self._changed)}
        # An array that is only read one element at a time holds settings, and has no rows.
        rows = {len(a) for name, a in arrays.items() if a.ndim and self._fit._whole_uses[name] > 0}
        if not rows:
            return False
        if not _is_reduction(expression):  # a new setting counts, unless it is the number of rows
            return all(a.ndim or float(a) in rows for a in arrays.values())
        assert isinstance(expression, Call)
        if not (shape := self._shapes[expression]):
            return True
        given = expression.arguments
        operand = self._shapes.get(given[0], ()) if given else ()
        axes = [*given[1:2], *(value for word, value in expression.keywords if word == "axis")]
        down_rows = all(_number(axis) in (0, -len(operand)) for axis in axes)
        return down_rows and (not rows.isdisjoint(operand[:1]) or rows.isdisjoint(shape))


def _from_outside(definition: Definition) -> list[Expression]:
    """The model's names that a function reads or calls."""
    own = {*definition.arguments, *names_assigned(definition.body)}
    inside = [part for each in (definition, *flattened(definition.body)) for part in parts(each)]
    for part in inside:
        inside += parts(part)
    names = {part.name for part in inside if isinstance(part, Name)} - own
    called = {part.function for part in inside if isinstance(part, Call)} - own
    span = definition.span
    return [*(Name(span, name) for name in names), *(Call(span, name, ()) for name in called)]


def _is_reduction(expression: Expression) -> bool:
    return isinstance(expression, Call) and str(expression.function) in _REDUCTIONS


def _number(expression: Expression) -> int | None:
    match expression:
        case Literal(value=int() as number):
            return number
        case Unary(operator="negative", operand=Literal(value=int() as number)):
            return -number
    return None
