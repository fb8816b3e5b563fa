"""Makes each `if`, conditional expression and loop body a piece whose paths can be joined.

A piece is a nested function, with the variables that it assigns declared `nonlocal`. It returns how
it ended, and the code after it does the `break`, `continue` or `return` on its behalf.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

MERGE, MERGING = "__tilewalk_merge__", "__tilewalk_merging__"
_PIECE, _END = "__tilewalk_piece__", "__tilewalk_end__"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_IMMOVABLE = (ast.Yield, ast.YieldFrom, ast.Global, ast.Nonlocal, ast.NamedExpr, ast.AnnAssign)


def _in_scope(tree: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(tree):
        yield child
        if not isinstance(child, _SCOPES + _COMPREHENSIONS):
            yield from _in_scope(child)


def _assigned(function: ast.FunctionDef) -> list[str]:
    names = set()
    for part in _in_scope(function):
        if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load):
            names.add(part.id)
        elif isinstance(part, ast.FunctionDef | ast.ClassDef):
            names.add(part.name)
        elif isinstance(part, ast.alias):
            names.add(part.asname or part.name.partition(".")[0])
    return sorted(names)


def _parsed(source: str, at: ast.AST) -> list[Any]:
    statements = ast.parse(source).body
    for statement in statements:
        for part in ast.walk(statement):
            ast.copy_location(part, at)
    return statements


class _Cutter(ast.NodeTransformer):
    """Rewrites the body of one function."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._place = "function"  # or "loop", directly in a piece that is a loop's body, or "if"
        self._in_loop = False

    def _leave(self, how: str, value: ast.expr | None, at: ast.AST) -> Any:
        """The statement that ends the code in hand in that way."""
        if self._place == "function":
            return ast.copy_location(ast.Return(value), at)
        how = "on" if (how, self._place) == ("continue", "loop") else how
        ending = ast.Tuple([ast.Constant(how), value or ast.Constant(None)], ast.Load())
        return ast.copy_location(ast.Return(ending), at)

    def _piece(self, place: str, tree: Any, body: list[Any]) -> list[Any]:
        outer = self._place, self._in_loop
        self._place, self._in_loop = place, place == "loop" or self._in_loop
        if place == "if":
            body = [self.generic_visit(tree)]
        else:
            body = self.generic_visit(ast.Module(body, [])).body  # type: ignore[attr-defined]
        self._place, self._in_loop = outer
        shared = f"nonlocal {', '.join(self._names)}" if self._names else "pass"
        piece, call, *endings = _parsed(
            f"def {_PIECE}():\n {shared}\n return 'on', None\n{_END} = {MERGE}({_PIECE})\n"
            + "".join(
                f"if {_END}[0] == '{how}': pass\n" for how in ("return", "break", "continue")
            ),
            tree,
        )
        piece.body[1:1] = body
        endings[0].body = [self._leave("return", _parsed(f"{_END}[1]", tree)[0].value, tree)]
        if place == "loop":
            endings[1].body = [ast.copy_location(ast.Break(), tree)]
        elif self._in_loop:
            endings[1].body = [self._leave("break", None, tree)]
            endings[2].body = [self._leave("continue", None, tree)]
        return [piece, call, *endings]

    def visit_If(self, tree: ast.If) -> Any:
        return self._piece("if", tree, [])

    def visit_For(self, tree: ast.For | ast.While) -> Any:
        body, tree.body = tree.body, []
        self.generic_visit(tree)
        tree.body = self._piece("loop", tree, body)
        return tree

    def visit_While(self, tree: ast.While) -> Any:
        return self.visit_For(tree)

    def visit_Return(self, tree: ast.Return) -> Any:
        return self._leave("return", tree.value and self.visit(tree.value), tree)

    def visit_Break(self, tree: ast.Break) -> Any:
        return self._leave("break", None, tree)

    def visit_Continue(self, tree: ast.Continue) -> Any:
        return self._leave("continue", None, tree)

    def visit_IfExp(self, tree: ast.expr) -> Any:
        call = _parsed(f"{MERGE}(lambda: 0)", tree)[0].value
        call.args[0].body = self.generic_visit(tree)
        return call

    def visit_BoolOp(self, tree: ast.BoolOp) -> Any:
        return self.visit_IfExp(tree)

    def visit_Compare(self, tree: ast.Compare) -> Any:
        return self.visit_IfExp(tree) if len(tree.ops) > 1 else self.generic_visit(tree)

    def visit_ClassDef(self, tree: ast.ClassDef) -> Any:
        return tree

    def visit_FunctionDef(self, tree: ast.FunctionDef) -> Any:
        if any(isinstance(part, _IMMOVABLE) for part in _in_scope(tree)):
            return tree
        names = _assigned(tree)
        whole = ast.Module(tree.body, [])
        _Cutter(names).generic_visit(whole)
        # This never runs, but it keeps the names local to the function.
        binding = f"if False: {' = '.join([*names, 'None'])}"
        tree.body = [*_parsed(binding, tree), *whole.body]
        tree.decorator_list.append(_parsed(MERGING, tree)[0].value)
        if tree.args.args and tree.args.args[0].arg == "self":
            _spell_out_super(tree)
        return tree


def _spell_out_super(method: ast.FunctionDef) -> None:
    for part in ast.walk(method):
        match part:
            case ast.Call(func=ast.Name(id="super"), args=[]):
                part.args = [ast.Name(name, ast.Load()) for name in ("__class__", "self")]


def rewritten(code: CodeType) -> CodeType:
    """The code as it is, if its source cannot be had."""
    return _rewritten(code, code.co_filename)


@lru_cache(maxsize=256)
def _rewritten(code: CodeType, filename: str) -> CodeType:
    try:
        lines, first = inspect.getsourcelines(code)
        indented = lines[0][0].isspace()
        tree: Any = ast.parse("if 1:\n" * indented + "".join(lines)).body[0]
        function = tree.body[0] if indented else tree
    except (OSError, SyntaxError, IndexError):
        return code
    if not isinstance(function, ast.FunctionDef) or function.name != code.co_name:
        return code
    ast.increment_lineno(function, first - 1 - indented)
    # The class, if it is in one, gives its private names their prefix.
    enclosing = re.sub(r"[^.]+\.<locals>\.", "", code.co_qualname).split(".")[:-1]
    scope = enclosing[-1] if enclosing else "_"
    free = ", ".join(code.co_freevars)
    (outer,) = _parsed(f"class {scope}:\n def outer({free}): pass", function)
    outer.body[0].body = [_Cutter([]).visit(function)]
    function.decorator_list, function.name = [], _PIECE
    made = compile(ast.fix_missing_locations(ast.Module([outer], [])), filename, "exec")
    for name in (scope, "outer", _PIECE):
        made = next(c for c in made.co_consts if isinstance(c, CodeType) and c.co_name == name)
    return _named(made, code.co_name)


def _named(code: CodeType, name: str) -> CodeType:
    """Errors name the user's function, not a piece of it."""
    name = name if code.co_name == _PIECE else code.co_name
    inner = tuple(_named(c, name) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_name=name, co_consts=inner)
