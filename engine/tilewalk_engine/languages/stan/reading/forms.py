"""Makes the typed tree's expressions and assignments, and takes tuples apart into their leaves."""

from collections.abc import Sequence

from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.languages.stan.library import LIBRARY
from tilewalk_engine.languages.stan.library.table import find
from tilewalk_engine.languages.stan.syntax import (
    After,
    Apply,
    Assign,
    Block,
    Call,
    Conditional,
    Declare,
    Definition,
    Evaluate,
    Expression,
    If,
    Index,
    Indexed,
    Leaves,
    Read,
    Statement,
    Symbol,
    has_effects,
)
from tilewalk_engine.languages.stan.types import INT, Type
from tilewalk_engine.model.tree import Span


def unsupported(span: Span, what: str, fix: str = "") -> Fault:
    return span.fault("unsupported", f"Tilewalk does not have Stan's {what}. {fix}".strip())


def is_single(index: Index) -> bool:
    return isinstance(index, Expression) and index.type == INT


def variable(span: Span, symbol: Symbol) -> Expression:
    reads = tuple(Read(span, leaf.type, leaf) for leaf in symbol.leaves)
    return Leaves(span, symbol.type, (), reads) if symbol.type.members else reads[0]


def apart(*values: Expression) -> tuple[tuple[Statement, ...], tuple[Expression, ...]]:
    """The statements that must come first, and then all their leaves."""
    tuples = [v if isinstance(v, Leaves) else Leaves(v.span, v.type, (), (v,)) for v in values]
    before = tuple(statement for each in tuples for statement in each.before)
    return before, tuple(leaf for each in tuples for leaf in each.leaves)


def after(before: Sequence[Statement], value: Expression) -> Expression:
    if isinstance(value, Leaves):
        return Leaves(value.span, value.type, (*before, *value.before), value.leaves)
    return After(value.span, value.type, tuple(before), value) if before else value


def declared(span: Span, symbol: Symbol) -> tuple[Statement, ...]:
    """With the sizes of its first value."""
    return tuple(Declare(span, leaf) for leaf in symbol.leaves)


def given(span: Span, symbol: Symbol, value: Expression) -> tuple[Statement, ...]:
    """Assigns a value that does not read the variable."""
    before, leaves = apart(value)
    pairs = zip(symbol.leaves, leaves, strict=True)
    return (*before, *(Assign(span, leaf, own) for leaf, own in pairs))


def held(value: Expression) -> tuple[tuple[Statement, ...], Expression]:
    """Statements that evaluate it once, and the copy that they leave."""
    span, copy = value.span, Symbol("value", value.type)
    return (*declared(span, copy), *given(span, copy, value)), variable(span, copy)


def tuple_of(span: Span, members: Sequence[Expression]) -> Leaves:
    return Leaves(span, Type("tuple", 0, tuple(each.type for each in members)), *apart(*members))


def member(span: Span, whole: Expression, number: int) -> Expression:
    members = whole.type.members
    if not isinstance(whole, Leaves) or whole.type.depth or not 1 <= number <= len(members):
        raise span.fault("type", f"A `{whole.type}` has no member `.{number}`.")
    own, first = members[number - 1], sum(len(each.leaves()) for each in members[: number - 1])
    leaves = whole.leaves[first : first + len(own.leaves())]
    return after(whole.before, Leaves(span, own, (), leaves) if own.members else leaves[0])


def applied(span: Span, name: str, *arguments: Expression) -> Apply:
    """A call of the library. Tuples are left whole."""
    types = [argument.type for argument in arguments]
    if found := find(name, types):
        return Apply(span, found[1], found[0], arguments)
    forms = listing(dict.fromkeys(map(str, LIBRARY[name])))
    fix = f" It takes {forms}." if name[0].isalpha() else ""
    if name in "*/^" and any(each.axes for each in types) and find(f".{name}", types):
        fix = f" To work element by element, write `.{name}`."
    raise span.fault("type", f"`{name}` does not take ({', '.join(map(str, types))}).{fix}")


def on_leaves(call: Apply) -> Expression:
    """One that moves whole tuples about does the same to each leaf. A size is that of any leaf."""
    if not any(isinstance(each, Leaves) for each in call.arguments):
        return call
    span, name, before = call.span, call.function.name, apart(*call.arguments)[0]
    count = len(call.type.leaves())
    columns = (a.leaves if isinstance(a, Leaves) else [a] * count for a in call.arguments)
    leaves = tuple(applied(span, name, *own) for own in zip(*columns, strict=False))
    return after(before, Leaves(span, call.type, (), leaves) if call.type.members else leaves[0])


def called(span: Span, definition: Definition, arguments: Sequence[Expression]) -> Expression:
    (before, leaves), result = apart(*arguments), Symbol(definition.name, definition.result.type)
    if not result.type.members:
        return after(before, Call(span, result.type, definition, leaves))
    call = Evaluate(span, Call(span, result.type, definition, leaves, result.leaves))
    return after((*before, *declared(span, result), call), variable(span, result))


def indexed(span: Span, target: Expression, indices: Sequence[Index]) -> Expression:
    if len(indices) > target.type.axes:
        raise span.fault("index", f"There are too many indices for the type `{target.type}`.")
    result = target.type.indexed([not is_single(index) for index in indices])
    if isinstance(target, Leaves):
        leaves = tuple(indexed(span, leaf, indices) for leaf in target.leaves)
        if has_effects(leaves[0]):  # each leaf would have its own
            before, copy = held(target)
            copies = [held(i) if isinstance(i, Expression) else ((), i) for i in indices]
            before += tuple(statement for first, _ in copies for statement in first)
            own = [index for _, index in copies]
            return Leaves(
                span, result, before, tuple(indexed(span, x, own) for x in apart(copy)[1])
            )
        return Leaves(span, result, target.before, leaves)
    if isinstance(target, Indexed) and all(map(is_single, target.indices)):
        return Indexed(span, result, target.target, (*target.indices, *indices))
    return Indexed(span, result, target, tuple(indices))


def chosen(span: Span, result: Type, test: Expression, *sides: Expression) -> Expression:
    if not result.members:
        return Conditional(span, result, test, *sides)
    symbol = Symbol("?:", result)
    blocks = (Block(span, given(span, symbol, side)) for side in sides)
    return after((*declared(span, symbol), If(span, test, *blocks)), variable(span, symbol))
