"""Numbers rounded to suit their uncertainty."""

from collections.abc import Sequence
from decimal import Decimal

MISSING = "-"
_SD_DIGITS = 3
_FLOAT_DIGITS = 17


def rounded(numbers: Sequence[float | None], sd: float | None) -> list[str]:
    """Write each number down to the place of the sd's third digit."""
    if not sd:
        return [MISSING if number is None else f"{number:.15g}" for number in numbers]
    largest = max(abs(number) for number in (sd, *numbers) if number is not None)
    last_place = max(_place(sd) - _SD_DIGITS + 1, _place(largest) - _FLOAT_DIGITS + 1)
    is_plain = -4 <= _place(largest) < 16 and last_place < 4
    return [MISSING if n is None else _write(n, last_place, is_plain) for n in numbers]


def rounded_quantiles(quantiles: Sequence[float | None], sd: float | None) -> list[str]:
    """A long tail makes the sd too coarse, so each keeps two digits of the gap to its neighbour."""
    written, known = rounded(quantiles, sd), {q for q in quantiles if q is not None}
    for place, quantile in enumerate(quantiles):
        if sd and quantile is not None and len(known) > 1:
            width = 10 * min(abs(other - quantile) for other in known - {quantile})
            if width < sd:
                (written[place],) = rounded([quantile], width)
    return written


def _place(number: float) -> int:
    """The power of ten of the first digit, once rounded."""
    return Decimal(f"{number:.{_SD_DIGITS - 1}e}").adjusted()


def _write(number: float, last_place: int, is_plain: bool) -> str:
    value = Decimal(repr(number)).quantize(Decimal(1).scaleb(last_place))
    if is_plain:
        return f"{value:zf}"
    return f"{value:e}".replace("e+", "e") if value else "0"
