"""Follows an expression of a model's text back through the names that it reads."""

from collections import defaultdict
from collections.abc import Container

from tilewalk_engine.model.tree import (
    Assignment,
    Call,
    Expression,
    Name,
    Program,
    flattened,
    parts,
)


class Origins:
    """A name stands for every value that it is given anywhere."""

    def __init__(self, program: Program) -> None:
        self._assigned: dict[str, list[Expression]] = defaultdict(list)
        for statement in flattened(program.statements):
            if isinstance(statement, Assignment):
                self._assigned[statement.name].append(statement.value)

    def behind(self, *roots: Expression, but: Container[str] = ()) -> list[Expression]:
        """These and all that goes into them, other than through the functions in `but`."""
        found: dict[Expression, None] = {}
        waiting = list(roots)
        while waiting:
            part = waiting.pop()
            if part not in found and not (isinstance(part, Call) and part.function in but):
                found[part] = None
                waiting += self._assigned[part.name] if isinstance(part, Name) else parts(part)
        return list(found)

    def words(self, *roots: Expression, but: Container[str] = ()) -> set[str]:
        """The names and the functions behind them."""
        named = (part for part in self.behind(*roots, but=but) if isinstance(part, Name | Call))
        return {part.name if isinstance(part, Name) else f"{part.function}()" for part in named}
