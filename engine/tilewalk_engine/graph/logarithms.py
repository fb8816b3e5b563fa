"""The logarithms of a node and of 1 less it, where the node itself would round to 0 or 1.

`log_of(p)` is `log(p)` and `log_complement(p)` is `log(1 - p)`, for any node, with NaN where those
have it. The node is read as `exp(exponent) * rest`, so that no rewrite needs to know a sign. One
that holds no function which saturates or underflows gets the plain logarithm.
"""

import math
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from tilewalk_engine.graph import arrays, special
from tilewalk_engine.graph.cancelling import (
    MOVES,
    SATURATING,
    SUMS,
    Algebra,
    TooLong,
    beside_one,
    is_part,
    moved,
    moved_parts,
    product,
    signed,
)
from tilewalk_engine.graph.maths import (
    equal,
    exp,
    floor,
    log,
    log1p,
    logit,
    maximum,
    power,
    remainder,
    softplus,
    sqrt,
    stop_gradient,
    weighted,
    where,
    xlog1py,
    xlogy,
)
from tilewalk_engine.graph.node import Node, as_node, as_number, is_literal

_SEEN_THROUGH = {*SUMS, *MOVES, "negative", "multiply", "divide", "sqrt", "where", "reduce"}
_SEEN_THROUGH |= {"minimum", "maximum"}
_MOST_NODES = 120  # in an expression that is rewritten; it also bounds the recursion
_LINEAR = 1e-17  # below this, expm1(x) is x


class _Scaled(NamedTuple):
    """`exp(exponent) * rest`. None is an exponent of 0."""

    exponent: Node | None
    rest: Node


def log_of(x: Node) -> Node:
    return _logarithm(x, _read(x)) or log(x)


def log_complement(p: Node) -> Node:
    """log(1 - p)."""
    return log_one_plus(-p)


def log_one_plus(x: Node) -> Node:
    return (_may_saturate(x) and _logarithm(x, _read(1 + x))) or log1p(x)


def log_odds(p: Node) -> Node:
    """log(p / (1 - p))."""
    if known := inside_expit(p):
        return known
    other = _may_saturate(p) and _logarithm(p, _read(1 - p))
    return log_of(p) - other if other else logit(p)


def log10(x: Node) -> Node:
    logarithm = log_of(x) / math.log(10)
    if x.value is None:
        return logarithm
    whole = floor(logarithm + 0.5)  # keep floor(log10(1000)) at 3
    return where(equal(power(as_node(10), whole), x), whole, logarithm)


def times_log(count: Node, x: Node) -> Node:
    """count log(x), and 0 where the count is 0."""
    return _times(count, x, _read(x)) or xlogy(count, x)


def times_log_complement(count: Node, p: Node) -> Node:
    """count log(1 - p), and 0 where the count is 0."""
    return (_may_saturate(p) and _times(count, p, _read(1 - p))) or xlog1py(count, -p)


def inside_expit(p: Node) -> Node | None:
    """The x of `expit(x)`, however that is written."""
    if _may_saturate(p):
        with suppress(TooLong):
            match _Reader().algebra.factors(p):
                case 1, [Node("expit", _, (x,))] if x.shape == p.shape:
                    return x
    return None


def uncancelled(x: Node) -> Node:
    """The same value, with its digits kept where a factor such as `1 - expit(y)` nears 0."""
    if not _may_saturate(x):
        return x
    algebra = _Reader().algebra
    try:
        number, factors = algebra.factors(x)
        sums = [algebra.uncancelled(f) if f.operation == "subtract" else None for f in factors]
    except TooLong:
        return x
    if not any(sums):
        return x
    kept = [arrays.add_all(terms) if terms else f for f, terms in zip(factors, sums, strict=True)]
    return arrays.broadcast_to(product([as_node(number), *kept]), x.shape)


def _may_saturate(x: Node) -> bool:
    waiting, seen, found = [x], set[Node](), False
    while waiting and len(seen) <= _MOST_NODES:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            is_share = node.operation == "divide" and is_part(*node.arguments)
            found |= is_share or node.operation in SATURATING or node.operation == "power"
            waiting += (
                node.arguments if node.operation in _SEEN_THROUGH and not node.boolean else ()
            )
    return found and not waiting


