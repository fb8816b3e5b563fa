"""The repository's examples: each model in `examples/NAME/`, with the data beside it."""

import json
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

_IN_WHEEL = Path(__file__).with_name("shipped_examples")
_IN_CHECKOUT = Path(__file__).parents[3] / "examples"
_SIMPLEST = "line"


@dataclass(frozen=True)
class Example:
    id: str
    title: str
    description: str
    path: Path

    @property
    def data_file(self) -> Path:
        return next(self.path.parent.glob("data.*"))

    @property
    def sampler(self) -> dict[str, Any]:
        settings = self.path.with_name("sampler.json")
        return json.loads(settings.read_bytes()) if settings.exists() else {}


def _example(path: Path) -> Example:
    words = [path.parent.name, *([] if path.stem == "model" else [path.stem])]
    lines = path.read_text(encoding="utf-8").splitlines()
    comment = " ".join(line.lstrip("# ") for line in takewhile(lambda text: text[:1] == "#", lines))
    title = ": ".join(words).replace("_", " ").replace("-", " ").capitalize()
    return Example("-".join(words), title, comment.split(". ")[0].removesuffix(".") + ".", path)


@cache
def examples() -> dict[str, Example]:
    folder = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT
    paths = sorted(folder.glob("*/*.tw"), key=lambda path: (path.parent.name != _SIMPLEST, path))
    return {example.id: example for example in map(_example, paths)}
