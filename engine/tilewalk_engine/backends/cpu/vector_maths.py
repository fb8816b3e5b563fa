"""Elementary functions on all lanes at once, since LLVM would call the C library lane by lane.

Each reduces its argument to a short range and sums a polynomial there. The coefficients, lowest
first, interpolate the stated function at Chebyshev points. A lane's result never depends on its
neighbours, so a chain does not depend on how walkers are grouped.
"""

import math
from collections.abc import Callable, Sequence

from tilewalk_engine.backends.cpu.code import REAL, Operand, Value, Variable
from tilewalk_engine.backends.cpu.routines import call as call

# (expm1(r) - r) / r², for |r| <= log(2) / 2
_EXPM1 = (
    0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326136, 0.0013888888888883748,
    0.00019841269874820627, 2.4801587325547743e-05, 2.7557255400206422e-06, 2.75572736431103e-07,
    2.5105217004720745e-08, 2.0914686968086876e-09,
)  # fmt: skip
_EXPM1_SHORT = (
    0.5000000000000001, 0.16666666666666669, 0.04166666666662413, 0.008333333333330062,
    0.0013888888917213717, 0.00019841269863053618, 2.4801521295954376e-05, 2.7557268459997064e-06,
    2.7620088445409746e-07, 2.510038549551032e-08,
)  # fmt: skip
# and for |r| <= log(2) / 32
_EXPM1_NARROW = (
    0.5, 0.16666666665301144, 0.041666666664959766, 0.008333449724528355, 0.0013889034377693012,
)  # fmt: skip
# (2 atanh(s) / s - 2) / s², in s², for |s| <= 0.1716 and for |s| <= 1/3
_ATANH_NARROW = (
    0.666666666666667, 0.39999999999899444, 0.2857142862600327, 0.22222211130259878,
    0.18182889455674947, 0.15331710618210773, 0.14616585424888623,
)  # fmt: skip
_ATANH_WIDE = (
    0.6666666666666666, 0.40000000000014585, 0.2857142856710876, 0.22222222717427864,
    0.18181789436132859, 0.15385570064958623, 0.13314144209654935, 0.12001072809590713,
    0.08800738486144674, 0.1616404561194353,
)  # fmt: skip
# (sin(r) / r - 1) / r², in r², for |r| <= π / 2
_SINE = (
    -0.16666666666666666, 0.008333333333333316, -0.00019841269841254885, 2.7557319219139183e-06,
    -2.505210761393476e-08, 1.6058977114074673e-10, -7.643963965925357e-13, 2.731365867494017e-15,
)  # fmt: skip
# Constants in pieces, so that a whole number times each leading piece is exact.
_LOG_2 = (0.6931471805601177, -1.7239444525614835e-13)
_PI_FUSED = (3.141592653589793, 1.2246467991473532e-16, -2.9947698097183397e-33)
_PI = (3.141592651605606, 1.9841871617964912e-09, -2.4354103497132157e-18, -5.881577340774656e-27)

_ROUNDER = 1.5 * 2**52  # adding it rounds to a whole number, and leaves that in the low bits
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_SMALLEST_NORMAL = 2.0**-1022
# The mantissa of 2^(j / 16), less the bits that j itself leaves there.
_SIXTEENTHS = [int((2 ** (j / 16) - 1) * 2**52) - (j << 48) for j in range(16)]


