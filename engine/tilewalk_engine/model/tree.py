"""A model as statements and expressions: what every language is read into, and the builder reads.

Only `Built` depends on the data. Parts are compared by identity, so that each can be a key.
Text that cannot be read has its place in the tree too, so that faults are found in their order.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import NamedTuple

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph.node import Node
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.transforms.transform import Transform


class Span(NamedTuple):
    """Where something is written."""

    line: int  # line and column count from 1
    column: int
    source: str = ""  # shared, since the copies for a long sum would grow with its square
    start: int = 0
    stop: int | None = None
    calls: str = ""  # in a function's body: a sentence on the calls that led here

    @property
    def text(self) -> str:
        return self.source[self.start : self.stop]

    def fault(self, code: str, message: str) -> Fault:
        return self.locate(Fault(code, message))

    def locate(self, fault: Fault) -> Fault:
        """Give a fault this place, unless it has one."""
        if fault.line:
            return fault
        return replace(
            fault, message=fault.message + self.calls, line=self.line, column=self.column
        )

    @contextmanager
    def located(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            raise self.locate(fault) from None


class Local(str):
    """A name of one call of a function, or of the builder's own. It equals no other name."""

    __slots__ = ()
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__


RESULT = Local("return")


@dataclass(frozen=True, eq=False, slots=True)
class Literal:
    span: Span
    value: bool | float | str | None


@dataclass(frozen=True, eq=False, slots=True)
class Built:
    """A value that a language has worked out itself, in the graph of the model being built."""

    span: Span
    value: Node | Distribution
    reads: frozenset[str] = frozenset()  # the data that it may rest on
    moved_by: frozenset[str] = frozenset()  # and of that, what sets a distribution's location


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
    function: str  # one that the model defines, then one of the catalogue, or else a fault
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Choice:
    """Only the side that a single test picks counts, as in a `Conditional`."""

    span: Span
    test: Expression
    if_true: Expression
    if_false: Expression


@dataclass(frozen=True, eq=False, slots=True)
class Invalid:
    """An expression that is a fault once it is reached."""

    span: Span
    code: str
    message: str
    operands: tuple[Expression, ...] = ()  # whose own faults come first
    function: str = ""  # that its author was after, for `Hints.function`


Expression = (
    Literal
    | Built
    | Name
    | ListOf
    | Unary
    | Binary
    | Comparison
    | Indexed
    | Call
    | Choice
    | Invalid
)


class Constraint(NamedTuple):
    span: Span
    transform: str | Transform  # by name, if it is a row of `TRANSFORMS`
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
    element: Indexed | Invalid | None = None  # a part of `name`: `v[i]`, `m[1:, j]`, `m[i][j]`


@dataclass(frozen=True, eq=False, slots=True)
class Unpacking:
    """Gives each target an item of a list, or a row of an array."""

    span: Span
    targets: tuple[Assignment, ...]  # each has this statement's `value` as its own
    value: Expression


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
    copies: Copies = field(default_factory=dict, init=False, repr=False)


@dataclass(frozen=True, eq=False, slots=True)
class Conditional:
    """The test is a single value, and true unless it is 0. A branch not taken has no effect."""

    span: Span
    test: Expression
    body: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Definition:
    """Of a function. Its arguments and all that it assigns are its own; it reads the model's names.

    Its body may add to the log density. Each call is expanded where it stands.
    """

    span: Span
    name: str
    arguments: tuple[str, ...]
    body: tuple[Statement, ...]
    defaults: tuple[Expression, ...] = ()  # of the last arguments
    result: str = RESULT  # the name that `return` assigns
    copies: Copies = field(default_factory=dict, init=False, repr=False)


@dataclass(frozen=True, eq=False, slots=True)
class Return:
    span: Span
    value: Expression | None = None  # a `ListOf` for several results


@dataclass(frozen=True, eq=False, slots=True)
class Break:
    span: Span


@dataclass(frozen=True, eq=False, slots=True)
class Continue:
    span: Span


@dataclass(frozen=True, eq=False, slots=True)
class Invocation:
    """A function of the model's, called for what it adds to the log density."""

    span: Span
    call: Call


@dataclass(frozen=True, eq=False, slots=True)
class Unreadable:
    """Text that is no statement."""

    span: Span  # of its fault
    code: str
    message: str
    names: tuple[str, ...]  # that it seems to define, so that their uses are not faults too


Statement = (
    Declaration | Assignment | Unpacking | Distributed | Increment | Invocation
    | Repetition | Conditional | Definition | Return | Break | Continue | Unreadable
)  # fmt: skip
Copies = dict[Hashable, Definition | Repetition]  # see `expansion.py`


class Hints(NamedTuple):
    """A language's own advice, for faults that only the builder can find. Each may be empty."""

    function: Callable[[str], str]  # a sentence on what to write for an unknown function
    constraint: Callable[[str], str]  # and on the constraint that this text may be a slip for
    constraint_forms: str  # how constraints are written


class Program(NamedTuple):
    statements: tuple[Statement, ...]
    hints: Hints
    is_outside: bool = False  # a further likelihood is computed on the user's side


def parts(whole: Expression | Statement) -> list[Expression]:
    """The expressions directly within an expression or a statement, bodies aside."""
    found: Iterable[Expression | EllipsisType | None]
    match whole:
        case Literal() | Built() | Name() | Break() | Continue() | Unreadable():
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
        case Choice():
            found = whole.test, whole.if_true, whole.if_false
        case Declaration():
            found = whole.shape, whole.constraint.bounds if whole.constraint else None, whole.prior
        case Assignment():
            found = whole.value, whole.element
        case Distributed():
            found = whole.left, whole.distribution
        case Increment() | Unpacking() | Return():
            found = [whole.value]
        case Invocation():
            found = [whole.call]
        case Conditional():
            found = [whole.test]
        case Definition():
            found = whole.defaults
        case Repetition():
            found = [whole.limits]
    return [part for part in found if part is not None and not isinstance(part, EllipsisType)]


def flattened(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Each statement, and then those within it. A function's body is not gone into."""
    waiting = list(statements)[::-1]
    while waiting:
        yield (statement := waiting.pop())
        match statement:
            case Repetition():
                waiting += statement.body[::-1]
            case Conditional():
                waiting += (*statement.body, *statement.otherwise)[::-1]
            case Unpacking():
                waiting += statement.targets[::-1]


_NAMING = Declaration | Assignment | Repetition | Definition


def names_assigned(statements: Iterable[Statement]) -> list[str]:
    return list(dict.fromkeys(s.name for s in flattened(statements) if isinstance(s, _NAMING)))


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
        if isinstance(statement, Definition):
            read |= names_read(statement.body).difference(own, statement.arguments)
        if isinstance(statement, _NAMING):
            own.add(statement.name)
    return read
