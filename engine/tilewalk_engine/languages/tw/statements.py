"""The forms of statement, and how each is recognised."""

import keyword
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tilewalk_engine.common.faults import Fault, suggestion
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.tw.expressions import parse_expression
from tilewalk_engine.languages.tw.source import Source, split_statements
from tilewalk_engine.languages.tw.synonyms import in_place_of
from tilewalk_engine.model.catalogue import DISTRIBUTIONS
from tilewalk_engine.model.exits import always_leaves
from tilewalk_engine.model.transforms import BOUNDS, TRANSFORMS
from tilewalk_engine.model.tree import (
    Assignment,
    Break,
    Call,
    Conditional,
    Constraint,
    Continue,
    Declaration,
    Definition,
    Distributed,
    Expression,
    Hints,
    Increment,
    Indexed,
    Invalid,
    Invocation,
    Program,
    Repetition,
    Return,
    Span,
    Statement,
    Unpacking,
    Unreadable,
    flattened,
)

# A `~` after an operand. One after an operator, or first, is "not".
_TILDE = re.compile(r"""(?<=[\w.)\]"'])\s*~""")
_EQUALS = re.compile(r"(?<![=!<>])=(?!=)")
_OPENS_BLOCK = re.compile(r"(for|def)\s|(if)\b(?!\s*=)")
_OTHER_BRANCH = re.compile(r"(elif|else)\b(?!\s*=)")
_DEEPEST_LOOP = 8
_PYTHON = re.compile(r"(import|from|class|with|try|print(?=\s*\())\b(?!\s*[=~])")
_DECLARED = re.compile(r"(?:param|def)\s+(\w+)|(?:derived\s+)?([\w\s,\[\]]+)=(?!=)")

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
            statement = _parse_block(block, limits, _Depth())
        except Fault as fault:
            found = (_DECLARED.match(line.outline) for line in block)
            names = tuple(
                n for each in found if each for n in re.findall(r"\w+", each[1] or each[2])
            )
            place = Span(fault.line or 1, fault.column or 1)
            statement = Unreadable(place, fault.code, fault.message, names)
        statements.append(statement)
        is_python = isinstance(statement, Unreadable) and statement.code == "python"
        opens_block = len(block) == 1 and block[0].outline.endswith(":")
        if is_python or (opens_block and isinstance(statement, Unreadable)):
            break  # this is a fault, and so would be all that follows
    return Program(tuple(statements), _HINTS)


def _blocks(sources: Sequence[Source]) -> Iterator[Sequence[Source]]:
    """Each statement: one source, or a block's first line and all that belong to it."""
    first = 0
    while first < len(sources):
        head, stop = sources[first], first + 1
        opening = _OPENS_BLOCK.match(head.outline)
        while opening and stop < len(sources):
            line = sources[stop]
            is_branch = opening[2] and _OTHER_BRANCH.match(line.outline)
            if line.column <= head.column - bool(is_branch):
                break
            stop += 1
        yield sources[first:stop]
        first = stop


class _Depth(NamedTuple):
    blocks: int = 0
    loops: int = 0


def _parse_block(block: Sequence[Source], limits: Limits, depth: _Depth) -> Statement:
    source = block[0]
    if not (opening := _OPENS_BLOCK.match(source.outline)):
        return _parse_line(source, limits)
    with source.span().located():
        limits.check("max_nesting", depth.blocks + 1, "Open blocks", "Move some into a function.")
    if opening[1] == "def" and depth.blocks:
        raise source.fault("syntax", "A `def` cannot be inside another block. Move it outside.")
    parser = {"for": _loop, "def": _definition}.get(opening[1], _conditional)
    return parser(block, limits, depth._replace(blocks=depth.blocks + 1))


def _body(
    block: Sequence[Source], colon: int, limits: Limits, depth: _Depth, kind: str
) -> tuple[Statement, ...]:
    source, *rest = block
    parts = list(_blocks(rest))
    if (inline := source[colon + 1 :]).text:
        parts = [[inline], *parts]
    if not parts:
        raise source.fault("syntax", f"This {kind} has no body. Indent the lines that are in it.")
    body = []
    for part in parts:
        if part[0].column != parts[0][0].column:
            raise part[0].fault("syntax", f"Indent this line as far as the first of its {kind}.")
        if not re.fullmatch(r"""pass|["' ]+""", part[0].outline):  # nor a docstring
            body.append(_parse_block(part, limits, depth))
    return tuple(body)


def _loop(block: Sequence[Source], limits: Limits, depth: _Depth) -> Statement:
    source = block[0]
    if not (head := re.match(r"for\s+(\w+)\s+in\s+range\s*\((\s*)\)\s*:", source.outline)):
        message = "Write a loop as `for i in range(n):`, and index the arrays in it: `x[i]`."
        raise source.fault("syntax", message)
    if depth.loops == _DEEPEST_LOOP:
        raise source.fault("limit", f"Loops may be nested {_DEEPEST_LOOP} deep at most.")
    body = _body(block, head.end() - 1, limits, depth._replace(loops=depth.loops + 1), "loop")
    name, ends = (source[slice(*head.span(group))] for group in (1, 2))
    return Repetition(source.span(), _name(name), parse_expression(ends, limits), body)


