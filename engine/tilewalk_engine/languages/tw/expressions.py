"""Turns a parsed expression into a value of the graph. Only the forms listed here are read."""

import ast
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce

from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import arrays, maths
from tilewalk_engine.graph.node import (
    Node,
    as_node,
    as_number,
    check_shape,
    constant,
)
from tilewalk_engine.languages.tw.source import Source
from tilewalk_engine.languages.tw.synonyms import in_place_of
from tilewalk_engine.model import values
from tilewalk_engine.model.catalogue import CALLABLE, signature
from tilewalk_engine.model.data import as_label
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.distributions.families import FAMILIES
from tilewalk_engine.model.functions import AS_WRITTEN
from tilewalk_engine.model.indexing import Written, assigned, subscript
from tilewalk_engine.model.scope import Scope
from tilewalk_engine.model.values import Items, Text, Value

_OPERATORS: dict[type[ast.AST], Callable[[Node, Node], Node]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: maths.floor_divide,
    ast.Mod: maths.remainder,
    ast.Pow: maths.power,
    ast.MatMult: arrays.matmul,
    ast.BitAnd: lambda left, right: _boolean(left, "&") & _boolean(right, "&"),
    ast.BitOr: lambda left, right: _boolean(left, "|") | _boolean(right, "|"),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: maths.equal,
    ast.NotEq: maths.not_equal,
}
_INSTEAD: dict[type[ast.AST], str] = {
    ast.BitXor: "`^` is not a power. Write `**`.",
    ast.BoolOp: "`and` and `or` do not work on arrays. Write `(a > 0) & (b > 0)`, or `|` for or.",
    ast.Not: "`not` does not work on arrays. Write `~(a > 0)`.",
    ast.IfExp: "Write `where(condition, a, b)` in place of `a if condition else b`.",
    ast.ListComp: "There are no comprehensions. Write the formula on whole arrays.",
    ast.GeneratorExp: "There are no comprehensions. Write the formula on whole arrays.",
    ast.Lambda: "`lambda` is reserved, and a model has no functions. For a name, write `lambda_`.",
}


def _boolean(node: Node, symbol: str) -> Node:
    if not node.boolean:
        raise Fault(
            "not_boolean",
            f"`{symbol}` takes booleans only, and binds tighter than a comparison. "
            "Put each comparison in brackets, as in `(a > 0) & (b > 0)`.",
        )
    return node


def _unsupported(tree: ast.AST) -> Fault:
    general = (
        "This is not part of the model language, which has arithmetic, comparisons, lists, "
        "indexing and calls of its own functions. A model is never run as Python."
    )
    return Fault("unsupported", _INSTEAD.get(type(tree), general))


