"""The labels and units that a user chooses for a figure, with TeX between dollar signs.

Matplotlib's own parser sets them. No TeX program is ever run.
"""

import re
from collections.abc import Callable

from matplotlib.mathtext import MathTextParser
from tilewalk_engine.common.faults import Fault, Refusal

_ENTRY = re.compile(r"((?:[^=\[]|\[[^\]]*\])+)=(.*)", re.DOTALL)  # `y[c == 0]` is one name
_MOST_CHARACTERS, _MOST_BRACES, _MOST_POINTS = 200, 5, 1000


def read_captions(entries: list[str], field: str, known: Callable[[str], str]) -> dict[str, str]:
    """Each entry is `NAME=TEXT`. `known` gives a name's usual spelling, or raises a `Fault`."""
    try:
        return dict(_entry(entry, known) for entry in entries)
    except Fault as fault:
        raise Refusal(Fault(fault.code, fault.message, (field,))) from None


def _entry(entry: str, known: Callable[[str], str]) -> tuple[str, str]:
    if not (match := _ENTRY.fullmatch(entry)):
        raise Fault("caption", f"Write `NAME=TEXT`, as in `m=$\\alpha$`, and not `{entry[:60]}`.")
    name, text = match[1].strip(), "".join(c if c.isprintable() else " " for c in match[2])
    if problem := _problem(text):
        raise Fault("caption", f"The text for `{name[:60]}` cannot be set. {problem}")
    return known(name), text


def _problem(text: str) -> str:
    depths = (text.count("{", 0, end) - text.count("}", 0, end) for end in range(len(text)))
    if len(text) > _MOST_CHARACTERS or max(depths, default=0) > _MOST_BRACES:
        return f"It may have {_MOST_CHARACTERS} characters, and braces {_MOST_BRACES} deep."
    if len(re.findall(r"(?<!\\)\$", text)) % 2:
        return "A `$` is not closed. For a dollar sign, write `\\$`."
    try:
        laid_out = MathTextParser("path").parse(text or " ")
    except (ValueError, RecursionError) as error:
        cause = re.sub(r"^\w+(Exception|Error): |\s*\(at char.*", "", str(error).splitlines()[-1])
        return f"{cause}. Matplotlib's part of TeX is understood."
    places = (abs(place) for glyph in laid_out.glyphs for place in glyph[-2:])
    is_small = max(abs(laid_out.width), laid_out.height, *places) <= _MOST_POINTS
    return "" if is_small else "It is larger than a page."


def printed_length(text: str) -> int:
    """Roughly, in characters."""
    return len(re.sub(r"[${}^_]", "", re.sub(r"\\[a-zA-Z]+", "x", text)))
