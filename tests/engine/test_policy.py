import ast
import inspect
from collections import Counter

from tilewalk_engine.common import policy


def test_no_constant_hides_an_earlier_one():
    nodes = ast.walk(ast.parse(inspect.getsource(policy)))
    names = Counter(n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    assert [name for name, count in names.items() if count > 1] == []
