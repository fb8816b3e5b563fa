"""Gives each expression its type, and each name and call its meaning."""

import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from lark import Token

from tilewalk_engine.common.faults import Notice, suggestion
from tilewalk_engine.languages.stan.library import LIBRARY, current_name, why_refused
from tilewalk_engine.languages.stan.reading import forms
from tilewalk_engine.languages.stan.reading.forms import applied, indexed, is_single, unsupported
from tilewalk_engine.languages.stan.reading.parser import Parsed, span_of
from tilewalk_engine.languages.stan.syntax import (
    Apply,
    Conditional,
    Definition,
    Expression,
    Increment,
    Index,
    Number,
    Range,
    Reference,
    Symbol,
    Target,
)
from tilewalk_engine.languages.stan.types import FUNCTION, INT, MATRIX, REAL, VOID, Type, common
from tilewalk_engine.model.tree import Span

_LARGEST_INTEGER = 2**31  # that a minus sign can still make valid
_ALL = Range()
CONSTANTS_KEPT = (
    "Stan drops constants from `~` and `_lupdf`, and here they do not cancel, so its posterior "
    "may differ from this one, which keeps them. With `target += ..._lpdf(...)`, the two agree."
)
# Where the functions with each suffix may be called, besides in others of their kind.
_PLACES = {
    "_rng": ("transformed data", "generated quantities"),
    "_lp": ("transformed parameters", "model"),
    "_jacobian": ("transformed parameters",),
}
# Functions that are indexing by another name: the type that they take, and the indices.
_SLICES: dict[str, tuple[bool, Callable[..., tuple[Index, ...]]]] = {
    "head": (False, lambda one, n: (Range(one, None, n),)),
    "tail": (False, lambda _, n: (Range(None, None, n),)),
    "segment": (False, lambda _, i, n: (Range(i, None, n),)),
    "row": (True, lambda _, i: (i,)),
    "col": (True, lambda _, j: (_ALL, j)),
    "sub_row": (True, lambda _, i, j, n: (i, Range(j, None, n))),
    "sub_col": (True, lambda _, i, j, n: (Range(i, None, n), j)),
    "block": (True, lambda _, i, j, m, n: (Range(i, None, m), Range(j, None, n))),
}
# Functions that return a tuple, and the function for each member.
_MEMBERS = {
    "qr": "qr_Q qr_R",
    "qr_thin": "qr_thin_Q qr_thin_R",
    "svd": "svd_U singular_values svd_V",
    "eigendecompose_sym": "eigenvectors_sym eigenvalues_sym",
    "csr_extract": "csr_extract_w csr_extract_v csr_extract_u",
}
_TARGET = (
    "`target()` is the sum so far, with its constants and with the Jacobians of Tilewalk's own "
    "transforms, so it may differ from Stan's. The difference of two such sums does not."
)


def is_unnormalised(value: Expression) -> bool:
    """Whether it is a library's density from which Stan would drop the constants."""
    return isinstance(value, Apply) and bool(re.match(r"\w+_lup[dm]f\b", value.span.text))


