"""A Stan program with its names resolved and its types checked.

There is no `break`, `continue` or `return` here: each sets a flag, which what follows tests. Nor
are there tuples, once reading is over: each leaf of one is a variable of its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from tilewalk_engine.common.faults import Notice
from tilewalk_engine.languages.stan.library.table import Function
from tilewalk_engine.languages.stan.types import Type
from tilewalk_engine.model.tree import Span


@dataclass(frozen=True, eq=False)
class Symbol:
    """A variable, as one declaration makes it."""

    name: str
    type: Type
    owner: str = ""  # the block or function that may assign it
    line: int = 0

    @cached_property
    def leaves(self) -> tuple[Symbol, ...]:
        """Itself, unless it is a tuple."""
        if not self.type.members:
            return (self,)
        pairs = self.type.leaves()
        return tuple(Symbol(self.name + end, own, self.owner, self.line) for end, own in pairs)


@dataclass(frozen=True, eq=False)
class Expression:
    span: Span
    type: Type


@dataclass(frozen=True, eq=False)
class Number(Expression):
    value: float


@dataclass(frozen=True, eq=False)
class Read(Expression):
    symbol: Symbol


@dataclass(frozen=True, eq=False)
class Apply(Expression):
    """A function or an operator of the library."""

    function: Function
    arguments: tuple[Expression, ...]


class Range(NamedTuple):
    """`start:stop`, or else `count` elements: from `start`, or the last ones."""

    start: Expression | None = None
    stop: Expression | None = None
    count_of: Expression | None = None


Index = Expression | Range


@dataclass(frozen=True, eq=False)
class Indexed(Expression):
    target: Expression
    indices: tuple[Index, ...]


@dataclass(frozen=True, eq=False)
class Conditional(Expression):
    test: Expression
    if_true: Expression
    if_false: Expression


@dataclass(frozen=True, eq=False)
class After(Expression):
    """A value, once some statements have run."""

    before: tuple[Statement, ...]
    value: Expression


@dataclass(frozen=True, eq=False)
class Leaves(Expression):
    """A tuple, while it is being read."""

    before: tuple[Statement, ...]
    leaves: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Target(Expression):
    """`target()`"""


@dataclass(eq=False)
class Definition:
    """A function of the program's own."""

    name: str
    formals: tuple[Symbol, ...]
    result: Symbol
    body: Statement | None = None

    @property
    def inputs(self) -> list[Symbol]:
        return [leaf for formal in self.formals for leaf in formal.leaves]

    @property
    def is_pure(self) -> bool:
        return not self.name.endswith(("_lp", "_rng", "_jacobian"))


@dataclass(frozen=True, eq=False)
class Call(Expression):
    definition: Definition
    arguments: tuple[Expression, ...]  # one for each of its `inputs`
    into: tuple[Symbol, ...] = ()  # these get the leaves of a tuple that it returns


@dataclass(frozen=True, eq=False)
class Reference(Expression):
    """A function, as the argument of a solver."""

    definition: Definition


@dataclass(frozen=True, eq=False)
class Statement:
    span: Span

    @cached_property
    def assigned(self) -> list[Symbol]:
        """The variables from outside it that it may change."""
        own = {part.symbol for part in walk(self) if isinstance(part, Declare)}
        symbols = (part.symbol for part in walk(self) if isinstance(part, Assign))
        return [symbol for symbol in dict.fromkeys(symbols) if symbol not in own]

    @cached_property
    def summed(self) -> list[Symbol]:
        """Those of them that it only adds to, and never reads."""
        others = Counter(
            part.symbol
            for part in walk(self)
            if isinstance(part, Read) or (isinstance(part, Assign) and not part.adds)
        )
        return [symbol for symbol in self.assigned if not others[symbol]]


@dataclass(frozen=True, eq=False)
class Declare(Statement):
    symbol: Symbol
    sizes: tuple[Expression, ...] | None = None  # with none, it takes those of its first value
    kind: str = ""  # as written, such as `simplex`
    bounds: dict[str, Expression] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Assign(Statement):
    symbol: Symbol
    value: Expression
    indices: tuple[Index, ...] = ()
    adds: bool = False


@dataclass(frozen=True, eq=False)
class Increment(Statement):
    value: Expression
    is_jacobian: bool = False
    drops_constants: bool = False  # in Stan, though not here


@dataclass(frozen=True, eq=False)
class Evaluate(Statement):
    call: Expression


@dataclass(frozen=True, eq=False)
class Reject(Statement):
    pieces: tuple[str | Expression, ...]


@dataclass(frozen=True, eq=False)
class Block(Statement):
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class If(Statement):
    test: Expression
    then: Statement
    otherwise: Statement | None = None


@dataclass(frozen=True, eq=False)
class For(Statement):
    symbol: Symbol
    start: Expression
    stop: Expression
    body: Statement
    ends: tuple[Symbol, ...] = ()  # flags, any of which ends it


@dataclass(frozen=True, eq=False)
class While(Statement):
    test: Expression
    body: Statement


class Program(NamedTuple):
    blocks: dict[str, tuple[Statement, ...]]  # by Stan's names for them
    warnings: list[Notice]


def symbols_used(statement: Statement) -> list[Symbol]:
    """The variables from outside it that it assigns, and then those that it only reads."""
    own = {part.symbol for part in walk(statement) if isinstance(part, Declare | For)}
    read = (part.symbol for part in walk(statement) if isinstance(part, Read))
    return [symbol for symbol in dict.fromkeys([*statement.assigned, *read]) if symbol not in own]


def has_effects(whole: Expression) -> bool:
    """Whether evaluating it twice would differ from evaluating it once."""
    return any(
        isinstance(part, Increment)
        or (isinstance(part, Call) and not part.definition.is_pure)
        or (isinstance(part, Apply) and part.function.name.endswith("_rng"))
        for part in walk(whole)
    )


def walk(whole: Expression | Statement) -> Iterator[Expression | Statement]:
    """It and all within it, but for the bodies of the functions that it calls."""
    waiting: list[Any] = [whole]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Expression | Statement):
            yield part
            waiting += [getattr(part, name) for name in part.__dataclass_fields__][:0:-1]
        elif isinstance(part, tuple):
            waiting += part[::-1]
