"""Limits on what one job may ask of the engine. The operator can change each."""

from pydantic import BaseModel, PositiveInt

from tilewalk_engine.common.faults import Fault

_NODES_FOR_A_NODE = 40
_ARRAYS_FOR_A_BATCH = 32  # drawing from a prior holds 15, and compiled code may take as much
_LEAST_BATCH_NUMBERS = 2**16  # fewer would spoil a search, to save a few megabytes


class Limits(BaseModel):
    """Each field is set by the environment variable of its name, such as TILEWALK_MAX_WALKERS."""

    max_model_characters: PositiveInt = 200_000
    max_nesting: PositiveInt = 50
    max_graph_nodes: PositiveInt = 50_000
    max_dimensions: PositiveInt = 200_000
    max_values: PositiveInt = 1_000_000  # parameters and derived values in one draw
    max_walkers: PositiveInt = 20_000  # over all ensembles and temperatures
    max_elements: PositiveInt = 50_000_000  # in any one intermediate array
    max_working_bytes: PositiveInt = 4 * 2**30  # all arrays that a job holds at once
    max_stored_bytes: PositiveInt = 20 * 2**30  # one job's chain

    @property
    def batch_numbers(self) -> int:
        """The most in one array of points, for work that can do with fewer."""
        return max(self.max_working_bytes // (8 * _ARRAYS_FOR_A_BATCH), _LEAST_BATCH_NUMBERS)

    def for_passes(self) -> "Limits":
        """With room for the nodes that a pass makes of each, counting those that it discards."""
        return self.model_copy(update={"max_graph_nodes": _NODES_FOR_A_NODE * self.max_graph_nodes})

    def check(
        self, name: str, amount: int, what: str, fix: str, location: tuple[str, ...] = ("model",)
    ) -> None:
        """Raise a fault that names the limit, if `amount` is past it."""
        limit = getattr(self, name)
        if amount > limit:
            raise Fault(
                "limit",
                f"{what}: {amount:,} is over the limit of {limit:,} "
                f"(TILEWALK_{name.upper()}). {fix}",
                location,
            )
