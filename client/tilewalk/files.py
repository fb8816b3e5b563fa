"""Reading a user's model and data, and writing the chain."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jiter

from tilewalk.connection import Refused

CHAIN_FORMATS = ("npz", "csv", "json")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Refused.because(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_object(path: Path) -> dict[str, Any]:
    """Read a JSON file of `{name: value}`."""
    wanted = 'This version reads data as JSON, such as {"x": [1, 2], "y": [0.5, 0.7]}.'
    try:
        values = jiter.from_json(read_text(path).encode(), catch_duplicate_keys=True)
    except ValueError as error:
        raise Refused.because(f"{path} cannot be read: {error}. {wanted}") from None
    if not isinstance(values, dict):
        raise Refused.because(f"{path} holds no names. {wanted}")
    return values


def read_data(paths: Iterable[Path], model: str) -> dict[str, Any]:
    """Join the files' variables. A name given twice is an error if the model uses it."""
    used = set(re.findall(r"\w+", re.sub(r"#.*", "", model)))
    data: dict[str, Any] = {}
    origins: dict[str, Path] = {}
    for path in paths:
        values = read_object(path)
        for name in values:
            if name in origins and not used.isdisjoint({name, f"{name}_"}):
                message = f"`{name}` is in both {origins[name]} and {path}. Rename one."
                raise Refused.because(message)
            origins[name] = path
        data |= values
    return data


def chain_format(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    """Find out before the run, and not after it, that its chain cannot be saved."""
    if chain_format(path) not in CHAIN_FORMATS:
        endings = ", ".join(f".{ending}" for ending in CHAIN_FORMATS)
        raise Refused.because(f"--out must end in one of {endings}.")
    if path.exists() and any(map(path.samefile, inputs)):
        raise Refused.because(f"--out would overwrite the input {path}. Choose another name.")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise Refused.because(f"Cannot write in {path.parent}: {error.strerror}.") from None


def write_whole(path: Path, parts: Iterable[bytes]) -> None:
    """An earlier file of that name is replaced only by a complete one."""
    with tempfile.TemporaryDirectory(prefix=".tilewalk-", dir=path.parent) as folder:
        partial = Path(folder, path.name)
        with partial.open("wb") as file:
            file.writelines(parts)
        partial.replace(path)
