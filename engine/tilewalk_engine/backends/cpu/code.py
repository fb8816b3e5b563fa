"""LLVM's IR builder behind Python's operators, so that generated code reads like its formula."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from tilewalk_engine.backends.cpu.target import Target

REAL, WHOLE, FLAG, POINTER = ir.DoubleType(), ir.IntType(64), ir.IntType(1), ir.PointerType()
NOTHING, _INT32 = ir.VoidType(), ir.IntType(32)


def element_type(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _operator(on_reals: str, on_wholes: str, swapped: bool = False) -> Callable[..., Value]:
    def apply(self: Value, other: Operand) -> Value:
        pair = self.code.alike(other, self) if swapped else self.code.alike(self, other)
        if element_type(self.type) == REAL:
            result = getattr(self.code.builder, on_reals)(*pair, flags=self.code.flags)
        else:
            result = getattr(self.code.builder, on_wholes)(*pair)
        return Value(self.code, result)

    return apply


def _comparison(symbol: str) -> Callable[..., Value]:
    def apply(self: Value, other: Operand) -> Value:
        builder = self.code.builder
        on_reals = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = on_reals if element_type(self.type) == REAL else builder.icmp_signed
        return Value(self.code, compare(symbol, *self.code.alike(self, other)))

    return apply


class Value:
    """A number, flag or pointer, or one for each lane. Python's numbers take the other's type."""

    def __init__(self, code: Code, raw: Any) -> None:
        self.code, self.raw, self.type = code, raw, raw.type

    __add__, __radd__ = _operator("fadd", "add"), _operator("fadd", "add", True)
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", True)
    __mul__, __rmul__ = _operator("fmul", "mul"), _operator("fmul", "mul", True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", True)
    __floordiv__, __mod__ = _operator("", "udiv"), _operator("", "urem")
    __and__, __or__, __xor__ = _operator("", "and_"), _operator("", "or_"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ["<", "<=", ">", ">="])
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Value:
        return Value(self.code, self.code.builder.fneg(self.raw))

    def __invert__(self) -> Value:
        return self ^ 1

    def __abs__(self) -> Value:
        return self.code.intrinsic("fabs", self)

    def _cast(self, instruction: str, element: Any) -> Value:
        lanes = isinstance(self.type, ir.VectorType)
        kind = ir.VectorType(element, self.type.count) if lanes else element
        return Value(self.code, getattr(self.code.builder, instruction)(self.raw, kind))

    def bits(self) -> Value:
        return self._cast("bitcast", WHOLE)

    def from_bits(self) -> Value:
        return self._cast("bitcast", REAL)

    def to_real(self) -> Value:
        return self._cast("sitofp", REAL)

    def to_whole(self) -> Value:
        return self._cast("zext" if element_type(self.type) == FLAG else "fptosi", WHOLE)

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        if not isinstance(if_true, Value) and not isinstance(if_false, Value):
            if_true = self.code.constant(self.code.reals, if_true)
        pair = self.code.alike(if_true, if_false)
        return Value(self.code, self.code.builder.select(self.raw, *pair))

    def any(self) -> Value:
        packed = self.code.builder.bitcast(self.raw, ir.IntType(self.type.count))
        return Value(self.code, packed).differs(0)

    def spread(self) -> Value:
        """The same value in every lane."""
        builder, lanes = self.code.builder, self.code.lanes
        empty = ir.Constant(ir.VectorType(self.type, lanes), ir.Undefined)
        first = builder.insert_element(empty, self.raw, _INT32(0))
        zeros = ir.Constant(ir.VectorType(_INT32, lanes), None)
        return Value(self.code, builder.shuffle_vector(first, empty, zeros))

    # Memory is addressed in words of eight bytes, which is the size of all that it holds.
    def at(self, words: Operand) -> Value:
        offset = words.raw if isinstance(words, Value) else WHOLE(words)
        return Value(self.code, self.code.builder.gep(self.raw, [offset], source_etype=WHOLE))

    def load(self, kind: Any) -> Value:
        return Value(self.code, self.code.builder.load(self.raw, typ=kind, align=8))

    def store(self, value: Value) -> None:
        self.code.builder.store(value.raw, self.raw, align=8)


Operand = Value | float


class Variable:
    """A value that a loop or a branch changes. LLVM turns it into a register."""

    def __init__(self, first: Value) -> None:
        self._type, builder = first.type, first.code.builder
        with builder.goto_entry_block():
            slot = builder.alloca(first.type)
        slot.type = POINTER
        self._slot = Value(first.code, slot)
        self.set(first)

    def get(self) -> Value:
        return self._slot.load(self._type)

    def set(self, value: Value) -> None:
        self._slot.store(value)


class Code:
    """One function under construction."""

    def __init__(
        self,
        module: Any,
        name: str,
        result: Any,
        arguments: Sequence[Any],
        target: Target,
        lanes: int,
    ) -> None:
        self.module, self.target, self.lanes = module, target, lanes
        self.reals, self.wholes = ir.VectorType(REAL, lanes), ir.VectorType(WHOLE, lanes)
        self.function = ir.Function(module, ir.FunctionType(result, arguments), name)
        self.function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        body = self.function.append_basic_block()
        self.builder.branch(body)
        self.builder.position_at_end(body)
        self.arguments = [Value(self, argument) for argument in self.function.args]
        self.flags: tuple[str, ...] = ()
        self.loop_depth = 0
        self.in_fallback = self.on_data = False

    def constant(self, kind: Any, number: Any) -> Value:
        element = element_type(kind)
        single = element(float(number) if element == REAL else int(number))
        if kind == element:
            return Value(self, single)
        splat = ir.FormattedConstant(element, f"splat ({single})")
        splat.type = kind  # given the vector type, llvmlite would spell out each lane
        return Value(self, splat)

    @property
    def is_hot(self) -> bool:
        """Whether a job may spend its time here: in a loop over the data."""
        return self.loop_depth > 0 and self.on_data and not self.in_fallback

    def whole(self, number: int) -> Value:
        return self.constant(WHOLE, number)

    def alike(self, *operands: Operand) -> list[Any]:
        """The operands with one type: a single value beside lanes is spread over them."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        kind = next((v.type for v in values if isinstance(v.type, ir.VectorType)), values[0].type)
        return [
            self.constant(kind, operand).raw
            if not isinstance(operand, Value)
            else (operand if operand.type == kind else operand.spread()).raw
            for operand in operands
        ]

    def call(self, name: str, result: Any, *arguments: Any, **options: Any) -> Value:
        """Call a function of this module, or one that the process provides."""
        raw = [a.raw if isinstance(a, Value) else a for a in arguments]
        signature = ir.FunctionType(result, [argument.type for argument in raw])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return Value(self, self.builder.call(function, raw, **options))

    def call_address(self, address: Value, *pointers: Value) -> None:
        signature = ir.FunctionType(NOTHING, [POINTER] * len(pointers))
        function = self.builder.inttoptr(address.raw, signature.as_pointer())
        self.builder.call(function, [pointer.raw for pointer in pointers])

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        raw = self.alike(*operands)
        kind = raw[0].type
        lanes = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
        return self.call(f"llvm.{name}.{lanes}{element_type(kind).intrinsic_name}", kind, *raw)

    def lane_numbers(self) -> Value:
        return Value(self, ir.Constant(self.wholes, list(range(self.lanes))))

    def _lane_addresses(self, row: Value, places: Value) -> tuple[Any, Value]:
        pointers = row.at(places).raw
        pointers.type = ir.VectorType(POINTER, self.lanes)  # llvmlite assumes a single one
        return pointers, self.constant(ir.VectorType(FLAG, self.lanes), 1)

    def gather(self, row: Value, places: Value) -> Value:
        """Load `row[place]` in each lane."""
        name = f"llvm.masked.gather.v{self.lanes}f64.v{self.lanes}p0"
        addresses = self._lane_addresses(row, places)
        return self.call(name, self.reals, *addresses, self.constant(self.reals, 0))

    def scatter(self, row: Value, places: Value, values: Value) -> None:
        """Store to `row[place]` in each lane."""
        name = f"llvm.masked.scatter.v{self.lanes}f64.v{self.lanes}p0"
        self.call(name, NOTHING, values, *self._lane_addresses(row, places))

    def look_up(self, table: Sequence[int], places: Value) -> Value:
        """`table[place % 16]` in each lane. Only for AVX-512: two registers hold the table."""
        assert self.target.has("avx512f")
        assert len(table) == 16
        register = ir.VectorType(WHOLE, 8)
        low, high = (ir.Constant(register, list(part)) for part in (table[:8], table[8:]))
        found = [
            self.call(
                "llvm.x86.avx512.vpermi2var.q.512",
                register,
                low,
                self._shuffled(places.raw, places.raw, range(first, first + 8)),
                high,
            ).raw
            for first in range(0, self.lanes, 8)
        ]
        while len(found) > 1:
            pairs = zip(found[::2], found[1::2], strict=True)
            found = [self._shuffled(a, b, range(2 * a.type.count)) for a, b in pairs]
        return Value(self, found[0])

    def _shuffled(self, first: Any, second: Any, places: range) -> Any:
        mask = ir.Constant(ir.VectorType(_INT32, len(places)), list(places))
        return self.builder.shuffle_vector(first, second, mask)

    def stack_words(self, count: int) -> Value:
        with self.builder.goto_entry_block():
            words = self.builder.alloca(WHOLE, count)
        words.type = POINTER
        return Value(self, words)

    @contextmanager
    def repeat(self, count: Value) -> Iterator[Value]:
        """A loop over `range(count)`, where `count` is at least 1."""
        before, body = self.builder.block, self.function.append_basic_block()
        self.builder.branch(body)
        self.builder.position_at_end(body)
        index = Value(self, self.builder.phi(WHOLE))
        self.loop_depth += 1
        yield index
        self.loop_depth -= 1
        following, after = index + 1, self.function.append_basic_block()
        index.raw.add_incoming(WHOLE(0), before)
        index.raw.add_incoming(following.raw, self.builder.block)
        self.builder.cbranch((following < count).raw, body, after)
        self.builder.position_at_end(after)

    @contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, after = (self.function.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().raw, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    @contextmanager
    def when(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        with self.builder.if_then(condition.raw, likely=False if rare else None):
            yield
