"""Compiles a model's text and data, statement by statement, and gathers the faults."""

import math
import re
from dataclasses import replace

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.common.faults import Fault, Notice, Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.common.linear_algebra import use_one_thread
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import (
    Node,
    as_number,
    building,
    check_shape,
    in_order,
    input_node,
    window,
)
from tilewalk_engine.graph.operation import ELEMENTWISE
from tilewalk_engine.languages.tw.declarations import Range, written_range
from tilewalk_engine.languages.tw.expressions import Expression
from tilewalk_engine.languages.tw.loops import LoopReader
from tilewalk_engine.languages.tw.source import Source, split_statements
from tilewalk_engine.languages.tw.statements import (
    Assignment,
    Declaration,
    Distributed,
    Increment,
    Repetition,
    Statement,
    blocks,
    names_read,
    parse_block,
)
from tilewalk_engine.model import checks, values
from tilewalk_engine.model.data import Data, without_missing_rows
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.model import Model, Parameter, Quantity, Term, densities, find_angles
from tilewalk_engine.model.scope import AlreadyReported, Scope

_MAX_FAULTS = 20
_DECLARED = re.compile(r"param\s+(\w+)|(?:derived\s+)?(\w+)(?:\[ *\])?\s*=(?!=)")


def compile_model(text: str, data: Data, limits: Limits, *, drop_missing: bool = False) -> Model:
    """Return the model, or raise a `Refusal` with each fault's line and column."""
    use_one_thread()
    try:
        limits.check(
            "max_model_characters",
            len(text),
            "Characters in the model",
            "Move numbers to the data.",
        )
        sources = list(split_statements(text, limits))
        with building(limits):
            compiler = _Compiler(data, limits)
            if drop_missing:
                compiler.drop_missing(sources)
            if faults := compiler.read(sources):
                raise Refusal(*faults)
            return compiler.model(text)
    except Fault as fault:
        raise Refusal(replace(fault, line=fault.line or 1, column=fault.column or 1)) from None


