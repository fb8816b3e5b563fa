"""Stretches of model text that know their place, and the cutting of a model into statements."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.model.tree import Span

_LONG_TEXT = '"""[^"]*"""'  # as a function's description is, over several lines
_TOKEN = re.compile(
    _LONG_TEXT + r"""|#[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[\n()\[\]{}]"""
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Source:
    text: str  # with comments blanked out
    outline: str  # the same, with all inside brackets and quotes blanked out too
    line: int
    column: int

    def __getitem__(self, part: slice) -> Source:
        """Return that part, without the space round it."""
        start, stop, _ = part.indices(len(self.text))
        start += len(self.text[start:stop]) - len(self.text[start:stop].lstrip())
        stop = start + len(self.text[start:stop].rstrip())
        return Source(self.text[start:stop], self.outline[start:stop], *self.place(start))

    def items(self) -> list[Source]:
        """The parts between the commas of a list, whose own brackets are not in this text."""
        outline, depth, first = list(self.text), 0, 0
        for token in _TOKEN.finditer(self.text):
            if token[0] in _CLOSING:
                depth, first = depth + 1, first if depth else token.end()
            elif token[0] in _CLOSING.values() and not (depth := depth - 1):
                outline[first : token.start()] = " " * (token.start() - first)
            elif len(token[0]) > 1:
                outline[token.start() + 1 : token.end() - 1] = " " * (len(token[0]) - 2)
        whole = Source(self.text, "".join(outline), self.line, self.column)
        commas = [comma.start() for comma in re.finditer(",", whole.outline)]
        parts = [whole[a + 1 : b] for a, b in pairwise([-1, *commas, len(self.text)])]
        return parts if parts[-1].text else parts[:-1]

    def place(self, offset: int) -> tuple[int, int]:
        """The line and column of a character."""
        newline = self.text.rfind("\n", 0, offset)
        column = self.column + offset if newline < 0 else offset - newline
        return self.line + self.text.count("\n", 0, offset), column

    def fault(self, code: str, message: str, offset: int = 0) -> Fault:
        line, column = self.place(offset)
        return Fault(code, message, line=line, column=column)

    def span(self, offset: int = 0) -> Span:
        return Span(*self.place(offset), self.text, offset)


def split_statements(text: str, limits: Limits) -> Iterator[Source]:
    """Yield each statement's text. One continues while a bracket is open."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).replace("\xa0", " ") + "\n"
    whole = Source(text, text, 1, 1)
    if odd := re.search(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]", text):
        message = f"The model holds the character {odd[0]!a}. Save it as plain UTF-8 text."
        raise whole.fault("syntax", message, odd.start())
    letters, outline = list(text), list(text)
    opened: list[int] = []
    start, line = 0, 1
    for token in _TOKEN.finditer(text):
        first, last = token.span()
        mark = text[first]
        if mark == "#":
            letters[first:last] = outline[first:last] = " " * (last - first)
        elif mark in "\"'":
            outline[first + 1 : last - 1] = " " * (last - first - 2)
        elif mark in _CLOSING:
            opened.append(first)
            try:
                limits.check("max_nesting", len(opened), "Open brackets", "Name the inner parts.")
            except Fault as fault:
                raise whole.fault(fault.code, fault.message, first) from None
        elif mark != "\n":
            if not opened or _CLOSING[text[opened[-1]]] != mark:
                message = f"This `{mark}` closes nothing of its kind. Check the brackets."
                raise whole.fault("syntax", message, first)
            inside = opened.pop() + 1
            if not opened:
                outline[inside:first] = " " * (first - inside)
        elif not opened:
            statement = Source(
                "".join(letters[start:first]), "".join(outline[start:first]), line, 1
            )
            if statement.text.strip():
                yield statement[:]
            start, line = last, line + text.count("\n", start, last)
    if opened:
        mark = text[opened[-1]]
        message = f"This `{mark}` is never closed. Add the `{_CLOSING[mark]}`."
        raise whole.fault("syntax", message, opened[-1])
