"""Builds a model from a program and its data."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from tilewalk_engine.common.faults import Fault, Notice, Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.common.linear_algebra import use_one_thread
from tilewalk_engine.graph.node import building
from tilewalk_engine.model.building.assembly import Assembly
from tilewalk_engine.model.building.builder import Builder
from tilewalk_engine.model.building.scope import Scope
from tilewalk_engine.model.building.slips import WatchingSlips
from tilewalk_engine.model.building.unobserved import without_absent_observations
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.exits import without_exits
from tilewalk_engine.model.missing_rows import (
    symmetric_matrices,
    with_dropped_rows,
    without_missing_rows,
)
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.transforms import SHIFTED
from tilewalk_engine.model.tree import Assignment, Declaration, Program, Span, flattened, names_read


def build_model(
    program: Program,
    data: Data,
    limits: Limits,
    *,
    drop_missing: bool = False,
    prior_only: bool = False,
) -> Model:
    """Return the model, or raise a `Refusal` with each fault's line and column."""
    use_one_thread()
    program = without_absent_observations(program, data) if prior_only else program
    build = partial(_build, program, limits, prior_only)
    try:
        if not drop_missing:
            return build(data, [])
        # A fault here comes alone: with no rows dropped, others may be false.
        used = names_read(program.statements)
        # A square matrix may be a table, or need to stay square.
        if symmetric := symmetric_matrices(data, used):
            with suppress(Refusal):
                return build(*without_missing_rows(data, used))
        kept, warnings = without_missing_rows(data, used, symmetric)
        try:
            return build(kept, warnings)
        except Refusal as refusal:
            raise Refusal(*(with_dropped_rows(f, data, kept) for f in refusal.faults)) from None
    except Fault as fault:
        raise Refusal(Span(1, 1).locate(fault)) from None


def with_unshifted_bounds(model: Model, limits: Limits, prior_only: bool = False) -> Model:
    """The model in the coordinates of checkpoints from before `AroundZero`."""
    if all(parameter.transform not in SHIFTED.values() for parameter in model.parameters):
        return model
    old = _build(model.program, limits, prior_only, model.data, [], shifts_bounds=False)
    return replace(old, warnings=model.warnings)


def _build(
    program: Program,
    limits: Limits,
    prior_only: bool,
    data: Data,
    warnings: list[Notice],
    shifts_bounds: bool = True,
) -> Model:
    program = program._replace(statements=without_exits(program.statements))
    scope = Scope(data)
    scope.warnings = warnings
    for statement in flattened(program.statements):
        if isinstance(statement, Declaration | Assignment):
            scope.defined_on.setdefault(statement.name, statement.span.line)
    with building(limits):
        evaluator = WatchingSlips(scope, program.hints)
        assembly = Assembly(evaluator, limits, prior_only, shifts_bounds)
        Builder(evaluator, assembly).read(program.statements)
        if assembly.faults:
            raise Refusal(*assembly.faults)
        return assembly.model(program)
