"""Loops, branches and tables in plain torch. The IPU's runner has PopTorch's in their place."""

from __future__ import annotations

from typing import Callable, List

from torch import Tensor

Body = Callable[..., List[Tensor]]


class Control:
    def repeat(self, count: int, body: Body, carried: list[Tensor]) -> list[Tensor]:
        for _ in range(count):
            carried = body(*carried)
        return carried

    def choose(self, test: Tensor, body: Body, otherwise: Body) -> list[Tensor]:
        return body() if test else otherwise()

    def write(self, table: Tensor, place: Tensor, row: Tensor) -> Tensor:
        """The table with that row at `place`, a single float. Its old value may be lost."""
        return table.index_copy_(0, place.long(), row[None])
