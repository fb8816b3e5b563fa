"""Reads a fitted model again, at its own data or at new values, for predictions.

Parameters are the fit's nodes. A statement that cannot be computed is set aside with its reason.
"""

import ast
from dataclasses import dataclass

import numpy as np

from tilewalk_engine.array_types import AnyArray, Shape
from tilewalk_engine.data import Data
from tilewalk_engine.faults import Fault, listing
from tilewalk_engine.graph.node import Node, as_number, broadcast_shape, building
from tilewalk_engine.language import checks, values
from tilewalk_engine.language.distributions import Distribution
from tilewalk_engine.language.expressions import Expression
from tilewalk_engine.language.scope import AlreadyReported, Scope
from tilewalk_engine.language.source import Source, split_statements
from tilewalk_engine.language.statements import (
    Assignment,
    Declaration,
    Distributed,
    Statement,
    parse_statement,
)
from tilewalk_engine.language.summaries import Summaries
from tilewalk_engine.limits import Limits
from tilewalk_engine.model import Model, Term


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
            for source in split_statements(model.text, limits):
                self._add(parse_statement(source))

    def _add(self, statement: Statement) -> None:
        line = statement.source.line
        if isinstance(statement, Declaration | Assignment):
            try:
                self._define(statement)
            except (Fault, AlreadyReported) as problem:
                self._causes[statement.name] = self._cause(line, problem)
                self.values[statement.name] = self._reason(statement.name, line, problem)
                self.scope.broken.add(statement.name)
            return
        term = self._terms[line]
        if isinstance(statement, Distributed) and term.left and term.left.value is not None:
            name = f"{term.text} (line {line})" if term.text in self.observations else term.text
            try:
                self.observations[name] = self._observe(statement, term)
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

    def _value(self, source: Source, is_observed: bool = False) -> values.Value:
        def review(tree: ast.expr, value: values.Value) -> values.Value:
            if is_observed and tree is source.tree:
                return value  # a new `y[0]` is an observation, and no summary
            return self.summaries.review(source, tree, value)

        try:
            return Expression(source, self.scope, self._limits, review).value()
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
        else:
            value, reads = self._parameters[name].value, frozenset()
            shape = values.sizes(self._value(statement.shape)) if statement.shape else ()
            if shape != value.shape:
                message = f"The parameter `{name}` was fitted with the shape {value.shape}"
                raise Fault("shapes", f"{message}, which cannot become {shape}.")
        self.scope.bind(name, value)
        self.summaries.sources[name] = reads
        try:
            self.values[name] = as_number(values.array(value))
        except Fault:
            self.values[name] = f"`{name}` is not an array of numbers."

    def _observe(self, statement: Distributed, term: Term) -> Observation:
        assert term.left is not None
        assert term.distribution is not None
        distribution = values.distribution(self._value(statement.distribution))
        same_shape = distribution.shape == term.distribution.shape
        unchanged = same_shape and self._behind(statement.distribution).isdisjoint(self._changed)
        on_left = self._behind(statement.left)
        old = on_left.difference(self._changed)
        if unchanged or (old != on_left and not any(map(self._length, old))):
            left = as_number(values.array(self._value(statement.left, is_observed=True)))
            checks.not_enlarged(term.text, left, distribution)
            assert left.value is not None
            observed = with_gaps(left, left.value[..., None])[..., 0]
            return Observation(
                distribution, broadcast_shape(left.shape, distribution.shape), observed
            )
        # The old observations belong to other conditions, and give only the axes left unsaid.
        if same_shape:
            return Observation(
                distribution, broadcast_shape(term.left.shape, distribution.shape), None
            )
        unsaid = max(term.left.ndim - len(term.distribution.shape), 0)
        return Observation(distribution, (*term.left.shape[:unsaid], *distribution.shape), None)


def with_gaps(node: Node, numbers: AnyArray) -> AnyArray:
    """A node's numbers for each draw, with NaN wherever they rest on a missing cell."""
    return numbers if node.missing is None else np.where(node.missing[..., None], np.nan, numbers)
