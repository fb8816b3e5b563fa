"""The `sampler` part of a job spec, as a user writes it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tilewalk_engine.common import policy

MAX_STEPS = 2**48

Count = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Name = Annotated[str, Field(max_length=200)]
Positive = Annotated[float, Field(gt=0)]


class SamplerSettings(BaseModel):
    """A field that is left out is chosen by Tilewalk."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    steps: Count | None = Field(
        None, description="Steps of each walker after warm-up. With none, run until converged."
    )
    target_ess: Annotated[float, Field(ge=1, le=1e12)] = Field(
        policy.DEFAULT_TARGET_ESS,
        description="The effective sample size that every parameter needs.",
    )
    max_seconds: Positive | None = Field(
        None, description="Device time after which the job ends with what it has."
    )
    warmup: Annotated[int, Field(ge=0, le=MAX_STEPS)] | None = Field(
        None, description="Steps spent on settling and tuning, and not stored."
    )
    thin: Count | None = Field(None, description="Store every n-th step.")
    keep: Annotated[list[Name], Field(max_length=1000)] | None = Field(
        None, description="The values whose draws are stored in full. With none, all are."
    )
    walkers: Count | None = Field(None, description="Walkers in each ensemble.")
    ensembles: Count | None = Field(None, description="Independent ensembles, started apart.")
    moves: str | dict[str, float] = Field(
        "auto", description="`auto`, `stretch`, `de`, `fitted`, `hmc`, or `{name: weight}`."
    )
    target_accept: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        None, description="The acceptance that `hmc` tunes for. Nearer 1, its steps are smaller."
    )
    stretch_scale: Annotated[float, Field(gt=1, le=1e6)] = Field(
        2.0, description="The stretch move's a."
    )
    seed: Annotated[int, Field(ge=0, lt=2**53)] | None = Field(
        None, description="The same spec and seed give the same chain."
    )
    init: dict[str, Any] | None = Field(None, description="A start, `{name: value}`.")
    init_scale: Positive | dict[str, Any] | None = Field(
        None, description="The walkers' standard deviation round the start."
    )
    init_walkers: dict[str, Any] | None = Field(
        None, description="`{name: [a value for each walker of each ensemble]}`."
    )
    temperatures: Count | Literal["auto"] = Field(1, description="Rungs of parallel tempering.")
    search: bool = Field(True, description="False skips the search for modes.")
    prior_only: bool = Field(False, description="Sample the prior.")
    evidence: bool | Literal["always"] = Field(
        True, description="A tempered job gives the log evidence. `always` needs no tempering."
    )
    fold: bool = Field(True, description="Let the compiler reduce sums over the data once.")

    @property
    def wants_evidence(self) -> bool:
        wanted = self.evidence == "always" or (self.evidence and self.temperatures != 1)
        return wanted and not self.prior_only