class Expression:
    """One expression of a statement."""

    def __init__(
        self,
        source: Source,
        scope: Scope,
        limits: Limits,
        review: Callable[[ast.expr, Value], Value] = lambda _, value: value,
    ) -> None:
        """`review` sees the value of each part, and returns the one to go on with."""
        self._source, self._scope, self._limits, self._review = source, scope, limits, review
        self._depth = 0

    def value(self) -> Value:
        return self._evaluate(self._source.tree)

    def array(self) -> Node:
        return self._array(self._source.tree)

    def with_element(self, value: Node) -> Node:
        """For the left side of `v[i] = value`: all of `v`, afterwards."""
        tree = self._source.tree
        assert isinstance(tree, ast.Subscript)
        with self._at(tree):
            return assigned(self._array(tree.value), self._subscripts(tree), value, self._scope)

    def distribution(self) -> Distribution:
        tree = self._source.tree
        with self._at(tree):
            return values.distribution(self._evaluate(tree))

    @contextmanager
    def _at(self, tree: ast.expr) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            raise self._source.locate(fault, tree) from None

    def _array(self, tree: ast.expr) -> Node:
        with self._at(tree):
            return values.array(self._evaluate(tree))

    def _evaluate(self, tree: ast.expr) -> Value:
        self._depth += 1
        with self._at(tree):
            # A bracket's worth of nesting is up to three levels, as in `a * exp(-(...))`.
            self._limits.check("max_nesting", self._depth // 3, "Nesting", "Name the inner parts.")
            value = self._review(tree, self._dispatch(tree))
        self._depth -= 1
        return value

    def _dispatch(self, tree: ast.expr) -> Value:
        match tree:
            case ast.Constant(value=None | str() as text):
                return text
            case ast.Constant(value=bool() as flag):
                return as_node(flag)
            case ast.Constant(value=int() | float() as number):
                return as_node(number if number < 2**1024 - 2**970 else float("inf"))
            case ast.Name(id=name):
                return self._scope.read(name)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return Items([self._evaluate(item) for item in items])
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._array(operand)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return as_number(self._array(operand))
            case ast.UnaryOp(op=ast.Invert(), operand=operand):
                return ~_boolean(self._array(operand), "~")
            case ast.BinOp():
                return self._chain(tree)
            case ast.Compare():
                operands = [self._evaluate(item) for item in (tree.left, *tree.comparators)]
                return reduce(operator.and_, map(self._compare, tree.ops, operands, operands[1:]))
            case ast.Subscript(value=target):
                return subscript(self._evaluate(target), self._subscripts(tree), self._scope)
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, tree)
            case ast.Call(func=ast.Attribute(attr=name)) | ast.Attribute(attr=name):
                name = {"T": "transpose", "size": "len", "shape": "len"}.get(name, name)
                fix = f" Write `{name}` alone." if name in ("pi", "inf") else in_place_of(name)
                message = "A model has no modules or methods: write `exp(x)`, not `np.exp(x)`."
                raise Fault("unsupported", message + fix)
        raise _unsupported(tree.op if isinstance(tree, ast.UnaryOp) else tree)

    def _chain(self, tree: ast.BinOp) -> Node:
        """`a + b + c + ...` leans left without end, so it is read by a loop, not by recursion."""
        links = [tree]
        while isinstance(links[-1].left, ast.BinOp):
            links.append(links[-1].left)
        for link in links:
            if type(link.op) not in _OPERATORS:
                raise self._source.locate_after(_unsupported(link.op), link.left)
        result = self._array(links[-1].left)
        for link in reversed(links):
            right = self._array(link.right)
            try:
                result = _OPERATORS[type(link.op)](result, right)
            except Fault as fault:
                raise self._source.locate_after(fault, link.left) from None
            if link is not tree:
                result = values.array(self._review(link, result))
        return result

    def _compare(self, test: ast.cmpop, left: Value, right: Value) -> Node:
        if type(test) not in _OPERATORS:
            raise _unsupported(test)
        if isinstance(test, ast.Eq | ast.NotEq):
            if isinstance(right, Text) and isinstance(left, str):
                left, right = right, left
            if isinstance(left, Text) and isinstance(right, str | Text):
                right, left = self._codes(right, left), left.codes
        return _OPERATORS[type(test)](values.array(left), values.array(right))

    def _codes(self, other: str | Text, text: Text) -> Node:
        """`other` in the codes of `text`, with -1 for a label that it lacks."""
        codes = {label: float(code) for code, label in enumerate(text.labels)}
        if isinstance(other, Text):
            table = constant([codes.get(label, -1.0) for label in other.labels])
            return values.array(subscript(table, [other], self._scope))
        other = as_label(other)
        if other not in codes:
            labels = listing(repr(label[:40]) for label in text.labels)
            message = f"`{text.name}` is never {other[:40]!r}. Its labels are {labels}."
            self._scope.warn("unknown_label", message)
        return constant(codes.get(other, -1.0), ("label", text.name, other))

    def _subscripts(self, tree: ast.Subscript) -> list[Written]:
        items = tree.slice.elts if isinstance(tree.slice, ast.Tuple) else [tree.slice]
        return [self._subscript(item) for item in items]

    def _subscript(self, tree: ast.expr) -> Written:
        if isinstance(tree, ast.Slice):
            return slice(
                *(end and self._evaluate(end) for end in (tree.lower, tree.upper, tree.step))
            )
        if isinstance(tree, ast.Constant) and tree.value is ...:
            return ...
        return self._evaluate(tree)

    def _call(self, name: str, tree: ast.Call) -> Value:
        if name not in CALLABLE:
            fix = in_place_of(name) or " The language's reference lists them."
            if name in self._scope.own or name in self._scope.data:
                fix = " To multiply by it, write `*`; to index it, `[...]`."
            message = f"`{name[:60]}` is not a function or distribution.{fix}"
            raise Fault("unknown_function", message)
        if name in ("min", "max") and len(tree.args) > 1:  # NumPy would take it as an axis
            raise Fault(
                "arguments",
                f"`{name}` reduces one array. Write `{name}imum(a, b)` to compare two values, "
                f"or `{name}(x, axis=0)` for an axis.",
            )
        slots = signature(name)
        try:
            named = {str(keyword.arg): keyword.value for keyword in tree.keywords}
            if len(named) < len(tree.keywords):
                raise TypeError("an argument is given twice")
            bound = slots.bind(*tree.args, **named).arguments
        except TypeError as error:
            usage = ", ".join(
                word if slot.default is slot.empty else f"{word}=..."
                for word, slot in slots.parameters.items()
            )
            raise Fault("arguments", f"Write `{name}({usage})`: {str(error)[:100]}.") from None
        as_written = set() if name in FAMILIES else AS_WRITTEN
        result = CALLABLE[name](
            **{w: (self._evaluate if w in as_written else self._array)(bound[w]) for w in bound}
        )
        if isinstance(result, Distribution):
            check_shape(result.shape)
        return result
