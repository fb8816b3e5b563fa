"""Puts a `Model` together from what the builder hands over, and gathers the faults."""

import math
from dataclasses import replace

import numpy as np

from tilewalk_engine.common.faults import Fault, Notice, Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.drawing import random_among
from tilewalk_engine.graph.grids import can_leave_grid
from tilewalk_engine.graph.maths import opaque, where
from tilewalk_engine.graph.node import (
    Node,
    as_node,
    as_number,
    check_shape,
    in_order,
    input_node,
    window,
)
from tilewalk_engine.graph.operation import ELEMENTWISE
from tilewalk_engine.model import values
from tilewalk_engine.model.building import checks, constraints
from tilewalk_engine.model.building.builder import Problem
from tilewalk_engine.model.building.repeated import Repeated
from tilewalk_engine.model.building.sides import Once
from tilewalk_engine.model.building.slips import WatchingSlips, uncalled_functions
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.model import Model, Parameter, Quantity, Term, densities, find_angles
from tilewalk_engine.model.transforms import SHIFTED, around_zero
from tilewalk_engine.model.tree import (
    Assignment,
    Conditional,
    Declaration,
    Definition,
    Distributed,
    Increment,
    Local,
    Program,
    Repetition,
    Statement,
    Unreadable,
    flattened,
)

_MAX_FAULTS = 20


