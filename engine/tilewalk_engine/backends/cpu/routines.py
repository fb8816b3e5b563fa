"""Functions of lanes that generated code calls. Each is compiled once, and shared by all models."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import ir

from tilewalk_engine.backends.cpu import native
from tilewalk_engine.backends.cpu.code import Code, Value
from tilewalk_engine.backends.cpu.target import Target


@dataclass(frozen=True)
class Routine:
    name: str
    arguments: int
    target: Target
    lanes: int
    emit: Callable[..., Value] = field(compare=False)

    def define(self, module: Any, name: str) -> Any:
        reals = ir.VectorType(ir.DoubleType(), self.lanes)
        code = Code(module, name, reals, [reals] * self.arguments, self.target, self.lanes)
        code.builder.ret(self.emit(*code.arguments).raw)
        return code.function


def call(
    function: Callable[..., Value], *arguments: Value, name: str, inline: bool = False
) -> Value:
    code = arguments[0].code
    routine = Routine(f"lanes.{name}", len(arguments), code.target, code.lanes, function)
    if not inline:
        vars(code.module).setdefault("routines", {})[routine.name] = routine
        return code.call(routine.name, code.reals, *arguments)
    if (name := f"inline.{name}") not in code.module.globals:
        routine.define(code.module, name).linkage = "internal"
    return code.call(name, code.reals, *arguments, attrs=["alwaysinline"])


def called_by(module: Any) -> list[Routine]:
    return list(vars(module).get("routines", {}).values())


def load(
    text: str, called: list[Routine], names: list[str], target: Target, folder: Path | None
) -> native.Library:
    """Compile a module, and link it with the routines that it calls."""
    imports = {routine.name: _loaded(routine, folder) for routine in called}
    return native.load(text, names, target, folder, imports)


@cache
def _loaded(routine: Routine, folder: Path | None) -> native.Library:
    module = ir.Module()
    routine.define(module, routine.name)
    return load(str(module), called_by(module), [routine.name], routine.target, folder)