class Expressions:
    def __init__(self, source: str) -> None:
        self.source = source
        self.symbols = ChainMap[str, Symbol]()
        self.definitions: dict[str, list[Definition]] = {}
        self.place = ""  # the block, or the function's name
        self.in_function = False
        self.warnings: list[Notice] = []

    def warn(self, span: Span, code: str, message: str) -> None:
        if all(notice.code != code for notice in self.warnings):
            self.warnings.append(Notice(code, f"Line {span.line}: {message}"))

    def span(self, part: Parsed | Token) -> Span:
        return span_of(part, self.source)

    def read(self, tree: Any, wanted: Type | None = None, what: str = "") -> Expression:
        found: Expression = getattr(self, f"_{tree.data}")(self.span(tree), *tree.children)
        if wanted and not wanted.takes(found.type):
            raise found.span.fault("type", f"{what} must be `{wanted}`, not `{found.type}`.")
        if found.type == VOID:
            raise found.span.fault("type", "This function returns nothing, so it has no value.")
        return found

    def test(self, tree: Parsed) -> Expression:
        return self.read(tree, REAL, "A condition")

    def check_place(self, span: Span, what: str, suffix: str) -> None:
        places = _PLACES[suffix]
        if not (self.place.endswith(suffix) if self.in_function else self.place in places):
            blocks = ", ".join(f"`{place}`" for place in places)
            message = f"{what} can be used only in {blocks} and functions named `...{suffix}`."
            raise span.fault("misplaced", message)

    def _number(self, span: Span, text: str) -> Expression:
        if text.endswith("i"):
            raise unsupported(span, "complex numbers")
        is_whole = text.replace("_", "").isdigit()
        if is_whole and float(text) > _LARGEST_INTEGER:
            raise span.fault("type", f"This is too large for an integer. Write `{text[:30]}.0`.")
        return Number(span, INT if is_whole else REAL, float(text))

    def _string(self, span: Span, _: str) -> Expression:
        raise span.fault("type", "A string can be only in `print`, `reject` and `fatal_error`.")

    def _tuple(self, span: Span, first: Parsed, rest: Parsed) -> Expression:
        return forms.tuple_of(span, [self.read(each) for each in (first, *rest.children)])

    def _member(self, span: Span, whole: Parsed, number: Token) -> Expression:
        if re.fullmatch(r"\.\d{1,9}", number):
            return forms.member(span, self.read(whole), int(number[1:]))
        raise self.span(number).fault("syntax", f"An operator is missing before `{number[:40]}`.")

    def _target(self, span: Span) -> Expression:
        self.check_place(span, "`target()`", "_lp")
        self.warn(span, "target_differs", _TARGET)
        return Target(span, REAL)

    def _bracketed(self, _: Span, inner: Parsed) -> Expression:
        return self.read(inner)

    def _name(self, span: Span, name: str) -> Expression:
        if symbol := self.symbols.get(name):
            return forms.variable(span, symbol)
        if definitions := self.definitions.get(current_name(name)):
            return Reference(span, FUNCTION, definitions[0])
        fix = suggestion(name, self.symbols) or " Declare it above."
        raise span.fault("unknown_name", f"`{name[:60]}` is not declared here.{fix}")

    def _unary(self, span: Span, operator: str, operand: Parsed) -> Expression:
        return applied(span, str(operator), self.read(operand))

    def _transposed(self, span: Span, operand: Parsed) -> Expression:
        return applied(span, "transpose", self.read(operand))

    def _binary(self, span: Span, first: Any, operator: Token, second: Parsed) -> Expression:
        links = [(span, operator, second)]
        while first.data == "binary":  # a long sum leans left without end
            links.append((self.span(first), first.children[1], first.children[2]))
            first = first.children[0]
        left = self.read(first)
        for whole, mark, right in reversed(links):
            place = whole._replace(line=mark.line or 1, column=mark.column or 1)
            left = self._joined(place, str(mark), left, self.read(right))
        return left

    def _joined(self, span: Span, operator: str, left: Expression, right: Expression) -> Expression:
        if operator not in ("&&", "||"):
            return applied(span, operator, left, right)
        if not (REAL.takes(left.type) and REAL.takes(right.type)):
            raise span.fault("type", f"`{operator}` takes single numbers.")
        rest = applied(span, "!=", right, Number(span, INT, 0.0))
        if operator == "&&":
            return Conditional(span, INT, left, rest, Number(span, INT, 0.0))
        return Conditional(span, INT, left, Number(span, INT, 1.0), rest)

    def _conditional(self, span: Span, test: Parsed, first: Parsed, second: Parsed) -> Expression:
        condition, if_true, if_false = self.test(test), self.read(first), self.read(second)
        if not (result := common([if_true.type, if_false.type])):
            message = f"The two sides of `:` are `{if_true.type}` and `{if_false.type}`."
            raise span.fault("type", f"{message} Give them one type.")
        return forms.chosen(span, result, condition, if_true, if_false)

    def _array(self, span: Span, *items: Parsed) -> Expression:
        return forms.on_leaves(applied(span, "{}", *map(self.read, items)))

    def _row(self, span: Span, items: Parsed) -> Expression:
        return applied(span, "[]", *map(self.read, items.children))

    def _indexed(self, span: Span, target: Parsed, *indices: Parsed) -> Expression:
        return indexed(span, self.read(target), [self._index(index) for index in indices])

    def _index(self, tree: Any) -> Index:
        if tree.data == "range" or not tree.children:
            return Range(*(end and self.read(end, INT, "A range's end") for end in tree.children))
        index = self.read(tree.children[0])
        if index.type not in (INT, Type("int", 1)):
            message = f"An index must be `int` or `array[] int`, not `{index.type}`."
            raise index.span.fault("type", message)
        return index

    def _call(self, span: Span, name: str, arguments: Parsed) -> Expression:
        return self.called(span, str(name), [self.read(each) for each in arguments.children])

    def _conditional_call(self, span: Span, name: str, left: Parsed, rest: Parsed) -> Expression:
        return self.called(span, str(name), [self.read(each) for each in (left, *rest.children)])

    def is_function(self, name: str) -> bool:
        return name in self.definitions or name in LIBRARY

    def called(self, span: Span, written: str, arguments: Sequence[Expression]) -> Expression:
        name = written if written in self.definitions else current_name(written)
        for suffix in filter(name.endswith, _PLACES):
            if self.is_function(name):
                self.check_place(span, f"`{name}`", suffix)
        types = [argument.type for argument in arguments]
        if definition := self._definition(span, name, types, must_fit=name not in LIBRARY):
            return forms.called(span, definition, arguments)
        if name in _SLICES:
            return self._slice(span, name, arguments)
        if name in ("reduce_sum", "reduce_sum_static"):
            return self._whole_sum(span, arguments)
        if name == "if_else" and len(types) == 3 and all(map(REAL.takes, types)):
            return Conditional(span, REAL, *arguments)
        if name in _MEMBERS and types == [MATRIX]:
            before, matrix = forms.held(arguments[0])
            members = [applied(span, each, matrix) for each in _MEMBERS[name].split()]
            return forms.after(before, forms.tuple_of(span, members))
        if name == "get_lp" and not types:
            return self._target(span)
        if name not in LIBRARY:
            if reason := why_refused(name):
                raise unsupported(span, f"`{written}`", reason)
            fix = suggestion(name, [*self.definitions, *LIBRARY])
            raise span.fault("unknown_function", f"There is no function `{written[:60]}`.{fix}")
        call = applied(span, name, *arguments)
        if any(map(is_unnormalised, arguments)):
            self.warn(span, "constants_kept", CONSTANTS_KEPT)
        if name.endswith("_jacobian"):
            return _with_jacobian(call)
        if (passes := call.function.passes) is None:
            return forms.on_leaves(call)
        *passed, returned = passes(*types[1:])
        callback = self._callback(arguments[0], passed, returned)
        before, leaves = forms.apart(*arguments[1:])
        return forms.after(before, Apply(span, call.type, call.function, (callback, *leaves)))

    def _definition(
        self, span: Span, name: str, types: Sequence[Type], *, must_fit: bool = True
    ) -> Definition | None:
        """Of the overloads, the one that needs the fewest promotions."""
        promotions = {
            each: sum(map(Type.__ne__, own, types))
            for each in self.definitions.get(name, ())
            if len(own := [formal.type for formal in each.formals]) == len(types)
            and all(map(Type.takes, own, types))
        }
        best = [each for each, count in promotions.items() if count == min(promotions.values())]
        given = ", ".join(map(str, types))
        if len(best) > 1:
            raise span.fault("type", f"Two definitions of `{name}` fit ({given}) equally well.")
        if not best and must_fit and name in self.definitions:
            known = (", ".join(str(f.type) for f in d.formals) for d in self.definitions[name])
            message = f"`{name}` does not take ({given}). It takes ({'), ('.join(known)})."
            raise span.fault("type", message)
        return best[0] if best else None

    def _callback(self, named: Expression, types: Sequence[Type], returned: Type) -> Reference:
        assert isinstance(named, Reference)
        definition = self._definition(named.span, named.definition.name, types)
        if not definition or not definition.is_pure or definition.result.type != returned:
            message = f"This function must return `{returned}`, and be no `_lp` or `_rng`."
            raise named.span.fault("type", message)
        return Reference(named.span, FUNCTION, definition)

    def _slice(self, span: Span, name: str, arguments: Sequence[Expression]) -> Expression:
        of_matrix, indices = _SLICES[name]
        count = indices.__code__.co_argcount
        if len(arguments) == count:
            target, *numbers = arguments
            fits = target.type == MATRIX if of_matrix else target.type != MATRIX
            if fits and all(map(is_single, numbers)):
                return indexed(span, target, indices(Number(span, INT, 1.0), *numbers))
        kind = "matrix" if of_matrix else "vector or array"
        raise span.fault("type", f"`{name}` takes ({kind}{', int' * (count - 1)}).")

    def _whole_sum(self, span: Span, arguments: Sequence[Expression]) -> Expression:
        """Stan may cut the array anywhere, and so may leave it whole."""
        if len(arguments) < 3 or arguments[0].type != FUNCTION or not arguments[1].type.depth:
            raise span.fault("type", "`reduce_sum` takes (function, array, int, ...).")
        named, sliced, _, *shared = arguments
        size = forms.on_leaves(applied(span, "size", sliced))
        passed = (sliced, Number(span, INT, 1.0), size, *shared)
        callback = self._callback(named, [each.type for each in passed], REAL)
        whole = forms.called(span, callback.definition, passed)
        return Conditional(span, REAL, size, whole, Number(span, REAL, 0.0))


def _with_jacobian(call: Apply) -> Expression:
    """The library's row for a `_jacobian` function gives only what it adds."""
    span, name = call.span, call.function.name
    before, copy = forms.held(forms.tuple_of(span, call.arguments))  # which may add to it too
    added, value = (
        applied(span, each, *forms.apart(copy)[1])
        for each in (name, name.replace("_jacobian", "_constrain"))
    )
    return forms.after((*before, Increment(span, added, is_jacobian=True)), value)
