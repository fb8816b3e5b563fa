"""Finds observations that were picked by their own values, as the uncensored times are.

Replicates come from the whole distribution, so beside such values the true model looks wrong.
"""

from collections.abc import Iterator

from tilewalk_engine.model.catalogue import DISTRIBUTIONS
from tilewalk_engine.model.model import Model, Term
from tilewalk_engine.model.prediction.origins import Origins
from tilewalk_engine.model.tree import (
    Call,
    Comparison,
    Distributed,
    Expression,
    Increment,
    Indexed,
    Literal,
    Name,
    parts,
)

_OF_SHAPE_ALONE = ("isnan", "len", "levels")
_FAMILIES = {f"{name}()" for name in DISTRIBUTIONS}


def selection_caveat(model: Model, term: Term) -> str:
    """A sentence for whoever compares this observation with its replicates, or nothing."""
    assert isinstance(term.statement, Distributed)
    origins = Origins(model.program)
    distribution = origins.words(term.statement.distribution)
    if not distribution.isdisjoint(["censored()", "truncated()"]):
        return ""
    masked = list(_masked_columns(model, origins, term.statement.left))
    columns = {column for column, _ in masked}
    flags = origins.words(*(mask for _, mask in masked), but=_OF_SHAPE_ALONE) & model.data.keys()
    cause = next(_censoring(model, origins, distribution, columns, flags), "")
    if not cause and any(_cuts(origins, term, column, mask) for column, mask in masked):
        cause = "its mask picks rows by their values"
    return cause and (
        f"The replicates of `{term.text[:60]}` ignore how its rows were selected, so even the true "
        f"model may not match the observed values: {cause}. Write `censored(...)` or "
        "`truncated(...)` for replicates that are selected as the data were."
    )


def _masked_columns(
    model: Model, origins: Origins, left: Expression
) -> Iterator[tuple[str, Expression]]:
    def is_test(part: Expression) -> bool:
        flags = model.data.get(part.name) if isinstance(part, Name) else None
        return isinstance(part, Comparison) or bool(flags and flags.boolean)

    for part in origins.behind(left):
        if isinstance(part, Indexed):
            for mask in filter(is_test, origins.behind(*parts(part)[1:], but=_OF_SHAPE_ALONE)):
                yield from ((name, mask) for name in origins.words(part.target) & model.data.keys())


def _censoring(
    model: Model, origins: Origins, distribution: set[str], columns: set[str], flags: set[str]
) -> Iterator[str]:
    """Lines that add a tail of the same distribution, or treat the other rows by a formula."""
    parameters = distribution.intersection(p.name for p in model.parameters)
    for statement in (term.statement for term in model.terms):
        if not isinstance(statement, Increment):
            continue
        tails = (
            origins.words(*parts(part)[:1])
            for part in origins.behind(statement.value)
            if isinstance(part, Call) and part.function in ("logcdf", "logsf")
        )
        has_tail = any(tail & parameters and tail & distribution & _FAMILIES for tail in tails)
        formula = origins.words(statement.value, but=("logpdf", *_OF_SHAPE_ALONE))
        if has_tail or formula & columns or (formula & flags and formula & parameters):
            yield f"line {statement.span.line} allows for values that were censored or cut off"


def _cuts(origins: Origins, term: Term, column: str, mask: Expression) -> bool:
    """`y[y > 0] ~ lognormal(...)` cuts nothing off."""
    assert term.distribution is not None
    support = term.distribution.support
    is_end = any(isinstance(side, Literal) and side.value == support.low for side in parts(mask))
    is_own = isinstance(mask, Comparison) and column in origins.words(mask, but=_OF_SHAPE_ALONE)
    return is_own and (support.whole or not is_end)
