"""Ways to add up a function of many elements without applying it to each."""

import math
from abc import ABC, abstractmethod

from tilewalk_engine.backends.cpu import vector_maths
from tilewalk_engine.backends.cpu.code import Code, Value, Variable
from tilewalk_engine.backends.cpu.routines import call


class Accumulator(ABC):
    neutral = 0.0  # the element that adds nothing

    def __init__(self, code: Code) -> None:
        self.code = code
        self.sum = self._variable(0)

    def _variable(self, number: float) -> Variable:
        return Variable(self.code.constant(self.code.reals, number))

    @abstractmethod
    def add(self, x: Value) -> None: ...

    def flush(self) -> None:  # noqa: B027
        """Called after each tile of elements."""

    def total(self) -> Value:
        return self.sum.get()

    def doubts(self) -> list[Value]:
        """Masks of the lanes whose total may have left the range in which the shortcut holds."""
        return []


class Plain(Accumulator):
    """Several sums take turns, so that an addition need not wait for the one before."""

    def __init__(self, code: Code, turns: int) -> None:
        super().__init__(code)
        self._sums = [self.sum, *(self._variable(0) for _ in range(turns - 1))]

    def add(self, x: Value) -> None:
        first, *waiting = (variable.get() for variable in self._sums)
        for variable, value in zip(self._sums, [*waiting, first + x], strict=True):
            variable.set(value)

    def total(self) -> Value:
        first, *rest = (variable.get() for variable in self._sums)
        return sum(rest, first)


class Squares(Plain):
    def add(self, x: Value) -> None:
        super().add(x * x)

    def doubts(self) -> list[Value]:
        return [self.total().equals(math.inf)]


class Logarithms(Accumulator):
    """Exponents are added and mantissas multiplied, so the product cannot overflow."""

    neutral = 1.0

    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self._product, self._least, self._witness = map(self._variable, (1, 1, 0))
        self._exponents = Variable(code.constant(code.wholes, 0))

    def add(self, x: Value) -> None:
        exponent, mantissa = vector_maths.split_mantissa(x)
        self._product.set(self._product.get() * mantissa)
        self._exponents.set(self._exponents.get() + (exponent - 1023))
        self._least.set((self._least.get() < x).select(self._least.get(), x))
        self._witness.set(self._witness.get() + x)  # of a NaN or an infinity

    def flush(self) -> None:
        self.sum.set(
            self.sum.get() + call(vector_maths.log, self._product.get(), name="vector.log")
        )
        self._product.set(self.code.constant(self.code.reals, 1))

    def total(self) -> Value:
        total = self.sum.get() + self._exponents.get().to_real() * math.log(2)
        return self._undefined().select(math.nan, total)

    def _undefined(self) -> Value:
        return (self._least.get() < 0) | self._witness.get().differs(self._witness.get())

    def doubts(self) -> list[Value]:
        extreme = (self._least.get() < 2.0**-1022) | self._witness.get().equals(math.inf)
        return [extreme & ~self._undefined()]


class LogarithmsOfOnePlus(Accumulator):
    """For elements that are not negative. The product is kept less 1, so small ones still count."""

    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self._excess = self._variable(0)

    def add(self, x: Value) -> None:
        self._excess.set(self._excess.get() * x + (self._excess.get() + x))

    def flush(self) -> None:
        self.sum.set(
            self.sum.get() + call(vector_maths.log1p, self._excess.get(), name="vector.log1p")
        )
        self._excess.set(self.code.constant(self.code.reals, 0))

    def doubts(self) -> list[Value]:
        return [~(self.sum.get() < math.inf)]


class LogarithmsOfOnePlusSquares(LogarithmsOfOnePlus):
    def add(self, x: Value) -> None:
        super().add(x * x)


class Softpluses(LogarithmsOfOnePlus):
    """softplus(x) = max(x, 0) + log(1 + exp(-|x|)), where no factor is above 2."""

    neutral = -math.inf

    def add(self, x: Value) -> None:
        self.sum.set(self.sum.get() + (x > 0).select(x, 0))
        super().add(vector_maths.exp_of_negative(-abs(x)))

    def doubts(self) -> list[Value]:
        return []
