"""The forms of statement, and how each is recognised."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from tilewalk_engine.language.source import Source

# A `~` after an operand. One after an operator, or first, is "not".
_TILDE = re.compile(r"""(?<=[\w.)\]"'])\s*~""")
_EQUALS = re.compile(r"(?<![=!<>])=(?!=)")
_PYTHON = re.compile(
    r"(import|from|def|class|return|if|elif|else|while|with|try|print(?=\s*\())\b(?!\s*[=~])"
)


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


@dataclass(frozen=True)
class Distributed:
    source: Source
    left: Source
    distribution: Source


@dataclass(frozen=True)
class Increment:
    source: Source
    value: Source


Statement = Declaration | Assignment | Distributed | Increment


def parse_statement(source: Source) -> Statement:
    outline = source.outline
    if start := re.match(r"param\s+(?=\w)", outline):
        return _declaration(source, source[start.end() :])
    if start := re.match(r"target\s*\+=", outline):
        return Increment(source, source[start.end() :])
    if re.match(r"for\s", outline):
        message = "Loops are not available in this version. Write the statement on whole arrays."
        raise source.fault("unavailable", message)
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


def names_read(statements: Iterable[Statement]) -> set[str]:
    """The names that are read before the model gives them a value, if it ever does."""
    read: set[str] = set()
    own: set[str] = set()
    for statement in statements:
        for part in vars(statement).values():
            if isinstance(part, Source) and part is not statement.source:
                trees = list(ast.walk(part.tree))
                called = {tree.func for tree in trees if isinstance(tree, ast.Call)}
                read |= {t.id for t in trees if isinstance(t, ast.Name) and t not in called} - own
        if isinstance(statement, Declaration | Assignment):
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
    if update := re.fullmatch(r"(\w{1,60})\s*([-+*/%@]|\*\*|//)", left.text):
        fix = "target += -(...)" if update[1] == "target" else f"{update[1]} = {left.text} (...)"
        raise left.fault("syntax", f"Only `target +=` updates in place. Write `{fix}`.")
    if left.text.endswith("]"):
        message = "An element cannot be assigned. Build the array with `where` or `concatenate`."
        raise left.fault("syntax", message)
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
