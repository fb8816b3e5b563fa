"""What the user's function gets in place of an array or a number: it records what is done to it.

Data arrays are symbols too, with known values. Only so can `x[mask]` and `x[i] = ...` be seen when
the mask or the value depends on parameters.
"""

import dis
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.errors import COPIED, TABULATE
from tilewalk.tracing.graph import Array, Node, Shape, apply, constant
from tilewalk.tracing.paths import doubt, note_frame, recording, refuse
from tilewalk.tracing.store import Store

# By a name such as `numpy.sum`: what a function does to symbols. The `rules` package fills it.
RULES: dict[str, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}

USE_WHERE = "Keep the whole array, and choose its elements with np.where(mask, a, b)."


class Symbol:
    """With a `mask`, it stands for the elements that a test on parameters selects from `node`."""

    __array_priority__ = __pandas_priority__ = 10_000
    # These, and the other operators, are defined below.
    __mul__: Callable[..., Any]
    __radd__: Callable[..., Any]
    __sub__: Callable[..., Any]
    __lt__: Callable[..., Any]
    __ge__: Callable[..., Any]

    def __init__(self, node: Node, mask: Node | None = None) -> None:
        self.store, self.mask = Store(node), mask
        self._view: tuple[Array, Callable[[Node], Node]] | None = None
        self._seen: tuple[Node, Node] | None = None  # the store's node, and this view of it

    @property
    def node(self) -> Node:
        whole = self.store.read()
        if self._view is None:
            return whole
        if self._seen is None or self._seen[0] is not whole:
            self._seen = whole, self._view[1](whole)
        return self._seen[1]

    @property
    def places(self) -> Array:
        return self._view[0] if self._view else self.store.places

    @property
    def full_shape(self) -> Shape:
        return self._view[0].shape if self._view else self.store.base.shape

    @property
    def known(self) -> bool:
        return self.mask is None and self.node.value is not None

    def view(self, places: Array, derive: Callable[[Node], Node]) -> "Symbol":
        """A rearrangement, which shares this array's contents if NumPy's would."""
        if not np.may_share_memory(places, self.places):
            return Symbol(derive(self.node))
        result, earlier = Symbol(self.store.base), self._view[1] if self._view else None
        result.store = self.store
        result._view = places, (lambda whole: derive(earlier(whole))) if earlier else derive
        return result

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.full_shape if self.mask is None else (self.size,)

    @property
    def size(self) -> Any:
        if self.mask is None:
            return int(np.prod(self.full_shape))
        return wrap(graph.call("sum", self.mask))

    @property
    def ndim(self) -> int:
        return len(self.full_shape) if self.mask is None else 1

    @property
    def dtype(self) -> np.dtype[Any]:
        base = self.store.base
        return np.dtype(bool if base.boolean else float) if base.value is None else base.value.dtype

    def __len__(self) -> int:
        return len(plain(self).places)

    def __iter__(self) -> Iterator[Any]:
        return (self[place] for place in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if self.dtype.names:
            return adopt(unwrap(self)[unwrap(key)])
        if (mask := self._mask_in(key)) is not None:
            return Symbol(self.node, mask)
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if varies(first) and not lift(first).node.boolean:
            return _looked_up(plain(self[(slice(None), *rest)] if rest else self), lift(first))
        key = _fixed(key)
        places = plain(self).places[key]
        if not np.shape(places):
            return wrap(self.store.element(int(places)))
        if np.may_share_memory(places, self.places):
            return self.view(places, lambda node: graph.index(node, key))
        return Symbol(graph.take(self.store.read(), places))

    def __setitem__(self, key: Any, given: Any) -> None:
        value = lift(given)
        if (mask := self._mask_in(key)) is None:
            self.store.write(np.asarray(plain(self).places[_fixed(key)]), plain(value).node)
            return
        if value.mask is not mask and (value.mask or value.node.size != 1):
            refuse("The two sides select elements by different tests of parameters.", USE_WHERE)
        self.store.write(self.places, apply("where", mask, value.node, self.node))

    def _mask_in(self, key: Any) -> Node | None:
        key = key[0] if isinstance(key, tuple) and len(key) == 1 else key
        if not isinstance(key, Symbol) or key.known:
            return None
        if key.mask is not None and key.node is constant(np.arange(key.node.size)):
            key = Symbol(key.mask)  # from np.where(test)
        if not key.node.boolean:
            return None
        if key.full_shape != self.full_shape or key.mask is not self.mask:
            refuse("A mask that depends on parameters must have the array's own shape.", USE_WHERE)
        return apply("&", self.mask, key.node) if self.mask else key.node

    def __bool__(self) -> bool:
        if self.known:
            return bool(self.node.value)
        bool(plain(self).places)  # NumPy's own error for an array of several elements
        return recording.get().paths.decide(graph.as_boolean(graph.element(self.node, 0)))

    def __float__(self) -> float:
        if not self.known:
            caller = sys._getframe(1)
            if dis.opname[caller.f_code.co_code[caller.f_lasti]] == "BINARY_OP":
                return np.nan  # for a message, as in `"%f" % x`
            refuse(
                "This hands a value that depends on parameters to code that needs a plain number.",
                TABULATE,
            )
        return float(unwrap(self))

    def __index__(self) -> int:
        if not self.known:
            if self.full_shape:
                raise TypeError("only single integers can be an index")
            refuse(
                "An index, a size or a count of passes depends on parameters.",
                "Keep sizes fixed. Choose values with np.where, and look them up with np.interp.",
            )
        return operator.index(unwrap(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.known:
            return np.array(self.node.value, dtype)
        if self.mask is not None or self.node.boolean:
            refuse(
                "A test of parameters selects from something that is not a NumPy array.",
                f"Convert it with np.asarray first. Or else: {USE_WHERE}",
            )
        if dtype is not None and np.dtype(dtype) != object:
            float(self)
        cells = np.empty(self.node.size, object)
        for place in range(cells.size):
            cells[place] = wrap(graph.element(self.node, place))
        return cells.reshape(self.full_shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        return dispatch(ufunc if method == "__call__" else getattr(ufunc, method), args, options)

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        return dispatch(function, args, options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("T", "real", "flat"):
            return METHODS[name](self)
        if name in METHODS and (name in _REARRANGING or not self.known):
            return lambda *args, **options: METHODS[name](self, *args, **options)
        if not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")
        if not self.known and not callable(getattr(np.ndarray, name)):
            refuse(f"`.{name}` cannot be traced where it depends on parameters.", TABULATE)
        if callable(method := getattr(np.ndarray, name)):
            return lambda *args, **options: dispatch(method, (self, *args), options)
        return adopt(getattr(unwrap(self), name))

    def __copy__(self) -> "Symbol":
        return Symbol(self.node, self.mask)

    def __deepcopy__(self, _: Any) -> "Symbol":
        return self.__copy__()

    def __round__(self, digits: int | None = None) -> Any:
        return np.round(self, digits or 0)

    def __hash__(self) -> int:
        refuse(
            "This uses a value that depends on parameters as a key, as caches and pandas do.",
            "Leave a cache out. Turn a pandas column into an array with np.asarray.",
        )

    def __format__(self, _: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return "<traced>"


_REARRANGING = {"reshape", "ravel", "transpose", "squeeze", "copy", "fill"}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.abs, "invert": np.invert}
_COMPARISONS = {"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal}
_COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal}
_BINARY: dict[str, Any] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "pow": np.power}
_BINARY |= {"truediv": np.divide, "floordiv": np.floor_divide, "mod": np.remainder}
_BINARY |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_BINARY |= {"matmul": np.matmul, "divmod": np.divmod}


def _define_operators(name: str, ufunc: np.ufunc) -> None:
    def forward(*operands: Any) -> Any:
        if name in ("eq", "ne") and isinstance(operands[1], str | None):
            return name == "ne"
        return dispatch(ufunc, operands, {})

    def in_place(self: Symbol, other: Any) -> Any:
        return dispatch(ufunc, (self, other), {"out": self} if self.full_shape else {})

    setattr(Symbol, f"__{name}__", forward)
    if name in _BINARY:
        setattr(Symbol, f"__r{name}__", lambda self, other: dispatch(ufunc, (other, self), {}))
        setattr(Symbol, f"__i{name}__", in_place)


for _name, _ufunc in (_UNARY | _COMPARISONS | _BINARY).items():
    _define_operators(_name, _ufunc)


def _looked_up(table: Symbol, index: Symbol) -> Any:
    """`table[index]`, by interpolating at whole numbers. An index out of range gives NaN."""
    if table.ndim != 1:
        columns = [_looked_up(table[:, column], index) for column in range(table.full_shape[1])]
        return np.stack(columns, axis=index.ndim)
    size = len(table)
    place = np.where(index < 0, size + index, index)
    value = np.interp(place, np.arange(size), table)
    return np.where((place >= 0) & (place < size), value, np.nan)


def _fixed(key: Any) -> tuple[Any, ...]:
    parts = key if isinstance(key, tuple) else (key,)
    if varies(parts):
        refuse(
            "This index depends on parameters.",
            f"Look values up with np.interp. For a mask: {USE_WHERE}",
        )

    def whole(part: Any) -> Any:
        if isinstance(part, slice):
            ends = part.start, part.stop, part.step
            return slice(*(None if end is None else operator.index(end) for end in ends))
        return int(part) if isinstance(part, np.integer) else unwrap(part)

    return tuple(map(whole, parts))


def plain(value: Any) -> Symbol:
    """As a symbol whose shape is fixed."""
    symbol = lift(value)
    if symbol.mask is not None:
        refuse("This needs an array of fixed length, but a test of parameters chose it.", USE_WHERE)
    return symbol


def wrap(node: Node, mask: Node | None = None) -> Any:
    """A single known number is given as itself, so that all of Python can use it."""
    return node.value[()] if node.value is not None and not node.shape else Symbol(node, mask)


def lift(value: Any) -> Symbol:
    return value if isinstance(value, Symbol) else Symbol(node_of(value))


def held(value: Any, method: str = "__array__") -> Any:
    """What an object of the user's stands for, as lmfit's `Parameter` does, or else the value.

    The method is called directly, since NumPy and Python would not let it return a symbol.
    """
    is_holder = COPIED in vars(type(value)) and hasattr(type(value), method)
    return getattr(value, method)() if is_holder else value


def node_of(value: Any) -> Node:
    if isinstance(value := held(value), Symbol):
        return plain(value).node
    if isinstance(value, float | int):
        return constant(value if isinstance(value, bool) else float(value))
    if np.ma.is_masked(value) or hasattr(value, "unit"):
        refuse(
            f"A {type(value).__name__} meets a value that depends on parameters.",
            "Pass plain arrays: drop masked rows, and convert to fixed units, beforehand.",
        )
    if type(value).__module__.startswith("pandas"):
        doubt("Here pandas may skip NaN or match rows by label, as arrays do not.")
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list | tuple) and varies(value):
        parts = list(map(node_of, value))
        if not any(part.shape for part in parts):
            return graph.listed(parts)
        return graph.call("concatenate", *(graph.reshape(p, (1, *p.shape)) for p in parts))
    array = np.asarray(unwrap(value))
    if array.dtype.kind == "c":
        refuse("Complex numbers cannot be traced.", "Compute the real and imaginary parts apart.")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a {type(value).__name__} is not a number or an array of numbers")
    return constant(array)


def varies(value: Any) -> bool:
    """Whether it holds anything that depends on parameters."""
    if isinstance(value := held(value), Symbol):
        return not value.known
    if isinstance(value, np.ndarray) and value.dtype == object:
        return any(map(varies, value.flat))
    return isinstance(value, list | tuple) and any(map(varies, value))


def unwrap(value: Any) -> Any:
    """With arrays in place of known symbols, for code that is not traced."""
    if isinstance(value, Symbol) and value.known:
        return np.array(value.node.value)
    if type(value) in (list, tuple):
        return type(value)(map(unwrap, value))
    return getattr(value, "__tilewalk_original__", value)


def adopt(value: Any) -> Any:
    """With known symbols in place of arrays."""
    if type(value) in (np.ndarray, np.memmap, np.recarray) and value.shape:
        fits = value.dtype.kind in "biuf" or (value.dtype.names and not value.dtype.hasobject)
        return Symbol(constant(value)) if fits and type(value) is not np.recarray else value
    return type(value)(map(adopt, value)) if type(value) in (list, tuple) else value


def rule_name(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"numpy.{owner.__name__}.{name}"
    if isinstance(function, np.ufunc):
        return f"{'numpy' if getattr(np, name, None) is function else 'scipy'}.{name}"
    module = getattr(function, "__module__", None) or "numpy"
    if module.startswith(("numpy.polynomial", "numpy.ma", "numpy.random", "numpy.fft")):
        return ".".join([*module.split(".")[:2], name])
    return f"{module.partition('.')[0]}.{name}"


# These give views, or an array that is filled later, so they are traced on known values too.
_ALWAYS_TRACED = {"asarray", "asanyarray", "atleast_1d", "reshape", "ravel", "transpose"}
_FORMULAS = {"add", "subtract", "multiply", "divide", "power", "negative", "square", "sqrt"}
_FORMULAS |= {"log", "log10", "exp", "sin", "cos"}


def _is_traced(name: str, args: Any, options: dict[str, Any]) -> bool:
    if varies(args) or (options and varies(tuple(options.values()))):
        return True
    short = name.removeprefix("numpy.")
    if short in _ALWAYS_TRACED:
        return bool(args) and isinstance(args[0], Symbol) and not options
    return short in _FORMULAS and not options and all(map(_is_double, args))


def _is_double(value: Any) -> bool:
    return value.dtype == np.float64 if isinstance(value, Symbol) else type(value) in (int, float)


def dispatch(function: Any, args: Any, options: dict[str, Any]) -> Any:
    """Call a library's function: by its rule if parameters are involved, and as it is if not."""
    note_frame()
    name = rule_name(function)
    if "out" in options:
        return _into(function, args, **options)
    if not _is_traced(name, args, options):
        return call_as_is(function, args, options)
    if name not in RULES:
        refuse(f"`{name}` cannot be traced where its arguments depend on parameters.", TABULATE)
    return RULES[name](*args, **options)


def _into(function: Any, args: Any, out: Any, where: Any = True, **options: Any) -> Any:
    result = dispatch(function, args, options)
    out = out[0] if isinstance(out, tuple) else out
    if out is None:
        return result
    if where is not True:
        result = dispatch(np.where, (where, result, out), {})
    if isinstance(out, Symbol):
        out.store.write(out.places, lift(result).node)
        return out
    # The name on the left of `+=` gets the result. Any other name for the array does not.
    doubt("It changes, in place, an array that the tracer could not follow here.")
    return result


def call_as_is(function: Any, args: Any, options: dict[str, Any]) -> Any:
    given = [unwrap(argument) for argument in args]
    result = function(*given, **{word: unwrap(value) for word, value in options.items()})
    if result is None and args and isinstance(first := args[0], Symbol) and first.known:
        first.store.write(first.places, constant(given[0]))  # as `sort` and `fill_diagonal` work
    return adopt(result)
