"""Watches a model being built, for slips that give a valid graph which its author did not mean."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.common.faults import Fault, Notice
from tilewalk_engine.graph.node import Node
from tilewalk_engine.model.building.evaluator import Evaluator
from tilewalk_engine.model.building.scope import Scope
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.tree import (
    RESULT,
    Assignment,
    Binary,
    Call,
    Definition,
    Distributed,
    Expression,
    Hints,
    Increment,
    Indexed,
    ListOf,
    Literal,
    Name,
    Statement,
    flattened,
    parts,
)
from tilewalk_engine.model.values import Function, Text, Value, cells

_RESHAPING = {"reshape", "transpose", "stack"}


class _Operand(NamedTuple):
    written: Expression
    shape: Shape
    origin: str  # if it is an (N, 1) column that nobody asked for: what had that shape first


class WatchingSlips(Evaluator):
    def __init__(self, scope: Scope, hints: Hints) -> None:
        super().__init__(scope, hints)
        self._operands: dict[Expression, _Operand] = {}
        self._origins: dict[int, tuple[object, str]] = {}  # by `id`, with the value kept alive
        self._filled: set[str] = set()  # element by element, so their shape only made room
        self._named: dict[str, Assignment] = {}  # distributions that `=` has given a name
        self._uses: Counter[str] = Counter()  # of those
        self._last: tuple[Expression, Value] | None = None

    def _reviewed(self, expression: Expression, value: Value) -> Value:
        if isinstance(expression, Call) and expression.function == "isnan" and self._last:
            self.scope.gaps.expect(cells(self._last[1]).missing)  # its argument came last
        self._last = expression, value
        if isinstance(expression, Name) and isinstance(value, Distribution):
            self._uses[expression.name] += 1
        shaped = value.codes if isinstance(value, Text) else value
        if isinstance(shaped, Node | Distribution):
            self._follow_columns(expression, shaped)
        return value

    # An (N, 1) column that meets an (N,) vector.

    def _follow_columns(self, expression: Expression, value: Node | Distribution) -> None:
        shape, origin = value.shape, ""
        if len(shape) > 1:
            operands = self._operands_of(expression)
            if shape[-1] == 1:
                entry = value, self._origin(expression, operands)
                _, origin = self._origins.setdefault(id(value), entry)
            elif shape[-2] == shape[-1] and self._broadcasts(expression):
                self._warn_if_outer(operands, value)
        self._operands[expression] = _Operand(expression, shape, origin)

    def _broadcasts(self, expression: Expression) -> bool:
        """The body of a function of the model's is watched for itself."""
        if isinstance(expression, Call):
            is_own = isinstance(self.scope.own.get(expression.function), Function)
            return not is_own and expression.function != "outer"
        return not (isinstance(expression, Binary) and expression.operator == "matmul")

    def _operands_of(self, expression: Expression) -> list[_Operand]:
        """Those of a call include the items of its lists, such as a mixture's components."""
        lists = (p.items if isinstance(p, ListOf) else [p] for p in parts(expression))
        return [self._operands[p] for each in lists for p in each if p in self._operands]

    def _origin(self, expression: Expression, operands: list[_Operand]) -> str:
        match expression:
            case Name(name=name):
                is_given = name in self.scope.declared or name not in self.scope.own
                return name if is_given or name in self._filled else ""
            case Call(function=name) if name in _RESHAPING:
                return ""
            case Indexed(subscripts=items):
                if any(isinstance(item, Literal) and item.value is None for item in items):
                    return ""
                if all(operand.shape[1:] != (1,) for operand in operands):  # as `X[:, :1]` is
                    return expression.span.text
        return next((operand.origin for operand in operands if operand.origin), "")

    def _warn_if_outer(self, operands: list[_Operand], result: Node | Distribution) -> None:
        size = result.shape[-1]
        column = next((o for o in operands if o.origin and o.shape == (size, 1)), None)
        is_joint = isinstance(result, Distribution) and result.family.joint
        partners = [(size,), (size, size)] if is_joint else [(size,)]
        other = next((o for o in operands if o.shape in partners), None)
        if column and other:
            first, second, origin = (
                " ".join(text.split())[:60]
                for text in (column.written.span.text, other.written.span.text, column.origin)
            )
            source = f", from `{origin}`" * (origin != first)
            self.scope.warn(
                "outer_broadcast",
                f"`{first}` has the shape {column.shape}{source}, and `{second}` has "
                f"{other.shape}, so each row is paired with every other: {size**2:,} terms, not "
                f"{size:,}. Give `{origin}` one axis, as `{origin}[:, 0]` has. If all pairs are "
                f"meant, write `{origin}[:, 0][:, None]`.",
            )

    # `y = normal(...)`, for `y ~ normal(...)`.

    def assigned(self, statement: Assignment, value: Value) -> None:
        (self._filled.add if statement.element else self._filled.discard)(statement.name)
        is_returned = str(statement.name) == str(RESULT)  # the caller has another name for it
        if (
            isinstance(value, Distribution)
            and isinstance(statement.value, Call)
            and not is_returned
        ):
            self._named[statement.name] = statement

    def unused_distributions(self) -> list[Fault]:
        return [self._needs_tilde(each) for n, each in self._named.items() if not self._uses[n]]

    def cause_of(self, fault: Fault, statement: Statement) -> Fault:
        """A fault that follows from an `=` for a `~` is moved to that line, and says so."""
        if not self._last or not isinstance(self._last[1], Distribution):
            return fault
        written = self._last[0]
        if isinstance(statement, Assignment) and fault.code in ("redeclared", "data_assigned"):
            return self._needs_tilde(statement) if written is statement.value else fault
        name = written.name if isinstance(written, Name) else ""
        if fault.code == "distribution" and name in self._named and self._uses[name] == 1:
            self.scope.broken.add(name)
            return self._needs_tilde(self._named[name])
        return fault

    def _needs_tilde(self, statement: Assignment) -> Fault:
        name, written = statement.name, statement.value
        call = f"{written.function}(...)" if isinstance(written, Call) else written.span.text[:60]
        is_known = name in self.scope.data or name in self.scope.declared
        fix = f"`{name} ~ {call}`"
        if not is_known:
            fix = f"`param {name} ~ {call}` for a parameter, or {fix} for data"
        message = f"`=` only gives a name to `{call}`. To use its density, write `~`: {fix}."
        return statement.span.fault("distribution", message)


def uncalled_functions(statements: Iterable[Statement]) -> list[Notice]:
    """Those whose lines of the density do not count, as nothing was built from them."""
    return [
        Notice(
            "uncalled_function",
            f"Line {each.span.line}: `{each.name[:60]}` is never called, so what it adds to the "
            f"log density does not count. Call it on a line of its own: `{each.name[:60]}(...)`.",
        )
        for each in statements
        if isinstance(each, Definition)
        and not each.copies
        and any(isinstance(part, Distributed | Increment) for part in flattened(each.body))
    ]
