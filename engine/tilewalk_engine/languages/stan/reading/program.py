"""Checks a whole program: its functions, and then its blocks in order."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilewalk_engine.common.faults import Fault, Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.stan.reading.parser import parse
from tilewalk_engine.languages.stan.reading.statements import Statements, with_flag
from tilewalk_engine.languages.stan.syntax import (
    Declare,
    Definition,
    Program,
    Statement,
    Symbol,
)
from tilewalk_engine.languages.stan.types import INT, Type

_MAX_FAULTS = 20


def read_program(text: str, limits: Limits) -> Program:
    """Raises the first fault in its syntax, or a `Refusal` with those in its meaning."""
    tree, source = parse(text, limits)
    return _Reader(source).program(*tree.children)


class _Reader(Statements):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        self._faults: list[Fault] = []

    @contextmanager
    def _noting_faults(self, tree: Any, *, go_on: bool) -> Iterator[None]:
        """After a declaration that fails, each use of its name would be a fault too."""
        try:
            yield
            return
        except RecursionError:
            message = "This is nested too deeply to compile. Give some parts a name."
            self._faults.append(self.span(tree).fault("limit", message))
        except Fault as fault:
            self._faults.append(self.span(tree).locate(fault))
        if not go_on or len(self._faults) == _MAX_FAULTS:
            raise Refusal(*self._faults)

    def program(self, *blocks: Any) -> Program:
        read = {}
        for block in blocks:
            if block.data == "functions":
                self._functions(block.children)
                continue
            self.place, outer = block.data.replace("_", " "), self.symbols
            self.symbols = outer.new_child() if self.place == "model" else outer
            read[self.place] = tuple(self._statements(block.children))
            self.symbols = outer
        if self._faults:
            raise Refusal(*self._faults)
        return Program(read, self.warnings)

    def _statements(self, items: list[Any]) -> Iterator[Statement]:
        for item in items:
            with self._noting_faults(item, go_on=item.data != "declaration"):
                for checked in self.item(item, top=self.place != "model"):
                    self._check_top(checked.statement)
                    yield checked.statement

    def _check_top(self, statement: Statement) -> None:
        if not isinstance(statement, Declare):
            if self.place in ("data", "parameters") and statement.span.text != ";":
                message = f"`{self.place}` holds only declarations. Use `transformed {self.place}`."
                raise statement.span.fault("misplaced", message)
        elif self.place.endswith("parameters") and statement.symbol.type.base == "int":
            message = "A parameter cannot be an integer. Sum over its values with `log_sum_exp`."
            raise statement.span.fault("type", message)

    def _functions(self, trees: list[Any]) -> None:
        self.in_function = True
        bodies = []
        for tree in trees:
            with self._noting_faults(tree, go_on=False):
                if tree.children[-1].children or self.span(tree.children[-1]).text != ";":
                    bodies.append((tree, *self._signature(*tree.children[:-1])))
        for tree, definition, symbols in bodies:
            flag = Symbol("return", INT)
            self.place, self.result = definition.name, (definition.result, flag)
            with self._noting_faults(tree, go_on=True), self.scope():
                self.symbols.update(symbols)
                definition.body = with_flag(flag, self.statement(tree.children[-1])).statement
        self.in_function, self.result = False, None

    def _signature(self, returned: Any, name: Any, formals: Any) -> tuple[Definition, Any]:
        with self.scope():
            own = tuple(
                self.introduce(formal.children[1], self._type(formal.children[0]), assignable=False)
                for formal in formals.children
            )
            symbols = self.symbols.maps[0]
        overloads = self.definitions.setdefault(str(name), [])
        if any([f.type for f in other.formals] == [f.type for f in own] for other in overloads):
            raise Fault("redeclared", f"`{name[:60]}` is already defined for these types.")
        overloads.append(Definition(str(name), own, Symbol(str(name), self._type(returned))))
        return overloads[-1], symbols

    def _type(self, tree: Any) -> Type:
        if tree.data == "unsized_tuple":
            axes, *members = tree.children
            own = tuple(self._type(each.children[0]) for each in members)
            return Type("tuple", len(axes.children) - 1 if axes else 0, own)
        kind, axes = tree.children if tree.data == "old_unsized" else tree.children[::-1]
        return Type(self.base_of(kind), len(axes.children) - 1 if axes else 0)
