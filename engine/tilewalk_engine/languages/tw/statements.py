"""The forms of statement, and how each is recognised."""

import keyword
import re
import unicodedata
from collections.abc import Iterator, Sequence

from tilewalk_engine.common.faults import Fault, suggestion
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.tw.expressions import parse_expression
from tilewalk_engine.languages.tw.source import Source, split_statements
from tilewalk_engine.languages.tw.synonyms import in_place_of
from tilewalk_engine.model.transforms import BOUNDS, TRANSFORMS
from tilewalk_engine.model.tree import (
    Assignment,
    Constraint,
    Declaration,
    Distributed,
    Hints,
    Increment,
    Indexed,
    Invalid,
    Program,
    Repetition,
    Span,
    Statement,
    Unreadable,
)

# A `~` after an operand. One after an operator, or first, is "not".
_TILDE = re.compile(r"""(?<=[\w.)\]"'])\s*~""")
_EQUALS = re.compile(r"(?<![=!<>])=(?!=)")
_LOOP = re.compile(r"for\s")
_DEEPEST_LOOP = 8
_PYTHON = re.compile(r"(import|from|def|class|return|with|try|print(?=\s*\())\b(?!\s*[=~])")
_DECLARED = re.compile(r"param\s+(\w+)|(?:derived\s+)?(\w+)(?:\[ *\])?\s*=(?!=)")

_CONSTRAINTS = {name: row for name, row in TRANSFORMS.items() if row is not BOUNDS}
_CONSTRAINT = re.compile(rf"({'|'.join(_CONSTRAINTS)})\s*(\(|$)")
_BARE = [name for name, row in _CONSTRAINTS.items() if not row.takes_bounds]
_FORMS = [f"`{name}`" if name in _BARE else f"`{name}(LOW, HIGH)`" for name in _CONSTRAINTS]
_HINTS = Hints(
    in_place_of,
    lambda text: suggestion(text, _BARE),
    "After `in`, write `(LOW, HIGH)`, where `inf` may be one, "
    f"{', '.join(_FORMS[:-1])} or {_FORMS[-1]}.",
)


def parse(text: str, limits: Limits) -> Program:
    """Raises a fault only if the text cannot be cut into statements. Others are in the tree."""
    statements: list[Statement] = []
    for block in _blocks(list(split_statements(text, limits))):
        try:
            statement = _parse_block(block, limits)
        except Fault as fault:
            found = (_DECLARED.match(line.outline) for line in block)
            names = tuple(declared[1] or declared[2] for declared in found if declared)
            place = Span(fault.line or 1, fault.column or 1)
            statement = Unreadable(place, fault.code, fault.message, names)
        statements.append(statement)
        is_python = isinstance(statement, Unreadable) and statement.code == "python"
        opens_block = len(block) == 1 and block[0].outline.endswith(":")
        if is_python or (opens_block and not isinstance(statement, Repetition)):
            break  # this is a fault, and so would be all that follows
    return Program(tuple(statements), _HINTS)


def _blocks(sources: Sequence[Source]) -> Iterator[Sequence[Source]]:
    """Each statement: one source, or a loop's first line and those indented under it."""
    first = 0
    while first < len(sources):
        head, stop = sources[first], first + 1
        if _LOOP.match(head.outline):
            while stop < len(sources) and sources[stop].column > head.column:
                stop += 1
        yield sources[first:stop]
        first = stop


def _parse_block(block: Sequence[Source], limits: Limits, depth: int = 0) -> Statement:
    source, *rest = block
    if not _LOOP.match(source.outline):
        return _parse_line(source, limits)
    head = re.match(r"for\s+(\w+)\s+in\s+range\s*\((\s*)\)\s*:", source.outline)
    if not head:
        message = "Write a loop as `for i in range(n):`, and index the arrays in it: `x[i]`."
        raise source.fault("syntax", message)
    if depth == _DEEPEST_LOOP:
        raise source.fault("limit", f"Loops may be nested {_DEEPEST_LOOP} deep at most.")
    parts = list(_blocks(rest))
    if (inline := source[head.end() :]).text:
        parts = [[inline], *parts]
    if not parts:
        raise source.fault("syntax", "This loop has no body. Indent the lines that it repeats.")
    body = []
    for part in parts:
        if part[0].column != parts[0][0].column:
            raise part[0].fault("syntax", "Indent this line as far as the first of its loop.")
        body.append(_parse_block(part, limits, depth + 1))
    name, ends = (source[slice(*head.span(group))] for group in (1, 2))
    return Repetition(source.span(), _name(name), parse_expression(ends, limits), tuple(body))


