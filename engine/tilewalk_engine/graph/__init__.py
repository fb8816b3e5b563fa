"""A model's computation as a graph of array operations, and the passes that transform it."""

# Nodes look their operations up by name, so the tables are filled before any can be made. The
# element-wise primitives come first, since composite operations are made of them.
from tilewalk_engine.graph.operations import elementwise  # noqa: F401

# isort: split
from tilewalk_engine.graph.operations import cholesky, fraction, structural  # noqa: F401

# isort: split
from tilewalk_engine.graph.operations import exponential, solving  # noqa: F401
from tilewalk_engine.graph.solvers import control  # noqa: F401
