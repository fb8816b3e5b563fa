"""Which data may lie behind an expression, so that a plot can choose its axis."""

from collections import defaultdict
from collections.abc import Mapping

from tilewalk_engine.languages.stan.syntax import (
    Assign,
    Call,
    Definition,
    Expression,
    Program,
    Read,
    Symbol,
    walk,
)


class Sources:
    def __init__(self, program: Program, data: Mapping[Symbol, str]) -> None:
        self._data = data
        self._values: dict[Symbol, list[Expression]] = defaultdict(list)
        waiting = [statement for block in program.blocks.values() for statement in block]
        entered: set[Definition] = set()
        while waiting:
            for part in walk(waiting.pop()):
                if isinstance(part, Assign):
                    self._values[part.symbol].append(part.value)
                elif isinstance(part, Call):
                    for formal, given in zip(part.definition.inputs, part.arguments, strict=True):
                        self._values[formal].append(given)
                    if part.definition.body and part.definition not in entered:
                        entered.add(part.definition)
                        waiting.append(part.definition.body)
        self._found: dict[tuple[Expression, ...], frozenset[str]] = {}

    def of(self, *expressions: Expression) -> frozenset[str]:
        if expressions not in self._found:
            waiting, seen = list(expressions), set[Symbol]()
            while waiting:
                symbols = {part.symbol for part in walk(waiting.pop()) if isinstance(part, Read)}
                waiting += [value for symbol in symbols - seen for value in self._values[symbol]]
                seen |= symbols
            self._found[expressions] = frozenset(self._data[s] for s in seen if s in self._data)
        return self._found[expressions]
