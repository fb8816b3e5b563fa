"""What every reader starts from and adds to: the options, the limits, and the variables found."""

import keyword
import unicodedata
from collections import Counter
from typing import Annotated, Any, Literal
from zipfile import ZipFile

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from tilewalk_engine.common.faults import Fault, Notice, listing
from tilewalk_engine.model.data import Variable
from tilewalk_jobs.datasets.archive import Contents
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.spec import Label

MAX_VARIABLES = 10_000
_MAX_NAME_CHARACTERS = 100
_MAX_WARNINGS = 20
_SHOWN_LABELS = 20


class ReadOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    filename: Label = Field(description="Its ending says how the file is read.")
    columns: str | None = Field(None, description="Names for a table with no header: `x,y`.")
    name: Label | None = Field(None, description="Read the whole file as one array of this name.")
    skip_rows: Annotated[int, Field(ge=0, le=10**9)] | None = Field(
        None, description="Lines to leave out at the top, blank lines and comments among them."
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    sheet: Label | None = Field(None, description="A workbook's sheet; by default the first.")

    @property
    def column_names(self) -> list[str]:
        return self.columns.split(",") if self.columns else []


def fault(message: str, code: str = "unreadable") -> Fault:
    return Fault(code, message, ())


def quoted(text: str, most: int = 40) -> str:
    """A cell as it stands in the file. `repr` would double the backslash of `\\nodata`."""
    return "'" + "".join(c if c.isprintable() else " " for c in text[:most]) + "'"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def identifier(heading: str) -> str:
    """The documented rule. It gives nothing for a heading with no letter or digit."""
    name = unicodedata.normalize("NFKC", heading[:_MAX_NAME_CHARACTERS]).strip()
    if not name.isidentifier():
        name = "_".join("".join(c if f"_{c}".isidentifier() else " " for c in name).split())
        name = name if not name or name.isidentifier() else f"_{name}"
    return name + "_" * keyword.iskeyword(name)


class Reading:
    def __init__(self, options: ReadOptions, limits: Settings) -> None:
        self.options, self.limits = options, limits
        self.contents = Contents()
        self.warnings: list[Notice] = []
        self._found: list[tuple[str, str, int, Variable]] = []
        self._headings: dict[str, str] = {}

    def add(
        self, heading: str, variable: Variable, place: int | None = None, member: str = ""
    ) -> None:
        """`place` counts the file's columns from 1. `member` is that of a tuple, such as `.2`."""
        place = place or len(self._found) + 1
        name = (identifier(heading) or f"column_{place}") + member
        self._found.append((name, heading + member, place, variable))

    def warn(self, code: str, message: str) -> None:
        if len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append(Notice(code, message))

    def check_size(self, size: int) -> None:
        fix = "Send only the rows and columns that are used."
        self.limits.check("max_dataset_bytes", size, "Bytes, once read", fix, ())

    def check_elements(self, count: int, name: str) -> None:
        self.limits.check("max_elements", count, f"Elements in {name}", "Send fewer rows.", ())

    def check_variables(self, count: int) -> None:
        if count > MAX_VARIABLES:
            message = f"The file has {count:,} columns, over the limit of {MAX_VARIABLES:,}."
            raise fault(f"{message} Save a matrix that wide as .npy.", "limit")

    def check_expansion(self, archive: ZipFile, limit: str) -> None:
        """`zipfile` never gives more of a member than the size that is declared for it."""
        self.check_variables(len(archive.infolist()))
        size = sum(member.file_size for member in archive.infolist())
        self.limits.check(limit, size, "Bytes, once unpacked", "Send only what is used.", ())

    def finish(self) -> None:
        if not self._found:
            raise fault("The file holds no data.")
        counts = Counter(name for name, *_ in self._found)
        renamed: dict[str, list[str]] = {}
        for name, heading, place, variable in self._found:
            own = name
            if counts[name] > 1:
                own = f"{name}_{place}"
                while own in counts or own in self.contents.variables:
                    own += "_"
                renamed.setdefault(name, []).append(f"`{own}` for {quoted(heading)}")
            self.contents.variables[own], self._headings[own] = variable, heading[:200]
        for name, choices in renamed.items():
            message = f"{len(choices)} columns of {self.options.filename} would be `{name}`."
            self.contents.clashes[name] = f"{message} Use {listing(choices)}."
            self.warn("clashing_name", self.contents.clashes[name])

    def described(self) -> dict[str, Any]:
        """The reply's `variables`."""
        return {
            name: {
                "heading": self._headings[name],
                "type": "text" if v.labels is not None else "boolean" if v.boolean else "number",
                "shape": list(v.values.shape),
                "missing": int(np.isnan(v.values).sum()),
                "labels": v.labels and [label[:200] for label in v.labels[:_SHOWN_LABELS]],
            }
            for name, v in self.contents.variables.items()
        }
