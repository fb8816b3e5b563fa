"""The samplers. A new one is a row here, and its state a member of `AnyState`."""

from collections.abc import Callable
from typing import Any

from tilewalk_engine.samplers.ensemble import EnsembleSampler, EnsembleState
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.samplers.sampler import Options, Sampler

SAMPLERS: dict[str, Callable[[Posterior, Options], Sampler[Any]]] = {"ensemble": EnsembleSampler}

AnyState = EnsembleState  # a checkpoint tells the members apart by their `name`