def _read(x: Node) -> _Scaled | None:
    """None if nothing is gained."""
    if _may_saturate(x):
        with suppress(TooLong):
            found = _Reader().read(x)
            return found if found.exponent or found.rest is not x else None
    return None


def _logarithm(like: Node, form: _Scaled | None) -> Node | None:
    if not form:
        return None
    parts = [form.exponent] if form.exponent else []
    parts += [] if is_literal(form.rest, 1) else [_plain_logarithm(form.rest)]
    return arrays.broadcast_to(arrays.add_all(parts), like.shape)


def _plain_logarithm(x: Node) -> Node:
    return log1p(small) if (small := beside_one(x)) else log(x)


def _times(count: Node, like: Node, form: _Scaled | None) -> Node | None:
    if not form:
        return None
    parts = [weighted(count, form.exponent)] if form.exponent else []
    if small := beside_one(form.rest):
        parts.append(xlog1py(count, small))
    elif not is_literal(form.rest, 1):
        parts.append(xlogy(count, form.rest))
    total = arrays.add_all(parts)
    return arrays.broadcast_to(total, (count + like).shape)


class _Reader:
    def __init__(self) -> None:
        self.algebra = Algebra(self.read)
        self._known: dict[Node, _Scaled] = {}

    def read(self, x: Node) -> _Scaled:
        if x not in self._known:
            self.algebra.step()
            self._known[x] = (x.value is None and self._read(x)) or _Scaled(None, as_number(x))
        return self._known[x]

    def _read(self, x: Node) -> _Scaled | None:
        one = as_node(1)
        number, factors = self.algebra.factors(x)
        if (number, factors) != (1, [x]):
            forms = [self.read(factor) for factor in factors]
            exponents = [form.exponent for form in forms if form.exponent]
            if not exponents and factors == [form.rest for form in forms]:
                return None
            rest = product([as_node(number), *(form.rest for form in forms)])
            return _Scaled(arrays.add_all(exponents) if exponents else None, rest)
        match x.operation, x.arguments:
            case "exp", (inner,):
                return _Scaled(inner, one)
            case "expit", (inner,):
                return _Scaled(-softplus(signed(-1, inner)), one)
            case "erfc", (inner,):
                lower = inner.operation == "negative"  # both sides then share their work
                z = signed(-1 if lower else 1, inner) * math.sqrt(2)
                return _Scaled(special.log_normal_sides(z)[not lower], as_node(2))
            case "expm1", (inner,) if (form := self.read(inner)).exponent:
                tiny = abs(inner) < _LINEAR
                return _Scaled(where(tiny, form.exponent, 0), where(tiny, form.rest, x))
            case "sqrt", (inner,) if (form := self.read(inner)).exponent:
                return _Scaled(0.5 * form.exponent, sqrt(form.rest))
            case "power", (base, exponent):
                return self._power(self.read(base), exponent)
            case "divide", (top, bottom):
                (above, first), (below, second) = self.read(top), self.read(bottom)
                if above or below or (first, second) != (top, bottom):
                    return _Scaled(
                        (above or as_node(0)) - below if below else above, first / second
                    )
            case "add" | "subtract", _:
                return self._sum(x)
            case "where", (test, *branches):
                return self._choice(test, *map(self.read, branches))
            case "reduce", (inner,) if (form := self.read(inner)).exponent:
                return _reduced(x, form.exponent, form.rest)
            case operation, _ if operation in MOVES:
                return self._moved(x)
        return None

    def _power(self, base: _Scaled, exponent: Node) -> _Scaled:
        outside = weighted(exponent, base.exponent) if base.exponent else as_node(0)
        if base.rest.value is not None:
            is_one = is_literal(base.rest, 1)
            return _Scaled(outside, base.rest if is_one else power(base.rest, exponent))
        negative, parity = base.rest < 0, remainder(exponent, 2)
        if small := beside_one(base.rest):
            size = xlog1py(exponent, where(negative, -2 - small, small))
        else:
            size = xlogy(exponent, abs(base.rest))
        sign = where(equal(parity, 0), 1, where(equal(parity, 1), -1, math.nan))
        return _Scaled(size + outside, where(negative, sign, 1))

    def _sum(self, x: Node) -> _Scaled | None:
        if (odds := beside_one(x)) and odds.operation == "exp":
            return _Scaled(softplus(odds.arguments[0]), as_node(1))
        if difference := self._difference(x):
            return difference
        terms = self.algebra.uncancelled(x)
        return _added([self.read(term) for term in terms]) if terms else None

    def _difference(self, x: Node) -> _Scaled | None:
        """The mass between two points of a cdf, from whichever end is nearer."""
        if x.operation != "subtract":
            return None
        lower = [self.algebra.split(part, 1) for part in x.arguments]
        if not (lower[0] and lower[1]) or lower[0][0] != lower[1][0]:
            return None
        first, second = self.read(lower[0][1]), self.read(lower[1][1])
        rising = _added([first, second._replace(rest=-second.rest)])
        upper = [self.algebra.split(part, -1) for part in x.arguments]
        if not (upper[0] and upper[1]) or upper[0][0] != upper[1][0]:
            return rising
        third, fourth = self.read(upper[1][1]), self.read(upper[0][1])
        if not (first.exponent and third.exponent):
            return rising
        falling = _added([third, fourth._replace(rest=-fourth.rest)])
        return self._choice(third.exponent < first.exponent, falling, rising)

    def _choice(self, test: Node, first: _Scaled, second: _Scaled) -> _Scaled:
        same = first.rest is second.rest and first.rest.literal
        rest = first.rest if same else where(test, first.rest, second.rest)
        if not (first.exponent or second.exponent):
            return _Scaled(None, rest)
        return _Scaled(where(test, first.exponent or 0, second.exponent or 0), rest)

    def _moved(self, x: Node) -> _Scaled | None:
        forms = [self.read(part) for part in moved_parts(x)]
        rests = tuple(form.rest for form in forms)
        if not any(form.exponent for form in forms):
            return None if rests == moved_parts(x) else _Scaled(None, moved(x, rests))
        exponent = moved(x, [form.exponent or as_node(0) for form in forms])
        same = rests[0].literal and len(set(rests)) == 1
        return _Scaled(exponent, rests[0] if same else moved(x, rests))


