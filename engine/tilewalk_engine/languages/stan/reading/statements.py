"""Checks statements, and turns `break`, `continue` and `return` into flags."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

from lark import Token

from tilewalk_engine.languages.stan.library.constraints import KINDS
from tilewalk_engine.languages.stan.reading import forms
from tilewalk_engine.languages.stan.reading.densities import distributed
from tilewalk_engine.languages.stan.reading.expressions import Expressions, is_unnormalised
from tilewalk_engine.languages.stan.reading.forms import applied, indexed, unsupported
from tilewalk_engine.languages.stan.reading.parser import Parsed
from tilewalk_engine.languages.stan.syntax import (
    Apply,
    Assign,
    Block,
    Conditional,
    Declare,
    Evaluate,
    Expression,
    For,
    If,
    Increment,
    Indexed,
    Leaves,
    Number,
    Read,
    Reject,
    Statement,
    Symbol,
    While,
    has_effects,
)
from tilewalk_engine.languages.stan.types import FUNCTION, INT, MATRIX, REAL, VOID, Type
from tilewalk_engine.model.tree import Span

_BOUNDS = ({"lower", "upper"}, {"offset", "multiplier"})


class Checked(NamedTuple):
    statement: Statement
    exits: tuple[Symbol, ...] = ()  # the flags that it may set
    always_exits: bool = False


class _Leaf(NamedTuple):
    """The rest of a `Declare`."""

    sizes: tuple[Expression, ...]
    kind: str
    bounds: dict[str, Expression]


def _unless(span: Span, flags: Sequence[Symbol]) -> Expression:
    """True while none of the flags is set."""
    reads: list[Expression] = [Read(span, INT, flag) for flag in flags]
    return applied(span, "!", reduce(lambda a, b: applied(span, "+", a, b), reads))


def _set(span: Span, flag: Symbol, value: float) -> Statement:
    return Assign(span, flag, Number(span, INT, value))


def with_flag(flag: Symbol, checked: Checked) -> Checked:
    """A statement at whose end this exit has done its work."""
    if flag not in checked.exits:
        return checked
    span = checked.statement.span
    block = Block(span, (Declare(span, flag, ()), _set(span, flag, 0.0), checked.statement))
    return Checked(block, tuple(each for each in checked.exits if each is not flag))


class Statements(Expressions):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.result: tuple[Symbol, Symbol] | None = None  # of the function in hand, and its flag
        self._loops: list[tuple[Symbol, Symbol]] = []  # the flags of `break` and `continue`

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.symbols = self.symbols.new_child()
        try:
            yield
        finally:
            self.symbols = self.symbols.parents

    def introduce(self, name: Token, own: Type, *, assignable: bool = True) -> Symbol:
        if earlier := self.symbols.get(name):
            message = f"`{name[:60]}` is already declared on line {earlier.line}. Use another name."
            raise self.span(name).fault("redeclared", message)
        symbol = Symbol(str(name), own, self.place * assignable, name.line or 1)
        self.symbols[str(name)] = symbol
        return symbol

    def base_of(self, kind: Any) -> str:
        word = str(kind.children[0])
        if word.startswith("complex"):
            raise unsupported(self.span(kind), "complex numbers")
        return KINDS[word].base if word in KINDS else word

    def item(self, tree: Any, *, top: bool = False) -> list[Checked]:
        """A statement, or a declaration, which may be several."""
        if tree.data == "declaration":
            sized, *declarators = tree.children
            return [Checked(s) for each in declarators for s in self._declared(sized, each, top)]
        return [self.statement(tree)]

    def statement(self, tree: Any) -> Checked:
        found = getattr(self, f"_{tree.data}")(self.span(tree), *tree.children)
        return found if isinstance(found, Checked) else Checked(found)

    def _declared(self, sized: Any, declarator: Any, top: bool) -> Iterator[Statement]:
        name, older, value = declarator.children
        span = self.span(name)
        declared, leaves = self._sized(name, sized, older, top)
        symbol = self.introduce(name, declared)
        yield from (Declare(span, s, *own) for s, own in zip(symbol.leaves, leaves, strict=True))
        if value:
            first = self.read(value, declared, f"The value of `{name[:60]}`")
            statements = forms.given(span, symbol, first)
            yield Block(span, statements) if statements[1:] else statements[0]

    def _sized(self, name: Token, sized: Any, older: Any, top: bool) -> tuple[Type, list[_Leaf]]:
        span, (outer, *rest) = self.span(name), sized.children
        arrays = self._sizes(outer or older)
        if sized.data == "sized_tuple":
            members = [self._sized(name, each, None, top) for each in rest]
            leaves = [x._replace(sizes=arrays + x.sizes) for _, own in members for x in own]
            return Type("tuple", len(arrays), tuple(own for own, _ in members)), leaves
        kind, bounds, inner = rest
        word, base, own = str(kind.children[0]), self.base_of(kind), self._sizes(inner)
        if word not in KINDS or (outer and older):
            raise span.fault("syntax", f"Declare it as `array[N] real {name}` or the like.")
        if len(own) not in KINDS[word].sizes:
            raise span.fault("syntax", f"`{word}` takes {KINDS[word].sizes[0]} sizes in `[...]`.")
        declared = Type(base, len(arrays))
        if (bounds or word != base) and not top:
            message = f"A local variable has no constraint. Declare it as a plain `{base}`."
            raise span.fault("syntax", message)
        sizes = (*arrays, *own, *own)[: declared.axes]  # a square matrix has one size
        return declared, [
            _Leaf(sizes, word, self._bounds(bounds, declared, word) if bounds else {})
        ]

    def _sizes(self, tree: Any) -> tuple[Expression, ...]:
        return tuple(self.read(size, INT, "A size") for size in (tree.children if tree else ()))

    def _bounds(self, bounds: Any, declared: Type, word: str) -> dict[str, Expression]:
        found = {str(each.children[0]): self.read(each.children[1]) for each in bounds.children}
        is_valid = len(found) == len(bounds.children) and any(b >= set(found) for b in _BOUNDS)
        if not is_valid or word != declared.base:
            message = "Give `lower` and `upper`, or `offset` and `multiplier`, to a plain type."
            raise self.span(bounds).fault("syntax", message)
        for bound in found.values():
            if not any(each.takes(bound.type) for each in (REAL, declared, Type(declared.base))):
                message = f"This must be a number or `{declared}`, not `{bound.type}`."
                raise bound.span.fault("type", message)
        return found

    def _block(self, span: Span, *items: Any) -> Checked:
        with self.scope():
            body = [each for i in items if not isinstance(i, Token) for each in self.item(i)]
        rest: list[Statement] = []
        for checked in reversed(body):
            rest = _followed(checked, rest)
        exits = dict.fromkeys(flag for checked in body for flag in checked.exits)
        return Checked(Block(span, tuple(rest)), tuple(exits), any(c.always_exits for c in body))

    def _choice(self, span: Span, test: Parsed, first: Parsed, second: Parsed | None) -> Checked:
        condition, then = self.test(test), self.statement(first)
        other = self.statement(second) if second else Checked(Block(span, ()))
        statement = If(span, condition, then.statement, other.statement if second else None)
        exits = tuple(dict.fromkeys(then.exits + other.exits))
        return Checked(statement, exits, then.always_exits and other.always_exits)

    def _assignment(self, span: Span, left: Any, assigner: Any, right: Parsed) -> Statement:
        operator = str(assigner.children[0])[:-1]
        if left.children == ["jacobian"] and operator == "+" and "jacobian" not in self.symbols:
            self.check_place(span, "`jacobian +=`", "_jacobian")
            return Increment(span, self._addend(right), is_jacobian=True)
        place, value = self.read(left), self.read(right)
        value = applied(span, operator, place, value) if operator else value
        if not place.type.takes(value.type):
            raise span.fault("type", f"A `{value.type}` cannot be assigned to a `{place.type}`.")
        if not place.type.members:
            return self._assigned(span, place, value)
        (before, places), (copying, copy) = forms.apart(place), forms.held(value)
        each = map(partial(self._assigned, span), places, forms.apart(copy)[1])
        return Block(span, (*copying, *before, *each))

    def _assigned(self, span: Span, place: Expression, value: Expression) -> Statement:
        whole, indices = (
            (place.target, place.indices) if isinstance(place, Indexed) else (place, ())
        )
        if not isinstance(whole, Read):
            raise span.fault("syntax", "Only a variable, or a part of one, can be assigned.")
        symbol = whole.symbol
        if symbol.owner != self.place:
            message = f"`{symbol.name}` is declared on line {symbol.line}, and is fixed here."
            raise span.fault("misplaced", f"{message} Assign to a copy.")
        if added := _added_to(place, value):
            return Assign(span, symbol, added, indices, adds=True)
        return Assign(span, symbol, value, indices)

    def _addend(self, tree: Parsed) -> Expression:
        if (added := self.read(tree)).type.members or added.type == FUNCTION:
            raise added.span.fault("type", f"A `{added.type}` cannot be added. Give numbers.")
        return added

    def _increment(self, span: Span, value: Parsed) -> Statement:
        self.check_place(span, "`target +=`", "_lp")
        added = self._addend(value)
        return Increment(span, added, drops_constants=is_unnormalised(added))

    def _distributed(
        self, span: Span, left: Parsed, name: Token, arguments: Parsed, truncation: Any
    ) -> Statement:
        self.check_place(span, "`~`", "_lp")
        given = [self.read(each) for each in (left, *arguments.children)]
        ends = truncation and [
            end and self.read(end, REAL, "A limit") for end in truncation.children
        ]
        density = distributed(self, self.span(name), str(name), given, ends)
        return Increment(span, density, drops_constants=isinstance(density, Apply))

    def _call_statement(self, span: Span, call: Any) -> Statement:
        if call.data != "call":
            raise span.fault("syntax", "This is no statement. Is `target +=` or `x =` missing?")
        name, arguments = str(call.children[0]), call.children[1].children
        if name == "print":
            self.warn(span, "print_ignored", "`print` is ignored, here and anywhere else.")
            return Block(span, ())
        if name in ("reject", "fatal_error"):
            texts = (a.children[0][1:-1] if a.data == "string" else self.read(a) for a in arguments)
            return Reject(span, tuple("..." if isinstance(t, Leaves) else t for t in texts))
        if name == "increment_log_prob" and len(arguments) == 1:
            return self._increment(span, arguments[0])
        called = self._call(span, *call.children)
        if called.type != VOID:
            raise span.fault("syntax", f"The value of `{name}` is not used. Assign it, or add it.")
        return Evaluate(span, called)

    def _body(self, tree: Parsed) -> tuple[Symbol, Checked]:
        """A loop's flag for `break`, and its body."""
        broken, continued = Symbol("break", INT), Symbol("continue", INT)
        self._loops.append((broken, continued))
        try:
            return broken, with_flag(continued, self.statement(tree))
        finally:
            self._loops.pop()

    def _for_range(self, span: Span, name: Token, start: Any, stop: Any, body: Any) -> Checked:
        first, last = (self.read(end, INT, "A loop's limit") for end in (start, stop))
        with self.scope():
            symbol = self.introduce(name, INT, assignable=False)
            return _loop(span, symbol, first, last, *self._body(body))

    def _for_each(self, span: Span, name: Token, container: Parsed, body: Parsed) -> Checked:
        items = self.read(container)
        items = applied(span, "to_vector", items) if items.type == MATRIX else items
        (copying, whole), counter = forms.held(items), Symbol("item", INT)
        element = indexed(items.span, whole, [Read(span, INT, counter)])
        with self.scope():
            symbol = self.introduce(name, element.type, assignable=False)
            broken, own = self._body(body)
        first = (*forms.declared(span, symbol), *forms.given(span, symbol, element))
        block = Block(span, (*first, own.statement))
        ends = Number(span, INT, 1.0), forms.on_leaves(applied(span, "size", whole))
        loop = _loop(span, counter, *ends, broken, Checked(block, own.exits))
        return Checked(Block(span, (*copying, loop.statement)), loop.exits)

    def _while_loop(self, span: Span, test: Parsed, body: Parsed) -> Checked:
        condition, (broken, own) = self.test(test), self._body(body)
        if own.exits:
            never = Number(span, INT, 0.0)
            condition = Conditional(span, REAL, _unless(span, own.exits), condition, never)
        return with_flag(broken, Checked(While(span, condition, own.statement), own.exits))

    def _leave_loop(self, span: Span, which: int) -> Checked:
        if not self._loops:
            raise span.fault("misplaced", "`break` and `continue` can be only in a loop.")
        flag = self._loops[-1][which]
        return Checked(_set(span, flag, 1.0), (flag,), always_exits=True)

    def _break_loop(self, span: Span) -> Checked:
        return self._leave_loop(span, 0)

    def _continue_loop(self, span: Span) -> Checked:
        return self._leave_loop(span, 1)

    def _return_value(self, span: Span, value: Parsed | None) -> Checked:
        if not self.result:
            raise span.fault("misplaced", "`return` can be only in a function.")
        result, flag = self.result
        if (value is None) != (result.type == VOID):
            raise span.fault("type", f"This function returns `{result.type}`.")
        given = (
            forms.given(span, result, self.read(value, result.type, "The result")) if value else ()
        )
        return Checked(Block(span, (*given, _set(span, flag, 1.0))), (flag,), always_exits=True)


