"""Where emitted code keeps an array: a row of lanes for each element."""

from __future__ import annotations

from dataclasses import dataclass

from tilewalk_engine.backends.cpu.code import Code, Value, Variable


@dataclass(frozen=True, eq=False)
class Rows:
    start: Value
    stride: Value | int

    def load(self, flat: Value) -> Value:
        return self.start.at(flat * self.stride).load(self.start.code.reals)

    def store(self, flat: Value, value: Value) -> None:
        self.start.at(flat * self.stride).store(value)

    def add(self, flat: Value, value: Value) -> None:
        self.store(flat, self.load(flat) + value)

    def lane_places(self, flat: Value) -> Value:
        """The words from `start`, where each lane has an element of its own."""
        return flat * self.stride + flat.code.lane_numbers()

    def onwards(self, flat: Value) -> Rows:
        return Rows(self.start.at(flat * self.stride), self.stride)


class Register:
    """For an array of one element."""

    def __init__(self, code: Code) -> None:
        self._variable = Variable(code.constant(code.reals, 0))

    def load(self, _: Value) -> Value:
        return self._variable.get()

    def store(self, _: Value, value: Value) -> None:
        self._variable.set(value)

    def onwards(self, _: Value) -> Register:
        return self


Memory = Rows | Register
