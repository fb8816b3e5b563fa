"""Each element-wise primitive of the graph in LLVM, and the composites that have a quicker form."""

from collections.abc import Callable

from tilewalk_engine.backends.cpu import algorithms, vector_maths
from tilewalk_engine.backends.cpu.code import Value

Operation = Callable[..., Value]


def _ours(function: Operation) -> Operation:
    """Inlined only where it is hot: elsewhere a call costs little, and compiles much faster."""
    return lambda *x: vector_maths.call(
        function, *x, name=f"vector.{function.__name__}", inline=x[0].code.is_hot
    )


def _library(name: str) -> Operation:
    return lambda *x: vector_maths.call(vector_maths.by_lane(name), *x, name=name)


OPERATIONS: dict[str, Operation] = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "remainder": _ours(vector_maths.remainder),
    "power": _ours(vector_maths.power),
    "negative": lambda x: -x,
    "minimum": lambda x, y: x.differs(x).select(x, (x < y).select(x, y)),
    "maximum": lambda x, y: x.differs(x).select(x, (x > y).select(x, y)),
    "abs": abs,
    "floor": lambda x: x.code.intrinsic("floor", x),
    "sqrt": lambda x: x.code.intrinsic("sqrt", x),
    "exp": _ours(vector_maths.exp),
    "expm1": _ours(vector_maths.expm1),
    "log": _ours(vector_maths.log),
    "log1p": _ours(vector_maths.log1p),
    "softplus": _ours(vector_maths.softplus),
    "sin": _ours(vector_maths.sin),
    "cos": _ours(vector_maths.cos),
    "arcsin": _library("asin"),
    "arccos": _library("acos"),
    "arctan": _library("atan"),
    "arctan2": _library("atan2"),
    "sinh": _library("sinh"),
    "cosh": _library("cosh"),
    "erf": _library("erf"),
    "erfc": _library("erfc"),
    "gammaln": _ours(vector_maths.gammaln),
    "beta_fraction": lambda *x: vector_maths.call(algorithms.beta_fraction, *x, name="fraction"),
    "beta_fraction_slope": lambda *x: vector_maths.call(
        algorithms.beta_fraction_slope, *x, name="fraction_slope"
    ),
    "log1p_square": _ours(vector_maths.log1p_square),
    "softplus_slope": _ours(vector_maths.softplus_slope),
    "less": lambda x, y: x < y,
    "less_equal": lambda x, y: x <= y,
    "equal": lambda x, y: x.equals(y),
    "not_equal": lambda x, y: x.differs(y),
    "isnan": lambda x: x.differs(x),
    "and": lambda x, y: x & y,
    "or": lambda x, y: x | y,
    "not": lambda x: ~x,
    "where": lambda test, x, y: test.select(x, y),
    "number": lambda flags: flags.select(1, 0),
}
