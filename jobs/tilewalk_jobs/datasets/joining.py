"""How the variables of data sets join those that a request holds itself."""

import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import replace

from tilewalk_engine.common.faults import Fault, Refusal

from tilewalk_jobs.datasets.archive import Contents

CONSTANTS = ("pi", "inf")


def prefixed(prefix: str | None, name: str) -> str:
    if not prefix:
        return name
    bare = name.removesuffix("_")  # with a prefix, `lambda` is no keyword
    return unicodedata.normalize("NFKC", f"{prefix}_{bare if keyword.iskeyword(bare) else name}")


def mentioned_in(model: str) -> Callable[[str], bool]:
    """A test that is true of every name that the model might read."""
    text = unicodedata.normalize("NFKC", model)
    words = set(re.findall(r"\w+", text))
    words |= {f"{word}_" for word in words if keyword.iskeyword(word)}  # Stan may read `lambda`
    # A few characters of identifiers, such as combining marks, are not those of words.
    return lambda name: (
        name.partition(".")[0] in words  # `x.1` is a member of Stan's tuple `x`
        or (not re.fullmatch(r"\w+", name) and name in text)
    )


def joined(sources: Iterable[tuple[str, Contents]]) -> Contents:
    """A name that two sources give is left out, and becomes a clash."""
    whole = Contents()
    origins: dict[str, str] = {}
    for origin, contents in sources:
        whole.variables |= contents.variables
        whole.clashes |= contents.clashes
        for name in contents.variables:
            if name in origins:
                whole.clashes[name] = (
                    f"`{name}` is in both {origins[name]} and {origin}. "
                    "Rename one, or give a data set a `prefix`."
                )
            origins[name] = origin
    whole.variables = {k: v for k, v in whole.variables.items() if k not in whole.clashes}
    return whole


def explain_clashes(refusal: Refusal, clashes: dict[str, str]) -> Refusal:
    """A model that uses a clashing name finds it undefined. Say why it is."""
    causes = {name[:60]: cause for name, cause in clashes.items()}

    def explained(fault: Fault) -> Fault:
        named = re.match(r"`(.*?)`", fault.message)
        if fault.code == "unknown_name" and named and named[1] in causes:
            return replace(fault, code="clashing_name", message=causes[named[1]])
        return fault

    return Refusal(*map(explained, refusal.faults))
