"""Groups that the fit never saw. Their parameters are drawn from the prior, given each draw's rest.

A parameter with more groups than it was fitted with becomes an input of the larger shape. The
fitted groups keep their places, and the new ones come after them.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.graph.node import Node, check_shape, in_order, input_node
from tilewalk_engine.model import values
from tilewalk_engine.model.ancestry import Generation, trace
from tilewalk_engine.model.building import checks
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.model import Model, Parameter, Term
from tilewalk_engine.model.prior import draw_parameter
from tilewalk_engine.model.transforms import BOUNDS, implied_by


class NewGroups:
    def __init__(
        self, model: Model, changed: Data, indices: Collection[str], barred: dict[str, str]
    ) -> None:
        """`indices` is the data that picks elements. `barred` has why a parameter cannot grow."""
        self._model, self.barred = model, dict(barred)
        self._indices = {name: changed[name] for name in indices if name in changed}
        self._fitted = {parameter.name: parameter for parameter in model.parameters}
        self.grown: dict[str, Parameter] = {}
        self.by_column: dict[str, list[str]] = {}  # the parameters that each column would add to
        self._priors: list[Term] = []
        self._generations: tuple[Generation, ...] = ()

    def grow(self, name: str, axes: values.Items, sized_by: Collection[str]) -> Node:
        """The parameter in its new shape. `sized_by` is the new data that the sizes read."""
        fitted, shape = self._fitted[name], values.sizes(axes)
        columns = [
            self._column(old, values.array(axis), bool(sized_by))
            for old, new, axis in zip(fitted.shape, shape, axes, strict=False)
            if old != new
        ]
        if not all(columns) or len(shape) != len(fitted.shape):
            message = f"The parameter `{name}` was fitted with the shape {fitted.shape}"
            raise Fault("shapes", f"{message}, which cannot become {shape}.")
        for column in dict.fromkeys(columns):
            self.by_column.setdefault(column, []).append(name)
        if name in self.barred:
            raise Fault("shapes", self.barred[name])
        check_shape(shape)
        self.grown[name] = replace(fitted, value=input_node(name, shape))
        return self.grown[name].value

    def _column(self, old: int, size: Node, is_sized_by_data: bool) -> str:
        """The index whose new values need this larger size, if there is one."""
        for name, new in self._indices.items() if values.integer(size, "A size") > old else ():
            if new.labels is not None and new.labels is size.detail:
                return name
            if new.labels is None and is_sized_by_data:
                both = (self._model.data[name].values, new.values)
                before, after = (np.nanmax(each, initial=-1) for each in both)
                if old - 1 <= before <= old and after > before:  # counted from 0, or from 1
                    return name
        return ""

    def owners(self, term: Term) -> list[str]:
        """The parameters with new groups whose prior this is a part of."""
        is_prior = term.is_prior or not (term.left or term.total.uses_data)
        if not (is_prior and self.grown):
            return []
        used = set(in_order([term.left or term.total], {p.value for p in self._fitted.values()}))
        return [name for name in self.grown if self._fitted[name].value in used]

    def add_prior(self, term: Term, left: Node, distribution: Distribution) -> None:
        assert term.left is not None
        checks.not_enlarged(term.text, left, distribution)
        if distribution.family.joint and left.shape[-1:] != term.left.shape[-1:]:
            raise Fault("shapes", f"`{distribution.name}` is of all the groups together.")
        self._priors.append(replace(term, left=left, distribution=distribution))

    def bar(self, name: str, reason: str) -> None:
        self.barred.setdefault(name, f"`{name}` cannot be drawn for a new group. {reason}")

    def close(self) -> bool:
        """Return whether all that have grown can be drawn. Those that cannot are now barred."""
        self._generations = trace(list(self.grown.values()), self._priors)
        for generation in self._generations:
            if reason := self._obstacle(generation):
                self.bar(generation.parameter.name, reason)
        return self.barred.keys().isdisjoint(self.grown)

    def _obstacle(self, generation: Generation) -> str:
        parameter, shares = generation.parameter, generation.shares
        name, transform = parameter.name, parameter.transform
        terms = [term for term in self._model.terms if name in self.owners(term)]
        is_implied = shares and all(implied_by(s.distribution) is transform for s in shares)
        if len(terms) > len(shares) or any(share.chained for share in shares):
            return f"Its prior on line {terms[-1].line} ties the groups to each other."
        if not (transform is BOUNDS or transform.periodic or is_implied):
            return f"It is `in {transform.name}`."
        if not all(
            _fits(bound.shape, parameter.shape) for bound in (parameter.low, parameter.high)
        ):
            return "Its bounds differ between the groups."
        if not generation.proper:
            return f"It has no proper prior, such as `{name} ~ normal(mu, tau)`."
        return ""

    def notes(self) -> list[str]:
        notes = []
        for column, names in self.by_column.items():
            if drawn := listing(f"`{name}`" for name in names if name in self.grown):
                seen, labels = self._model.data[column].labels, self._indices[column].labels
                new = listing(repr(x[:40]) for x in labels[len(seen) :]) if labels and seen else ""
                notes.append(
                    f"The fit never saw {new or 'the higher numbers'} in `{column}`. For such a "
                    f"group, the values of {drawn} are drawn from the prior, given the other "
                    "parameters, and come after those of the fitted groups."
                )
        return notes

    def draw(self, given: dict[Node, AnyArray], generator: Generator, count: int) -> None:
        """Add the larger parameters to `given`, which has the fitted ones."""
        for generation in self._generations:
            fitted = self._fitted[generation.parameter.name]
            value = draw_parameter(generation, generator, given, count)
            value[tuple(map(slice, fitted.shape))] = given[fitted.value]
            given[generation.parameter.value] = value


def _fits(part: Shape, whole: Shape) -> bool:
    return all(size in (1, wanted) for size, wanted in zip(part[::-1], whole[::-1], strict=False))
