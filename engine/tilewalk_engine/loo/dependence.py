"""Follows observed cells through a model, to see that leaving out a term leaves out its data.

The model is built again with marks on those cells, which spread as a missing cell's number does:
each element gets the highest that it rests on. Marks in the opposite order give the lowest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.faults import Fault, Notice, listing
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import Node
from tilewalk_engine.model.building.gaps import Gaps
from tilewalk_engine.model.building.repeated import Repeated
from tilewalk_engine.model.building.scope import Scope
from tilewalk_engine.model.building.sides import Once
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.model import Model, Term
from tilewalk_engine.model.prediction.prediction import Prediction
from tilewalk_engine.model.tree import Declaration, Distributed, Statement, flattened, parts

Marks = Mapping[str, AnyArray]  # for each cell of some variables: a number from 1, or else 0


class _Given(Gaps):
    def __init__(self, marks: Marks) -> None:
        super().__init__()
        self._marks = marks

    def marks(self, name: str, values: Array) -> AnyArray | None:
        return self._marks.get(name)


class _Marking(Scope):
    def __init__(self, data: Data, marks: Marks) -> None:
        super().__init__(data)
        self.gaps = _Given(marks)
        self.picking: set[int] = set()  # the lines on which a marked cell is an index or a mask

    def refuse_missing(self, missing: AnyArray | None) -> None:
        if missing is not None and missing.any():
            self.picking.add(self.line)


class _Marked(Prediction):
    """The marks on the two sides of each term. Parameters are the fit's, and have none."""

    def __init__(self, model: Model, marks: Marks, limits: Limits) -> None:
        scope = _Marking(model.data, marks)
        self.picking = scope.picking
        self.left: dict[Statement, AnyArray] = {}
        self.arguments: dict[Statement, list[AnyArray]] = {}
        super().__init__(model, {}, limits.for_passes(), scope=scope)
        if lost := [t.line for t in _stated(model) if t.statement not in self.arguments]:
            message = f"The observations cannot be followed as far as line {lost[0]}"
            raise Fault("limit", f"{message}, within this server's limits. Use less data.")

    def add_term(self, sides: Once | Repeated) -> None:
        statement, arguments = sides.statement, []
        self.left[statement] = _marks_on(sides.left())
        if isinstance(statement, Distributed):
            distribution = sides.distribution()
            for node, extra in zip(distribution.arguments, distribution.extra_axes, strict=True):
                marks = _marks_on(node).max(tuple(range(-min(extra, node.ndim), 0)), initial=0)
                arguments.append(marks[..., None] if extra < 0 else marks)
        self.arguments[statement] = arguments

    def declared_with(self, model: Model, name: str) -> set[int]:
        """The lines of the parameters whose priors or bounds read a variable."""
        declarations = (
            s for s in flattened(model.program.statements) if isinstance(s, Declaration)
        )
        return {
            each.span.line
            for each in declarations
            if name in self._evaluator.reads(*(p for p in parts(each) if p is not each.shape))
        }

    def observed_variables(self, observations: Sequence[Term]) -> list[str]:
        return sorted(self._evaluator.reads(*(parts(term.statement)[0] for term in observations)))


def _stated(model: Model) -> list[Term]:
    return [term for term in model.terms if not isinstance(term.statement, Declaration)]


def _marks_on(node: Node) -> AnyArray:
    return np.broadcast_to(0 if node.missing is None else node.missing, node.shape)


@dataclass(frozen=True)
class _Cells:
    """The last and the first of the marked cells that each element rests on. The last may be 0."""

    last: AnyArray
    first: AnyArray

    def are_only(self, own: "_Cells", by_vector: bool) -> bool:
        """Whether each element rests on no cell, or on just those of its `own` unit."""
        if not self.last.any():
            return True
        first, last = own.first, own.last
        if by_vector:
            first, last = first.min(-1, keepdims=True), last.max(-1, keepdims=True)
        is_own = (self.first >= first) & (self.last <= last) & (own.first == own.last)
        return bool((is_own | (self.last == 0)).all())