def _conditional(block: Sequence[Source], limits: Limits, depth: _Depth) -> Statement:
    starts = [place for place, line in enumerate(block) if line.column == block[0].column]
    branches = []
    for start, stop in pairwise([*starts, len(block)]):
        source = block[start]
        head = re.match(r"(?:el)?if\b([^:]*):|else\s*:", source.outline)
        if not head or (head[1] is None and stop < len(block)):
            message = "Write `if CONDITION:`, then any `elif CONDITION:`, and last any `else:`."
            raise source.fault("syntax", message)
        if head[1] and (equals := _EQUALS.search(source.outline, 0, head.end())):
            raise source.fault("syntax", "`=` assigns. To compare, write `==`.", equals.start())
        test = None if head[1] is None else parse_expression(source[slice(*head.span(1))], limits)
        body = _body(block[start:stop], head.end() - 1, limits, depth, "branch")
        branches.append((source.span(), test, body))
    rest: tuple[Statement, ...] = ()
    for span, test, body in reversed(branches):
        rest = (Conditional(span, test, body, rest),) if test else body
    return rest[0]


def _definition(block: Sequence[Source], limits: Limits, depth: _Depth) -> Statement:
    source = block[0]
    if not (head := re.match(r"def\s+(\w+)\s*\((\s*)\)\s*:", source.outline)):
        raise source.fault("syntax", "Write a function as `def NAME(a, b):`.")
    names: dict[str, None] = {}
    defaults: list[Expression] = []
    for item in source[slice(*head.span(2))].items():
        word, equals, _ = item.outline.partition("=")
        if (name := _name(item[: len(word)])) in names:
            raise item.fault("name", f"There are two arguments named `{name[:60]}`. Rename one.")
        if defaults and not equals:
            raise item.fault("syntax", "Put the arguments that have defaults last.")
        names[name] = None
        defaults += [parse_expression(item[len(word) + 1 :], limits)] if equals else []
    name = _name(source[slice(*head.span(1))])
    body = _body(block, head.end() - 1, limits, depth, "function")
    results = [bool(part.value) for part in flattened(body) if isinstance(part, Return)]
    if any(results) and not (all(results) and always_leaves(body)):
        message = f"`{name[:60]}` can end with no value. End each path with `return VALUE`."
        raise source.fault("syntax", message)
    return Definition(source.span(), name, tuple(names), body, tuple(defaults))


def _parse_line(source: Source, limits: Limits) -> Statement:
    outline = source.outline
    if start := re.match(r"param\s+(?=\w)", outline):
        return _declaration(source, source[start.end() :], limits)
    if start := re.match(r"target\s*\+=", outline):
        return Increment(source.span(), parse_expression(source[start.end() :], limits))
    if start := re.match(r"return\b(?!\s*=)", outline):
        value = source[start.end() :]
        return Return(source.span(), parse_expression(value, limits) if value.text else None)
    if outline in ("break", "continue"):
        return (Break if outline == "break" else Continue)(source.span())
    if word := _OTHER_BRANCH.match(outline):
        raise source.fault("syntax", f"This `{word[0]}` follows no `if` that is indented as far.")
    if re.match(r"while\b(?!\s*[=~])", outline):
        message = "`while` is Python, and a model is never run as Python. Write a `for` loop"
        raise source.fault("python", f"{message} with the most passes needed, and `break`.")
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
    is_call = re.fullmatch(r"\w+\s*\(\s*\)", outline)
    if is_call and isinstance(call := parse_expression(source, limits), Call):
        return Invocation(source.span(), call)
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


def _assignment(source: Source, equals: int, limits: Limits) -> Assignment | Unpacking:
    start = re.match(r"derived\s+(?=\w)", source.outline)
    left = source[start.end() if start else 0 : equals]
    if update := re.fullmatch(r"(\w{1,60}(?:\[.{0,60}\])?)\s*([-+*/%@]|\*\*|//)", left.text):
        fix = "target += -(...)" if update[1] == "target" else f"{update[1]} = {left.text} (...)"
        raise left.fault("syntax", f"Only `target +=` updates in place. Write `{fix}`.")
    value = parse_expression(source[equals + 1 :], limits)
    if re.search(r"[-+*/]|\w\(", left.outline):
        _refuse_equals_for_tilde(source, equals)
    if bracketed := re.fullmatch(r"\(\s*\)|\[\s*\]", left.outline):
        left = left[1:-1]
    if not (bracketed or "," in left.outline):
        return _target(source.span(), left, value, limits, derived=bool(start))
    targets = (_target(source.span(), x, value, limits, derived=bool(start)) for x in left.items())
    return Unpacking(source.span(), tuple(targets), value)


def _refuse_equals_for_tilde(source: Source, equals: int) -> None:
    """Where the left side can be given no value, a distribution on the right shows the slip."""
    call = re.match(r"\s*(\w+)\s*\(", source.outline[equals + 1 :])
    if call and call[1] in DISTRIBUTIONS:
        fix = f"`{source[:equals].text[:60]} ~ {call[1]}(...)`"
        raise source.fault("syntax", f"For a distribution, write `~`, not `=`: {fix}.", equals)


def _target(
    span: Span, left: Source, value: Expression, limits: Limits, *, derived: bool
) -> Assignment:
    if not left.text.endswith("]"):
        return Assignment(span, _name(left), value, derived)
    element = re.fullmatch(r"(\w+)(?:\s*\[\s*\])+", left.outline)
    if derived or not element:
        message = "Assign an element as `v[i] = ...` or `m[i, j] = ...`, with no `derived`."
        raise left.fault("syntax", message)
    name, part = _name(left[: element.end(1)]), parse_expression(left, limits, depth=0)
    assert isinstance(part, Indexed | Invalid)
    return Assignment(span, name, value, element=part)


def _declaration(source: Source, rest: Source, limits: Limits) -> Declaration:
    name = re.split(r"[\s\[~(,=;:]", rest.outline, maxsplit=1)[0]
    declared, rest = _name(rest[: len(name)]), rest[len(name) :]
    if equals := _EQUALS.search(source.outline):
        _refuse_equals_for_tilde(source, equals.start())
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
