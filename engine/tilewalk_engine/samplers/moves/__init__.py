"""The moves. Each is defined once, as graph operations, so that every device gets it."""

from tilewalk_engine.samplers.moves.de import DifferentialEvolution
from tilewalk_engine.samplers.moves.fitted import Fitted
from tilewalk_engine.samplers.moves.move import Move
from tilewalk_engine.samplers.moves.stretch import Stretch

MOVES: dict[str, type[Move]] = {"stretch": Stretch, "de": DifferentialEvolution, "fitted": Fitted}
