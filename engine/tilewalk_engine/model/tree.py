"""A model as statements and expressions: what every language is read into, and the builder reads.

Nothing here depends on the data. Parts are compared by identity, so that each can be a key.
Text that cannot be read has its place in the tree too, so that faults are found in their order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import NamedTuple

from tilewalk_engine.common.faults import Fault


class Span(NamedTuple):
    """Where something is written."""

    line: int  # line and column count from 1
    column: int
    source: str = ""  # shared, since the copies for a long sum would grow with its square
    start: int = 0
    stop: int | None = None

    @property
    def text(self) -> str:
        return self.source[self.start : self.stop]

    def fault(self, code: str, message: str) -> Fault:
        return Fault(code, message, line=self.line, column=self.column)

    def locate(self, fault: Fault) -> Fault:
        """Give a fault this place, unless it has one."""
        return fault if fault.line else replace(fault, line=self.line, column=self.column)

    @contextmanager
    def located(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            raise self.locate(fault) from None


@dataclass(frozen=True, eq=False, slots=True)
class Literal:
    span: Span
    value: bool | float | str | None


@dataclass(frozen=True, eq=False, slots=True)
class Name:
    span: Span
    name: str


@dataclass(frozen=True, eq=False, slots=True)
class ListOf:
    span: Span
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Unary:
    span: Span
    operator: str  # operators are named as in the tables of `building/evaluator.py`
    operand: Expression


@dataclass(frozen=True, eq=False, slots=True)
class Binary:
    span: Span
    operator: str
    left: Expression
    right: Expression
    operator_span: Span


@dataclass(frozen=True, eq=False, slots=True)
class Comparison:
    """True where each operand and the next pass the test between them."""

    span: Span
    operators: tuple[str, ...]
    operands: tuple[Expression, ...]


class Slice(NamedTuple):
    start: Expression | None
    stop: Expression | None
    step: Expression | None


@dataclass(frozen=True, eq=False, slots=True)
class Indexed:
    """Indices count from 0, and pick as NumPy's do."""

    span: Span
    target: Expression
    subscripts: tuple[Expression | Slice | EllipsisType, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Call:
    span: Span
    function: str  # a name of the catalogue, or else a fault
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Invalid:
    """An expression that is a fault once it is reached."""

    span: Span
    code: str
    message: str
    operands: tuple[Expression, ...] = ()  # whose own faults come first
    function: str = ""  # that its author was after, for `Hints.function`


Expression = Literal | Name | ListOf | Unary | Binary | Comparison | Indexed | Call | Invalid


class Constraint(NamedTuple):
    span: Span
    transform: str  # a row of `TRANSFORMS`
    bounds: Expression | None = None  # a list of two


@dataclass(frozen=True, eq=False, slots=True)
class Declaration:
    """Of a parameter."""

    span: Span
    name: str
    shape: Expression | None  # a size, or a list of them
    constraint: Constraint | None
    prior: Expression | None


@dataclass(frozen=True, eq=False, slots=True)
class Assignment:
    span: Span
    name: str
    value: Expression
    derived: bool = False  # it is stored with each draw
    element: Indexed | Invalid | None = None  # the part of `name` that is assigned


@dataclass(frozen=True, eq=False, slots=True)
class Distributed:
    span: Span
    label: str  # the left side as written, which names it in results
    left: Expression
    distribution: Expression


@dataclass(frozen=True, eq=False, slots=True)
class Increment:
    """Of the log density."""

    span: Span
    value: Expression


@dataclass(frozen=True, eq=False, slots=True)
class Repetition:
    span: Span
    name: str
    limits: Expression  # a stop, which is left out; or a list of start, stop and perhaps step
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Unreadable:
    """Text that is no statement."""

    span: Span  # of its fault
    code: str
    message: str
    names: tuple[str, ...]  # that it seems to define, so that their uses are not faults too


Statement = Declaration | Assignment | Distributed | Increment | Repetition | Unreadable


class Hints(NamedTuple):
    """A language's own advice, for faults that only the builder can find. Each may be empty."""

    function: Callable[[str], str]  # a sentence on what to write for an unknown function
    constraint: Callable[[str], str]  # and on the constraint that this text may be a slip for
    constraint_forms: str  # how constraints are written


class Program(NamedTuple):
    statements: tuple[Statement, ...]
    hints: Hints


def parts(whole: Expression | Statement) -> list[Expression]:
    """The expressions directly within an expression or a statement, a loop's body aside."""
    found: Iterable[Expression | EllipsisType | None]
    match whole:
        case Literal() | Name() | Unreadable():
            found = ()
        case ListOf():
            found = whole.items
        case Unary():
            found = [whole.operand]
        case Binary():
            found = whole.left, whole.right
        case Comparison() | Invalid():
            found = whole.operands
        case Indexed():
            ends = (item if isinstance(item, Slice) else [item] for item in whole.subscripts)
            found = whole.target, *(end for each in ends for end in each)
        case Call():
            found = *whole.arguments, *(value for _, value in whole.keywords)
        case Declaration():
            found = whole.shape, whole.constraint.bounds if whole.constraint else None, whole.prior
        case Assignment():
            found = whole.value, whole.element
        case Distributed():
            found = whole.left, whole.distribution
        case Increment():
            found = [whole.value]
        case Repetition():
            found = [whole.limits]
    return [part for part in found if part is not None and not isinstance(part, EllipsisType)]


def flattened(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Repetition):
            yield from flattened(statement.body)


def names_assigned(statements: Iterable[Statement]) -> list[str]:
    named = (
        s for s in flattened(statements) if isinstance(s, Declaration | Assignment | Repetition)
    )
    return list(dict.fromkeys(statement.name for statement in named))


def names_read(statements: Iterable[Statement]) -> set[str]:
    """The names that are read before the model gives them a value, if it ever does.

    Raises the fault of any text that could not be parsed, since its names are not known.
    """
    read: set[str] = set()
    own: set[str] = set()
    for statement in flattened(statements):
        if isinstance(statement, Unreadable):
            raise statement.span.fault(statement.code, statement.message)
        waiting = parts(statement)[::-1]
        while waiting:
            match part := waiting.pop():
                case Name(name=name) if name not in own:
                    read.add(name)
                case Invalid(code="syntax" | "limit"):
                    raise part.span.fault(part.code, part.message)
            waiting.extend(parts(part))
        if isinstance(statement, Declaration | Assignment | Repetition):
            own.add(statement.name)
    return read
