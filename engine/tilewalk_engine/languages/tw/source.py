"""Stretches of model text that know their place, and their parsing as expressions."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.common.limits import Limits

_TOKEN = re.compile(r"""#[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[\n()\[\]{}]""")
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

    def place(self, offset: int) -> tuple[int, int]:
        """The line and column of a character."""
        newline = self.text.rfind("\n", 0, offset)
        column = self.column + offset if newline < 0 else offset - newline
        return self.line + self.text.count("\n", 0, offset), column

    def fault(self, code: str, message: str, offset: int = 0) -> Fault:
        line, column = self.place(offset)
        return Fault(code, message, line=line, column=column)

    def locate(self, fault: Fault, tree: ast.expr | None = None) -> Fault:
        """Give a fault the place of an expression, unless it has one."""
        if fault.line is not None:
            return fault
        line, column = self.place(self._offset(tree.lineno, tree.col_offset) if tree else 0)
        return replace(fault, line=line, column=column)

    @contextmanager
    def located(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            raise self.locate(fault) from None

    def locate_after(self, fault: Fault, operand: ast.expr) -> Fault:
        """Give a fault the place of the operator that follows an operand."""
        end = self._end(operand)
        line, column = self.place(len(self.text) - len(self.text[end:].lstrip(" \t\n)")))
        return replace(fault, line=line, column=column)

    def excerpt(self, tree: ast.expr) -> str:
        """The text of a part of the expression."""
        return self.text[self._offset(tree.lineno, tree.col_offset) : self._end(tree)]

    def _end(self, tree: ast.expr) -> int:
        return self._offset(tree.end_lineno or tree.lineno, tree.end_col_offset or 0)

    def _offset(self, line: int, byte: int) -> int:
        # `tree` puts a bracket before the text, and Python counts columns in bytes.
        lines = f"({self.text}".split("\n")[:line]
        before = sum(len(text) + 1 for text in lines[:-1])
        return max(0, before + len(lines[-1].encode()[:byte].decode(errors="ignore")) - 1)

    @cached_property
    def tree(self) -> ast.expr:
        """The text as one expression. Nothing is ever run."""
        if not self.text:
            raise self.fault("syntax", "An expression is missing here.")
        try:
            return ast.parse(f"({self.text})", mode="eval").body
        except SyntaxError as error:
            lines = f"({self.text}".split("\n")[: (error.lineno or 1) - 1]
            offset = sum(len(text) + 1 for text in lines) + (error.offset or 1) - 2
            hint = "Is an operator such as `*`, a comma or an operand missing?"
            if word := re.search(r"\b(lambda|class|in|is|as|del|from|global|yield)\b", self.text):
                hint = f"`{word[0]}` is reserved: write `{word[0]}_` for a name."
            cause = error.msg.split(". Perhaps")[0].rstrip(".?")[:200]
            message = f"This cannot be read as an expression ({cause}). {hint}"
            raise self.fault("syntax", message, min(max(offset, 0), len(self.text))) from None
        except (RecursionError, MemoryError):
            message = "This expression is too long to parse. Split it into named values."
            raise self.fault("limit", message) from None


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
