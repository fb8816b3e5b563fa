"""Stan's text as lark's tree, or a fault at its line and column."""

import re
from functools import cache
from importlib.resources import files

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.model.tree import Span

Parsed = Tree[Token]

_ASIDES = re.compile(r'"[^"\n]*"|//[^\n]*|#[^\n]*|/\*.*?(?:\*/|\Z)|\ufeff', re.DOTALL)
_MARKS = re.compile(r'"[^"\n]*"|<-|\breturn\b|[][(){};=~]')
_BLOCKS = ["functions", "data", "transformed data", "parameters", "transformed parameters"]
_BLOCKS += ["model", "generated quantities"]
_ORDER = (
    f"A program is made of the blocks {listing((f'`{b}`' for b in _BLOCKS), 7)}, in that order."
)
_WORDS = {"NAME": "a name", "NUMBER": "a number", "STRING": "a string"}


@cache
def _parser() -> Lark:
    grammar = files(__package__).joinpath("grammar.lark").read_text("utf-8")
    return Lark(grammar, parser="lalr", propagate_positions=True, maybe_placeholders=True)


def parse(text: str, limits: Limits) -> tuple[Parsed, str]:
    """Return the tree, and the text to which its positions refer."""
    source = _with_current_assignments(_ASIDES.sub(_blanked, text), limits)
    try:
        tree = _parser().parse(source)
    except UnexpectedCharacters as error:
        message = f"Stan has no use for `{error.char}` here."
        raise Span(error.line, error.column).fault("syntax", message) from None
    except UnexpectedToken as error:
        raise _unexpected(error, source) from None
    latest = -1
    for block in tree.children:
        assert isinstance(block, Tree)
        if (place := _BLOCKS.index(block.data.replace("_", " "))) <= latest:
            raise span_of(block, source).fault("syntax", f"This block is out of place. {_ORDER}")
        latest = place
    return tree, source


def span_of(part: Parsed | Token, source: str) -> Span:
    place = part if isinstance(part, Token) else part.meta
    return Span(place.line or 1, place.column or 1, source, place.start_pos or 0, place.end_pos)


def _span_at(text: str, place: int) -> Span:
    return Span(text.count("\n", 0, place) + 1, place - text.rfind("\n", 0, place))


def _blanked(match: re.Match[str]) -> str:
    """A comment as spaces, so that all else keeps its place."""
    aside = match[0]
    if aside.startswith("#include"):
        message = (
            "The server has no files to include. Give the program's path to the `tilewalk` "
            "command or to Python's client, which read them, or paste this one in."
        )
        raise _span_at(match.string, match.start()).fault("include", message)
    if aside.startswith("/*") and not aside[2:].endswith("*/"):
        message = "This comment has no end. Close it with `*/`."
        raise _span_at(match.string, match.start()).fault("syntax", message)
    return aside if aside.startswith('"') else re.sub(r"[^\n]", " ", aside)


def _with_current_assignments(text: str, limits: Limits) -> str:
    """Turn the old `a <- b` into `a = b`, but not `x<-1` in a condition. Also limit the nesting."""
    characters, opened, has_operator = list(text), list[str](), False
    for match in _MARKS.finditer(text):
        mark = match[0]
        if mark in "([{":
            opened.append(mark)
            if len(opened) > limits.max_nesting:
                with _span_at(text, match.start()).located():
                    fix = "Give some parts a name."
                    limits.check("max_nesting", len(opened), "Brackets open at once", fix)
        elif mark in ")]}":
            del opened[-1:]
        elif opened[-1:] == ["{"]:
            if mark == "<-" and not has_operator:
                characters[match.start() : match.end()] = "= "
            has_operator = mark != ";"
    return "".join(characters)


def _unexpected(error: UnexpectedToken, source: str) -> Fault:
    token, accepted = error.token, error.accepts or error.expected
    if token.type == "$END":
        span = _span_at(source, len(source.rstrip()))
        return span.fault("syntax", "The program ends too early. Is a `}` missing?")
    span, found = span_of(token, source), f"`{token[:40]}`"
    before = source[: span.start].rstrip()
    if before.count("{") == before.count("}") and "LBRACE" not in accepted:
        return span.fault("syntax", f"{found} cannot be here. {_ORDER}")
    if "SEMICOLON" in accepted and "NAME" not in accepted and _span_at(source, len(before)) < span:
        message = f"A `;` or an operator is missing here, before {found}."
        return _span_at(source, len(before)).fault("syntax", message)
    if "NUMBER" in accepted and "NAME" in accepted:
        wanted = "a statement" if "FOR" in accepted else "an expression"
    else:
        marks = {t.name: f"`{t.pattern.value}`" for t in _parser().terminals} | _WORDS
        closers = accepted & {"RPAR", "RSQB", "RBRACE", "COMMA", "SEMICOLON"}
        names = sorted(closers if closers and "PLUS" in accepted else accepted)
        wanted = " or ".join(listing(marks.get(name, name) for name in names).rsplit(" and ", 1))
    return span.fault("syntax", f"Stan needs {wanted} here, not {found}.")
