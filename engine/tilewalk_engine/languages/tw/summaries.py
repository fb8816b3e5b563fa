"""Keeps a model's meaning at new data: in `x - mean(x)`, the mean stays that of the fit.

The parameters were fitted relative to the old mean, so a new one would shift every prediction.
The same holds for `t - t[0]`, `x / max(x)` and `X - mean(X, axis=0)`.
"""

import ast
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tilewalk_engine.graph.node import Node
from tilewalk_engine.languages.tw.source import Source
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.values import Value

_REDUCTIONS = {"sum", "prod", "mean", "std", "min", "max", "logsumexp", "trapezoid"}


@dataclass
class Summaries:
    """Watches one reading of a model: the fit's, or with `fit` given, one at `changed` data."""

    changed: Data = field(default_factory=dict)
    fit: "Summaries | None" = None
    notes: list[str] = field(default_factory=list)
    sources: dict[str, frozenset[str]] = field(default_factory=dict)  # data behind each own name
    _seen: dict[tuple[int | None, ...], Node] = field(default_factory=dict)
    _whole_uses: Counter[str] = field(default_factory=Counter)  # those not of one element
    _shapes: dict[ast.AST, tuple[int, ...]] = field(default_factory=dict)
    _reads: dict[ast.AST, frozenset[str]] = field(default_factory=dict)

    def reads(self, tree: ast.AST) -> frozenset[str]:
        """The names of the data on whose values, and not only sizes, an expression depends."""
        found: set[str] = set()
        waiting = [tree]
        while waiting:
            match part := waiting.pop():
                case _ if part in self._reads:
                    found |= self._reads[part]
                case ast.Name(id=name):
                    found.update(self.sources.get(name, [name]))
                case ast.Call(func=ast.Name(id=name), args=positional, keywords=named):
                    waiting.extend([] if name in ("len", "levels") else [*positional, *named])
                case _:
                    waiting.extend(ast.iter_child_nodes(part))
        self._reads[tree] = frozenset(found)
        return self._reads[tree]

    def review(self, source: Source, tree: ast.expr, value: Value) -> Value:
        """Return what to use for one part of an expression, which is reviewed after its parts."""
        changed = self.reads(tree).intersection(self.changed)
        if isinstance(tree, ast.Name):
            self._whole_uses[tree.id] += 1
        if not isinstance(value, Node) or value.loop:
            return value
        self._shapes[tree] = value.shape
        if isinstance(tree, ast.Name) or (value.ndim and not _is_reduction(tree)):
            return value
        if isinstance(tree, ast.Subscript) and isinstance(tree.value, ast.Name):
            self._whole_uses[tree.value.id] -= 1
        place = (source.line, source.column, tree.lineno, tree.col_offset)
        key = (*place, tree.end_lineno, tree.end_col_offset)
        self._seen[key] = value
        kept = self.fit._seen.get(key) if self.fit else None
        if kept is None or kept.shape != value.shape or not self._summarises(tree, changed):
            return value
        subject = f"Line {source.line}: `{source.excerpt(tree)[:60]}`"
        if kept.value is None or value.value is None:
            if _is_reduction(tree):
                self.notes.append(f"{subject} uses parameters, and is taken over the new values.")
            return value
        if not np.array_equal(kept.value, value.value, equal_nan=True):
            self.notes.append(f"{subject} keeps the value that it had in the fit.")
        return kept

    def _summarises(self, tree: ast.expr, changed: frozenset[str]) -> bool:
        assert self.fit is not None
        arrays = {name: self.changed[name].values for name in changed}
        # An array that is only read one element at a time holds settings, and has no rows.
        rows = {len(a) for name, a in arrays.items() if a.ndim and self.fit._whole_uses[name] > 0}
        if not rows:
            return False
        if not _is_reduction(tree):  # a new setting counts, unless it is the number of rows
            return all(a.ndim or float(a) in rows for a in arrays.values())
        assert isinstance(tree, ast.Call)
        if not (shape := self._shapes[tree]):
            return True
        operand = self._shapes.get(tree.args[0], ()) if tree.args else ()
        axes = [*tree.args[1:2], *(word.value for word in tree.keywords if word.arg == "axis")]
        down_rows = all(ast.unparse(axis) in ("0", f"-{len(operand)}") for axis in axes)
        return down_rows and (not rows.isdisjoint(operand[:1]) or rows.isdisjoint(shape))


def _is_reduction(tree: ast.expr) -> bool:
    return isinstance(tree, ast.Call) and getattr(tree.func, "id", None) in _REDUCTIONS
