"""What a `~` adds to the target."""

from collections.abc import Sequence

from tilewalk_engine.common.faults import suggestion
from tilewalk_engine.languages.stan.library import LIBRARY, why_refused
from tilewalk_engine.languages.stan.library.probability import truncation_of
from tilewalk_engine.languages.stan.reading.expressions import Expressions
from tilewalk_engine.languages.stan.reading.forms import applied, unsupported
from tilewalk_engine.languages.stan.syntax import Apply, Conditional, Expression, Number
from tilewalk_engine.languages.stan.types import INT, REAL
from tilewalk_engine.model.tree import Span

_SUFFIXES = ("_lpdf", "_lpmf", "_log")


def distributed(
    reader: Expressions,
    span: Span,
    name: str,
    given: Sequence[Expression],
    ends: Sequence[Expression | None] | None,
) -> Expression:
    """`given` has the left side first. `ends` are those of `T[low, high]`."""
    names = [name + suffix for suffix in _SUFFIXES]
    known = [n for n in names if n in reader.definitions] + [n for n in names if n in LIBRARY]
    if not known:
        if reason := why_refused(names[0]):
            raise unsupported(span, f"`{name}`", reason)
        every = (n[:-5] for n in (*reader.definitions, *LIBRARY) if n.endswith(_SUFFIXES[:2]))
        message = f"There is no distribution `{name[:60]}`.{suggestion(name, every)}"
        raise span.fault("unknown_function", message)
    density = reader.called(span, known[0], given)
    if not ends or not any(ends):
        return density
    if not isinstance(density, Apply) or name == "von_mises":
        return _truncated(reader, name, density, given, *ends)
    if f"{name}_lcdf" not in LIBRARY:
        raise span.fault("type", f"`{name}` has no distribution function, so it takes no `T[,]`.")
    function = truncation_of(density.function, *map(bool, ends))
    return Apply(span, REAL, function, (*given, *filter(None, ends)))


def _truncated(
    reader: Expressions,
    name: str,
    density: Expression,
    given: Sequence[Expression],
    low: Expression | None,
    high: Expression | None,
) -> Expression:
    """By `_lcdf` and `_lccdf`, which for the program's own distributions are all that there is."""
    span, (left, *arguments) = density.span, given
    if left.type.axes:
        raise unsupported(span, f"`T[,]` of a whole array under `{name}`", "Write a loop.")

    def tail(suffix: str, end: Expression) -> Expression:
        return reader.called(span, name + suffix, [end, *arguments])

    before = applied(span, "-", low, Number(span, INT, 1.0)) if low and left.type == INT else low
    if before and high:
        mass: Expression = applied(span, "log_diff_exp", tail("_lcdf", high), tail("_lcdf", before))
    else:
        mass = tail("_lccdf", before) if before else tail("_lcdf", high or left)
    total: Expression = applied(span, "-", density, mass)
    for test, end in (("<", low), (">", high)):
        if end:
            never = Number(span, REAL, -float("inf"))
            total = Conditional(span, REAL, applied(span, test, left, end), never, total)
    return total
