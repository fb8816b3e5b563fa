"""Reads a fitted model again, at its own data or at new values, for predictions.

Parameters are the fit's nodes. A statement that cannot be computed is set aside with its reason.
"""

import ast
from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import Node, as_number, broadcast_shape, building
from tilewalk_engine.languages.tw.expressions import Expression
from tilewalk_engine.languages.tw.loops import LoopReader, Repeated
from tilewalk_engine.languages.tw.source import Source, split_statements
from tilewalk_engine.languages.tw.statements import (
    Assignment,
    Declaration,
    Distributed,
    Increment,
    Repetition,
    Statement,
    blocks,
    flattened,
    names_assigned,
    parse_block,
)
from tilewalk_engine.languages.tw.summaries import Summaries
from tilewalk_engine.model import checks, values
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.model import Model, Term
from tilewalk_engine.model.scope import AlreadyReported, Scope


@dataclass(frozen=True)
class Observation:
    distribution: Distribution
    shape: Shape
    observed: AnyArray | None


class Replay:
    """Each value and observation by name, or in its place the reason why there is none."""

    def __init__(
        self, model: Model, changed: Data, limits: Limits, fit: "Replay | None" = None
    ) -> None:
        self.values: dict[str, Node | str] = {}
        self.observations: dict[str, Observation | str] = {}
        self.unreplicated: list[str] = []  # reasons, for the rest of the likelihood
        self.summaries: Summaries = Summaries(changed, fit.summaries if fit else None)
        self.scope = Scope(model.data | changed)
        self._changed, self._limits = changed, limits
        self._parameters = {parameter.name: parameter for parameter in model.parameters}
        self._terms = {term.line: term for term in model.terms}
        self._causes: dict[str, str] = {}
        with building(limits):
            for block in blocks(list(split_statements(model.text, limits))):
                self._add(parse_block(block))

    def _add(self, statement: Statement) -> None:
        if isinstance(statement, Distributed | Increment):
            self._add_term(statement, None)
            return
        try:
            if isinstance(statement, Repetition):
                self._repeat(statement)
            else:
                self._define(statement)
        except (Fault, AlreadyReported) as problem:
            line = getattr(problem, "line", None) or statement.source.line
            for name in names_assigned([statement]):
                self._causes[name] = self._cause(line, problem)
                self.values[name] = self._reason(name, line, problem)
                self.scope.broken.add(name)
            for part in flattened([statement]):
                if isinstance(part, Distributed | Increment):
                    self._add_term(part, problem)

    def _repeat(self, loop: Repetition) -> None:
        # Through what is carried, any of the loop's values may depend on any data that it reads.
        names = names_assigned([loop])
        parts = [part for part in flattened([loop]) if isinstance(part, Assignment)]
        behind = frozenset().union(*(self._behind(part.value) for part in parts))
        reader = LoopReader(self.scope, self._expression, self._define)
        with reader.read(loop, check_indices=False) as terms:
            for name in names:
                own = self.summaries.sources.get(name, frozenset())
                self.summaries.sources[name] = own | (behind if name != loop.name else own)
                self.values.pop(name, None)
                if isinstance(value := self.scope.own.get(name), Node):
                    self._publish(name, value)
            for term in terms:
                self._add_term(term.statement, term)

    def _add_term(
        self, statement: Distributed | Increment, read: Repeated | Fault | AlreadyReported | None
    ) -> None:
        """`read` is what came of reading the loop that the statement is in, if any."""
        line = statement.source.line
        if not (term := self._terms.get(line)):  # its loop had no passes
            return
        if isinstance(statement, Distributed) and term.left and term.left.value is not None:
            name = f"{term.text} (line {line})" if term.text in self.observations else term.text
            try:
                if isinstance(read, Exception):
                    raise read
                self.observations[name] = self._observe(statement, term, read)
            except (Fault, AlreadyReported) as problem:
                self.observations[name] = self._reason(name, line, problem)
        elif not term.is_prior:
            self.unreplicated.append(
                f"Line {line} has no replicates. Only a `~` with data alone on its left has them."
            )

    def _cause(self, line: int, problem: Fault | AlreadyReported) -> str:
        if isinstance(problem, Fault):
            return f"Line {line}: {problem.message}"
        return self._causes[problem.name]

    def _reason(self, name: str, line: int, problem: Fault | AlreadyReported) -> str:
        return f"`{name[:60]}` cannot be computed at the new values. {self._cause(line, problem)}"

    def _behind(self, source: Source) -> frozenset[str]:
        """The data that an expression reads, directly or through named values."""
        return self.summaries.reads(source.tree).intersection(self.scope.data)

    def _expression(self, source: Source, is_observed: bool = False) -> Expression:
        def review(tree: ast.expr, value: values.Value) -> values.Value:
            if is_observed and tree is source.tree:
                return value  # a new `y[0]` is an observation, and no summary
            return self.summaries.review(source, tree, value)

        return Expression(source, self.scope, self._limits, review)

    def _value(self, source: Source, is_observed: bool = False) -> values.Value:
        try:
            return self._expression(source, is_observed).value()
        except Fault as fault:
            lengths = {new.values.shape[:1] for new in self._changed.values()} | {()}
            old = [n for n in self._behind(source) if self._length(n) not in lengths]
            if old and fault.code == "shapes":
                fault.message = (
                    f"{fault.message.split('. ')[0]}. The old lengths remain in "
                    f"{listing(f'`{name}`' for name in sorted(old))}: give new values there too."
                )
            raise

    def _length(self, name: str) -> Shape:
        return self.scope.data[name].values.shape[:1]

    def _define(self, statement: Declaration | Assignment) -> None:
        name = statement.name
        value: values.Value
        if isinstance(statement, Assignment):
            value, reads = self._value(statement.value), self._behind(statement.value)
            if statement.element:
                value = self._expression(statement.element).with_element(values.array(value))
                reads |= self._behind(statement.element)
        else:
            value, reads = self._parameters[name].value, frozenset()
            shape = values.sizes(self._value(statement.shape)) if statement.shape else ()
            if shape != value.shape:
                message = f"The parameter `{name}` was fitted with the shape {value.shape}"
                raise Fault("shapes", f"{message}, which cannot become {shape}.")
        self.scope.bind(name, value)
        self.summaries.sources[name] = reads
        if not self.scope.open_loop:
            self._publish(name, value)

    def _publish(self, name: str, value: values.Value) -> None:
        try:
            self.values[name] = as_number(values.array(value))
        except Fault:
            self.values[name] = f"`{name}` is not an array of numbers."

    def _observe(
        self, statement: Distributed, term: Term, repeated: Repeated | None
    ) -> Observation:
        assert term.left is not None
        assert term.distribution is not None
        if repeated:
            distribution = repeated.distribution()
        else:
            distribution = values.distribution(self._value(statement.distribution))
        passes = (repeated.loop.iterations,) if repeated else ()
        fitted = (*passes, *term.left.shape[len(passes) :])
        same_shape = distribution.shape == term.distribution.shape and fitted == term.left.shape
        unchanged = same_shape and self._behind(statement.distribution).isdisjoint(self._changed)
        on_left = self._behind(statement.left)
        old = on_left.difference(self._changed)
        if unchanged or (old != on_left and not any(map(self._length, old))):
            written = repeated.left() if repeated else self._value(statement.left, True)
            left = as_number(values.array(written))
            checks.not_enlarged(term.text, left, distribution)
            assert left.value is not None
            observed = with_gaps(left, left.value[..., None])[..., 0]
            return Observation(
                distribution, broadcast_shape(left.shape, distribution.shape), observed
            )
        # The old observations belong to other conditions, and give only the axes left unsaid.
        if same_shape or repeated:
            return Observation(distribution, broadcast_shape(fitted, distribution.shape), None)
        unsaid = max(term.left.ndim - len(term.distribution.shape), 0)
        return Observation(distribution, (*term.left.shape[:unsaid], *distribution.shape), None)


def with_gaps(node: Node, numbers: AnyArray) -> AnyArray:
    """A node's numbers for each draw, with NaN wherever they rest on a missing cell."""
    return numbers if node.missing is None else np.where(node.missing[..., None], np.nan, numbers)
