"""`tilewalk.trace`: from a function to model text that is known to agree with it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewalk.errors import Refused, warn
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
from tilewalk.tracing.solver_reading import Readings
from tilewalk.tracing.tidying import tidied
from tilewalk.tracing.traced import Traced
from tilewalk.tracing.writing import Writer, identifier

_NOISY = "Two calls at the same point disagree"
_DRAW_ONCE = "Draw any random numbers once, outside the function, and pass them in as data."
_UNDERFLOW = 700  # exp(-700) is near the least float
_POINTS_WITH_SOLVERS = 48  # since each takes several solves in Python
_HARMLESS_ERROR = 0.1  # in the log density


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
    if any(node.operation == "variable" for node in graph.in_order([found.density])):
        message = "A function that is given to a solver leaves a value behind, which is used later."
        raise refusal(message, "Compute that value from the solver's result.", original.place)
    with np.errstate(all="ignore"):
        density, floor = reviewed(found.density, at_start, found.names, original.place)
        parts = take_apart(density, theta, found.names)
        write = partial(_write, original, parts, theta, labels, found.names)
        text, data, solvers = write(is_stiff=False)
        if solvers and solvers.is_stiff(starts[0]):
            text, data, solvers = write(is_stiff=True)
        leeway = Leeway(floor, at_start - _UNDERFLOW, parts.low, parts.high, solvers)
        points = probes(starts, parts, theta)[: _POINTS_WITH_SOLVERS if solvers else None]
        reference = Reference.at(original, points, leeway)
    read = solvers.as_given if solvers else reader(text, data)
    if mismatch := reference.mismatch(map(read, reference.points)):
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
    if solvers:
        _review_solvers(solvers, starts[0], original)
    return Traced(text, data, labels, start, reference)


def _review_solvers(solvers: Readings, start: Array, original: Original) -> None:
    if solvers.as_given(start) is None:
        message = (
            "A solver misses its tolerance at the start, so the model cannot be checked there."
        )
        raise refusal(message, "Start where SciPy gives no warning.", original.place)
    if (error := solvers.own_error(start)) > _HARMLESS_ERROR:
        warn(
            f"The function's solver is so loose that its log density is off by {error:.2g} at the "
            "start. The traced model solves more tightly, so its posterior may differ."
        )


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
    original: Original,
    parts: Parts,
    theta: Node,
    labels: list[str] | None,
    names: dict[Node, str],
    *,
    is_stiff: bool,
) -> tuple[str, dict[str, Array], Readings | None]:
    density = tidied(looped(rolled(parts.density, names), names), names)
    writer = Writer(names, theta, labels, is_stiff)
    place = original.place
    writer.lines.append(f"# Traced from {identifier(place.function) if place else 'a function'}.")
    writer.declare(parts.low, parts.high)
    declared = len(writer.lines)
    writer.add_to_target(density)
    writer.lines[declared:declared] = writer.definitions
    text, data = "\n".join(writer.lines) + "\n", writer.data
    return text, data, Readings(text, data, writer.solvers) if writer.solvers else None