class _Trace:
    """Of some cells of one variable."""

    def __init__(self, model: Model, name: str, cells: AnyArray, limits: Limits) -> None:
        self._top = cells.size + 1
        numbers = np.arange(1, self._top).reshape(cells.shape)
        self.rising = _Marked(model, {name: numbers * cells}, limits)
        self._falling = _Marked(model, {name: (self._top - numbers) * cells}, limits)

    def left(self, term: Term) -> _Cells:
        return _Cells(
            self.rising.left[term.statement], self._top - self._falling.left[term.statement]
        )

    def arguments(self, term: Term) -> list[_Cells]:
        each = (marked.arguments[term.statement] for marked in (self.rising, self._falling))
        return [_Cells(rising, self._top - falling) for rising, falling in zip(*each, strict=True)]

    def cells_of(self, observations: Sequence[Term]) -> AnyArray:
        """Those on their left sides. Where an element has several, all between count too."""
        changes = np.zeros(self._top + 1, int)
        for left in map(self.left, observations):
            np.add.at(changes, left.first[left.last > 0], 1)
            np.add.at(changes, left.last[left.last > 0] + 1, -1)
        return np.cumsum(changes)[1:-1] > 0


class Provenance:
    """Of the observations that are to be left out."""

    def __init__(self, model: Model, observations: Sequence[Term], limits: Limits) -> None:
        self._model, self._observations, self._limits = model, observations, limits
        self._variables = _Marked(model, {}, limits).observed_variables(observations)
        marks, first = {}, 1
        for name in sorted(self._variables, key=lambda name: model.data[name].values.size):
            cells = model.data[name].values
            marks[name], first = (
                first + np.arange(cells.size).reshape(cells.shape),
                first + cells.size,
            )
        self._together = _Marked(model, marks, limits)

    def places(self, observation: Term) -> AnyArray:
        """For each element, a number that rises with its place in the data."""
        return self._together.left[observation.statement]

    def check(self) -> list[Notice]:
        """Refuse observations that another term of the likelihood rests on. Warn of lesser uses."""
        model, marked = self._model, self._together
        own = {term.statement for term in self._observations}
        elsewhere = [marks for each in marked.arguments.values() for marks in each]
        elsewhere += [marks for statement, marks in marked.left.items() if statement not in own]
        warnings = [warning for warning in model.warnings if warning.code == "counted_again"]
        is_used_again = bool(marked.picking) or any(marks.any() for marks in elsewhere)
        if is_used_again and len(self._variables) > policy.MOST_TRACED_VARIABLES:
            raise Fault(
                "limit",
                f"LOO can follow {policy.MOST_TRACED_VARIABLES} observed variables through a model "
                f"that uses them again, not {len(self._variables):,}. Pick fewer with `names`.",
            )
        for name in self._variables:
            lines = marked.declared_with(model, name)
            if is_used_again:
                lines |= _lesser_uses(model, name, self._trace(name), own)
            if lines:
                message = (
                    f"Observed values of `{name[:60]}` also set a prior or pick rows, on line "
                    f"{listing(sorted(lines))}, and are not left out there. If any one of them "
                    "matters much there, `elpd` is too high."
                )
                warnings.append(Notice("reused_observations", message))
        return warnings

    def _trace(self, name: str) -> _Trace:
        """Of the variable's observed cells."""
        shape = self._model.data[name].values.shape
        whole = _Trace(self._model, name, np.ones(shape, bool), self._limits)
        cells = whole.cells_of(self._observations).reshape(shape)
        return whole if cells.all() else _Trace(self._model, name, cells, self._limits)


def _lesser_uses(model: Model, name: str, trace: _Trace, observations: set[Statement]) -> set[int]:
    """Their lines. A use in another density of the likelihood is a fault."""
    lines = set(trace.rising.picking)
    for term in _stated(model):
        left, arguments = trace.left(term), trace.arguments(term)
        if term.distribution and term.statement in observations:
            family = term.distribution.family
            by_vector = family.joint and not family.conditionals
            is_apart = all(argument.are_only(left, by_vector) for argument in arguments)
        else:
            is_apart = not any(cells.last.any() for cells in (left, *arguments))
        if is_apart or term.total.value is not None:
            continue
        if term.is_prior:
            lines.add(term.line)
            continue
        raise Fault(
            "dependent_observations",
            f"Observed values of `{name[:60]}` enter the density of others on line {term.line}, as "
            "in an autoregression or a filter. Leaving out one's own term would not leave it out, "
            "so this would not be LOO. Write a Gaussian series as one `multi_normal`, pick with "
            "`names` the observations that nothing else uses, or compare by the evidence.",
        )
    return lines
