"""Writes a graph as model text and data, with the user's own names where it has them."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.graph import Array, Loop, Node
from tilewalk.tracing.meanings import SOLVERS
from tilewalk.tracing.recurrences import looped
from tilewalk.tracing.rolling import rolled
from tilewalk.tracing.solving import Solver
from tilewalk.tracing.tidying import tidied

_ATOM = 9
_PRECEDENCE = {"|": 2, "&": 3, "+": 4, "-": 4, "negative": 6, "~": 6, "**": 7}
_PRECEDENCE |= dict.fromkeys(["*", "/", "//", "%", "@"], 5)
_PRECEDENCE |= dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 1)
_RESERVED = {"inf", "pi", "param", "derived", "target"}
_SPELLINGS = {
    "log_ndtr": "logcdf(normal(0, 1), {})",
    "gammainc": "exp(logcdf(gamma({}, 1), {}))",
    "gammaincc": "exp(logsf(gamma({}, 1), {}))",
    "betainc": "exp(logcdf(beta({}, {}), {}))",
}
_FUNCTIONS = {"quad": ("integrand", "x"), "root": ("equation", "x"), "ode": ("rates", "t", "y")}
_STIFF_METHODS, _ADAPTING_METHODS = {"Radau", "BDF"}, {"odeint", "LSODA"}
_LOOSEST_RTOL, _LOOSEST_ATOL, _ODEINT_RTOL = 1e-6, 1e-10, 1.5e-8  # of a differential equation
_LONGEST_PART = 70  # characters; this also keeps the nesting within the language's limit
_LONGEST_LIST = 8


def identifier(name: str) -> str:
    """`$\\log f$` gives `log_f`."""
    word = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", name)).strip("_")
    word = word if word.isidentifier() else f"p_{word}"
    return word + "_" * (keyword.iskeyword(word) or word in _RESERVED)


def _number(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if np.isnan(value):
        return "(inf - inf)"
    return "pi" if value == np.pi else repr(float(value)).removesuffix(".0")


def _subscript(part: Any) -> str:
    if not isinstance(part, slice):
        return "..." if part is ... else str(part)
    ends = ["" if end is None else str(end) for end in (part.start, part.stop, part.step)]
    return ":".join(ends).removesuffix(":")


class Writer:
    def __init__(
        self, names: dict[Node, str], theta: Node, labels: Sequence[str] | None, is_stiff: bool
    ) -> None:
        """`is_stiff` is for the equations whose solver would have found that out by itself."""
        self.lines: list[str] = []
        self.definitions: list[str] = []  # the lines of the functions
        self.solvers: dict[str, Solver] = {}  # by the names of those
        self._defined: dict[str, str] = {}  # the same names, by the solvers' `repr`
        self._is_stiff = is_stiff
        self.data: dict[str, Array] = {}
        self._names, self._theta, self._labels = dict(names), theta, labels
        self._taken = Counter(labels or ["theta"])
        self._texts: dict[Node, tuple[str, int]] = {}
        self._kept: dict[Node, list[str]] = {}  # the arrays that each loop fills
        for node, name in names.items():
            if node.value is not None and node.value.dtype.kind in "biuf":
                self._names.setdefault(graph.as_number(node), name)

    def _fresh(self, wanted: str) -> str:
        name = stem = identifier(wanted)
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}_{self._taken[stem]}"
        self._taken[name] += 1
        return name

    def declare(self, low: Array, high: Array) -> None:
        def bounds(*ends: Array) -> str:
            if not np.isfinite(ends).any():
                return ""
            texts = [
                _number(end[0]) if len(set(end)) == 1 else self._constant(end, name, True)
                for end, name in zip(ends, ("low", "high"), strict=True)
            ]
            return f" in ({', '.join(texts)})"

        if self._labels is None:
            self.lines.append(f"param theta[{len(low)}]{bounds(low, high)}")
            self._texts[self._theta] = "theta", _ATOM
            return
        for place, label in enumerate(self._labels):
            self.lines.append(f"param {label}{bounds(low[[place]], high[[place]])}")
            self._texts[graph.element(self._theta, place)] = label, _ATOM

    def add_to_target(self, root: Node) -> None:
        self._write([root], last=root)
        self.lines.append(f"target += {self._texts[root][0]}")

    def _write(self, roots: list[Node], last: Node | None = None) -> None:
        """Give each node a text, and a statement if it has a name, is long, or is used again."""
        order = graph.in_order(roots, self._needs)
        order = [node for node in order if node not in self._texts]
        uses = Counter([*roots, *(argument for node in order for argument in node.arguments)])
        for node in order:
            if node.operation == "loop":
                self._write_loop(node)
                continue
            self._texts[node] = text, _ = self._expression(node)
            if node is last or node.operation in ("constant", "result"):
                continue
            is_short = node.operation == "index" and len(text) < 20
            if (
                node in self._names
                or len(text) > _LONGEST_PART
                or (uses[node] > 1 and not is_short)
            ):
                self._name(node, self._names.get(node, "test" if node.boolean else "part"))

    def _needs(self, node: Node) -> Sequence[Node]:
        if node in self._texts or not (own := SOLVERS.get(node.operation)):
            return () if node in self._texts else node.arguments
        return [*node.arguments[:own], *(a for a in node.arguments[own:] if a.value is None)]

    def _solve(self, node: Node) -> str:
        own = SOLVERS[node.operation]
        solver, passed = node.detail.with_known(node.arguments[own:])
        if (key := repr(solver)) not in self._defined:
            self._defined[key] = self._define(node.operation, solver, passed)
        texts = [self._texts[argument][0] for argument in (*node.arguments[:own], *passed)]
        if node.operation == "ode":
            usual = _ODEINT_RTOL if solver.method == "odeint" else _LOOSEST_RTOL
            rtol = min(np.min(solver.options.get("rtol", usual)), _LOOSEST_RTOL)
            atol = np.minimum(solver.options.get("atol", 1), _LOOSEST_ATOL).tolist()
            texts += [f"rtol={rtol:g}", f"atol={atol}"]
            if solver.method in _STIFF_METHODS | (_ADAPTING_METHODS if self._is_stiff else set()):
                texts.append("stiff=True")
        return f"{node.operation}({', '.join([self._defined[key], *texts])})"

    def _define(self, operation: str, solver: Solver, passed: Sequence[Node]) -> str:
        name, *words = map(self._fresh, _FUNCTIONS[operation])
        for text, _ in map(self._texts.__getitem__, passed):
            is_free = text.isidentifier() and text not in words
            words.append(text if is_free else self._fresh("given"))
        outside = self.lines, self._texts
        self.lines, self._texts = (
            [],
            {n: t for n, t in self._texts.items() if n.operation == "constant"},
        )
        for slot, word in zip((*solver.variables, *solver.slots), words, strict=True):
            self._texts[slot] = word, _ATOM
        result = tidied(looped(rolled(solver.result, self._names), self._names), self._names)
        self._write([result], last=result)
        body = [*self.lines, f"return {self._texts[result][0]}"]
        self.definitions += [f"def {name}({', '.join(words)}):", *(f"    {line}" for line in body)]
        (self.lines, self._texts), self.solvers[name] = outside, solver
        return name

    def _name(self, node: Node, wanted: str) -> None:
        self.lines.append(f"{(name := self._fresh(wanted))} = {self._texts[node][0]}")
        self._texts[node] = name, _ATOM

    def _write_loop(self, node: Node) -> None:
        loop: Loop = node.detail
        counter = self._fresh("i")
        for slot, argument in zip(loop.slots, node.arguments, strict=True):
            self._texts[slot] = self._texts[argument]
            text = self._texts[slot][0]
            if slot in loop.carried:
                self._name(slot, f"last_{self._names.get(slot, 'part')}")
            elif not text.isidentifier() and (argument.value is None or argument.shape):
                self._name(slot, "part")
            if slot in loop.rows:
                self._texts[slot] = f"{self._texts[slot][0]}[{counter}]", _ATOM
        arrays = self._kept[node] = [
            self._fresh(f"each_{self._names.get(value, 'part')}") for value in loop.kept
        ]
        for array, value in zip(arrays, loop.kept, strict=True):
            self.lines.append(f"{array} = zeros({[loop.passes, *value.shape]})")
        self.lines.append(f"for {counter} in range({loop.passes}):")
        first = len(self.lines)
        self._write([*loop.kept, *loop.carried.values()])
        for array, value in zip(arrays, loop.kept, strict=True):
            self.lines.append(f"{array}[{counter}] = {self._texts[value][0]}")
        # Each next value is taken before any carried one changes.
        states = {slot: self._texts[slot][0] for slot in loop.carried}
        for value in dict.fromkeys(loop.carried.values()) if len(states) > 1 else ():
            if value in states or not self._texts[value][0].isidentifier():
                self._name(value, "next")
        self.lines += [f"{states[s]} = {self._texts[v][0]}" for s, v in loop.carried.items()]
        self.lines[first:] = [f"    {line}" for line in self.lines[first:]]
        self._texts[node] = "", _ATOM

    def _constant(self, value: Array, name: str | None, inline: bool) -> str:
        if value.ndim == 1 and 0 < value.size <= _LONGEST_LIST and inline:
            return f"[{', '.join(map(_number, value))}]"
        if not value.size or (name is None and (value == 1).all() and value.dtype != bool):
            return f"ones({list(value.shape)})"
        name = self._fresh(name or {"b": "mask", "i": "places"}.get(value.dtype.kind, "values"))
        if (finite := np.isfinite(value)).all():
            self.data[name] = value
            return name
        # To the server, a cell that is not finite is a missing one.
        top, bottom = self._fresh(f"{name}_top"), self._fresh(f"{name}_bottom")
        self.data[top] = np.where(finite, value, np.nan_to_num(np.sign(value)))
        self.data[bottom] = finite.astype(float)
        self.lines.append(f"{name} = {top} / {bottom}  # 0 / 0 is NaN, and 1 / 0 is inf")
        return name

    def _operand(self, node: Node, least: int) -> str:
        text, precedence = self._texts[node]
        return text if precedence >= least else f"({text})"

    def _expression(self, node: Node) -> tuple[str, int]:
        operation, arguments = node.operation, node.arguments
        if operation == "constant" and node.value is not None:
            if node.shape:
                name = self._names.get(node)
                if name is None and node.shape[1:] == (1,):  # made on purpose, so no slip
                    return f"{self._constant(node.value[:, 0], None, False)}[:, None]", _ATOM
                return self._constant(node.value, name, inline=name is None), _ATOM
            text = _number(node.value[()])
            return text, _PRECEDENCE["negative"] if text.startswith("-") else _ATOM
        if operation == "result":
            return self._kept[arguments[0]][node.detail], _ATOM
        if operation == "parameters":
            return f"[{', '.join(self._labels or ())}]", _ATOM
        if operation in _PRECEDENCE:
            return self._operator(operation, *arguments), _PRECEDENCE[operation]
        if operation in SOLVERS:
            return self._solve(node), _ATOM
        texts = [self._texts[argument][0] for argument in arguments]
        if operation in ("index", "take"):
            key = texts[1] if operation == "take" else ", ".join(map(_subscript, node.detail))
            return f"{self._operand(arguments[0], _ATOM)}[{key}]", _ATOM
        if operation == "list":
            return f"[{', '.join(texts)}]", _ATOM
        if operation in _SPELLINGS:
            return _SPELLINGS[operation].format(*texts), _ATOM
        if operation == "interpn":
            axes = len(texts) // 2
            texts = [
                f"[{', '.join(texts[:axes])}]",
                texts[axes],
                f"[{', '.join(texts[axes + 1 :])}]",
            ]
        if operation == "concatenate":
            texts = [f"[{', '.join(texts)}]"]
        options = [f"{word}={value}" for word, value in (node.detail or {}).items()]
        return f"{operation}({', '.join(texts + options)})", _ATOM

    def _operator(self, operation: str, first: Node, second: Node | None = None) -> str:
        own = _PRECEDENCE[operation]
        if second is None:
            return ("~" if operation == "~" else "-") + self._operand(first, own + 1)
        if operation == "**":
            return f"{self._operand(first, _ATOM)}**{self._operand(second, own - 1)}"
        if operation == "+" and self._texts[second][1] == _PRECEDENCE["negative"]:
            return f"{self._operand(first, own)} - {self._texts[second][0][1:]}"
        left = self._operand(first, own + (own == 1))  # comparisons would chain
        return f"{left} {operation} {self._operand(second, own + 1)}"
