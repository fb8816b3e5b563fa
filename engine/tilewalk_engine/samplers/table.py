"""The samplers. A new one is a row here, and its state a member of `AnyState`."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Discriminator

from tilewalk_engine.samplers.ensemble import EnsembleSampler, EnsembleState
from tilewalk_engine.samplers.hmc.on_device import hmc_sampler
from tilewalk_engine.samplers.hmc.state import HmcState
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.samplers.sampler import Options, Sampler
from tilewalk_engine.samplers.screened.sampler import ScreenedState

SAMPLERS: dict[str, Callable[[Posterior, Options], Sampler[Any]]] = {
    "ensemble": EnsembleSampler,
    "hmc": hmc_sampler,
}

AnyState = Annotated[EnsembleState | HmcState | ScreenedState, Discriminator("name")]