def _fma(a: Value, b: Operand, c: Operand) -> Value:
    return a.code.intrinsic("fmuladd", a, b, c)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = _fma(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = _fma(total, x, coefficient)
    return total


def _at_least(x: Value, low: float) -> Value:
    return (x < low).select(low, x)  # NaN stays


def by_lane(name: str) -> Callable[..., Value]:
    """The C library's function, one lane at a time."""

    def apply(*arguments: Value) -> Value:
        code = arguments[0].code
        slots = [code.stack_words(code.lanes) for _ in arguments]
        for slot, argument in zip(slots, arguments, strict=True):
            slot.store(argument)
        with code.repeat(code.whole(code.lanes)) as lane:
            slots[0].at(lane).store(code.call(name, REAL, *(s.at(lane).load(REAL) for s in slots)))
        return slots[0].load(code.reals)

    return apply


def _patched(result: Value, odd: Value, name: str, *arguments: Value) -> Value:
    """`result`, with the C library's answer in the lanes that are `odd`."""
    patched = Variable(result)
    with result.code.when(odd.any(), rare=True):
        patched.set(odd.select(call(by_lane(name), *arguments, name=name), result))
    return patched.get()


def _split_exponent(x: Value, bias: int) -> tuple[Value, Value]:
    """For x = k log(2) + r, return bits that end in k + bias, and expm1(r)."""
    shifted = _fma(x, 1 / math.log(2), _ROUNDER + bias)
    k = shifted - (_ROUNDER + bias)
    r = _fma(k, -_LOG_2[1], _fma(k, -_LOG_2[0], x))
    return shifted.bits(), _fma(r * r, _polynomial(r, _EXPM1), r)


def exp(x: Value) -> Value:
    # The power of two comes in two factors, so that results can be subnormal or overflow.
    twice_biased, grown = _split_exponent(_at_least((x > 710).select(710, x), -746), 2046)
    half = twice_biased >> 1
    first, second = (half << 52).from_bits(), ((twice_biased - half) << 52).from_bits()
    return _fma(grown, first, first) * second


def exp_of_negative(x: Value) -> Value:
    """A shorter way, for terms of a sum: it loses |x| ulp, and the digits of subnormal results."""
    x = _at_least(x, -709.1)
    if x.code.target.has("avx512f"):
        # With x = (16 k + j) log(2) / 16 + r, a table of 2^(j / 16) halves the polynomial.
        shifted = _fma(x, 16 / math.log(2), _ROUNDER + 16 * 1023)
        r = _fma(shifted - (_ROUNDER + 16 * 1023), -math.log(2) / 16, x)
        power = x.code.look_up(_SIXTEENTHS, shifted.bits()) + (shifted.bits() << 48)
        return _polynomial(r, (1, 1, *_EXPM1_NARROW)) * power.from_bits()
    shifted = _fma(x, 1 / math.log(2), _ROUNDER + 1023)
    k, r = shifted - (_ROUNDER + 1023), x
    for piece in [math.log(2)] if x.code.target.fused else _LOG_2:
        r = _fma(k, -piece, r)
    return _polynomial(r, (1, 1, *_EXPM1_SHORT)) * (shifted.bits() << 52).from_bits()


def expm1(x: Value) -> Value:
    biased, grown = _split_exponent(_at_least((x > 710).select(710, x), -40), 1022)
    half_power = (biased << 52).from_bits()
    return (abs(x) < 1e-17).select(x, 2 * _fma(grown, half_power, half_power - 0.5))


def _log_near_one(f: Value, coefficients: Sequence[float]) -> Value:
    """log(1 + f) = 2 atanh(s) with s = f / (2 + f), written as a small correction to f."""
    s = f / (f + 2)
    z = s * s
    return _fma(s, _fma(z, _polynomial(z, coefficients), -f), f)


def split_mantissa(x: Value) -> tuple[Value, Value]:
    """For a positive, finite and normal x = m 2^k with m near 1, return k + 1023 and m."""
    biased = (x.bits() + ((1023 << 52) - _ROOT_HALF_BITS)) >> 52
    return biased, (x.bits() + (1023 << 52) - (biased << 52)).from_bits()


def _log_normal_number(x: Value, scaled_by: Operand = 0) -> Value:
    """The logarithm of a positive, finite and normal x, over 2 to the power `scaled_by`."""
    biased, mantissa = split_mantissa(x)
    k = (biased | 0x4330000000000000).from_bits() - (2.0**52 + 1023) - scaled_by
    return _fma(k, _LOG_2[0], _fma(k, _LOG_2[1], _log_near_one(mantissa - 1, _ATANH_NARROW)))


def _log_edges(x: Value, result: Value) -> Value:
    below = x.equals(0).select(-math.inf, math.nan)
    return (x > 0).select((x < math.inf).select(result, x), below)


def log(x: Value) -> Value:
    tiny = x < _SMALLEST_NORMAL
    return _log_edges(x, _log_normal_number(tiny.select(x * 2.0**54, x), tiny.select(54, 0)))


def log1p(x: Value) -> Value:
    rounded = x + 1
    # The rounding error of 1 + x, over 1 + x. That is small, so a rough reciprocal will do.
    capped = (rounded > 1e300).select(1e300, rounded)
    guess = (0x7FDE623822FC16E6 - capped.bits()).from_bits()
    for _ in range(2):
        guess = guess * _fma(-capped, guess, 2)
    near_one = abs(x) < 1e-4
    result = _fma(x - (rounded - 1), near_one.select(1 - x, guess), _log_normal_number(rounded))
    return _log_edges(rounded, result)


def softplus(x: Value) -> Value:
    return (x > 0).select(x, 0) + _log_near_one(exp(-abs(x)), _ATANH_WIDE)


def softplus_slope(x: Value) -> Value:
    """Beside a sum of softpluses, LLVM computes this exponential once for both."""
    small = exp_of_negative(-abs(x))
    return (x < 0).select(small, 1) / (1 + small)


def log1p_square(x: Value) -> Value:
    far = abs(x) > 1e18  # further out, the square could overflow
    return log1p(far.select(abs(x), x * x)) * far.select(2, 1)


def _sine(x: Value, half_turns: float, name: str) -> Value:
    """sin(x + half_turns π), as ±sin(r) with r = x - nπ."""
    fused = x.code.target.fused
    shifted = (_fma(x, 1 / math.pi, half_turns) if half_turns else x * (1 / math.pi)) + _ROUNDER
    minus_n, r = (_ROUNDER - shifted) + half_turns if half_turns else _ROUNDER - shifted, x
    for piece in _PI_FUSED if fused else _PI:
        r = _fma(minus_n, piece, r)
    r = (r.bits() ^ (shifted.bits() << 63)).from_bits()
    z = r * r
    result = _fma(r * z, _polynomial(z, _SINE), r)
    return _patched(result, abs(x) > (2.0**36 if fused else 2.0**24), name, x)


def sin(x: Value) -> Value:
    return _sine(x, 0, "sin")


def cos(x: Value) -> Value:
    return _sine(x, 0.5, "cos")


def power(base: Value, exponent: Value) -> Value:
    # The product's rounding costs up to 700 ulp at the ends of the range, which is 1e-13.
    ordinary = (base > 0) & (base < math.inf) & (abs(exponent) < math.inf)
    return _patched(exp(exponent * log(base)), ~ordinary, "pow", base, exponent)


def remainder(x: Value, y: Value) -> Value:
    """Python's %, which takes the sign of y."""
    code = x.code
    if code.target.fused:  # then x - q y is exact, and q is at most one too far from zero
        quotient = code.intrinsic("trunc", x / y)
        ordinary = (abs(quotient) < 2.0**50) & (abs(y) < math.inf)
        rest = _patched(_fma(-quotient, y, x), ~ordinary, "fmod", x, y)
    else:
        rest = by_lane("fmod")(x, y)
    return (rest.differs(0) & ((rest < 0) ^ (y < 0))).select(rest + y, rest)


def gammaln(x: Value) -> Value:
    """Stirling's series, at x + 8 where x is small."""
    small = x < 8
    z, rising = small.select(x + 8, x), x
    for step in range(1, 8):
        rising = rising * (x + step)
    inverse = 1 / z
    terms = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
    series = _fma(inverse, _polynomial(inverse * inverse, terms), 0.5 * math.log(2 * math.pi) - 0.5)
    result = _fma(z - 0.5, _log_normal_number(z) - 1, series) - log(small.select(rising, 1))
    # Near its zeros, at 1 and 2, the difference keeps too few digits.
    odd = (x <= 0) | (abs(abs(x - 1.5) - 0.5) < 0.002) | ~(x < math.inf)
    return _patched(result, odd, "lgamma", x)
