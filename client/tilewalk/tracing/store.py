"""The changing contents of one array, which its views share."""

from functools import cached_property
from itertools import count

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.graph import Array, Node, apply, constant
from tilewalk.tracing.paths import recording, refuse

births = count()


class Store:
    """Single elements wait in `cells`, so that a loop which fills an array takes linear time."""

    def __init__(self, node: Node) -> None:
        self.base = node
        self.cells: dict[int, Node] = {}
        self.birth = next(births)

    @cached_property
    def places(self) -> Array:
        return np.arange(self.base.size).reshape(self.base.shape)

    def element(self, place: int) -> Node:
        return self.cells.get(place) or graph.element(self.base, place)

    def read(self) -> Node:
        if self.cells:
            self._announce()
            places = sorted(self.cells)
            values = graph.listed([self.cells[place] for place in places])
            self.base, self.cells = _replaced(self.base, np.array(places), values), {}
        return self.base

    def write(self, places: Array, value: Node) -> None:
        self._announce()
        value = self.fitted(value)
        while len(value.shape) > places.ndim and value.shape[0] == 1:
            value = graph.reshape(value, value.shape[1:])
        if not places.shape:
            self.cells[int(places)] = graph.broadcast(value, ())
        elif places.size:
            self.base = _replaced(self.read(), places, value)

    def fitted(self, value: Node) -> Node:
        """The value as this array's type would hold it."""
        if self.base.boolean:
            return graph.as_boolean(value)
        if self.base.value is None or self.base.value.dtype == np.float64:
            return graph.as_number(value)
        if value.value is not None:
            return constant(value.value.astype(self.base.value.dtype))
        if not value.boolean:
            refuse(
                f"This puts a value that depends on parameters in an array of "
                f"{self.base.value.dtype}, which rounds it.",
                "Make the array with dtype=float. np.zeros_like copies the type of its argument.",
            )
        return graph.as_number(value)

    def _announce(self) -> None:
        for listener in recording.get().before_write:
            listener(self)


def _replaced(base: Node, places: Array, value: Node) -> Node:
    if base.value is not None and value.value is not None and places.size < base.size:
        cells = base.value.copy()
        cells.flat[places.ravel()] = np.broadcast_to(value.value, places.shape).ravel()
        return constant(cells)
    source = np.full(base.size, -1)
    source[places] = np.broadcast_to(np.arange(value.size).reshape(value.shape), places.shape)
    written = (source >= 0).reshape(base.shape)
    if value.shape:
        value = graph.take(value, np.maximum(source, 0).reshape(base.shape))
    if written.all():
        return graph.broadcast(value, base.shape)
    return apply("where", constant(written), value, base)
