"""A model whose prior alone is sampled needs no observations."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tilewalk_engine.common.faults import suggestion
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.tree import (
    Conditional,
    Declaration,
    Distributed,
    Expression,
    Increment,
    Literal,
    Name,
    Program,
    Repetition,
    Statement,
    flattened,
    names_assigned,
    parts,
)


def without_absent_observations(program: Program, data: Data) -> Program:
    """NaN stands for each left side that is not in the data, so that it still has replicates."""
    known = {*data, *names_assigned(program.statements), "pi", "inf"}
    parameters = [s.name for s in flattened(program.statements) if isinstance(s, Declaration)]

    def is_absent(expression: Expression) -> bool:
        """A parameter's name with a slip in it must stay a fault, or a prior would be lost."""
        unknown = set(_names(expression)) - known
        return bool(unknown) and not any(suggestion(name, parameters) for name in unknown)

    def rewritten(statements: Iterable[Statement]) -> tuple[Statement, ...]:
        return tuple(map(rewrite, statements))

    def rewrite(statement: Statement) -> Statement:
        match statement:
            case Distributed(left=left) if is_absent(left):
                return replace(statement, left=Literal(left.span, math.nan))
            case Increment(value=value) if is_absent(value):
                return replace(statement, value=Literal(value.span, 0))
            case Repetition(body=body):
                return replace(statement, body=rewritten(body))
            case Conditional(body=body, otherwise=otherwise):
                return replace(statement, body=rewritten(body), otherwise=rewritten(otherwise))
        return statement

    return program._replace(statements=rewritten(program.statements))


def _names(expression: Expression) -> Iterator[str]:
    waiting = [expression]
    while waiting:
        if isinstance(part := waiting.pop(), Name):
            yield part.name
        waiting += parts(part)