class Assembly:
    checks_indices = True
    first_index = 0

    def __init__(
        self, evaluator: WatchingSlips, limits: Limits, prior_only: bool, shifts_bounds: bool
    ) -> None:
        self.prior_only = prior_only
        self.evaluator, self.scope, self.limits = evaluator, evaluator.scope, limits
        self.shifts_bounds = shifts_bounds
        self.faults: list[Fault] = []
        self.dimensions = 0
        self.parameters: list[Parameter] = []
        self.derived: list[Quantity] = []
        self.terms: list[Term] = []
        self.jacobians: list[Node] = []
        self.has_walls = False
        self.stored_values = 0

    def failed(self, statement: Statement, problem: Problem) -> bool:
        for part in flattened([statement]):
            if isinstance(part, Declaration | Assignment | Definition):
                self.scope.broken.add(part.name)
            elif isinstance(part, Unreadable):
                self.scope.broken.update(part.names)
        if not isinstance(problem, Fault):
            return True
        self.faults.append(self.evaluator.cause_of(problem, statement))
        # Past a limit, all that follows would be a fault too.
        return problem.code != "limit" and len(self.faults) < _MAX_FAULTS

    def block_ended(self, block: Repetition | Conditional) -> None:
        """A model needs nothing of a block but its terms."""

    def add_term(self, sides: Once | Repeated) -> None:
        statement = sides.statement
        if mask := sides.mask():
            self._masked(sides, mask)
            return
        if isinstance(statement, Increment):
            self._increment(statement, sides.left())
            return
        self._observe(statement, sides.left(), sides.distribution())
        if sides.repeats_data:
            self.scope.warn(
                "counted_again",
                f"each value of `{statement.label[:60]}` counts several times. "
                "Index both sides by the loop's variable, or move the line out.",
            )

    def _masked(self, sides: Once | Repeated, mask: Node) -> None:
        """Parameters decide whether it counts, so it has no support to check or to draw from."""
        statement, is_prior = sides.statement, False
        value = left = sides.left()
        if isinstance(statement, Distributed):
            checks.not_enlarged(statement.label, left, distribution := sides.distribution())
            checks.can_be_met(distribution, self.parameters)
            value = distribution.logpdf(left)
            if is_prior := left.value is None and not left.uses_data:
                checks.continuous(distribution)
        if mask.ndim:
            mask = arrays.reshape(mask, (mask.size, *[1] * (value.ndim - 1)))
        elements = where(mask, value, 0)
        self.scope.refuse_missing(elements.missing)
        self.terms.append(Term(statement, self._total(elements), is_prior, elements=elements))

    def _observe(self, statement: Distributed, left: Node, distribution: Distribution) -> None:
        is_prior = left.value is None and not left.uses_data
        if is_prior:
            checks.continuous(distribution)
            for p in self.parameters:
                if p.value is left:
                    checks.has_constraint_of(p.name, p.transform, distribution)
                    constraints.warn_if_cut(
                        self.scope, p.name, distribution, p.transform, p.low, p.high
                    )
        ends = (distribution.support.low, distribution.support.high)
        self.has_walls |= any(isinstance(end, Node) and end.value is None for end in ends)
        earlier = [term.line for term in self.terms if term.left is left]
        if earlier and left.value is not None and left.uses_data:
            self.scope.warn(
                "counted_again",
                f"`{statement.label[:60]}` is observed on line {earlier[0]} too, so it "
                "counts twice. For a choice between distributions, use `mixture`.",
            )
        self._distribute(statement, " ".join(statement.label.split()), left, distribution, is_prior)

    def _increment(self, statement: Increment, value: Node) -> None:
        self.scope.refuse_missing(value.missing)
        self.terms.append(Term(statement, self._total(value), is_prior=False, elements=value))
        checks.can_be_finite(self.terms[-1].total)

    def _total(self, value: Node) -> Node:
        return arrays.total(value, {parameter.value for parameter in self.parameters})

    def _distribute(
        self,
        statement: Statement,
        text: str,
        left: Node,
        distribution: Distribution,
        is_prior: bool,
    ) -> None:
        checks.not_enlarged(text, left, distribution)
        checks.can_be_met(distribution, self.parameters)
        if self.prior_only and left.value is not None and np.isnan(left.value).any():
            self.terms.append(Term(statement, as_node(0), False, text, left, distribution))
            return
        for name in checks.unordered_cuts(distribution, self.parameters):
            self.scope.warn(
                "unordered_cuts",
                f"cuts must increase, so most values of `{name}` are ruled out, and a start may "
                "not be found. Declare it as `ordered`.",
            )
        density = distribution.logpdf(left)
        self.scope.refuse_missing(density.missing)
        checks.within_support(text, left, distribution)
        total = self._total(density)
        self.terms.append(Term(statement, total, is_prior, text, left, distribution, density))

    def _store(self, quantity: Quantity) -> None:
        self.scope.declared[quantity.name] = quantity.line
        self.stored_values += quantity.value.size
        self.limits.check(
            "max_values",
            self.stored_values,
            "Parameters and derived values in each draw",
            "Without `derived`, a value is not stored, and the predictive route can still give it.",
        )

    def assigned(self, statement: Assignment, value: values.Value) -> None:
        self.evaluator.assigned(statement, value)
        if not statement.derived:
            return
        value = values.array(value)
        labels, first = self._inherited_labels(value), self.first_index
        quantity = Quantity(statement.name, self.scope.line, value, labels, first_index=first)
        self._store(quantity)
        self.derived.append(quantity)

    def _inherited_labels(self, value: Node) -> tuple[tuple[str, ...] | None, ...]:
        """An element-wise function of a labelled parameter has its labels."""
        labelled = {p.value: p.labels for p in self.parameters if any(p.labels)}
        waiting, seen = [value] if labelled else [], set()
        while waiting:
            node = waiting.pop()
            if node in labelled:
                return labelled[node]
            if node.operation in ELEMENTWISE and node not in seen:
                seen.add(node)
                waiting.extend(a for a in node.arguments if a.shape == value.shape)
        return (None,) * value.ndim

    def declare(self, statement: Declaration, axes: values.Items) -> None:
        name, shape = statement.name, values.sizes(axes)
        prior = self.evaluator.distribution(statement.prior) if statement.prior else None
        transform, low, high = constraints.range_of(statement, shape, prior, self.evaluator)
        if transform in SHIFTED and self.shifts_bounds and around_zero.suits(low, high):
            transform = SHIFTED[transform]
        own_shape = transform.free_shape(shape)
        rows = slice(self.dimensions, self.dimensions + math.prod(own_shape))
        self.limits.check(
            "max_dimensions", rows.stop, "Dimensions of the parameters", f"Make `{name}` smaller."
        )
        check_shape(shape)
        checks.fits_parameter(name, shape, low, high, prior)
        self.dimensions = rows.stop
        free = window("position", rows.start, own_shape)
        value, jacobian = transform.forward(free, low, high)
        value = value if value is free else opaque(value)
        labels = tuple(values.array(axis).detail for axis in axes)
        first = self.parameters[-1].columns.stop if self.parameters else 0
        columns = slice(first, first + value.size)
        parameter = Parameter(
            *(name, self.scope.line, value, labels, rows, columns, transform, low, high, free),
            first_index=self.first_index,
        )
        self.scope.bind(name, value)
        self._store(parameter)
        self.parameters.append(parameter)
        self.jacobians.append(jacobian)
        if prior:
            self._distribute(statement, name, value, prior, is_prior=True)

    def _warn_if_ignored(self, program: Program) -> None:
        """A likelihood that is only given a name leaves a model that converges, to its prior."""
        totals, target = [term.total for term in self.terms], self.scope.own.get("target")
        used = [*totals, *(q.value for q in (*self.parameters, *self.derived))]
        if isinstance(target, Node) and target.value is None and target not in in_order(used):
            message = "`target = ...` only names a value. To add it, write `target += ...`."
            self.scope.warnings.append(Notice("ignored_target", message))
        elif (
            self.scope.data
            and not (self.prior_only or program.is_outside)
            and all(term.is_prior for term in self.terms)
            and not any(node.uses_data for node in totals)
        ):
            message = (
                "The model has no likelihood, so its draws are the prior's, whatever the data. "
                "Add a line such as `y ~ normal(mu, sigma)` or `target += ...`."
            )
            self.scope.warnings.append(Notice("no_likelihood", message))

    def model(self, program: Program) -> Model:
        unused = self.evaluator.unused_distributions()
        if unused and (
            not self.dimensions or checks.unused_parameters(self.parameters, self.terms)
        ):
            raise Refusal(*unused[:_MAX_FAULTS])
        if not self.dimensions:
            raise Fault("no_parameters", "The model has no parameters. Declare one: `param mu`.")
        if not program.is_outside and (
            faults := checks.unused_parameters(self.parameters, self.terms)
        ):
            raise Refusal(*faults[:_MAX_FAULTS])
        if faults := checks.drawn_in_density(self.parameters, self.terms):
            raise Refusal(*faults[:_MAX_FAULTS])
        self.scope.warnings += [
            Notice("unused_distribution", f"Line {f.line}: {f.message}") for f in unused
        ]
        self.scope.warnings += self.scope.gaps.warnings() + uncalled_functions(program.statements)
        self._warn_if_ignored(program)
        totals = [term.total for term in self.terms]
        jumps = set(self.scope.jumps) - random_among(self.scope.jumps)
        used = set(in_order(totals)) if jumps else set()
        totals = self.scope.failed_tests.spread(totals, [p.value for p in self.parameters])
        terms = [replace(term, total=total) for term, total in zip(self.terms, totals, strict=True)]
        prior, likelihood = (
            arrays.add_all([term.total for term in terms if term.is_prior is wanted])
            for wanted in (True, False)
        )
        jacobian = arrays.add_all(self.jacobians)
        position = input_node("position", (self.dimensions,))
        angles = find_angles(self.parameters)
        density, prior_density = densities(prior, likelihood, jacobian, position, angles)
        random = random_among([q.value for q in self.derived])
        stored = [
            arrays.filled(q.shape, math.nan) if q.value in random else as_number(q.value)
            for q in (*self.parameters, *self.derived)
        ]
        has_walls = self.has_walls or can_leave_grid(prior + likelihood, position)
        return Model(
            program=program,
            data=self.scope.data,
            parameters=tuple(self.parameters),
            derived=tuple(self.derived),
            terms=tuple(terms),
            named={
                name: value
                for name, value in self.scope.own.items()
                if isinstance(value, Node) and not isinstance(name, Local)
            },
            warnings=self.scope.warnings,
            position=position,
            values=arrays.concatenate([arrays.flatten(value) for value in stored]),
            drawn=tuple(q for q in self.derived if q.value in random),
            density=density,
            prior_density=prior_density,
            totals=(prior, likelihood, jacobian),
            angles=angles,
            has_jumps=has_walls or any(jump.loop or jump in used for jump in jumps),
        )
