"""What a user asks for, and the way from there to the engine's model."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError
from tilewalk_engine.data import read_data
from tilewalk_engine.faults import Fault, Refusal
from tilewalk_engine.language.compiler import compile_model
from tilewalk_engine.limits import Limits
from tilewalk_engine.model import Model
from tilewalk_engine.settings import Count, SamplerSettings

# Not every database can hold a NUL in text.
Label = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]


def unavailable(what: str, fix: str, *location: str) -> Refusal:
    """The refusal of something that the contract names and this version lacks."""
    message = f"{what} is not available in this version. {fix}"
    return Refusal(Fault("unavailable", message.strip(), location))


class WithData(BaseModel):
    model_config = ConfigDict(extra="forbid")

    data: dict[str, Any] = Field({}, description="Numbers, text and nested lists, by name.")
    datasets: list[Any] = Field([], description="Not available in this version.")

    def refuse_datasets(self) -> None:
        if self.datasets:
            raise unavailable("`datasets`", "Put the values in `data`.", "datasets")


class ModelSpec(WithData):
    """A model and its data."""

    model: str = Field(description="The model, in the `.tw` language.")
    drop_missing: bool = Field(False, description="Drop rows in which a used column is missing.")

    def compile(self, limits: Limits) -> Model:
        self.refuse_datasets()
        data = read_data(self.data, limits)
        return compile_model(self.model, data, limits, drop_missing=self.drop_missing)


class JobSpec(ModelSpec):
    """A job to run. Only `model` is required."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "model": "param mu\nparam sigma in (0, inf)\ny ~ normal(mu, sigma)",
                    "data": {"y": [0.3, -1.2, 0.8, 0.1, 1.9, -0.4, 0.6, -0.9, 0.2, 1.1]},
                }
            ]
        }
    )

    name: Label | None = None
    group: Label | None = Field(None, description="A label that a batch of jobs shares.")
    device: Literal["auto", "cpu", "cuda", "ipu", "torch-cpu"] = "auto"
    sampler: SamplerSettings = SamplerSettings()

    def amended(self, sampler_fields: dict[str, Any]) -> Self:
        """Return the spec with these sampler fields in place of those that were posted."""
        return self.model_copy(update={"sampler": self.sampler.model_copy(update=sampler_fields)})


class Extension(BaseModel):
    """A new goal for a job: one of the two fields."""

    model_config = ConfigDict(extra="forbid")

    steps: Count | None = Field(None, description="Steps in all, with those already taken.")
    target_ess: Annotated[float, Field(ge=1, le=1e12)] | None = None

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if (self.steps is None) == (self.target_ess is None):
            raise PydanticCustomError("one_goal", "Give either `steps` or `target_ess`.")
        return self
