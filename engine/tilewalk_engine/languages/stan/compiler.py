"""From a Stan program and its data to a `Model`.

Sizes, loops and conditions on data are settled by running the program. What remains is a list of
plain statements of the shared tree, which the builder reads as it would any language's.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tilewalk_engine.backends.cpu.solves import use_compiled_solves
from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.common.faults import Fault, Notice, Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.common.linear_algebra import use_one_thread
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import isnan, where
from tilewalk_engine.graph.node import Node, as_node, building, constant, reserve
from tilewalk_engine.languages.stan.assembly import STAND_IN, StanAssembly
from tilewalk_engine.languages.stan.data import declared_value, stored_name
from tilewalk_engine.languages.stan.execution.control import UNDECIDED
from tilewalk_engine.languages.stan.execution.deferred import defer
from tilewalk_engine.languages.stan.execution.effects import unless_rejected
from tilewalk_engine.languages.stan.execution.iteration import run_open_ended
from tilewalk_engine.languages.stan.execution.machine import Machine
from tilewalk_engine.languages.stan.execution.values import node_of, settled
from tilewalk_engine.languages.stan.library import constraints
from tilewalk_engine.languages.stan.library.requirements import collecting, require
from tilewalk_engine.languages.stan.reading.expressions import CONSTANTS_KEPT
from tilewalk_engine.languages.stan.reading.program import read_program
from tilewalk_engine.languages.stan.sources import Sources
from tilewalk_engine.languages.stan.syntax import Declare, Program, Statement
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.exits import TOO_DEEP
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.transforms.rectangles import TallFactor
from tilewalk_engine.model.tree import Span

_MAX_FAULTS = 20
_FIXED_DRAWS = Notice(
    "random_data",
    "`transformed data` draws random numbers. They are the same in every job, whatever its `seed`.",
)
_NO_PARAMETERS = Notice(
    "no_parameters",
    "The program has no parameters, so each draw is one run of its generated quantities. "
    f"`{STAND_IN}` stands in for a parameter, and means nothing.",
)


def compile_stan(text: str, data: Data, limits: Limits, *, drop_missing: bool = False) -> Model:
    """Return the model, or raise a `Refusal` with each fault's line and column."""
    use_one_thread()
    use_compiled_solves()
    try:
        if drop_missing:
            message = "A Stan program declares its sizes, so no rows can be dropped. Leave it out."
            raise Refusal(Fault("drop_missing", message, ("drop_missing",)))
        fix = "Move numbers to the data."
        limits.check("max_model_characters", len(text), "Characters in the model", fix)
        with building(limits), np.errstate(all="ignore"):
            model = _Compiler(read_program(text, limits), data, limits).model()
        return replace(model, rerun=partial(compile_stan, text, limits=limits))
    except Fault as fault:
        raise Refusal(Span(1, 1).locate(_plain(fault))) from None


def _plain(fault: Fault) -> Fault:
    return Fault(fault.code, fault.message, fault.location, fault.line, fault.column)


