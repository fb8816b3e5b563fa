"""The names of `emcee.moves`."""

from tilewalk.ensemble.moves import MHMove, Move, RedBlueMove
from tilewalk.ensemble.proposals import (
    DEMove,
    DESnookerMove,
    GaussianMove,
    KDEMove,
    StretchMove,
    WalkMove,
)

__all__ = [
    "DEMove",
    "DESnookerMove",
    "GaussianMove",
    "KDEMove",
    "MHMove",
    "Move",
    "RedBlueMove",
    "StretchMove",
    "WalkMove",
]
