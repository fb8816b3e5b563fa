"""Stan's types. Each is an array here: its array axes come first, then its rows and columns."""

from collections.abc import Sequence
from typing import NamedTuple

_AXES = {"vector": 1, "row_vector": 1, "matrix": 2}


class Type(NamedTuple):
    base: str  # int, real, vector, row_vector, matrix, tuple, void or function
    depth: int = 0  # of the arrays round it
    members: tuple["Type", ...] = ()  # of a tuple

    @property
    def axes(self) -> int:
        return self.depth + _AXES.get(self.base, 0)

    @property
    def promoted(self) -> "Type":
        return self._replace(base="real") if self.base == "int" else self

    def takes(self, other: "Type") -> bool:
        """Whether a value of the other type may be assigned to this one."""
        if not self.members:
            return self in (other, other.promoted)
        is_alike = (self.depth, len(self.members)) == (other.depth, len(other.members))
        return is_alike and all(map(Type.takes, self.members, other.members))

    def deeper(self, levels: int) -> "Type":
        return self._replace(depth=self.depth + levels)

    def leaves(self) -> list[tuple[str, "Type"]]:
        """What holds its numbers, each with a suffix such as `.2.1`. An array of tuples is held as
        a tuple of arrays.
        """
        return [
            (f".{number}{suffix}", leaf.deeper(self.depth))
            for number, member in enumerate(self.members, 1)
            for suffix, leaf in member.leaves()
        ] or [("", self)]

    def indexed(self, kept: Sequence[bool]) -> "Type":
        """After indices on the first axes, of which some pick several elements."""
        kept = [*kept, *[True] * (self.axes - len(kept))]
        own = tuple(kept[self.depth :])
        base = self.base
        if not all(own):
            base = "real" if not any(own) else "vector" if own[0] else "row_vector"
        return Type(base, sum(kept[: self.depth]), self.members)

    def __str__(self) -> str:
        base = f"tuple({', '.join(map(str, self.members))})" if self.members else self.base
        return f"array[{',' * (self.depth - 1)}] {base}" if self.depth else base


INT, REAL, VECTOR, ROW_VECTOR = Type("int"), Type("real"), Type("vector"), Type("row_vector")
MATRIX, VOID, FUNCTION = Type("matrix"), Type("void"), Type("function")


def common(types: Sequence[Type]) -> Type | None:
    """The type that takes all of these, if there is one."""
    if len({(each.depth, len(each.members)) for each in types}) == 1 and types[0].members:
        members = [common(own) for own in zip(*(each.members for each in types), strict=True)]
        return types[0]._replace(members=tuple(filter(None, members))) if all(members) else None
    return next((each for each in types if all(map(each.takes, types))), None)
