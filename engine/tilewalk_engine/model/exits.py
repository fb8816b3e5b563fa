"""Rewrites `return`, `break` and `continue` as flags and conditions, which the builder can mask.

What follows a statement that may have left goes under `if not left:`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewalk_engine.model.tree import (
    RESULT,
    Assignment,
    Break,
    Conditional,
    Continue,
    Definition,
    Literal,
    Local,
    Name,
    Repetition,
    Return,
    Span,
    Statement,
    flattened,
)

TOO_DEEP = "This is nested too deeply to compile. Use fewer levels of brackets, branches or calls."
_Exit = Return | Break | Continue


class _Flags(NamedTuple):
    """Those that each exit sets. The first says that the rest of the body in hand is skipped."""

    on_return: tuple[Local, ...] = ()
    on_break: tuple[Local, ...] = ()


def without_exits(statements: Sequence[Statement]) -> tuple[Statement, ...]:
    done: list[Statement] = []
    for statement in statements:
        try:
            done += _rewritten(statement, _Flags())
        except RecursionError:
            raise statement.span.fault("limit", TOO_DEEP) from None
    return tuple(done)


def always_leaves(statements: Sequence[Statement]) -> bool:
    """Whether every path through them ends in an exit."""
    return any(
        isinstance(s, _Exit)
        or (isinstance(s, Conditional) and always_leaves(s.body) and always_leaves(s.otherwise))
        for s in statements
    )


def _may_leave(statement: Statement) -> bool:
    if isinstance(statement, Conditional):
        return any(map(_may_leave, (*statement.body, *statement.otherwise)))
    return isinstance(statement, _Exit) or any(
        isinstance(part, Return) for part in flattened([statement])
    )


def _set(span: Span, value: bool, *flags: Local) -> list[Statement]:
    return [Assignment(span, flag, Literal(span, value)) for flag in flags]


def _unless(span: Span, flag: Local, body: Sequence[Statement]) -> Conditional:
    return Conditional(span, Name(span, flag), (), tuple(body))


def _block(statements: Sequence[Statement], flags: _Flags) -> tuple[Statement, ...]:
    done: list[Statement] = []
    for place, statement in enumerate(statements):
        if not any(flags) or not _may_leave(statement):
            done += _rewritten(statement, flags)
            continue
        rest = statements[place + 1 :]
        # As the other branch, the rest keeps the exact condition, which the data may decide.
        if isinstance(statement, Conditional) and always_leaves(statement.body):
            statement, rest = replace(statement, otherwise=(*statement.otherwise, *rest)), ()
        elif isinstance(statement, Conditional) and always_leaves(statement.otherwise):
            statement, rest = replace(statement, body=(*statement.body, *rest)), ()
        done += _rewritten(statement, flags)
        if rest and not isinstance(statement, _Exit):
            skipped = (flags.on_break or flags.on_return)[0]
            done.append(_unless(statement.span, skipped, _block(rest, flags)))
        break
    return tuple(done)


def _rewritten(statement: Statement, flags: _Flags) -> list[Statement]:
    span = statement.span
    match statement:
        case Return(value=value) if flags.on_return:
            result = [Assignment(span, RESULT, value)] if value else []
            return [*result, *_set(span, True, *flags.on_return)]
        case Break() if flags.on_break:
            return _set(span, True, *flags.on_break)
        case Continue() if flags.on_break:
            return _set(span, True, flags.on_break[0])
        case Conditional(body=body, otherwise=otherwise):
            return [
                replace(statement, body=_block(body, flags), otherwise=_block(otherwise, flags))
            ]
        case Definition(body=body):
            returned = Local("returned")
            body = (*_set(span, False, returned), *_block(body, _Flags((returned,))))
            return [replace(statement, body=body)]
        case Repetition():
            return _loop(statement, flags)
    return [statement]


def _loop(loop: Repetition, outer: _Flags) -> list[Statement]:
    span, skipped, ended = loop.span, Local("skipped"), Local("ended")
    own = (skipped, ended)
    body = _block(loop.body, _Flags((*own, *outer.on_return) if outer.on_return else (), own))
    used = {part.name for part in flattened(body) if isinstance(part, Assignment)}
    if skipped in used:
        body = (*_set(span, False, skipped), *body)
    if ended not in used:
        return [replace(loop, body=body)]
    counter = Local(loop.name)  # which runs on, while the loop's own variable stops
    body = (_unless(span, ended, [Assignment(span, loop.name, Name(span, counter)), *body]),)
    before = Assignment(span, loop.name, Literal(span, math.nan))
    return [*_set(span, False, ended), before, replace(loop, name=counter, body=body)]
