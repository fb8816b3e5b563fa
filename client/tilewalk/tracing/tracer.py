"""`tilewalk.trace`: from a function to model text that is known to agree with it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewalk.errors import Refused
from tilewalk.errors import refusal as plain_refusal
from tilewalk.tracing import graph
from tilewalk.tracing.bounds import Parts, take_apart
from tilewalk.tracing.checking import Leeway, Reference, is_same
from tilewalk.tracing.constants import reviewed
from tilewalk.tracing.errors import refusal
from tilewalk.tracing.graph import Array, Node
from tilewalk.tracing.original import Original
from tilewalk.tracing.paths import RANDOM
from tilewalk.tracing.probes import probes
from tilewalk.tracing.reading import reader
from tilewalk.tracing.recurrences import looped
from tilewalk.tracing.rolling import rolled
from tilewalk.tracing.running import Trace, run
from tilewalk.tracing.tidying import tidied
from tilewalk.tracing.traced import Traced
from tilewalk.tracing.writing import Writer, identifier

_NOISY = "Two calls at the same point disagree"
_DRAW_ONCE = "Draw any random numbers once, outside the function, and pass them in as data."
_UNDERFLOW = 700  # exp(-700) is near the least float


def trace(
    log_prob: Callable[..., Any],
    p0: ArrayLike,
    args: Iterable[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    names: Sequence[str] | None = None,
) -> Traced:
    """Turn `log_prob(theta, *args, **kwargs)` into a model for `Client.submit`, or raise `Refused`.

    `p0` is the start: one point, or a row for each walker. The parameters are the vector `theta`,
    unless `names` gives each its own name. The function runs on this machine only.
    """
    original = Original(log_prob, () if args is None else tuple(args), dict(kwargs or {}))
    return trace_original(original, p0, names)


def trace_original(original: Original, p0: ArrayLike, names: Sequence[str] | None) -> Traced:
    if not callable(original.function):
        raise plain_refusal("Give the log-probability function itself, not what it returns.")
    start = _read_start(p0)
    theta = graph.parameters(start.shape[-1])
    labels = None if names is None else _labels(names, theta.size)
    starts, at_start = _usable_starts(original, np.atleast_2d(start))
    _refuse_noise(original, starts[0], at_start, theta)

    run(original, theta, found := Trace())
    if RANDOM in found.doubts:  # they may be seeded, or else drawn on a path that is seldom taken
        run(original, theta, again := Trace())
        if again.density is not found.density:
            raise refusal(f"{_NOISY}. {RANDOM}", _DRAW_ONCE, found.doubts[RANDOM])
    with np.errstate(all="ignore"):
        density, floor = reviewed(found.density, at_start, found.names, original.place)
        parts = take_apart(density, theta, found.names)
        text, data = _write(original, parts, theta, labels, found.names)
        leeway = Leeway(floor, at_start - _UNDERFLOW, parts.low, parts.high)
        reference = Reference.at(original, probes(starts, parts, theta), leeway)
    if mismatch := reference.mismatch(map(reader(text, data), reference.points)):
        _refuse_noise(original, mismatch.point, mismatch.expected, theta)
        if caught := original.caught_at(mismatch.point):
            raise refusal(
                f"The traced model differs from the function: {mismatch}. This line raises an "
                "error there, and an `except` carries on.",
                "Test for that case with an `if`, or return -np.inf from the `except`.",
                caught,
            )
        remark, place = next(iter(found.doubts.items()), ("", original.place))
        raise refusal(
            f"The traced model differs from the function: {mismatch}. {remark}".strip(),
            "Something here is hidden from the tracer, such as an `except` that catches a "
            "numerical error, a test of types, or compiled code. Use an `if` and plain arrays.",
            place,
        )
    return Traced(text, data, labels, start, reference)


def _read_start(p0: ArrayLike) -> Array:
    try:
        start = np.atleast_1d(np.array(getattr(p0, "coords", p0), float))
    except (TypeError, ValueError):
        start = np.empty(0)
    if start.ndim > 2 or not start.size or not np.isfinite(start).all():
        raise plain_refusal("The start must be finite numbers: a point, or a row for each walker.")
    return start


def _labels(names: Sequence[str], dimensions: int) -> list[str]:
    labels = [identifier(str(name)) for name in ([names] if isinstance(names, str) else names)]
    if len(labels) != dimensions or len(set(labels)) < dimensions:
        raise plain_refusal(
            f"`names` needs {dimensions} different names, one for each parameter, but gives "
            f"{', '.join(labels) or 'none'}."
        )
    return labels


def _usable_starts(original: Original, starts: Array) -> tuple[Array, float]:
    """From the first at which the function is finite. Its own errors reach the user as they are."""
    for place, point in enumerate(starts):
        if math.isfinite(value := original(point)):
            return starts[place:], value
    raise refusal(
        f"The function gives {value} at the start, {starts[-1]}.",
        "Start where it is finite.",
        original.place,
    )


def _refuse_noise(original: Original, point: Array, first: float, theta: Node) -> None:
    for second in (original.at(point) for _ in range(3)):
        if not is_same(first, second):
            found = Trace()
            with suppress(Refused):
                run(original, theta, found)  # only to find the line
            raise refusal(
                f"{_NOISY}: the function gave {first!r} and then "
                f"{second!r}. It draws random numbers, or remembers its earlier calls.",
                _DRAW_ONCE,
                found.doubts.get(RANDOM, original.place),
            )


def _write(
    original: Original, parts: Parts, theta: Node, labels: list[str] | None, names: dict[Node, str]
) -> tuple[str, dict[str, Array]]:
    density = tidied(looped(rolled(parts.density, names), names), names)
    writer = Writer(names, theta, labels)
    place = original.place
    writer.lines.append(f"# Traced from {identifier(place.function) if place else 'a function'}.")
    writer.declare(parts.low, parts.high)
    writer.add_to_target(density)
    return "\n".join(writer.lines) + "\n", writer.data
