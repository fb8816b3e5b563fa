"""Hands what a program has left to the shared builder, as statements whose values are built."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import where
from tilewalk_engine.graph.node import Node
from tilewalk_engine.languages.stan.execution.effects import (
    Added,
    Effect,
    Observed,
    Rejection,
    anywhere,
)
from tilewalk_engine.languages.stan.sources import Sources
from tilewalk_engine.languages.stan.syntax import Declare
from tilewalk_engine.model import tree
from tilewalk_engine.model.building import checks
from tilewalk_engine.model.building.assembly import Assembly
from tilewalk_engine.model.building.builder import Builder
from tilewalk_engine.model.building.scope import Scope
from tilewalk_engine.model.building.slips import WatchingSlips
from tilewalk_engine.model.catalogue import DISTRIBUTIONS
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.model import Model, Term
from tilewalk_engine.model.transforms.transform import Transform
from tilewalk_engine.model.tree import Built, Span

STAND_IN = "fixed_param__"  # Stan's own names cannot end so
_HINTS = tree.Hints(lambda _: "", lambda _: "", "")


class StanAssembly(Assembly):
    first_index = 1

    def __init__(self, data: Data, sources: Sources, limits: Limits) -> None:
        super().__init__(
            WatchingSlips(Scope(data), _HINTS), limits, prior_only=False, shifts_bounds=True
        )
        self._sources = sources
        self._builder = Builder(self.evaluator, self)
        self._statements: list[tree.Statement] = []
        self._unclear: list[int] = []  # the lines of terms that may be prior or likelihood

    def _read(self, statement: tree.Statement) -> None:
        self._statements.append(statement)
        self._builder.read([statement])
        if self.faults:
            raise Refusal(*self.faults)

    def add_stand_in(self) -> None:
        """Walkers need somewhere to move, even if only their random numbers matter."""
        prior = Built(span := Span(1, 1), DISTRIBUTIONS["std_normal"]())
        self._read(tree.Declaration(span, STAND_IN, None, None, prior))

    def parameter(
        self, declared: Declare, shape: Shape, transform: str | Transform, *bounds: Node
    ) -> Node:
        span = declared.span

        def listed(nodes: Sequence[Node]) -> tree.ListOf:
            return tree.ListOf(span, tuple(Built(span, node) for node in nodes))

        constraint = tree.Constraint(
            span, transform, listed(bounds) if transform == "bounds" else None
        )
        sizes = listed([arrays.count(size) for size in shape])
        self._read(tree.Declaration(span, declared.symbol.name, sizes, constraint, None))
        return self.parameters[-1].value

    def derive(self, declared: Declare, value: Node) -> None:
        span = declared.span
        self._read(tree.Assignment(span, declared.symbol.name, Built(span, value), derived=True))

    def add_effects(self, effects: Sequence[Effect]) -> None:
        rejections: dict[tuple[Span, str], list[Node]] = defaultdict(list)
        for effect in effects:
            if isinstance(effect, Rejection):
                rejections[effect.span, effect.reason].append(anywhere(effect.failure.test))
                continue
            with effect.span.located():
                self._add(effect) if isinstance(effect, Added) else self._add_observed(effect)
        for (span, reason), tests in rejections.items():  # NaN, so that they are counted
            total = where(reduce(or_, dict.fromkeys(tests)), math.nan, 0)
            statement = tree.Increment(span, Built(span, total))
            self.terms.append(Term(statement, total, is_prior=False, rejects=reason))

    def _add(self, added: Added) -> None:
        total = self._total(added.value)
        checks.can_be_finite(total)
        if added.is_jacobian:
            self.jacobians.append(total)
            self._unclear.append(added.span.line)
            return
        statement = tree.Increment(added.span, Built(added.span, added.value))
        self._statements.append(statement)
        # A constant, such as the mass by which brms divides a cut prior, is no likelihood.
        is_prior = total.value is not None
        self.terms.append(Term(statement, total, is_prior, elements=added.value))
        if not is_prior:
            self._unclear.append(added.span.line)

    def _add_observed(self, observed: Observed) -> None:
        span, left, distribution = observed.span, observed.left, observed.distribution
        if not math.prod(left.shape) * math.prod(distribution.shape):
            return
        own = {parameter.value for parameter in self.parameters}
        if left not in own and left.operation == "reshape":  # as a prior's elements are found
            whole = left.arguments[0]
            left = arrays.take(whole, np.arange(left.size).reshape(left.shape))
        is_prior = left in own or (left.operation == "take" and left.arguments[0] in own)
        if left.value is None and not is_prior:
            self._unclear.append(span.line)
            is_prior = not left.uses_data
        label = " ".join(observed.label.split())
        written, *arguments = observed.call.arguments
        place = distribution.family.location
        is_plain = len(arguments) == len(distribution.arguments) and place is not None
        moved_by = self._sources.of(*(arguments[place:][:1] if is_plain else arguments))
        right = Built(span, distribution, self._sources.of(*arguments), moved_by)
        statement = tree.Distributed(
            span, label, Built(span, left, self._sources.of(written)), right
        )
        self._statements.append(statement)
        density = distribution.logpdf(left)
        if left.value is not None:
            checks.within_support(label, left, distribution, first_index=1)
        ends = (distribution.support.low, distribution.support.high)
        self.has_walls |= any(isinstance(end, Node) and end.value is None for end in ends)
        total = self._total(density)
        self.terms.append(Term(statement, total, is_prior, label, left, distribution, density))

    def _warn_if_ignored(self, program: tree.Program) -> None:
        """Those slips are `.tw`'s."""

    def finished(self) -> Model:
        model = self.model(tree.Program(tuple(self._statements), _HINTS))
        return replace(model, unclear_line=min(self._unclear, default=None))