def _loop(
    span: Span, symbol: Symbol, start: Expression, stop: Expression, broken: Symbol, own: Checked
) -> Checked:
    body = If(span, _unless(span, own.exits), own.statement) if own.exits else own.statement
    return with_flag(broken, Checked(For(span, symbol, start, stop, body, own.exits), own.exits))


def _followed(checked: Checked, rest: list[Statement]) -> list[Statement]:
    """A statement, and what runs after it unless it exits."""
    first, span = checked.statement, checked.statement.span
    if not checked.exits or not rest:
        return [first, *rest]
    if checked.always_exits:
        return [first]
    if isinstance(first, If) and not first.otherwise and _ends_in(first.then, checked.exits):
        return [replace(first, otherwise=Block(span, tuple(rest)))]
    return [first, If(span, _unless(span, checked.exits), Block(span, tuple(rest)))]


def _ends_in(statement: Statement, flags: Sequence[Symbol]) -> bool:
    while isinstance(statement, Block) and statement.body:
        statement = statement.body[-1]
    return isinstance(statement, Assign) and statement.symbol in flags


def _added_to(place: Expression, value: Expression) -> Expression | None:
    """What `x = x + a - b` adds to `x`, if the assignment has that form."""
    links: list[Apply] = []
    while isinstance(value, Apply) and value.function.name in "+-" and len(value.arguments) == 2:
        links.append(value)
        value = value.arguments[0]
    if not links or "".join(value.span.text.split()) != "".join(place.span.text.split()):
        return None
    if has_effects(place):
        return None
    first = links.pop()
    added: Expression = applied(first.span, first.function.name, first.arguments[1])
    for link in reversed(links):
        added = applied(link.span, link.function.name, added, link.arguments[1])
    return added
