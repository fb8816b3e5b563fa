"""Variables in one file: a zip of an index and a float64 array for each."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from tilewalk_engine.model.data import Data, Variable

from tilewalk_jobs.errors import Conflict

ARCHIVE_NAME = "data.npz"
_FORMAT = 1


@dataclass
class Contents:
    variables: Data = field(default_factory=dict)
    # Names that stand for more than one thing, each with what to tell a model that uses it.
    clashes: dict[str, str] = field(default_factory=dict)


def write_archive(file: IO[bytes], contents: Contents) -> None:
    variables = [
        {"name": name, "labels": v.labels, "first_text": v.first_text, "boolean": v.boolean}
        for name, v in contents.variables.items()
    ]
    with ZipFile(file, "w") as archive:
        index = {"format": _FORMAT, "variables": variables, "clashes": contents.clashes}
        archive.writestr("index.json", json.dumps(index))
        for place, variable in enumerate(contents.variables.values()):
            with archive.open(f"{place}.npy", "w", force_zip64=True) as member:
                np.save(member, variable.values)


def read_archive(
    file: IO[bytes], is_wanted: Callable[[str], bool] = lambda _name: True
) -> Contents:
    """A variable that is not wanted is left empty. Its name can still be suggested."""
    with ZipFile(file) as archive:
        index = json.loads(archive.read("index.json"))
        if index["format"] != _FORMAT:
            raise Conflict("This data was stored by a later Tilewalk. Upgrade.")
        contents = Contents(clashes=index["clashes"])
        for place, entry in enumerate(index["variables"]):
            variable = Variable(np.empty(0))
            if is_wanted(entry["name"]):
                with archive.open(f"{place}.npy") as member:
                    values = np.lib.format.read_array(member)
                labels = entry["labels"] and tuple(entry["labels"])
                variable = Variable(values, labels, entry["first_text"], entry["boolean"])
            contents.variables[entry["name"]] = variable
    return contents


def as_cells(variable: Variable) -> Any:
    """The nested lists that, posted as `data`, give this variable again."""
    values = variable.values
    if variable.labels is None and not variable.boolean:
        return values.tolist()
    labels = np.array([*(variable.labels or (False, True)), None], object)
    return np.asarray(labels[np.nan_to_num(values, nan=-1).astype(int)], object).tolist()
