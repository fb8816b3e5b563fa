"""The moves. Each is defined once, as graph operations, so that every device gets it."""

from tilewalk_engine.samplers.moves import de, fitted, stretch
from tilewalk_engine.samplers.moves.move import Move

MOVES: dict[str, Move] = {"stretch": stretch.MOVE, "de": de.MOVE, "fitted": fitted.MOVE}
