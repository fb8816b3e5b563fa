"""Calls of the functions that a model defines. Each call's body is read where the call stands."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from inspect import Parameter, Signature
from itertools import count

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.model.building.expansion import copy_of, respelt
from tilewalk_engine.model.building.scope import Scope
from tilewalk_engine.model.tree import (
    Definition,
    Expression,
    Local,
    Name,
    Span,
    Statement,
    names_assigned,
)
from tilewalk_engine.model.values import Function, Unset, Value


def misused(name: str, slots: Signature, reason: str) -> Fault:
    usage = ", ".join(
        "*" * (slot.kind is slot.VAR_POSITIONAL) + word + "=..." * (slot.default is not slot.empty)
        for word, slot in slots.parameters.items()
    )
    return Fault("arguments", f"Write `{name}({usage})`: {reason[:100]}.")


@dataclass(frozen=True, eq=False)
class Defined(Function):
    definition: Definition
    defaults: tuple[Value, ...]
    scope: Scope
    read: Callable[[Sequence[Statement]], None]
    mention: Name | None = None  # where it was last given as a value
    calls: Iterator[int] = field(default_factory=count, init=False)  # from there

    @cached_property
    def signature(self) -> Signature:
        needed = [Parameter.empty] * (len(self.arguments) - len(self.defaults))
        return Signature(
            [
                Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default)
                for name, default in zip(self.arguments, [*needed, *self.defaults], strict=True)
            ]
        )

    def mentioned(self, mention: Name) -> "Defined":
        return replace(self, mention=mention)

    @property
    def line(self) -> int:
        return (self.mention or self.definition).span.line

    def __call__(self, *given: Value) -> Value:
        assert self.mention is not None
        try:
            bound = self.signature.bind(*given)
        except TypeError:
            message = (
                f"`{self.name}` is given {len(given)} values here, and is defined with "
                f"{len(self.arguments)}: `{self.name}({', '.join(self.arguments)})`."
            )
            raise Fault("arguments", message) from None
        copy = self.copy_for((self.mention, next(self.calls)), self.mention.span, {})
        was_isolated, self.scope.isolated = self.scope.isolated, True
        jumps = len(self.scope.jumps)
        try:
            return self.expanded(copy, bound.arguments, {})
        finally:
            self.scope.isolated = was_isolated
            del self.scope.jumps[jumps:]  # an integral of a step has none

    def spellings(self, written: dict[str, Expression]) -> dict[str, str]:
        """Of the arguments that keep their values, in the model's own words."""
        outer = next(reversed(self.scope.calling.values()), {})
        kept = written.keys() - set(names_assigned(self.definition.body))
        return {name: respelt(written[name].span.text, outer) for name in kept}

    def copy_for(self, key: Hashable, call: Span, spellings: dict[str, str]) -> Definition:
        definition = self.definition
        if definition in self.scope.calling:
            message = f"`{self.name}` calls itself, and a function cannot. Write it with a loop."
            raise Fault("recursion", message)
        own = [*definition.arguments, definition.result, *names_assigned(definition.body)]
        calls = f" This is in `{self.name[:60]}`, called on line {call.line}.{call.calls}"
        return copy_of(definition, key, {name: Local(name) for name in own}, calls, spellings)

    def expanded(
        self, copy: Definition, given: dict[str, Value], spellings: dict[str, str]
    ) -> Value:
        """The result, or None if there is none."""
        scope, span = self.scope, self.scope.span
        scope.calling[self.definition] = spellings
        try:
            for name, slot in zip(copy.arguments, self.signature.parameters.values(), strict=True):
                scope.bind(name, given.get(slot.name, slot.default))
            scope.bind(copy.result, Unset())
            self.read(copy.body)
            result = scope.read(copy.result)
        finally:
            del scope.calling[self.definition]
            scope.forget([*copy.arguments, copy.result, *names_assigned(copy.body)])
            scope.span = span
        return None if isinstance(result, Unset) else result
