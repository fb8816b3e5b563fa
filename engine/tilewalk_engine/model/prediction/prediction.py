"""A fitted model, built again at its own data or at new values.

Parameters are the fit's nodes. A statement that cannot be computed is set aside with its reason.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import Node, as_number, broadcast_shape, building
from tilewalk_engine.model import values
from tilewalk_engine.model.building import checks
from tilewalk_engine.model.building.builder import Builder, Problem
from tilewalk_engine.model.building.indexing import subscript
from tilewalk_engine.model.building.repeated import Repeated
from tilewalk_engine.model.building.scope import AlreadyReported, Scope
from tilewalk_engine.model.building.sides import Once
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.model import Model, Term
from tilewalk_engine.model.prediction.new_groups import NewGroups
from tilewalk_engine.model.prediction.selection import selection_caveat
from tilewalk_engine.model.prediction.summaries import KeepingSummaries
from tilewalk_engine.model.tree import (
    Assignment,
    Built,
    Conditional,
    Declaration,
    Distributed,
    Increment,
    Indexed,
    Local,
    Repetition,
    Statement,
    flattened,
    names_assigned,
    parts,
)


@dataclass(frozen=True)
class Observation:
    statement: Distributed
    distribution: Distribution
    shape: Shape
    observed: AnyArray | None


class Prediction:
    """Each value and observation by name, or in its place the reason why there is none."""

    checks_indices = False

    def __init__(
        self,
        model: Model,
        changed: Data,
        limits: Limits,
        fit: "Prediction | None" = None,
        barred: dict[str, str] | None = None,
        scope: Scope | None = None,
    ) -> None:
        """`fit` is the prediction with nothing changed, whose summaries this one keeps."""
        self.values: dict[str, Node | str] = {}
        self.observations: dict[str, Observation | str] = {}
        self.unreplicated: list[str] = []  # reasons, for the rest of the likelihood
        self._scope = scope or Scope(model.data | changed)
        self._changed, self._limits = changed, limits
        self._evaluator: KeepingSummaries = KeepingSummaries(
            self._scope, model, changed, fit._evaluator if fit else None
        )
        self._model, self._fit = model, fit
        self.groups = NewGroups(model, changed, fit._evaluator.indices if fit else (), barred or {})
        self._parameters = {parameter.name: parameter for parameter in model.parameters}
        self._terms = {term.statement: term for term in model.terms}
        self._causes: dict[str, str] = {}
        with building(limits):
            Builder(self._evaluator, self).read(model.program.statements)

    @property
    def data_read(self) -> list[str]:
        return [*self._model.data] if self._model.rerun else self._scope.data_read

    @property
    def notes(self) -> list[str]:
        """On what the changed data does to summaries, groups and recurrences."""
        restarts = self._evaluator.restarts.notes((self._fit or self)._evaluator.restarts)
        return [*self.groups.notes(), *self._evaluator.notes, *restarts]

    @property
    def converted(self) -> set[str]:
        """The text that the model turns into numbers, and so may have any labels."""
        return self._evaluator.converted

    def caveat(self, observation: Observation) -> str:
        """On comparing the replicates with what was observed."""
        return selection_caveat(self._model, self._terms[observation.statement])

    def data_behind(self, observation: Observation) -> tuple[frozenset[str], frozenset[str]]:
        """The data that moves an observation's distribution, and the rest that it reads."""
        written = observation.statement.distribution
        if isinstance(written, Built):
            return written.moved_by, written.reads - written.moved_by
        location = self._evaluator.reads(self._evaluator.location(written))
        return location, self._evaluator.reads(written) - location

    def text_behind(self, observation: Observation) -> list[str | None] | None:
        """Each element's label, if the observation is one variable of text, coded."""
        names = [*self._evaluator.reads(observation.statement.left)]
        texts = [(n, labels) for n in names if (labels := self._scope.data[n].labels)]
        if len(texts) != 1 or (codes := self.column(texts[0][0], observation)) is None:
            return None
        return [None if np.isnan(code) else texts[0][1][int(code)] for code in codes]

    def column(self, name: str, observation: Observation) -> Array | None:
        """A variable's value at each element of an observation, if it has one."""
        cells, left = self._scope.data[name].values, observation.statement.left
        if cells.shape != observation.shape and cells.ndim == 1 and isinstance(left, Indexed):
            if any(name in self._evaluator.reads(part) for part in parts(left)[1:]):
                return None
            if (picked := self._same_rows(name, left)) is not None:
                cells = picked.astype(float)
        return cells.ravel() if cells.shape == observation.shape and cells.ndim else None

    def _same_rows(self, name: str, left: Indexed) -> AnyArray | None:
        """As `y[good]` picks them."""
        if (subscripts := self._evaluator.fixed_subscripts.get(left)) is None:
            return None
        try:
            with building(self._limits):
                return values.array(
                    subscript(self._scope.read(name), subscripts, self._scope)
                ).value
        except Fault:
            return None

    # What the builder hands over.

    def declare(self, statement: Declaration, axes: values.Items) -> None:
        if (name := statement.name) not in self._parameters:
            raise Fault("unknown_name", f"The fit had no parameter `{name}`, as its data differed.")
        value, shape = self._parameters[name].value, values.sizes(axes)
        if shape != value.shape:
            sized_by = self._evaluator.reads(*parts(statement)[:1]).intersection(self._changed)
            value = self.groups.grow(name, axes, sized_by)
            if prior := statement.prior:
                self._add_prior(statement, lambda: (value, self._evaluator.distribution(prior)))
        self._scope.bind(name, value)
        self._evaluator.sources[name] = frozenset()
        self._publish(name, value)

    def assigned(self, statement: Assignment, value: values.Value) -> None:
        sources, behind = self._evaluator.sources, self._evaluator.reads(*parts(statement))
        if self._scope.conditions:  # its old value may stand
            behind |= sources.get(statement.name, frozenset())
        sources[statement.name] = behind
        if not self._scope.open_loop:
            self._publish(statement.name, value)

    def block_ended(self, block: Repetition | Conditional) -> None:
        # Through what is carried, any of a loop's values may depend on any data that it reads.
        inside = list(flattened([block]))
        read = [part.test for part in inside if isinstance(part, Conditional)]
        if isinstance(block, Repetition):
            read += [part.value for part in inside if isinstance(part, Assignment)]
        sources, behind = self._evaluator.sources, self._evaluator.reads(*read)
        for name in filter(self._scope.own.__contains__, names_assigned([block])):
            if not isinstance(block, Repetition) or name != block.name:
                sources[name] = sources.get(name, frozenset()) | behind
            sources.setdefault(name, frozenset())
            self.values.pop(name, None)
            if isinstance(value := self._scope.own[name], Node) and not self._scope.open_loop:
                self._publish(name, value)

    def add_term(self, sides: Once | Repeated) -> None:
        statement = sides.statement
        if isinstance(statement, Distributed):
            self._add_prior(statement, lambda: (sides.left(), sides.distribution()))
        if name := self._observation_name(statement):
            try:
                self.observations[name] = self._observe(sides, self._terms[statement])
            except (Fault, AlreadyReported) as problem:
                self.observations[name] = self._reason(name, statement.span.line, problem)

    def failed(self, statement: Statement, problem: Problem) -> bool:
        line = getattr(problem, "line", None) or statement.span.line
        for name in names_assigned([statement]):
            self._causes[name] = self._cause(line, problem)
            self._scope.broken.add(name)
            if not isinstance(name, Local):
                self.values[name] = self._reason(name, line, problem)
        for part in flattened([statement]):
            for name in self.groups.owners(self._terms[part]) if part in self._terms else ():
                self.groups.bar(name, self._cause(line, problem))
            if isinstance(part, Distributed | Increment) and (name := self._observation_name(part)):
                self.observations[name] = self._reason(name, part.span.line, problem)
        return True

    def _add_prior(
        self, statement: Statement, sides: Callable[[], tuple[Node, Distribution]]
    ) -> None:
        """Only a prior of new groups is built again."""
        if (term := self._terms.get(statement)) and (owners := self.groups.owners(term)):
            try:
                self.groups.add_prior(term, *sides())
            except (Fault, AlreadyReported) as problem:
                for name in owners:
                    self.groups.bar(name, self._cause(statement.span.line, problem))

    def _observation_name(self, statement: Distributed | Increment) -> str:
        """Empty for a statement that observes no data, which is noted if it is no prior."""
        if not (term := self._terms.get(statement)):  # its loop had no iterations
            return ""
        line = statement.span.line
        if term.left and term.left.value is not None:
            later = (f"{term.text} (line {line}, call {number})" for number in count(2))
            names = chain([term.text, f"{term.text} (line {line})"], later)
            return next(name for name in names if name not in self.observations)
        if not term.is_prior:
            self.unreplicated.append(
                f"Line {line} has no replicates. Only a `~` with data alone on its left has them, "
                "and no `if` on parameters round it."
            )
        return ""

    def _cause(self, line: int, problem: Problem) -> str:
        if (
            isinstance(problem, Fault)
            and problem.code == "index"
            and (old := self._left_behind(line))
        ):
            message = f"{problem.message.split('. ')[0]}. The old lengths remain in {listing(old)}"
            return f"Line {line}: {message}: give new values there too."
        if isinstance(problem, Fault):
            return f"Line {line}: {problem.message}"
        return self._causes[problem.name]

    def _left_behind(self, line: int) -> list[str]:
        """For a fault in a loop: the columns that were as long as one whose length has changed."""
        loops = (s for s in self._model.program.statements if isinstance(s, Repetition))
        if all(part.span.line != line for part in flattened(loops)):
            return []
        fitted = {name: self._model.data[name].values.shape[:1] for name in self.data_read}
        changed = self._changed.keys() & fitted.keys()
        lengths = {fitted[n] for n in changed if self._changed[n].values.shape[:1] != fitted[n]}
        return [f"`{n}`" for n in fitted if n not in changed and fitted[n] in lengths - {()}]

    def _reason(self, name: str, line: int, problem: Problem) -> str:
        return f"`{name[:60]}` cannot be computed at the new values. {self._cause(line, problem)}"

    def _publish(self, name: str, value: values.Value) -> None:
        if isinstance(name, Local):
            return
        try:
            self.values[name] = as_number(values.array(value))
        except Fault:
            self.values[name] = f"`{name}` is not an array of numbers."

    def _observe(self, sides: Once | Repeated, term: Term) -> Observation:
        statement, reads = sides.statement, self._evaluator.reads
        assert isinstance(statement, Distributed)
        assert term.left is not None
        assert term.distribution is not None
        distribution = sides.distribution()
        iterations = (sides.loop.iterations,) if isinstance(sides, Repeated) else ()
        fitted = (*iterations, *term.left.shape[len(iterations) :])
        same_shape = distribution.shape == term.distribution.shape and fitted == term.left.shape
        unchanged = same_shape and reads(statement.distribution).isdisjoint(self._changed)
        on_left = reads(statement.left)
        old = on_left.difference(self._changed)
        if unchanged or (old != on_left and not any(self._scope.data[n].values.ndim for n in old)):
            left = as_number(sides.left())
            checks.not_enlarged(term.text, left, distribution)
            assert left.value is not None
            observed = with_gaps(left, left.value[..., None])[..., 0]
            shape = broadcast_shape(left.shape, distribution.shape)
            is_absent = term.elements is None and np.isnan(observed).all()
            known = None if is_absent else observed
            return Observation(statement, distribution.with_totals_of(left), shape, known)
        # The old observations belong to other conditions, and give only the axes left unsaid.
        if same_shape or iterations:
            shape = broadcast_shape(fitted, distribution.shape)
        else:
            unsaid = max(term.left.ndim - len(term.distribution.shape), 0)
            shape = (*term.left.shape[:unsaid], *distribution.shape)
        if distribution.lacks_totals and shape != term.left.shape:
            message = f"`{term.text[:60]}` has no totals for the new rows. Give it new values too,"
            raise Fault("shapes", f"{message} or give the distribution its `n`.")
        return Observation(statement, distribution.with_totals_of(term.left), shape, None)


def with_gaps(node: Node, numbers: AnyArray) -> AnyArray:
    """A node's numbers for each draw, with NaN wherever they rest on a missing cell."""
    return numbers if node.missing is None else np.where(node.missing[..., None], np.nan, numbers)
