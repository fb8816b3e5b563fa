"""What library functions do to symbols. Importing a module here enters its rules."""

from tilewalk.tracing.rules import (
    elementwise,
    grids,
    linear_algebra,
    numerical,
    ordering,
    reductions,
    shapes,
)

__all__ = [
    "elementwise",
    "grids",
    "linear_algebra",
    "numerical",
    "ordering",
    "reductions",
    "shapes",
]