def _rank(exponent: Node | None, rest: Node) -> Node:
    """The exponent, but below all others in a row that the data switches off."""
    exponent = exponent or as_node(0)
    is_masked = rest.value is not None and not rest.value.all()
    return where(equal(rest, 0), -math.inf, exponent) if is_masked else exponent


def _finite(shift: Node) -> Node:
    return stop_gradient(where(abs(shift) < math.inf, shift, 0))


def _added(forms: list[_Scaled]) -> _Scaled:
    if len(forms) == 1:
        return forms[0]
    if not any(form.exponent for form in forms):
        return _Scaled(None, arrays.add_all([form.rest for form in forms]))
    exponents = [_rank(*form) for form in forms]
    if len(forms) == 2:  # one exponential will do
        first, second = exponents
        leads, (one, other) = second < first, (form.rest for form in forms)
        top = where(leads, first, second)
        gap = where(abs(top) < math.inf, where(leads, second, first) - top, 0)
        return _Scaled(top, where(leads, one, other) + where(leads, other, one) * exp(gap))
    shift = _finite(reduce(maximum, exponents))
    terms = [product([f.rest, exp(e - shift)]) for f, e in zip(forms, exponents, strict=True)]
    return _Scaled(shift, arrays.add_all(terms))


def _reduced(x: Node, exponent: Node, rest: Node) -> _Scaled | None:
    (operation, axes), shape = x.detail, x.arguments[0].shape
    if operation == "multiply":
        summed = arrays.reduce("add", arrays.broadcast_to(exponent, shape), axes)
        if is_literal(rest, 1):
            return _Scaled(summed, rest)
        return _Scaled(summed, arrays.reduce(operation, arrays.broadcast_to(rest, shape), axes))
    if operation != "add" or exponent.size == 1:
        return None
    exponent = arrays.broadcast_to(_rank(exponent, rest), shape)
    shift = _finite(arrays.reduce("maximum", exponent, axes, keepdims=True))
    total = arrays.reduce("add", product([rest, exp(exponent - shift)]), axes)
    return _Scaled(arrays.reshape(shift, x.shape), total)
