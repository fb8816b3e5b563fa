"""Computes the text that the tracer wrote, with NumPy, so that the check covers the writing too.

It reads the tracer's own output only. The server has the language's real parser.
"""

import ast
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewalk.tracing.graph import Array
from tilewalk.tracing.meanings import FUNCTIONS

_DECLARATION = re.compile(r"param (\w+)(\[\d+\])?(?: in (.*))?")
_CALLS: dict[str, Any] = {
    **FUNCTIONS,
    "ones": np.ones,
    "zeros": np.zeros,
    "range": range,
    # A distribution is the logarithms of its two tails.
    "normal": lambda *_: (FUNCTIONS["log_ndtr"], None),
    "gamma": lambda a, _: [_log_of(name, a) for name in ("gammainc", "gammaincc")],
    "beta": lambda a, b: (_log_of("betainc", a, b), None),
    "logcdf": lambda tails, x: tails[0](x),
    "logsf": lambda tails, x: tails[1](x),
    "numbers": lambda items: array if (array := np.array(items)).dtype == bool else array * 1.0,
}


def _log_of(name: str, *shapes: Any) -> Callable[[Any], Any]:
    return lambda x: np.log(FUNCTIONS[name](*shapes, x))


class _AsNumPy(ast.NodeTransformer):
    """Lists are arrays, and a called name is a function even if a variable has that name."""

    def visit_List(self, tree: ast.List) -> Any:
        return ast.Call(ast.Name("_numbers", ast.Load()), [self.generic_visit(tree)], [])  # type: ignore[list-item]

    def visit_Subscript(self, tree: ast.Subscript) -> Any:
        tree.value = self.visit(tree.value)
        return tree

    def visit_Call(self, tree: Any) -> Any:
        tree.func.id = f"_{tree.func.id}"
        if tree.func.id == "_concatenate":
            self.generic_visit(tree.args[0])
        elif tree.func.id == "_interpn":
            axes, values, at = tree.args
            tree.args = [self.generic_visit(axes), self.visit(values), self.generic_visit(at)]
        elif tree.func.id not in ("_ones", "_zeros"):
            self.generic_visit(tree)
        return tree


def reader(
    text: str, data: dict[str, Array], solvers: dict[str, Any] | None = None
) -> Callable[[Array], float]:
    """Return the model's log density, as a function of all its parameters."""
    statements, place = [], 0
    for line in text.splitlines():
        if declared := _DECLARATION.fullmatch(line):
            name, is_vector, bounds = declared.groups()
            statements += [
                f"{name} = _point" if is_vector else f"{name} = _point[{place}]",
                f"_low, _high = {bounds or '-inf, inf'}",
                f"_inside &= sum(~((_low < {name}) & ({name} < _high))) == 0",
            ]
            place += 1
        else:
            statements.append(line)
    tree = ast.fix_missing_locations(_AsNumPy().visit(ast.parse("\n".join(statements))))
    code = compile(tree, "<traced model>", "exec")
    fixed = {f"_{name}": function for name, function in (_CALLS | (solvers or {})).items()}
    fixed |= {"inf": np.inf, "pi": np.pi, "target": 0.0, "_inside": True, **data}

    def log_density(point: Array) -> float:
        names: dict[str, Any] = fixed | {"_point": point}
        with np.errstate(all="ignore"):
            exec(code, names)
        return float(names["target"]) if names["_inside"] else -np.inf

    return log_density