class _Compiler:
    def __init__(self, data: Data, limits: Limits) -> None:
        self.limits = limits
        self.scope = Scope(data)
        self.dimensions = 0
        self.parameters: list[Parameter] = []
        self.derived: list[Quantity] = []
        self.terms: list[Term] = []
        self.jacobians: list[Node] = []
        self.stored_values = 0

    def drop_missing(self, sources: list[Source]) -> None:
        try:
            used = names_read(map(parse_block, blocks(sources)))
        except Fault as fault:  # alone, since with no rows dropped the others may be false
            raise Refusal(fault) from None
        self.scope.data, self.scope.warnings = without_missing_rows(self.scope.data, used)

    def read(self, sources: list[Source]) -> list[Fault]:
        faults: list[Fault] = []
        for block in blocks(sources):
            source = block[0]
            self.scope.line = source.line
            try:
                self._add(parse_block(block))
            except RecursionError:
                message = "This is nested too deeply to compile. Use fewer levels of brackets."
                return [*faults, source.fault("limit", message)]
            except (Fault, AlreadyReported) as problem:
                for line in block:
                    if declared := _DECLARED.match(line.outline):
                        self.scope.broken.add(declared[1] or declared[2])
                if isinstance(problem, Fault):
                    faults.append(source.locate(problem))
                    opens_block = len(block) == 1 and source.outline.endswith(":")
                    if problem.code in ("limit", "python") or opens_block:  # all would be faults
                        break
            if len(faults) == _MAX_FAULTS:
                break
        return faults

    def _expression(self, source: Source) -> Expression:
        return Expression(source, self.scope, self.limits)

    def _add(self, statement: Statement) -> None:
        match statement:
            case Declaration():
                self._declare(statement)
            case Assignment():
                self._assign(statement)
            case Distributed():
                left = as_number(self._expression(statement.left).array())
                self._observe(
                    statement, left, self._expression(statement.distribution).distribution()
                )
            case Increment():
                self._increment(self._expression(statement.value).array())
            case Repetition():
                self._repeat(statement)

    def _repeat(self, loop: Repetition) -> None:
        with LoopReader(self.scope, self._expression, self._assign).read(loop) as terms:
            for term in terms:
                statement = term.statement
                self.scope.line = statement.source.line
                with statement.source.located():
                    if isinstance(statement, Distributed):
                        self._observe(statement, term.left(), term.distribution())
                        if term.repeats_data:
                            self.scope.warn(
                                "counted_again",
                                f"each value of `{statement.left.text[:60]}` counts several times. "
                                "Index both sides by the loop's variable, or move the line out.",
                            )
                    else:
                        self._increment(term.left())

    def _observe(self, statement: Distributed, left: Node, distribution: Distribution) -> None:
        is_prior = left.value is None and not left.uses_data
        if is_prior:
            checks.continuous(distribution)
            for p in self.parameters:
                if p.value is left:
                    checks.has_constraint_of(p.name, p.transform, distribution)
                    self._warn_if_cut(p.name, distribution, p.low, p.high)
        earlier = [term.line for term in self.terms if term.left is left]
        if earlier and left.value is not None and left.uses_data:
            self.scope.warn(
                "counted_again",
                f"`{statement.left.text[:60]}` is observed on line {earlier[0]} too, so it "
                "counts twice. For a choice between distributions, use `mixture`.",
            )
        self._distribute(" ".join(statement.left.text.split()), left, distribution, is_prior)

    def _increment(self, value: Node) -> None:
        self.scope.refuse_missing(value.missing)
        self.terms.append(Term(self.scope.line, self._total(value), is_prior=False, elements=value))
        checks.can_be_finite(self.terms[-1].total)

    def _total(self, value: Node) -> Node:
        return arrays.total(value, {parameter.value for parameter in self.parameters})

    def _distribute(
        self, text: str, left: Node, distribution: Distribution, is_prior: bool
    ) -> None:
        checks.not_enlarged(text, left, distribution)
        checks.can_be_met(distribution, self.parameters)
        density = distribution.logpdf(left)
        self.scope.refuse_missing(density.missing)
        checks.within_support(text, left, distribution)
        term = Term(
            self.scope.line, self._total(density), is_prior, text, left, distribution, density
        )
        self.terms.append(term)

    def _store(self, quantity: Quantity) -> None:
        self.scope.bind(quantity.name, quantity.value)
        self.scope.declared[quantity.name] = quantity.line
        self.stored_values += quantity.value.size
        self.limits.check(
            "max_values",
            self.stored_values,
            "Parameters and derived values in each draw",
            "Without `derived`, a value is not stored, and the predictive route can still give it.",
        )

    def _assign(self, statement: Assignment) -> None:
        expression = self._expression(statement.value)
        if statement.element:
            changed = self._expression(statement.element).with_element(expression.array())
            self.scope.bind(statement.name, changed)
            return
        if not statement.derived:
            self.scope.bind(statement.name, expression.value())
            return
        value = expression.array()
        quantity = Quantity(statement.name, self.scope.line, value, self._inherited_labels(value))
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

    def _declare(self, statement: Declaration) -> None:
        name = statement.name
        written = self._expression(statement.shape).value() if statement.shape else values.Items()
        axes = written if isinstance(written, values.Items) else values.Items([written])
        shape = values.sizes(axes)
        prior = self._expression(statement.prior).distribution() if statement.prior else None
        transform, low, high = self._range(statement, shape, prior)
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
        labels = tuple(values.array(axis).detail for axis in axes)
        first = self.parameters[-1].columns.stop if self.parameters else 0
        columns = slice(first, first + value.size)
        parameter = Parameter(
            name, self.scope.line, value, labels, rows, columns, transform, low, high
        )
        self._store(parameter)
        self.parameters.append(parameter)
        self.jacobians.append(jacobian)
        if prior:
            self._distribute(name, value, prior, is_prior=True)

    def _range(self, statement: Declaration, shape: Shape, prior: Distribution | None) -> Range:
        transform, low, high = written_range(statement.bounds, prior, self._expression)
        if prior:
            checks.continuous(prior)
            self._warn_if_cut(statement.name, prior, low, high)
            checks.has_constraint_of(statement.name, transform, prior)
        low, high = transform.checked_bounds(statement.name, shape, low, high, prior)
        self.scope.refuse_missing(low.missing)
        self.scope.refuse_missing(high.missing)
        return transform, low, high

    def _warn_if_cut(self, name: str, prior: Distribution, low: Node, high: Node) -> None:
        if checks.cuts_varying_prior(prior, low, high):
            self.scope.warn(
                "cut_prior",
                f"the bounds of `{name}` cut a prior whose arguments are parameters, "
                "and do not renormalise it. A `truncated` prior is usually what is meant.",
            )

    def _warn_if_ignored(self) -> None:
        """A likelihood that is only given a name leaves a model that converges, to its prior."""
        totals, target = [term.total for term in self.terms], self.scope.own.get("target")
        used = [*totals, *(q.value for q in (*self.parameters, *self.derived))]
        if isinstance(target, Node) and target.value is None and target not in in_order(used):
            message = "`target = ...` only names a value. To add it, write `target += ...`."
            self.scope.warnings.append(Notice("ignored_target", message))
        elif (
            self.scope.data
            and all(term.is_prior for term in self.terms)
            and not any(node.uses_data for node in totals)
        ):
            message = (
                "The model has no likelihood, so its draws are the prior's, whatever the data. "
                "Add a line such as `y ~ normal(mu, sigma)` or `target += ...`."
            )
            self.scope.warnings.append(Notice("no_likelihood", message))

    def model(self, text: str) -> Model:
        if not self.dimensions:
            raise Fault("no_parameters", "The model has no parameters. Declare one: `param mu`.")
        if faults := checks.unused_parameters(self.parameters, self.terms):
            raise Refusal(*faults[:_MAX_FAULTS])
        self._warn_if_ignored()
        prior, likelihood = (
            arrays.add_all([term.total for term in self.terms if term.is_prior is wanted])
            for wanted in (True, False)
        )
        jacobian = arrays.add_all(self.jacobians)
        position = input_node("position", (self.dimensions,))
        angles = find_angles(self.parameters)
        density, prior_density = densities(prior, likelihood, jacobian, position, angles)
        quantities = (*self.parameters, *self.derived)
        return Model(
            text=text,
            data=self.scope.data,
            parameters=tuple(self.parameters),
            derived=tuple(self.derived),
            terms=tuple(self.terms),
            named={n: value for n, value in self.scope.own.items() if isinstance(value, Node)},
            warnings=self.scope.warnings,
            position=position,
            values=arrays.concatenate([arrays.flatten(as_number(q.value)) for q in quantities]),
            density=density,
            prior_density=prior_density,
            totals=(prior, likelihood, jacobian),
            angles=angles,
        )
