"""A model's file: its text, and the language that its name implies."""

import re
from pathlib import Path

from tilewalk.errors import Json, refusal
from tilewalk.files import read_text

_ASIDE = r'"[^"\n]*"|//[^\n]*|/\*.*?\*/'
_INCLUDE = r'#include[ \t]*(?:"(?P<quoted>[^"\n]+)"|<(?P<angled>[^>\n]+)>|(?P<bare>[^\s;]+))'
_PARTS = re.compile(f"{_INCLUDE}|{_ASIDE}|#[^\n]*", re.DOTALL)
_MOST_CHARACTERS = 10_000_000  # far past any server's limit, and short of exhausting memory


def read_model(path: Path, language: str | None = None) -> Json:
    """A spec's `model`, and its `language` unless that is the default."""
    if (language or path.suffix.lower().removeprefix(".")) != "stan":
        return {"model": read_text(path)} | ({"language": language} if language else {})
    return {"model": _with_includes([path]), "language": "stan"}


def _with_includes(paths: list[Path]) -> str:
    """The last file's text. What it includes goes on one line, so that lines keep their numbers."""
    text = read_text(paths[-1])
    length = len(text)

    def replaced(match: re.Match[str]) -> str:
        nonlocal length
        if not (name := match["quoted"] or match["angled"] or match["bare"]):
            return match[0] if len(paths) == 1 or match[0].startswith('"') else " "
        place = f"{paths[-1]}, line {text.count(chr(10), 0, match.start()) + 1},"
        folders = dict.fromkeys([paths[-1].parent, paths[0].parent])
        found = [path for folder in folders if (path := folder / name.lstrip("/")).is_file()]
        found += [Path(name)] * (Path(name).is_absolute() and Path(name).is_file())
        if not found:
            raise refusal(
                f"{place} includes {name}, which is not in {' or '.join(map(str, folders))}."
            )
        if any(map(found[0].samefile, paths)):
            raise refusal(f"{place} includes {name}, which is being included already.")
        included = re.sub(r"\s*\n\s*", " ", _with_includes([*paths, found[0]]))
        if (length := length + len(included)) > _MOST_CHARACTERS:
            raise refusal(f"{place} brings the program past {_MOST_CHARACTERS:,} characters.")
        return included

    return _PARTS.sub(replaced, text)
