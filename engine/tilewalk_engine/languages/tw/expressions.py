"""Reads an expression into the tree, by way of Python's parser. Nothing is ever run."""

import ast
import re
from collections.abc import Sequence
from types import EllipsisType

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.tw.source import Source
from tilewalk_engine.model import tree
from tilewalk_engine.model.tree import Expression, Invalid, Span

_OPERATORS: dict[type[ast.AST], str] = {
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Invert: "not",
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_INSTEAD: dict[type[ast.AST], str] = {
    ast.BitXor: "`^` is not a power. Write `**`.",
    ast.ListComp: "There are no comprehensions. Write the formula on whole arrays.",
    ast.GeneratorExp: "There are no comprehensions. Write the formula on whole arrays.",
    ast.Lambda: "`lambda` is reserved. For a function, write `def`; for a name, `lambda_`.",
}
_BEFORE_OPERATOR = re.compile(r"[ \t\n)]*")
_LEVELS_IN_A_BRACKET = 3  # as in `a * exp(-(...))`


def parse_expression(source: Source, limits: Limits, depth: int = 1) -> Expression:
    """A fault in the text is part of what is returned."""
    if not source.text:
        return Invalid(source.span(), "syntax", "An expression is missing here.")
    try:
        return _Reader(source, limits).read(ast.parse(f"({source.text})", mode="eval").body, depth)
    except SyntaxError as error:
        lines = f"({source.text}".split("\n")[: (error.lineno or 1) - 1]
        offset = sum(len(text) + 1 for text in lines) + (error.offset or 1) - 2
        hint = "Is an operator such as `*`, a comma or an operand missing?"
        if word := re.search(r"\b(lambda|class|in|is|as|del|from|global|yield)\b", source.text):
            hint = f"`{word[0]}` is reserved: write `{word[0]}_` for a name."
        cause = error.msg.split(". Perhaps")[0].rstrip(".?")[:200]
        message = f"This cannot be read as an expression ({cause}). {hint}"
        return Invalid(source.span(min(max(offset, 0), len(source.text))), "syntax", message)
    except (RecursionError, MemoryError):
        message = "This expression is too long to parse. Split it into named values."
        return Invalid(source.span(), "limit", message)


def _unsupported(span: Span, form: ast.AST, operands: tuple[Expression, ...] = ()) -> Invalid:
    general = (
        "This is not part of the model language, which has arithmetic, comparisons, lists, "
        "indexing and calls of its own functions. A model is never run as Python."
    )
    return Invalid(span, "unsupported", _INSTEAD.get(type(form), general), operands)


def _logical(span: Span, word: ast.boolop, operands: list[Expression]) -> Expression:
    """True or false. An operand counts only if those before it leave the answer open."""
    is_and = isinstance(word, ast.And)
    result: Expression = tree.Literal(span, is_and)
    for operand in reversed(operands):
        settled = tree.Literal(span, not is_and)
        result = tree.Choice(span, operand, *((result, settled) if is_and else (settled, result)))
    return result


class _Reader:
    """Only the forms listed here are read."""

    def __init__(self, source: Source, limits: Limits) -> None:
        self._source, self._limits = source, limits
        # The parser got a bracket before the text, and counts its columns in bytes.
        self._line_starts: list[int] = []
        self._offsets: list[Sequence[int]] = []  # in the text, by line and byte
        start = -1
        for line in f"({source.text})".split("\n"):
            places: Sequence[int] = range(start, start + len(line) + 1)
            if not line.isascii():
                places = [at for at, c in zip(places, f"{line} ", strict=True) for _ in c.encode()]
            self._line_starts.append(start)
            self._offsets.append(places)
            start += len(line) + 1

    def _place(self, line: int, start: int, stop: int) -> Span:
        source = self._source
        column = start - self._line_starts[line] + 1 if line else source.column + start
        return Span(source.line + line, column, source.text, start, stop)

    def _span(self, node: ast.expr) -> Span:
        line, last = node.lineno - 1, (node.end_lineno or 1) - 1
        start = self._offsets[line][node.col_offset]
        return self._place(line, max(start, 0), self._offsets[last][node.end_col_offset or 0])

    def _operator_after(self, operand: ast.expr) -> Span:
        line = (operand.end_lineno or 1) - 1
        end = self._offsets[line][operand.end_col_offset or 0]
        gap = _BEFORE_OPERATOR.match(self._source.text, end)
        assert gap is not None
        return self._place(line + gap[0].count("\n"), gap.end(), gap.end() + 1)

    def read(self, node: ast.expr, depth: int) -> Expression:
        span, inner = self._span(node), depth + 1
        if nesting := depth // _LEVELS_IN_A_BRACKET:
            try:
                self._limits.check("max_nesting", nesting, "Nesting", "Name the inner parts.")
            except Fault as fault:
                return Invalid(span, fault.code, fault.message)
        match node:
            case ast.Name(id=name):
                return tree.Name(span, name)
            case ast.Constant(value=None | str() | bool() as value):
                return tree.Literal(span, value)
            case ast.Constant(value=int() | float() as number):
                return tree.Literal(span, number if number < 2**1024 - 2**970 else float("inf"))
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return tree.ListOf(span, tuple(self.read(item, inner) for item in items))
            case ast.IfExp(test=test, body=first, orelse=second):
                return tree.Choice(span, *(self.read(x, inner) for x in (test, first, second)))
            case ast.BoolOp(op=word, values=items):
                return _logical(span, word, [self.read(item, inner) for item in items])
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                no, yes = tree.Literal(span, False), tree.Literal(span, True)
                return tree.Choice(span, self.read(operand, inner), no, yes)
            case ast.UnaryOp(op=operator, operand=operand):
                if type(operator) not in _OPERATORS:
                    return _unsupported(span, operator)
                return tree.Unary(span, _OPERATORS[type(operator)], self.read(operand, inner))
            case ast.BinOp():
                return self._chain(node, inner)
            case ast.Compare(ops=tests):
                operands = tuple(self.read(item, inner) for item in (node.left, *node.comparators))
                if odd := [test for test in tests if type(test) not in _OPERATORS]:
                    return _unsupported(span, odd[0], operands)
                return tree.Comparison(span, tuple(_OPERATORS[type(t)] for t in tests), operands)
            case ast.Subscript(value=target, slice=inside):
                items = inside.elts if isinstance(inside, ast.Tuple) else [inside]
                subscripts = tuple(self._subscript(item, inner) for item in items)
                return tree.Indexed(span, self.read(target, inner), subscripts)
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_]):
                message = (  # NumPy would take the second as an axis
                    f"`{name}` reduces one array. Write `{name}imum(a, b)` to compare two values, "
                    f"or `{name}(x, axis=0)` for an axis."
                )
                return Invalid(span, "arguments", message)
            case ast.Call(func=ast.Name(id=name), args=given, keywords=named):
                arguments = tuple(self.read(argument, inner) for argument in given)
                keywords = tuple((str(word.arg), self.read(word.value, inner)) for word in named)
                return tree.Call(span, name, arguments, keywords)
            case ast.Call(func=ast.Attribute(attr=name)) | ast.Attribute(attr=name):
                message = "A model has no modules or methods: write `exp(x)`, not `np.exp(x)`."
                if name in ("pi", "inf"):
                    return Invalid(span, "unsupported", f"{message} Write `{name}` alone.")
                name = {"T": "transpose", "size": "len", "shape": "len"}.get(name, name)
                return Invalid(span, "unsupported", message, function=name)
        return _unsupported(span, node)

    def _chain(self, node: ast.BinOp, depth: int) -> Expression:
        """`a + b + c + ...` leans left without end, so it is read by a loop, not by recursion."""
        links = [node]
        while isinstance(links[-1].left, ast.BinOp):
            links.append(links[-1].left)
        for link in links:
            if type(link.op) not in _OPERATORS:
                return _unsupported(self._operator_after(link.left), link.op)
        result = self.read(links[-1].left, depth)
        for link in reversed(links):
            right, place = self.read(link.right, depth), self._operator_after(link.left)
            result = tree.Binary(self._span(link), _OPERATORS[type(link.op)], result, right, place)
        return result

    def _subscript(self, node: ast.expr, depth: int) -> Expression | tree.Slice | EllipsisType:
        if isinstance(node, ast.Slice):
            ends = node.lower, node.upper, node.step
            return tree.Slice(*(self.read(end, depth) if end else None for end in ends))
        if isinstance(node, ast.Constant) and node.value is ...:
            return ...
        return self.read(node, depth)
