"""What a user asks for, and the way from there to the engine's model."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator
from pydantic_core import PydanticCustomError
from tilewalk_engine.common.faults import Fault, Notice, Refusal, listing
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.stan.compiler import compile_stan
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.model.data import read_data
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.tree import names_read
from tilewalk_engine.run.settings import Count, SamplerSettings

from tilewalk_jobs.datasets.archive import Contents, as_cells
from tilewalk_jobs.datasets.joining import CONSTANTS, explain_clashes, joined, mentioned_in

_STAN_BLOCK = re.compile(r"^(data|parameters|model)\s{0,3}\{", re.MULTILINE)

# Not every database can hold a NUL in text.
Label = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]


class DatasetReference(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Label
    prefix: str | None = Field(
        None, max_length=100, pattern=r"^[^\W\d]\w*$", description="`a` makes `flux` `a_flux`."
    )


class WithData(BaseModel):
    model_config = ConfigDict(extra="forbid")

    data: dict[str, Any] = Field({}, description="Numbers, text and nested lists, by name.")
    datasets: list[Label | DatasetReference] = Field(
        [], max_length=100, description="Uploaded files, whose variables join the data."
    )
    _attached: Contents | None = PrivateAttr(None)
    _files: Sequence[tuple[str, Contents]] = PrivateAttr(())

    def references(self) -> list[DatasetReference]:
        return [DatasetReference(id=d) if isinstance(d, str) else d for d in self.datasets]

    def may_use(self) -> Callable[[str], bool]:
        """Which variables of the data sets are worth loading."""
        return lambda _name: True

    def attach(self, contents: Contents, files: Sequence[tuple[str, Contents]] = ()) -> None:
        """Give it the contents of its data sets, and if they are known, each file's by its name."""
        self._attached, self._files = contents, files

    def contents(self, limits: Limits) -> Contents:
        own = Contents(read_data(self.data, limits))
        if not self.datasets:
            return own
        assert self._attached is not None
        return joined([("`data`", own), ("a data set", self._attached)])


class ModelSpec(WithData):
    """A model and its data."""

    model: str = Field(description="The model's text.")
    language: Literal["tw", "stan"] = Field("tw", description="That of `model`.")
    drop_missing: bool = Field(False, description="Drop rows in which a used column is missing.")
    likelihood: Literal["outside"] | None = Field(
        None, description="`outside` adds a log likelihood that the owner's evaluators compute."
    )

    def may_use(self) -> Callable[[str], bool]:
        return mentioned_in(self.model)

    def used_of_datasets(self) -> Contents | None:
        """What a job keeps a copy of, so that its data sets can be deleted."""
        if self._attached is None:
            return None
        is_used = self.may_use()
        return Contents({name: v for name, v in self._attached.variables.items() if is_used(name)})

    def as_posted_alone(self) -> dict[str, Any]:
        """The fields of an equal spec that needs no data set."""
        copied = (self.used_of_datasets() or Contents()).variables
        data = {name: as_cells(variable) for name, variable in copied.items()} | self.data
        return dict(self) | {"data": data, "datasets": []}

    def variables_read(self, model: Model) -> set[str]:
        """The names of the data that its compiled model reads."""
        if self.language == "stan":
            return set(model.data)  # which holds only what the program declares
        return names_read(model.program.statements).intersection(model.data)

    def unread_files(self, model: Model) -> list[Notice]:
        if not self._files or self.is_prior_only():
            return []
        read = self.variables_read(model)
        instead = f" It reads {listing(f'`{name}`' for name in sorted(read))}." if read else ""
        return [
            Notice(
                "unread_file",
                f"The model reads nothing from {filename}, which holds "
                f"{listing(f'`{name}`' for name in contents.variables)}.{instead} "
                "Use the file's names in the model, or leave the file out.",
            )
            for filename, contents in self._files
            if read.isdisjoint(contents.variables)
        ]

    def is_prior_only(self) -> bool:
        return False

    def compile(self, limits: Limits) -> Model:
        contents = self.contents(limits)
        for name in contents.clashes.keys() & CONSTANTS:  # it would not be undefined
            if self.may_use()(name):
                raise Refusal(Fault("clashing_name", contents.clashes[name], ("datasets",)))
        if self.likelihood and self.language == "stan":
            message = "An outside likelihood needs its parameters declared in the `tw` language."
            raise Refusal(Fault("language", message, ("likelihood",)))
        try:
            if self.language == "stan":
                return compile_stan(
                    self.model, contents.variables, limits, drop_missing=self.drop_missing
                )
            return compile_model(
                self.model,
                contents.variables,
                limits,
                drop_missing=self.drop_missing,
                prior_only=self.is_prior_only(),
                outside=bool(self.likelihood),
            )
        except Refusal as refusal:
            if self.language == "tw" and _STAN_BLOCK.search(self.model):
                message = 'This looks like Stan. Set `language` to "stan", or use a `.stan` file.'
                raise Refusal(Fault("language", message, ("language",))) from None
            raise explain_clashes(refusal, contents.clashes) from None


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

    def is_prior_only(self) -> bool:
        return self.sampler.prior_only

    def amended(self, sampler_fields: dict[str, Any]) -> Self:
        """Return the spec with these sampler fields in place of those that were posted."""
        return self.model_copy(update={"sampler": self.sampler.model_copy(update=sampler_fields)})


class Extension(BaseModel):
    """A new goal for a job: one of the two fields."""

    model_config = ConfigDict(extra="forbid")

    steps: Count | None = Field(None, description="Steps in all, with those already taken.")
    target_ess: Annotated[float, Field(ge=1, le=1e12)] | None = None
    after_steps: int | None = Field(
        None,
        ge=0,
        description="The job's `progress.steps`. With it, one that ran out of time again goes on.",
    )

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if (self.steps is None) == (self.target_ess is None):
            raise PydanticCustomError("one_goal", "Give either `steps` or `target_ess`.")
        return self