class _Compiler:
    def __init__(self, program: Program, data: Data, limits: Limits) -> None:
        self._program, self._data = program, data
        names = {each.symbol: stored_name(each.symbol.name) for each in self._declared("data")}
        given = {symbol: name for symbol, name in names.items() if name in data}
        own = {name: data[name] for name in given.values()}
        self._assembly = StanAssembly(own, Sources(program, given), limits)
        self._machine = Machine(limits, set(), run_open_ended)
        self._machine.jacobians = self._assembly.jacobians

    def _statements(self, block: str) -> Sequence[Statement]:
        return self._program.blocks.get(block, ())

    def _declared(self, block: str) -> list[Declare]:
        return [each for each in self._statements(block) if isinstance(each, Declare)]

    def model(self) -> Model:
        machine, assembly = self._machine, self._assembly
        machine.on_data = True
        self._read_data()
        self._run("transformed data")
        machine.on_data = False
        for declaration in self._declared("parameters"):
            with declaration.span.located():
                self._declare(declaration)
        if is_fixed := not assembly.dimensions:
            assembly.add_stand_in()
        for declaration, value in self._run("transformed parameters"):
            assembly.derive(declaration, value)
        self._run("model")
        assembly.add_effects(machine.effects)
        machine.effects, machine.tolerates_domain = [], True
        generated = self._run("generated quantities")
        rejections = unless_rejected(as_node(0), machine.effects)
        failed = isnan(rejections) if machine.effects else None
        for declaration, value in generated:  # Stan writes none of them if any fails
            assembly.derive(declaration, where(failed, math.nan, value) if failed else value)
        if is_fixed and not generated:
            message = "The program has no parameters and no generated quantities: nothing to draw."
            raise Fault("no_parameters", message)
        model = assembly.finished()
        notices = [*self._program.warnings, *[_FIXED_DRAWS] * machine.randomness.drew_data]
        notices += [_NO_PARAMETERS] * is_fixed
        if line := machine.densities.uncancelled_line():
            notices.append(Notice("constants_kept", f"Line {line}: {CONSTANTS_KEPT}"))
        return replace(model, warnings=[*notices, *model.warnings])

    def _bounds(self, declaration: Declare) -> dict[str, Node]:
        return {w: node_of(self._machine.value(bound)) for w, bound in declaration.bounds.items()}

    def _shape(self, declaration: Declare) -> Shape:
        return self._machine.shape(declaration) or ()

    def _checked(self, declaration: Declare) -> Node:
        machine, symbol = self._machine, declaration.symbol
        value = node_of(machine.frame[symbol].read(None, None, machine.stacking))
        with declaration.span.located(), collecting() as failures:
            constraints.check(symbol.name, declaration.kind, value, self._bounds(declaration))
        for failure in failures:
            machine.reject(declaration.span, failure)
        return value

    def _read_data(self) -> None:
        faults: list[Fault] = []
        for declaration in self._declared("data"):
            try:
                with building(self._machine.limits):
                    shape = self._shape(declaration)
                    value = declared_value(declaration.symbol, shape, self._data)
                    self._machine.bind(declaration.symbol, shape, value[()])
                    self._checked(declaration)
            except KeyError:  # its size or bound uses a variable that has a fault of its own
                self._machine.frame.pop(declaration.symbol, None)
            except Fault as fault:
                self._machine.frame.pop(declaration.symbol, None)
                location = ("data", declaration.symbol.name)
                faults.append(replace(_plain(declaration.span.locate(fault)), location=location))
        if faults:
            raise Refusal(*faults[:_MAX_FAULTS])

    def _run(self, block: str) -> list[tuple[Declare, Node]]:
        """Return the block's variables, once it has ended and their constraints are checked."""
        for statement in self._statements(block):
            try:
                self._execute(statement)
            except RecursionError:
                raise statement.span.fault("limit", TOO_DEEP) from None
            if isinstance(statement, Declare) and self._machine.on_data:
                with statement.span.located():
                    reserve(self._machine.frame[statement.symbol].size)
        return [(each, self._checked(each)) for each in self._declared(block) if block != "model"]

    def _execute(self, statement: Statement) -> None:
        machine = self._machine
        if not machine.tolerates_domain or isinstance(statement, Declare):
            machine.run(statement)
            return
        restore = machine.checkpoint(statement.assigned)
        try:
            machine.run(statement)
        except Fault as fault:
            if fault.code != UNDECIDED:
                raise
            restore()
            defer(machine, statement)

    def _declare(self, declaration: Declare) -> None:
        """`offset` and `multiplier` change Stan's coordinates, and not the posterior."""
        symbol, kind, machine = declaration.symbol, declaration.kind, self._machine
        shape, bounds = self._shape(declaration), self._bounds(declaration)
        constraints.check_sizes(f"`{symbol.name}`", shape, bounds)
        with collecting() as failures:
            if scale := bounds.get("multiplier"):
                require(scale > 0, scale, f"The multiplier of `{symbol.name}`", "above 0")
        for failure in failures:
            machine.reject(declaration.span, failure)
        if (only := constraints.only_value(kind, shape)) is not None:
            self._assembly.derive(declaration, value := arrays.filled(shape, only))
            machine.bind(symbol, shape, settled(value))
            return
        transform = constraints.KINDS[kind].transform
        low, high = (
            _bound(bounds.get(w), end) for w, end in (("lower", -math.inf), ("upper", math.inf))
        )
        if not math.prod(shape) or (kind.endswith("ordered") and shape[-1] == 1):
            transform, low = "bounds", as_node(0) if kind == "positive_ordered" else low
        elif kind == "unit_vector" and shape[-1] == 1:
            raise Fault("shapes", "A `unit_vector` parameter needs two elements or more.")
        elif kind == "cholesky_factor_cov" and shape[-2] != shape[-1]:
            transform = TallFactor(*shape[-2:])
        value = self._assembly.parameter(declaration, shape, transform, low, high)
        machine.intact.add(value)
        machine.bind(symbol, shape, settled(value))


def _bound(given: Node | None, otherwise: float) -> Node:
    """A bound from the data does not make the parameter's prior a likelihood."""
    if given is None:
        return as_node(otherwise)
    return given if given.value is None or given.literal else constant(given.value)
