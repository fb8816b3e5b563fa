"""Data files on the command line, with the options for reading them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from tilewalk import display, files
from tilewalk.commands.outputs import Command
from tilewalk.connection import Connection
from tilewalk.errors import Json, Refused, refusal

_FLAGS = {
    "columns": ("A,B", "Names for the columns of a table with no header."),
    "skip-rows": ("N", "Lines to leave out at the top of a table."),
    "array": ("NAME", "Read the whole file as one array of this name."),
    "decimal": ("MARK", "A table's decimal mark, where it is ambiguous."),
    "sheet": ("NAME", "A workbook's sheet."),
}
_OPTION = re.compile(r":(columns|skip[-_]rows|array|name|decimal|sheet|prefix)=")
_SELF_DESCRIBED = (".json", ".npz")


def reading_flags(command: Command) -> Command:
    for flag, (kind, text) in reversed(_FLAGS.items()):
        command = click.option(f"--{flag}", metavar=kind, help=text)(command)
    return command


def _as_query(given: Iterable[tuple[str, Any]]) -> Json:
    return {"name" if k == "array" else k.replace("-", "_"): v for k, v in given if v is not None}


def reading_options(flags: dict[str, Any]) -> Json:
    """Take these flags out of the command's."""
    return _as_query([(flag, flags.pop(flag.replace("-", "_"))) for flag in _FLAGS])


@dataclass(frozen=True)
class DataFile:
    path: Path
    options: Json = field(default_factory=dict)
    prefix: str | None = None

    def upload(self, connection: Connection) -> Json:
        """Return the data set. Every message about it starts with the file's name."""
        try:
            dataset = files.upload(connection, self.path, **self.options)
        except Refused as refused:
            named = [p | {"msg": f"{self.path}: {p['msg']}"} for p in refused.problems]
            raise Refused(named) from None
        for warning in dataset["warnings"]:
            display.say_warning(f"{self.path}: {warning['message']}")
        return dataset


def data_files(arguments: Iterable[str], shared: Json) -> list[DataFile]:
    """Each is `FILE` or `FILE:option=value:...`. The shared options are for the plain tables."""
    found = []
    for argument in arguments:
        name, *pairs = [argument] if Path(argument).exists() else _OPTION.split(argument)
        if (path := Path(name)).is_dir() or not path.exists():
            raise refusal(f"There is no data file {name}.")
        options = _as_query(zip(pairs[::2], pairs[1::2], strict=True))
        found.append(DataFile(path, options, options.pop("prefix", None)))
    plain = [file for file in found if not file.options]
    if shared and not plain:
        raise refusal("The reading options have no --data file to apply to.")
    for file in [f for f in plain if f.path.suffix.lower() not in _SELF_DESCRIBED] or plain:
        file.options.update(shared)
    return found


@contextmanager
def uploaded(
    connection: Connection, given: list[DataFile]
) -> Iterator[tuple[list[Json], list[Json]]]:
    """Yield the spec's `datasets` field and the files' warnings, and then remove the data sets."""
    with ExitStack() as stack:
        references, warnings = [], []
        for file in given:
            dataset = file.upload(connection)
            stack.callback(connection.discard, dataset["id"])
            references.append({"id": dataset["id"], "prefix": file.prefix})
            warnings += dataset["warnings"]
        yield references, warnings
