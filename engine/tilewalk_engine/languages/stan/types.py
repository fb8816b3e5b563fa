"""Stan's types. Each is an array here: its array axes come first, then its rows and columns."""

from collections.abc import Sequence
from typing import NamedTuple

_AXES = {"vector": 1, "row_vector": 1, "matrix": 2}


class Type(NamedTuple):
    base: str  # int, real, vector, row_vector, matrix, void or function
    depth: int = 0  # of the arrays round it

    @property
    def axes(self) -> int:
        return self.depth + _AXES.get(self.base, 0)

    @property
    def promoted(self) -> "Type":
        return self._replace(base="real") if self.base == "int" else self

    def takes(self, other: "Type") -> bool:
        """Whether a value of the other type may be assigned to this one."""
        return self in (other, other.promoted)

    def indexed(self, kept: Sequence[bool]) -> "Type":
        """After indices on the first axes, of which some pick several elements."""
        kept = [*kept, *[True] * (self.axes - len(kept))]
        own = tuple(kept[self.depth :])
        base = self.base
        if not all(own):
            base = "real" if not any(own) else "vector" if own[0] else "row_vector"
        return Type(base, sum(kept[: self.depth]))

    def __str__(self) -> str:
        return f"array[{',' * (self.depth - 1)}] {self.base}" if self.depth else self.base


INT, REAL, VECTOR, ROW_VECTOR = Type("int"), Type("real"), Type("vector"), Type("row_vector")
MATRIX, VOID, FUNCTION = Type("matrix"), Type("void"), Type("function")


def common(types: Sequence[Type]) -> Type | None:
    """The type that takes all of these, if there is one."""
    return next((each for each in types if all(map(each.takes, types))), None)