def _parse_line(source: Source, limits: Limits) -> Statement:
    outline = source.outline
    if start := re.match(r"param\s+(?=\w)", outline):
        return _declaration(source, source[start.end() :], limits)
    if start := re.match(r"target\s*\+=", outline):
        return Increment(source.span(), parse_expression(source[start.end() :], limits))
    if word := re.match(r"(if|elif|else|while)\b(?!\s*[=~])|(break|continue)$", outline):
        message = (
            f"`{word[0]}` is Python, and a model is never run as Python. To choose between "
            "values, write `where(condition, a, b)`; a `for` loop takes all its passes."
        )
        raise source.fault("python", message)
    if word := _PYTHON.match(outline):
        raise source.fault(
            "python",
            f"`{word[0]}` is Python, and a model is never run as Python. Declare each parameter "
            "with `param NAME`, and write the likelihood as `y ~ normal(mu, sigma)`.",
        )
    if (semicolon := outline.find(";")) >= 0:
        raise source.fault("syntax", "Remove the `;`: each statement has its own line.", semicolon)
    if equals := _EQUALS.search(outline):
        return _assignment(source, equals.start(), limits)
    if tilde := _TILDE.search(outline):
        left, right = source[: tilde.start()], source[tilde.end() :]
        sides = (parse_expression(side, limits) for side in (left, right))
        return Distributed(source.span(), left.text, *sides)
    raise source.fault(
        "syntax",
        "This is not a statement. The forms are `param NAME`, `NAME = EXPR`, "
        "`derived NAME = EXPR`, `EXPR ~ DIST(...)` and `target += EXPR`. "
        "To go on over several lines, put brackets round the expression.",
    )


def _name(source: Source) -> str:
    name = unicodedata.normalize("NFKC", source.text)
    if keyword.iskeyword(name):
        raise source.fault("name", f"`{name}` is reserved. Write `{name}_`.")
    if not name.isidentifier():
        message = f"`{name[:60]}` is not a name. Use one name, of letters, digits and `_`."
        raise source.fault("name", message)
    return name


def _assignment(source: Source, equals: int, limits: Limits) -> Assignment:
    start = re.match(r"derived\s+(?=\w)", source.outline)
    left = source[start.end() if start else 0 : equals]
    if update := re.fullmatch(r"(\w{1,60}(?:\[.{0,60}\])?)\s*([-+*/%@]|\*\*|//)", left.text):
        fix = "target += -(...)" if update[1] == "target" else f"{update[1]} = {left.text} (...)"
        raise left.fault("syntax", f"Only `target +=` updates in place. Write `{fix}`.")
    value = parse_expression(source[equals + 1 :], limits)
    if left.text.endswith("]"):
        element = re.fullmatch(r"(\w+)\s*\[\s*\]", left.outline)
        if start or not element:
            message = "Assign an element as `v[i] = ...` or `m[i, j] = ...`, with no `derived`."
            raise left.fault("syntax", message)
        name, part = _name(left[: element.end(1)]), parse_expression(left, limits, depth=0)
        assert isinstance(part, Indexed | Invalid)
        return Assignment(source.span(), name, value, element=part)
    return Assignment(source.span(), _name(left), value, derived=start is not None)


def _declaration(source: Source, rest: Source, limits: Limits) -> Declaration:
    name = re.split(r"[\s\[~(,=;:]", rest.outline, maxsplit=1)[0]
    declared, rest = _name(rest[: len(name)]), rest[len(name) :]
    shape = bounds = prior = None
    if rest.outline.startswith("["):
        end = rest.outline.index("]")
        shape, rest = rest[1:end], rest[end + 1 :]
    if (tilde := rest.outline.find("~")) >= 0:
        prior, rest = rest[tilde + 1 :], rest[:tilde]
    if re.match(r"in\b", rest.outline):
        bounds, rest = rest[2:], rest[:0]
    if rest.text or (prior and re.search(r"\bin\b", prior.outline)):
        raise (rest if rest.text or not prior else prior).fault(
            "syntax",
            "Declare one parameter a line, as `param NAME[SHAPE] in (LOW, HIGH) ~ DIST(...)`, "
            "in that order. Shape, bounds and prior are each optional.",
        )
    return Declaration(
        source.span(),
        declared,
        parse_expression(shape, limits) if shape else None,
        _constraint(bounds, limits) if bounds else None,
        parse_expression(prior, limits) if prior else None,
    )


def _constraint(source: Source, limits: Limits) -> Constraint:
    span = source.span()
    if source.text in _BARE:
        return Constraint(span, source.text)
    if not (word := _CONSTRAINT.match(source.text)):
        return Constraint(span, BOUNDS.name, parse_expression(source, limits))
    if word[1] in _BARE or not word[2]:
        return Constraint(span, word[1], Invalid(span, "bounds", _HINTS.constraint_forms))
    return Constraint(span, word[1], parse_expression(source[word.start(2) :], limits))
