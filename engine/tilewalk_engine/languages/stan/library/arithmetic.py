"""Operators, and the functions that work element by element."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays, logarithms, maths, special
from tilewalk_engine.graph.choices import logsumexp, numbers
from tilewalk_engine.graph.maths import (
    equal,
    exp,
    expit,
    expm1,
    floor,
    gammaln,
    isnan,
    log,
    log1p,
    log_rising,
    maximum,
    minimum,
    softplus,
    sqrt,
    square,
    stop_gradient,
    where,
)
from tilewalk_engine.graph.node import Node, as_node, constant
from tilewalk_engine.languages.stan.library.requirements import (
    fail_if,
    same_sizes,
    size_fault,
    sizes_text,
)
from tilewalk_engine.languages.stan.library.table import row
from tilewalk_engine.languages.stan.types import INT, REAL, Type
from tilewalk_engine.model.distributions import tails
from tilewalk_engine.model.functions import FUNCTIONS

Formula = Callable[..., Node]


def _of_containers(*given: Type) -> Type | None:
    """The containers must agree, but that arrays of numbers may stand beside vectors."""
    containers = [each for each in given if each.axes]
    if len({each.axes for each in containers}) > 1:
        return None
    return max(containers, key=lambda each: -each.depth, default=REAL).promoted


def _whole_if_all(*given: Type) -> Type | None:
    found = _of_containers(*given)
    return found._replace(base="int") if found and all(t.base == "int" for t in given) else found


def _of_one_type(*given: Type) -> Type | None:
    containers = {each for each in given if each.axes}
    return None if len(containers) > 1 or any(t.depth for t in given) else _whole_if_all(*given)


def _quiet(ufunc: Callable[..., Any]) -> Callable[..., Any]:
    return np.errstate(all="ignore")(ufunc)


def each(
    names: str,
    formula: Formula,
    signatures: str = "any",
    result: Callable[..., Type | None] = _of_containers,
    on_numbers: Callable[..., Any] | None = None,
) -> None:
    def build(*arguments: Node) -> Node:
        same_sizes(names.split()[0], *arguments)
        return formula(*arguments)

    row(names, signatures, build, result, on_numbers=on_numbers, each_element=True)


def on_data(name: str, function: Callable[..., Any]) -> Formula:
    """For what has no graph, and so no gradient."""

    def build(*arguments: Node | int) -> Node:
        given = [a.value if isinstance(a, Node) else a for a in arguments]
        if any(each is None for each in given):
            message = f"Tilewalk has Stan's `{name}` only for data, and this uses parameters."
            raise Fault("unsupported", message)
        try:
            return constant(np.asarray(_quiet(function)(*given), np.float64), uses_data=True)
        except ValueError as error:  # as NumPy's linear algebra raises
            raise Fault("domain", f"`{name}` cannot be computed: {error}.") from None

    return build


def exact_on_data(name: str, function: Callable[..., Any], formula: Formula) -> Formula:
    """SciPy's or NumPy's function where the data decides it, and otherwise the formula."""

    def build(*arguments: Node) -> Node:
        is_known = all(argument.value is not None for argument in arguments)
        return (on_data(name, function) if is_known else formula)(*arguments)

    return build


def _within(name: str, formula: Formula, low: float, high: float) -> Formula:
    def build(x: Node) -> Node:
        for test in [x < low] * (low > -math.inf) + [x > high] * (high < math.inf):
            fail_if(test, f"`{name}` is for {low:g} to {high:g}, but{{place}} is {{value}}", x)
        return formula(x)

    return build


def _of_positive(name: str, formula: Formula, count: int) -> Formula:
    """Its first so many arguments must not be negative."""

    def build(*given: Node) -> Node:
        for x in given[:count]:
            fail_if(x < 0, f"`{name}` is for 0 or more, but{{place}} is {{value}}", x)
        return formula(*given)

    return build


def _sign(x: Node) -> Node:
    return where(x < 0, -1, 1)


def truncated(x: Node) -> Node:
    return where(x < 0, -floor(-x), floor(x))


def _nonzero(divisor: Node) -> Node:
    fail_if(equal(divisor, 0), "An integer is divided by 0")
    return divisor


def _fmod(x: Node, y: Node) -> Node:
    return _sign(x) * maths.remainder(abs(x), abs(y))


def _ignoring_nan(formula: Formula) -> Formula:
    return lambda x, y: where(isnan(x), y, where(isnan(y), x, formula(x, y)))


def _asinh(x: Node) -> Node:
    size = maths.magnitude(x)
    return _sign(x) * where(
        size > 1e100, log(size) + math.log(2), log1p(size + size * size / (1 + sqrt(1 + x * x)))
    )


def _tgamma(x: Node) -> Node:
    sign = where((x < 0) & (maths.remainder(floor(x), 2) > 0), -1, 1)
    return where(equal(x, floor(x)) & (x <= 0), math.nan, sign * exp(gammaln(x)))


def _upper_quantile(log_mass: Node) -> Node:
    """Of the normal, for a tail of at most a half: Newton's steps from Hastings's (1955) fit."""
    t = sqrt(-2 * log_mass)
    top, bottom = (2.515517, 0.802853, 0.010328), (1, 1.432788, 0.189269, 0.001308)
    z = t - maths.polynomial(t, top) / maths.polynomial(t, bottom)
    for _ in range(3):
        z = stop_gradient(z)
        tail = special.log_normal_sides(z)[1]
        z = z + (tail - log_mass) * exp(tail + 0.5 * z * z + 0.5 * math.log(2 * math.pi))
    return where(log_mass > -math.inf, z, -log_mass)


def _quantile_of_log(log_p: Node) -> Node:
    is_low = log_p < -math.log(2)
    return where(is_low, -1, 1) * _upper_quantile(where(is_low, log_p, tails.complement(log_p)))


def _quantile(p: Node) -> Node:
    return _sign(p - 0.5) * _upper_quantile(log(where(p < 0.5, p, 1 - p)))


def _log_beta(a: Node, b: Node) -> Node:
    return gammaln(minimum(a, b)) - log_rising(maximum(a, b), minimum(a, b))


def _log_choose(n: Node, k: Node) -> Node:
    fail_if((k < -1) | (n - k < -1), "`lchoose(n, k)` needs k from -1 to n + 1")
    least = minimum(k, n - k)
    return where(least > -1, log_rising(n - least + 1, least) - gammaln(least + 1), -math.inf)


def _choose(n: Node, k: Node) -> Node:
    fail_if((n < 0) | (k < 0), "`choose` needs integers that are not negative")
    return where(k > n, 0, floor(exp(_log_choose(n, minimum(k, n))) + 0.5))


def _log1m_exp(x: Node) -> Node:
    return where(x > 0, math.nan, tails.complement(x))


def _log_diff_exp(x: Node, y: Node) -> Node:
    return where(equal(y, -math.inf), x, x + _log1m_exp(y - x))


def _share(theta: Node) -> Node:
    for test in (theta < 0, theta > 1):
        fail_if(test, "A share of `log_mix` must be from 0 to 1, but{place} is {value}", theta)
    return theta


def _log_mix(theta: Node, first: Node, second: Node) -> Node:
    rest = logarithms.log_complement(_share(theta))
    return maths.logaddexp(logarithms.log_of(theta) + first, rest + second)


def _log_mix_of_many(theta: Node, densities: Node) -> Node:
    if theta.shape != densities.shape[-1:]:
        raise size_fault(
            f"`log_mix` needs equal sizes, and these are {sizes_text(theta, densities)}."
        )
    return arrays.total(logsumexp(logarithms.log_of(_share(theta)) + densities, -1))


def _falling(x: Node, n: Node) -> Node:
    """With few factors, the product itself, which holds for any x."""
    if n.value is not None and 0 <= n.value.min() <= n.value.max() <= 20:
        return math.prod(
            (where(n > k, x - k, 1) for k in range(int(n.value.max()))), start=0 * x + 1
        )
    fail_if(n < 0, "A factorial needs a count that is not negative")
    return _tgamma(x + 1) / _tgamma(x + 1 - n)


def _operators() -> None:
    pair, either = "any, any", "real, any; any, real"
    each("+ add", operator.add, pair, _of_one_type, operator.add)
    each("- subtract", operator.sub, pair, _of_one_type, operator.sub)
    each("* multiply", operator.mul, either, _of_one_type, operator.mul)
    each(".* elt_multiply", operator.mul, pair, _of_one_type, operator.mul)
    each("/ %/% divide", lambda a, b: truncated(a / _nonzero(b)), "int, int", _of_one_type)
    each("elt_divide", lambda a, b: truncated(a / _nonzero(b)), "int, int", _of_one_type)
    each("% modulus", lambda a, b: _fmod(a, _nonzero(b)), "int, int", _of_one_type)
    divide, power = _quiet(np.divide), _quiet(np.power)
    each("/ divide", operator.truediv, "any, real", lambda *t: _of_one_type(*t, REAL), divide)
    each("./ elt_divide divide", operator.truediv, pair, lambda *t: _of_one_type(*t, REAL), divide)
    each("^", maths.power, "real, real", on_numbers=power)
    each(".^ pow", maths.power, pair, on_numbers=power)
    each("- minus", operator.neg, result=_whole_if_all, on_numbers=operator.neg)
    each("+ plus", lambda x: x, result=_whole_if_all, on_numbers=operator.pos)
    each("! logical_negation", lambda x: equal(x, 0), "real", lambda _: INT, operator.not_)
    tests: dict[str, tuple[Formula, Any]] = {
        **{"< logical_lt": (operator.lt,) * 2, "<= logical_lte": (operator.le,) * 2},
        **{"> logical_gt": (operator.gt,) * 2, ">= logical_gte": (operator.ge,) * 2},
        "== logical_eq": (equal, operator.eq),
        "!= logical_neq": (maths.not_equal, operator.ne),
        "logical_and": (lambda a, b: maths.not_equal(a, 0) & maths.not_equal(b, 0), None),
        "logical_or": (lambda a, b: maths.not_equal(a, 0) | maths.not_equal(b, 0), None),
    }
    for name, (formula, quick) in tests.items():
        each(name, formula, "real, real", lambda *_: INT, quick)


_CONSTANTS = {
    **{"pi": math.pi, "e": math.e, "sqrt2": math.sqrt(2), "log2": math.log(2)},
    **{"log10": math.log(10), "not_a_number": math.nan, "machine_precision": 2.0**-52},
    **{"positive_infinity": math.inf, "negative_infinity": -math.inf},
}
_SAME_NAME = "exp expm1 log log10 sqrt floor sin cos tan sinh cosh tanh erf erfc logit digamma"
_OF_ONE: dict[str, Formula] = {
    **{name: FUNCTIONS[name] for name in _SAME_NAME.split()},
    **{f"a{name}": FUNCTIONS[f"arc{name}"] for name in ("sin", "cos", "tan")},
    "fabs": abs,
    "ceil": lambda x: -floor(-x),
    "round": lambda x: _sign(x) * (floor(abs(x)) + (abs(x) - floor(abs(x)) >= 0.5)),
    "trunc": truncated,
    "step": lambda x: where(x < 0, 0, 1),
    "square": square,
    "cbrt": lambda x: _sign(x) * maths.power(abs(x), as_node(1 / 3)),
    "exp2": lambda x: maths.power(as_node(2), x),
    "log2": exact_on_data("log2", np.log2, lambda x: log(x) / math.log(2)),
    "inv": lambda x: 1 / x,
    "inv_sqrt": lambda x: 1 / sqrt(x),
    "inv_square": lambda x: 1 / square(x),
    "asinh": _asinh,
    "acosh": _within("acosh", lambda x: log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)), 1, math.inf),
    "atanh": _within("atanh", lambda x: 0.5 * (log1p(x) - log1p(-x)), -1, 1),
    "inv_logit": expit,
    "inv_cloglog": lambda x: -expm1(-exp(x)),
    "Phi": lambda x: 0.5 * FUNCTIONS["erfc"](-math.sqrt(0.5) * x),
    "Phi_approx": lambda x: expit(0.07056 * x * x * x + 1.5976 * x),
    "inv_Phi std_normal_qf": _within("inv_Phi", _quantile, 0, 1),
    "std_normal_log_qf": _within("std_normal_log_qf", _quantile_of_log, -math.inf, 0),
    "inv_erfc": lambda x: -math.sqrt(0.5) * _quantile(0.5 * x),
    "lgamma": FUNCTIONS["gammaln"],
    "tgamma": _tgamma,
    "log1p": _within("log1p", logarithms.log_one_plus, -1, math.inf),
    "log1m": _within("log1m", logarithms.log_complement, -math.inf, 1),
    "log1p_exp": softplus,
    "log1m_exp": _log1m_exp,
    "log_inv_logit": lambda x: -softplus(-x),
    "log1m_inv_logit": lambda x: -softplus(x),
}
_OF_TWO: dict[str, Formula] = {
    "fmin": _ignoring_nan(minimum),
    "fmax": _ignoring_nan(maximum),
    "fdim": lambda x, y: where(x <= y, 0, x - y),
    "fmod": _fmod,
    "hypot": lambda x, y: sqrt(x * x + y * y),
    "atan2": FUNCTIONS["arctan2"],
    "ldexp": lambda x, n: x * maths.power(as_node(2), n),
    "lmultiply multiply_log": logarithms.times_log,
    "log_sum_exp": maths.logaddexp,
    "log_diff_exp": _log_diff_exp,
    "log_inv_logit_diff": lambda x, y: _log1m_exp(y - x) - softplus(-x) - softplus(y),
    "binary_log_loss": lambda y, p: -where(y, logarithms.log_of(p), logarithms.log_complement(p)),
    "lbeta": _log_beta,
    "beta": lambda a, b: exp(_log_beta(a, b)),
    "lchoose binomial_coefficient_log": _log_choose,
    "log_rising_factorial": log_rising,
    "log_falling_factorial": lambda x, n: log_rising(x - n + 1, n),
    "gamma_p": lambda a, z: where(z > 0, exp(tails.gamma(a, z)[0]), sqrt(z)),
    "gamma_q": lambda a, z: where(z > 0, exp(tails.gamma(a, z)[1]), 1 + sqrt(z)),
}
_POSITIVE = {"lbeta": 2, "gamma_p": 2, "gamma_q": 2, "inc_beta": 3}
_POSITIVE |= {"log_rising_factorial": 1, "log_falling_factorial": 1}
_OF_THREE: dict[str, Formula] = {
    "fma": lambda x, y, z: x * y + z,
    "inc_beta": lambda a, b, x: exp(tails.beta(a, b, maths.logit(x))[0]),
}


def _log_multivariate_gamma(sizes: Node, x: Node) -> Node:
    steps = numbers(int(np.asarray(on_data("lmgamma", np.max)(sizes).value)))
    terms = gammaln(arrays.index(x, ..., None) - 0.5 * steps)
    terms = where(steps < arrays.index(sizes, ..., None), terms, 0)
    return arrays.reduce("add", terms, -1) + sizes * (sizes - 1) * (math.log(math.pi) / 4)


def _to_int(x: Node) -> Node:
    fail_if(~(abs(x) < 2**31), "`to_int` needs a number that an integer can hold")
    return truncated(x)


def _functions() -> None:
    for name, number in _CONSTANTS.items():
        row(name, "-> real", lambda number=number: as_node(number))
    for count, table in enumerate((_OF_ONE, _OF_TWO, _OF_THREE), 1):
        for names, plain in table.items():
            formula = _of_positive(names, plain, _POSITIVE.get(names, 0))
            quick = (
                _quiet(getattr(np, names)) if names in ("exp", "log", "sqrt", "square") else None
            )
            each(names, formula, ", ".join(["any"] * count), on_numbers=quick)
    each("abs", abs, result=_whole_if_all, on_numbers=abs)
    each("min", minimum, "real, real", _whole_if_all)
    each("max", maximum, "real, real", _whole_if_all)
    each("falling_factorial", _falling, "any, any", _whole_if_all)
    each("rising_factorial", lambda x, n: _falling(x + n - 1, n), "any, any", _whole_if_all)
    each("choose", _choose, "whole, whole", _whole_if_all)
    each("to_int", _to_int, result=lambda x: None if x.axes > x.depth else Type("int", x.depth))
    row("int_step", "real -> int", lambda x: x > 0)
    row("is_inf", "real -> int", lambda x: equal(abs(x), math.inf))
    row("is_nan", "real -> int", isnan)
    row("log_mix", "real, real, real -> real", _log_mix)
    row("log_mix", "list, list|vector[]|row_vector[] -> real", _log_mix_of_many)
    each("lmgamma", _log_multivariate_gamma, "whole, any")


_operators()
_functions()
