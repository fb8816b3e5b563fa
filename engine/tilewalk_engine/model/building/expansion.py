"""Copies a body for each call of a function, and for each iteration that is written out.

So every part of the tree is read once, and can stay a key to its term or its summary. The copies
are kept in the tree, where a prediction finds those of the fit.
"""

import re
from collections.abc import Hashable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from tilewalk_engine.graph.node import count_expanded
from tilewalk_engine.model.tree import (
    Assignment,
    Binary,
    Call,
    Definition,
    Distributed,
    Local,
    Name,
    Repetition,
    Slice,
    Span,
    flattened,
    parts,
)

Whole = TypeVar("Whole", Definition, Repetition)

_NAMES = {Name: "name", Assignment: "name", Repetition: "name", Call: "function"}
_LONGEST_CALLS = 200  # characters
_LONGEST_SPELLING = 60


def respelt(text: str, spellings: Mapping[str, str]) -> str:
    """A function's text, with each argument as its caller wrote it."""

    def spelling(word: re.Match[str]) -> str:
        new = spellings.get(word[0], word[0])
        is_whole = word[0] == text or re.fullmatch(r"\w+(\[[^\[\]]*\])*", new)
        return word[0] if len(new) > _LONGEST_SPELLING else new if is_whole else f"({new})"

    return re.sub(r"\w+", spelling, text)


def copy_of(
    whole: Whole,
    key: Hashable,
    names: Mapping[str, Local],
    calls: str,
    spellings: Mapping[str, str],
) -> Whole:
    """The copy for `key`, with other names. `calls` is added to its faults, and `spellings`
    name its observations.
    """
    waiting = [part for statement in flattened(whole.body) for part in parts(statement)]
    for part in waiting:
        waiting += parts(part)
    count_expanded(1 + len(waiting))
    if key not in whole.copies:
        if len(calls) > _LONGEST_CALLS:
            calls = calls[: calls.rindex(".", 0, _LONGEST_CALLS) + 1]
        whole.copies.setdefault(key, _Copier(names, calls, spellings).copied(whole))
    copy = whole.copies[key]
    assert isinstance(copy, type(whole))
    return copy


class _Copier:
    def __init__(
        self, names: Mapping[str, Local], calls: str, spellings: Mapping[str, str]
    ) -> None:
        self._names, self._calls, self._spellings = names, calls, spellings
        self._copies: dict[object, Any] = {}  # since a part may be in the tree twice

    def copied(self, part: Any) -> Any:
        if isinstance(part, Span):
            return part._replace(calls=self._calls)
        if isinstance(part, tuple):
            items = map(self.copied, part)
            return Slice(*items) if isinstance(part, Slice) else tuple(items)
        if not is_dataclass(part):
            return part
        links = [part]  # a long sum leans left, too deep for recursion
        while isinstance(links[-1], Binary) and links[-1] not in self._copies:
            links.append(links[-1].left)
        for link in reversed(links):
            if link not in self._copies:
                self._copies[link] = self._made(link)
        return self._copies[part]

    def _made(self, part: Any) -> Any:
        own = {f.name: self.copied(getattr(part, f.name)) for f in fields(part) if f.init}
        if word := _NAMES.get(type(part)):
            own[word] = self._names.get(own[word], own[word])
        if isinstance(part, Distributed):
            own["label"] = respelt(part.label, self._spellings)
        if isinstance(part, Definition):
            own["arguments"] = tuple(self._names[name] for name in part.arguments)
            own["result"] = self._names[part.result]
        return type(part)(**own)
