"""The forms of statement, and how each is recognised."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tilewalk_engine.languages.tw.source import Source

# A `~` after an operand. One after an operator, or first, is "not".
_TILDE = re.compile(r"""(?<=[\w.)\]"'])\s*~""")
_EQUALS = re.compile(r"(?<![=!<>])=(?!=)")
_LOOP = re.compile(r"for\s")
_DEEPEST_LOOP = 8
_PYTHON = re.compile(r"(import|from|def|class|return|with|try|print(?=\s*\())\b(?!\s*[=~])")


@dataclass(frozen=True)
class Declaration:
    source: Source
    name: str
    shape: Source | None
    bounds: Source | None
    prior: Source | None


@dataclass(frozen=True)
class Assignment:
    source: Source
    name: str
    value: Source
    derived: bool
    element: Source | None = None  # the left side of `v[i] = ...`


@dataclass(frozen=True)
class Distributed:
    source: Source
    left: Source
    distribution: Source


@dataclass(frozen=True)
class Increment:
    source: Source
    value: Source


@dataclass(frozen=True)
class Repetition:
    source: Source
    name: str
    limits: Source  # the arguments of `range`
    body: "tuple[Statement, ...]"


Statement = Declaration | Assignment | Distributed | Increment | Repetition


def blocks(sources: Sequence[Source]) -> Iterator[Sequence[Source]]:
    """Each statement: one source, or a loop's first line and those indented under it."""
    first = 0
    while first < len(sources):
        head, stop = sources[first], first + 1
        if _LOOP.match(head.outline):
            while stop < len(sources) and sources[stop].column > head.column:
                stop += 1
        yield sources[first:stop]
        first = stop


def parse_block(block: Sequence[Source], depth: int = 0) -> Statement:
    source, *rest = block
    if not _LOOP.match(source.outline):
        return _parse_line(source)
    head = re.match(r"for\s+(\w+)\s+in\s+range\s*\((\s*)\)\s*:", source.outline)
    if not head:
        message = "Write a loop as `for i in range(n):`, and index the arrays in it: `x[i]`."
        raise source.fault("syntax", message)
    if depth == _DEEPEST_LOOP:
        raise source.fault("limit", f"Loops may be nested {_DEEPEST_LOOP} deep at most.")
    parts = list(blocks(rest))
    if (inline := source[head.end() :]).text:
        parts = [[inline], *parts]
    if not parts:
        raise source.fault("syntax", "This loop has no body. Indent the lines that it repeats.")
    body = []
    for part in parts:
        if part[0].column != parts[0][0].column:
            raise part[0].fault("syntax", "Indent this line as far as the first of its loop.")
        body.append(parse_block(part, depth + 1))
    name, limits = (source[slice(*head.span(group))] for group in (1, 2))
    return Repetition(source, _name(name), limits, tuple(body))


def _parse_line(source: Source) -> Statement:
    outline = source.outline
    if start := re.match(r"param\s+(?=\w)", outline):
        return _declaration(source, source[start.end() :])
    if start := re.match(r"target\s*\+=", outline):
        return Increment(source, source[start.end() :])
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
        return _assignment(source, equals.start())
    if tilde := _TILDE.search(outline):
        return Distributed(source, source[: tilde.start()], source[tilde.end() :])
    raise source.fault(
        "syntax",
        "This is not a statement. The forms are `param NAME`, `NAME = EXPR`, "
        "`derived NAME = EXPR`, `EXPR ~ DIST(...)` and `target += EXPR`. "
        "To go on over several lines, put brackets round the expression.",
    )


def flattened(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Repetition):
            yield from flattened(statement.body)


def names_assigned(statements: Iterable[Statement]) -> list[str]:
    named = (s.name for s in flattened(statements) if not isinstance(s, Distributed | Increment))
    return list(dict.fromkeys(named))


def names_read(statements: Iterable[Statement]) -> set[str]:
    """The names that are read before the model gives them a value, if it ever does."""
    read: set[str] = set()
    own: set[str] = set()
    for statement in flattened(statements):
        for part in vars(statement).values():
            if isinstance(part, Source) and part is not statement.source:
                trees = list(ast.walk(part.tree))
                called = {tree.func for tree in trees if isinstance(tree, ast.Call)}
                read |= {t.id for t in trees if isinstance(t, ast.Name) and t not in called} - own
        if isinstance(statement, Declaration | Assignment | Repetition):
            own.add(statement.name)
    return read


def _name(source: Source) -> str:
    name = unicodedata.normalize("NFKC", source.text)
    if keyword.iskeyword(name):
        raise source.fault("name", f"`{name}` is reserved. Write `{name}_`.")
    if not name.isidentifier():
        message = f"`{name[:60]}` is not a name. Use one name, of letters, digits and `_`."
        raise source.fault("name", message)
    return name


def _assignment(source: Source, equals: int) -> Assignment:
    start = re.match(r"derived\s+(?=\w)", source.outline)
    left = source[start.end() if start else 0 : equals]
    if update := re.fullmatch(r"(\w{1,60}(?:\[.{0,60}\])?)\s*([-+*/%@]|\*\*|//)", left.text):
        fix = "target += -(...)" if update[1] == "target" else f"{update[1]} = {left.text} (...)"
        raise left.fault("syntax", f"Only `target +=` updates in place. Write `{fix}`.")
    if left.text.endswith("]"):
        element = re.fullmatch(r"(\w+)\s*\[\s*\]", left.outline)
        if start or not element:
            message = "Assign an element as `v[i] = ...` or `m[i, j] = ...`, with no `derived`."
            raise left.fault("syntax", message)
        return Assignment(source, _name(left[: element.end(1)]), source[equals + 1 :], False, left)
    return Assignment(source, _name(left), source[equals + 1 :], derived=start is not None)


def _declaration(source: Source, rest: Source) -> Declaration:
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
    return Declaration(source, declared, shape, bounds, prior)
